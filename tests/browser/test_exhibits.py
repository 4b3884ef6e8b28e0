"""One click on a row of the scorecard shows its exhibit, in a built book opened from disk."""

import os
import re
import shutil
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import url2pathname

import numpy as np
import pandas as pd
import pytest
from bs4 import BeautifulSoup
from playwright.sync_api import expect, sync_playwright

from nestwise.studies.scorecard import anchor

BOOK = Path(os.environ.get("NESTWISE_BOOK", "_build/html")).resolve()
ROWS = pd.read_csv(BOOK.parent / "results/scorecard.csv")
NUMBERED = {"contextual": (5, 5), "sparse": (4, 0), "twostep": (1, 8)}  # each paper's tables and figures


@pytest.fixture(scope="module")
def tab():
    with sync_playwright() as playwright:
        chromium = shutil.which("chromium") or shutil.which("chromium-browser")
        browser = playwright.chromium.launch(
            executable_path=chromium, args=["--disable-background-networking"]
        )
        yield browser.new_page(viewport={"width": 1280, "height": 800})


@pytest.mark.parametrize("link", ROWS["link"].unique())
def test_a_rows_link_lands_on_its_exhibit(tab, link):
    tab.goto((BOOK / "notebooks/scorecard.html").as_uri())
    tab.evaluate("document.querySelectorAll('details:has(.nw-rows)').forEach(list => list.open = true)")
    tab.locator(f'.nw-rows a[href="./{link.removeprefix("notebooks/")}"]').first.click()
    tab.wait_for_url(f"{BOOK.as_uri()}/{link}")
    exhibit = tab.locator(f"#{link.partition('#')[2]}")
    expect(exhibit.locator("xpath=following::*[self::img or self::table][1]")).to_be_in_viewport(
        timeout=30_000
    )
    for reason in ROWS.loc[ROWS["link"].eq(link) & ROWS["verdict"].eq("differs"), "reason"].unique():
        box = exhibit.locator("xpath=following-sibling::*[1]")
        expect(box.get_by_text(reason)).to_be_in_viewport()


@pytest.mark.parametrize("paper", NUMBERED)
def test_each_numbered_exhibit_has_a_contents_line_a_verdict_and_files_and_fits(tab, paper):
    tab.goto((BOOK / f"notebooks/{paper}.html").as_uri())
    for kind, count in zip(("Table", "Figure"), NUMBERED[paper], strict=True):
        for name in (f"{kind} {number}" for number in range(1, count + 1)):
            expect(tab.locator(".bd-sidebar-secondary a", has_text=f"{name}:")).to_be_visible()
            caption = tab.locator("p:has(.nw-tally)", has=tab.locator("strong", has_text=f"{name}."))
            files = caption.locator("a.nw-file").evaluate_all("links => links.map(link => link.href)")
            assert files[-1].endswith(".pdf" if kind == "Figure" else ".csv")
            assert all(Path(url2pathname(urlsplit(file).path)).is_file() for file in files)
    cut = "all => all.filter(box => box.scrollWidth > box.clientWidth + 1).map(box => box.innerText)"
    assert not tab.locator(".nw-table:has(.nw-grid)").evaluate_all(cut)


@pytest.mark.parametrize("paper", NUMBERED)
def test_every_cause_that_we_name_removes_its_differences(paper):
    rows = ROWS[ROWS["paper"].eq(paper) & ROWS["verdict"].eq("differs")]
    if rows.empty:
        pytest.skip("Only a build of the paper's size has verdicts.")
    found = pd.read_csv(BOOK.parent / f"results/{paper}-readings.csv")
    named = rows[~rows["cause"].str.startswith("Unexplained")]
    assert set(named["claim"]) == set(found.loc[found["explains"], "claim"])


def article(name):
    page = BeautifulSoup((BOOK / f"notebooks/{name}.html").read_text("utf-8"), "html.parser")
    return page.select_one(".bd-article")


def numbers(text):
    return re.findall(r"-?\d*\.?\d+(?:e-?\d+)?", text.replace("−", "-"))


@pytest.mark.parametrize("paper", NUMBERED)
def test_the_numbers_of_each_cell_stand_together_in_a_row_of_its_exhibits_file(paper):
    captions = article(paper).select("p.nw-exhibit")
    assert captions
    for caption in captions:
        file = BOOK / "notebooks" / caption.select_one("a.nw-file")["href"]
        saved = pd.read_csv(file, dtype=str, keep_default_na=False)
        rows = [np.array(numbers(" ".join(row)), float) for row in saved.to_numpy()]
        for cell in caption.parent.select(".nw-grid td"):
            # A Monte Carlo error is rounded up, so the last decimal may be off by one. A count is exact.
            shown = [(float(n), 10.0 ** -len(n.split(".")[1]) if "." in n else 0) for n in numbers(cell.text)]
            found = (all((abs(row - value) <= unit).any() for value, unit in shown) for row in rows)
            assert any(found), (caption["id"], cell.text)


@pytest.mark.parametrize("paper", NUMBERED)
def test_a_caption_counts_the_verdicts_that_the_scorecard_has_for_its_exhibit(paper):
    chapter, rows = article(paper), ROWS[ROWS["paper"] == paper]
    for name, own in rows[rows["exhibit"].str.match("Table|Figure")].groupby("exhibit"):
        tally = chapter.select_one(f"#{anchor(name)}").find_next(class_="nw-tally").text.split(".")[0]
        counts = {verdict: int(count) for verdict, count in re.findall(r"\xa0([a-z ]+) (\d+)", tally)}
        assert counts == own["verdict"].value_counts().to_dict()


def test_the_three_level_chapter_can_be_read_in_an_hour():
    chapter = article("contextual")
    for cell in chapter.select("td, th"):
        cell.append(" ")
    assert len(chapter.text.split()) < 10_000  # with all that is folded, code too


def test_a_phone_shows_a_dense_figure_whole_and_can_enlarge_it(tab):
    phone = tab.context.browser.new_page(viewport={"width": 390, "height": 800})
    phone.goto((BOOK / "notebooks/contextual.html").as_uri())
    section = phone.locator("#figure-2-mean-estimates")
    assert section.locator("img").first.bounding_box()["width"] < 390
    section.get_by_role("button", name="Enlarge").first.click()
    assert phone.locator("dialog.nw-large img").bounding_box()["width"] > 700
    phone.keyboard.press("Escape")
    expect(phone.locator("dialog.nw-large")).to_have_count(0)
    section.get_by_text("with a row for each slope").locator("visible=true").click()
    expect(section.locator("img:visible")).to_have_count(2)
    phone.close()
