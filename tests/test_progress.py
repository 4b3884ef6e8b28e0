import numpy as np
import pytest
from kinds import DATA, KINDS, MAIN, plain_case

import nestwise as nw
from nestwise import progress
from nestwise.progress import Progress


@pytest.fixture
def at_once(monkeypatch):
    monkeypatch.setattr(progress, "DELAY", 0.0)


def count(name, **options):
    with Progress(name, 3, "things", **options) as bar:
        assert list(bar.over("abc")) == ["a", "b", "c"]


def test_a_bar_waits_for_its_delay(capsys):
    count("early", delay=1e6)
    assert capsys.readouterr() == ("", "")
    count("due", delay=0, stays=True)
    assert "due: 100%" in capsys.readouterr().err


def test_only_the_outermost_bar_shows_and_an_error_ends_it(at_once, capsys):
    with pytest.raises(ZeroDivisionError), Progress("outer", 2, "things") as bar:
        count("inner")
        bar.advance()
        raise ZeroDivisionError
    count("later")
    shown = capsys.readouterr().err
    assert "outer" in shown and "inner" not in shown and "later" in shown


def jackknifed(function, formula, *args, **options):
    return lambda: function(formula, DATA, *args, cov_type="jackknife", **options)


def bootstrap():
    small, large = (nw.lmm(f"y ~ {terms} + (1 | school)", DATA, reml=False) for terms in ("1", "x"))
    nw.compare(small, large, bootstrap=60)


SLOW = {
    "profile": ("Intervals", lambda: plain_case("logistic").fit.variance_intervals()),
    "crossed": ("Fitting", lambda: KINDS["logistic, crossed"].call(MAIN, DATA)),
    "search": ("Fitting", lambda: KINDS["latent, FIML"].call(MAIN, DATA)),
    "linear": ("Jackknife", jackknifed(nw.lmm, "y ~ x + (1 | school)")),
    "latent": ("Jackknife", lambda: KINDS["latent"].call(MAIN, DATA)),
    "quadrature": ("Jackknife", jackknifed(nw.glmm, "count ~ x + (1 | school)", "poisson")),
    "four levels": ("Jackknife", jackknifed(nw.lmm, "y ~ x + (1 | region/school/room)")),
    "residuals": ("Jackknife", jackknifed(nw.lmm, "y ~ x + (1 | school)", variance="~ v")),
    "FIML": ("Jackknife", lambda: KINDS["latent, FIML"].call(MAIN, DATA)),
    "standardised": ("Jackknife", lambda: plain_case("manifest").fit.standardized_intervals()),
    "replicates": ("Replicate weights", lambda: KINDS["lmm, replicates"].call("x", DATA)),
    "bootstrap": ("Bootstrap", bootstrap),
}


@pytest.mark.filterwarnings("ignore::nestwise.NestwiseWarning")
@pytest.mark.parametrize("work", SLOW)
def test_slow_work_shows_progress(work, at_once, capsys):
    name, call = SLOW[work]
    call()
    assert f"{name}: " in capsys.readouterr().err


def test_a_replication_shows_no_bar_of_its_own(at_once, capsys):
    def method(_, samples):
        count("inner")
        return nw.Estimates(("mean",), samples[:, None], np.ones((len(samples), 1)), np.zeros(len(samples)))

    def generate(_, rng, size):
        return rng.normal(size=size)

    study = nw.Study("quiet", nw.grid(n=[1, 2]), generate, {"own": method}, {"mean": 0.0}, batched=True)
    nw.simulate(study, 4, workers=2, progress=False)
    assert capsys.readouterr().err == ""
