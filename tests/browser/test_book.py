"""Open every page of a built book in chromium, from disk and with no network. Run by `make test-book`."""

import io
import os
import re
import shutil
from functools import cache
from pathlib import Path
from urllib.parse import unquote, urlsplit
from urllib.request import url2pathname

import numpy as np
import pandas as pd
import pytest
from matplotlib.image import imread
from playwright.sync_api import expect, sync_playwright

BOOK = Path(os.environ.get("NESTWISE_BOOK", "_build/html")).resolve()
PAGES = sorted(path for part in ("book", "notebooks") for path in (BOOK / part).rglob("*.html"))
DESKTOP, PHONE = {"width": 1400, "height": 900}, {"width": 375, "height": 740}
DEBRIS = {
    "a traceback": r"Traceback \(most recent",
    "a warning": r"\w+Warning: |Warning \(\w+\):",
    "a progress bar": r"\d+%\||samples/s",
    "a local path": r"(?<![\w./])/(tmp|home|root|Users|private|var|opt|usr)/|site-packages|[A-Z]:\\Users",
    "an object's repr": r" at 0x[0-9a-f]+|<Figure size|<Axes|np\.float64\(",
}
# What sticks out of the window with no scrolling box around it.
OVERFLOWING = """() => [...document.querySelectorAll('.bd-article *')].filter(element => {
    if (element.closest('mjx-assistive-mml')) return false;
    if (element.getBoundingClientRect().right <= innerWidth + 1) return false;
    for (let box = element.parentElement; !box.matches('.bd-article'); box = box.parentElement)
        if (getComputedStyle(box).overflowX !== 'visible') return false;
    return true;
}).slice(0, 3).map(element => element.outerHTML.slice(0, 150))"""


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    assert chromium, "Install chromium."
    expect.set_options(timeout=60_000)  # a busy machine is no failure
    with sync_playwright() as playwright:
        quiet = ["--disable-background-networking", "--disable-component-update"]
        yield playwright.chromium.launch(executable_path=chromium, args=quiet)


@pytest.fixture
def tab(browser):
    """A tab that fails its test if a script throws, a file is missing, or anything asks for the network."""
    page, problems = browser.new_page(viewport=DESKTOP), []
    page.route(re.compile("^https?:"), lambda route: route.abort())
    # A request is aborted when it becomes a download, or when the tab moves on before it is answered.
    page.on("requestfailed", lambda r: r.failure == "net::ERR_ABORTED" or problems.append(r.url))
    page.on("pageerror", lambda error: problems.append(str(error)))
    yield page
    page.close()
    assert not problems


@cache
def anchors(path):
    return set(re.findall(r'\bid="([^"]+)"', path.read_text("utf-8")))


def is_broken(url):
    parts = urlsplit(url)
    target = Path(url2pathname(parts.path))
    if not (target.is_file() and target.is_relative_to(BOOK)):
        return True
    return bool(parts.fragment) and unquote(parts.fragment) not in anchors(target)


def test_the_index_opens_the_first_page(tab):
    tab.goto((BOOK / "index.html").as_uri())
    expect(tab.locator(".bd-article h1")).to_be_visible()
    assert tab.url in [path.as_uri() for path in PAGES]


@pytest.mark.parametrize("path", PAGES, ids=lambda path: path.relative_to(BOOK).as_posix())
def test_page(path, tab):
    tab.goto(path.as_uri())
    tab.evaluate("document.querySelectorAll('.bd-article details').forEach(details => details.open = true)")
    tab.evaluate("async () => { await window.MathJax?.startup?.promise }")
    article = tab.locator(".bd-article")

    assert article.locator(".math:not(:has(mjx-container)), mjx-merror").all_text_contents() == []
    unknown_macros = article.locator("mjx-assistive-mml mtext[mathcolor=red]")
    assert unknown_macros.all_text_contents() == []

    for image in article.locator("img").all():
        assert image.evaluate("image => image.naturalWidth") > 0
        assert image.get_attribute("alt").strip()
    assert article.locator(".cell_output img").count() <= article.locator(".nw-caption").count()
    links = tab.locator("a[href]").evaluate_all("links => links.map(link => link.href)")
    assert [url for url in links if url.startswith("file:") and is_broken(url)] == []

    text = article.inner_text()
    assert {what: found[0] for what, pattern in DEBRIS.items() if (found := re.search(pattern, text))} == {}
    assert article.locator("table.dataframe:not(.nw-data)").count() == 0, "a raw DataFrame"

    if re.search(r"(?m)^(nestwise|make) ", "\n".join(article.locator(".highlight-bash").all_inner_texts())):
        assert article.locator("a[href$='#installing']").count(), "a command, and no link to installing"

    for size in (DESKTOP, PHONE):
        tab.set_viewport_size(size)
        tab.wait_for_function("[...document.images].every(image => image.complete)")  # a phone has its own
        assert tab.evaluate(OVERFLOWING) == []
        assert tab.evaluate("document.documentElement.scrollWidth") <= size["width"]


def test_the_menu_opens_on_a_phone(tab):
    tab.set_viewport_size(PHONE)
    tab.goto(PAGES[0].as_uri())
    tab.locator(".primary-toggle:visible").click()
    expect(tab.locator("nav.bd-links a").first).to_be_in_viewport()


def test_the_contents_close_on_a_phone_once_a_section_is_chosen(tab):
    tab.set_viewport_size(PHONE)
    tab.goto((BOOK / "notebooks/clustering.html").as_uri())
    tab.locator(".secondary-toggle:visible").click()
    tab.locator("dialog[open] a[href='#exercises']").click()
    expect(tab.locator("dialog[open]")).to_have_count(0)
    expect(tab.locator("#exercises > h2")).to_be_in_viewport()


def test_a_phone_shows_every_column_and_legible_figures(tab):
    tab.set_viewport_size(PHONE)
    tab.goto((BOOK / "notebooks/centring.html").as_uri())
    hidden = "boxes => boxes.filter(box => box.scrollWidth > box.clientWidth + 1).length"
    assert tab.locator(".nw-stacked").count() and tab.locator(".nw-table").evaluate_all(hidden) == 0
    # Figures have 200 pixels to the inch, and letters of 9.5 points.
    letters = "images => images.map(image => 9.5 / 72 * 200 * image.width / image.naturalWidth)"
    assert min(tab.locator("img.nw-figure:visible").evaluate_all(letters)) >= 10


def test_a_formula_keeps_its_punctuation_on_its_line(tab):
    tab.goto((BOOK / "notebooks/logistic.html").as_uri())
    marks = tab.locator("span.math").evaluate_all(
        """all => all.filter(formula => /^[.,]/.test(formula.nextSibling?.data ?? ''))
            .map(formula => getComputedStyle(formula.parentElement).whiteSpace)"""
    )
    assert set(marks) == {"nowrap"}


def test_a_dark_system_gets_dark_code_and_figures(tab):
    tab.emulate_media(color_scheme="dark")
    tab.add_init_script("localStorage.setItem('mode', 'auto')")  # as any other Jupyter Book leaves it
    tab.goto((BOOK / "notebooks/clustering.html").as_uri())
    expect(tab.locator(".theme-switch-button:visible")).to_have_count(1)
    for part in (".cell_input", "img.nw-figure", ".nw-table", ".nw-exercise"):
        shot = tab.locator(f"{part}:visible").first.screenshot()
        lightness = imread(io.BytesIO(shot))[..., :3].mean(axis=2)
        assert np.median(lightness) < 0.2 and lightness.max() > 0.7, part


@pytest.mark.parametrize("name", ["nw.lmm", "nw.plan", "nw.plot.dot", "nw.page.figure", "nw.DataError"])
def test_search_puts_a_name_first(name, tab):
    tab.goto((BOOK / "search.html").as_uri() + f"?q={name}")
    expect(tab.locator("#search-results a").first).to_have_attribute("href", re.compile(f"api/{name}.html"))


def test_attributes_that_share_a_line_stay_whole(tab):
    tab.goto((BOOK / "book/reference/api/nw.Estimates.html").as_uri())
    expect(tab.locator(".bd-article .field-list strong", has_text="estimate, se")).to_have_count(1)


def test_downloads_are_saved_from_disk(tab):
    tab.goto((BOOK / "notebooks/clustering.html").as_uri())
    names = []
    for link in tab.locator(".nw-downloads a").all():
        with tab.expect_download() as saving:
            link.click()
        names.append(saving.value.suggested_filename)
        offered = Path(url2pathname(urlsplit(link.evaluate("link => link.href")).path))
        assert saving.value.path().read_bytes() == offered.read_bytes()
    assert names == ["clustering-with-solutions.ipynb", "clustering.ipynb", "nestwise-course.zip"]
    assert tab.url.endswith("clustering.html")


def test_a_result_is_saved_from_disk(tab):
    tab.goto((BOOK / "notebooks/sparse-beyond.html").as_uri())
    with tab.expect_download() as saving:
        tab.locator("a[download][href$='/sparse-null.csv']").first.click()
    assert saving.value.path().read_bytes() == (BOOK / "downloads/sparse-null.csv").read_bytes()
    rates = pd.read_csv(saving.value.path()).query("measure == 'power' and term == 'z'")
    assert set(rates["meaning"]) == {"false_positive_rate"}


def test_search_finds_a_term(tab):
    tab.goto((BOOK / "search.html").as_uri() + "?q=SLURM")
    expect(tab.locator("#search-results a[href*='reference/simulation.html']").first).to_be_visible()


@pytest.mark.parametrize("name", ["contextual-explorer", "sparse-explorer"])
def test_an_explorers_control_changes_its_chart(name, tab):
    tab.goto((BOOK / f"notebooks/{name}.html").as_uri())
    explorer = tab.locator(".nw-explorer").first
    chart = explorer.locator("svg, canvas").first
    before = chart.screenshot()
    control = explorer.locator("select").first
    control.select_option(index=1 if control.evaluate("select => select.selectedIndex") == 0 else 0)
    assert chart.screenshot() != before


@pytest.mark.parametrize(
    ("study", "choice"),
    [
        ("contextual", {"term": "x[L3]", "n3": "15", "n2": "5", "along": "n1"}),
        ("sparse", {"outcome": "binary", "term": "tau11", "group_size": "2"}),
    ],
)
def test_an_explorer_keeps_its_choice_through_back_reload_and_a_link(study, choice, tab):
    def state():
        menus = {name: tab.locator(f"select[name={name}]").input_value() for name in choice}
        return menus, tab.locator(".nw-explorer .results").first.inner_html()

    address = (BOOK / f"notebooks/{study}-explorer.html").as_uri()
    tab.goto(address)
    default = state()
    for name, value in choice.items():
        tab.locator(f"select[name={name}]").select_option(value)
    chosen, shared = state(), tab.url
    assert chosen[0] == choice and chosen[1] != default[1]
    tab.locator(".bd-article a[href*='commands.html#installing']").click()
    tab.wait_for_url("**/commands.html*")
    tab.go_back()
    assert state() == chosen
    tab.reload()
    assert state() == chosen
    tab.goto(address + "?term=nonsense")
    assert state() == default
    tab.goto(shared)
    assert state() == chosen


def test_the_sparse_explorer_gives_the_truth_the_count_and_the_reason(tab):
    tab.set_viewport_size(PHONE)
    tab.goto((BOOK / "notebooks/sparse-explorer.html").as_uri() + "?outcome=binary&term=tau11&group_size=2")
    readout = tab.locator(".nw-explorer .readout")
    expect(readout).to_contain_text("True value: 0.366.")  # an ICC of 0.1 on the logit scale: pi^2 / 27
    expect(readout.locator("tr", has_text="Coverage")).to_contain_text(re.compile(r"from \d+ of"))
    assert readout.bounding_box()["y"] < tab.locator(".nw-explorer .charts").bounding_box()["y"]
    for term, reason in {"tau01": "Choose the design", "sigma2": "no residual variance"}.items():
        tab.locator("select[name=term]").select_option(term)
        expect(tab.locator(".nw-explorer .reason")).to_contain_text(reason)
        expect(tab.locator(".nw-explorer .charts")).to_be_hidden()


@pytest.mark.parametrize(
    ("study", "presses", "cell"),
    [
        ("contextual", [1, 1, 1, 0, 2], "term=='x[L3]' & effects=='SML' & n3==100 & n2==10 & n1==15"),
        ("sparse", [1, 1, 1, 1], "outcome=='binary' & design=='unbalanced' & term=='x:z' & group_size==10"),
    ],
)
def test_the_keyboard_leads_an_explorer_to_its_studys_result(study, presses, cell, tab):
    tab.goto((BOOK / f"notebooks/{study}-explorer.html").as_uri())
    tab.locator(".nw-explorer select").first.focus()
    for count in presses:
        for key in ["ArrowDown"] * count + ["Tab"]:
            tab.keyboard.press(key)
    shown = tab.locator(".nw-explorer tbody tr").first.locator("td").all_inner_texts()
    percents = [float(n) for n in re.findall(r"-?[\d.]+", " ".join(shown).replace("−", "-"))]
    bias = pd.read_csv(BOOK / f"downloads/{study}.csv").query(f"measure=='relative_bias' & {cell}")
    methods = 3 if study == "contextual" else 2  # that explorer adds the stabilised slope to the paper's two
    assert len(bias) == 2 and len(percents) == 2 * methods
    expected = 100 * bias[["value", "mcse"]].to_numpy().ravel()
    assert percents[:4] == pytest.approx(expected, abs=0.051)  # rounding
