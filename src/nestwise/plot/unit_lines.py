"""The units' regression lines, in panels by groups of units (Bowers and Drake 2005)."""

import warnings
from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure, SubFigure

from nestwise.design.columns import names_of
from nestwise.design.formula import expression
from nestwise.design.macro import Subset, labels
from nestwise.design.syntax import factor_columns
from nestwise.errors import DataError, NestwiseWarning, UsageError, choose, listing
from nestwise.models.first_step import FirstStep
from nestwise.models.twostep import twostep
from nestwise.plot.marks import Style, padded, panels, styled
from nestwise.plot.theme import BLUE, plain, themed
from nestwise.plot.units import Names, choose_units, described, short


@themed
def regby(
    first: FirstStep,
    term: str,
    by: Names = None,
    *,
    nquantiles: int = 2,
    discrete: Names = None,
    microby: Names = None,
    macro: pd.DataFrame | None = None,
    subset: Subset = None,
    ncols: int | None = None,
    lines: Style = True,
    background: Style = True,
    fig: Figure | SubFigure | None = None,
) -> Figure | SubFigure:
    """Draw each unit's intercept + slope * x over the range of x in all the data, in a panel for its group.

    Parameters
    ----------
    by : str or list of str, optional
        Macro variables whose cross-classification gives the panels; or write ``"x ~ gdp"`` as `term`.
    nquantiles : int
        Each numeric macro variable is cut into so many groups. A unit on a cut goes to the lower one.
    discrete : str or list of str, optional
        Numeric variables of `by` to take as they are. Text and categories always are.
    microby : str or list of str, optional
        Micro-level variables that split the panels too. Step one is fitted again in each of their categories
        in each unit, without their own terms.
    lines, background : dict or False
        Matplotlib's keywords for the panel's own lines, and for those of all units behind them.

    See `dot` for the other arguments.

    Examples
    --------
    >>> import nestwise as nw
    >>> first = nw.twostep("mAch ~ ses", nw.datasets.load("hsb82"), groups="school")
    >>> [ax.get_title() for ax in nw.plot.regby(first, "ses ~ sector").axes]
    ['sector: Public', 'sector: Catholic']
    """
    if not isinstance(nquantiles, int | np.integer) or nquantiles < 2:
        raise UsageError(f"nquantiles must be a whole number of at least 2, not {nquantiles!r}.")
    if first.effects == "marginal":
        raise UsageError("regby draws lines from coefficients. For marginal effects, use nw.plot.dot.")
    units = choose_units(first, term, by, macro, subset)
    if units.term not in first.design.fixed.names or units.term == "Intercept":
        raise UsageError(f"regby draws the slope of a predictor, which {units.term!r} is not.")
    for name in names_of(discrete):
        choose("A discrete variable", name, list(units.by))
    keys = pd.DataFrame(index=units.table.index)
    for name, values in units.by.items():
        keys[name] = _classes(values, nquantiles, name in names_of(discrete))

    fitted = first
    if inner := names_of(microby):
        fitted = _refit(first, inner)
        choose("With microby, the term", units.term, list(fitted.params))
        outer = fitted.params.index.droplevel(inner)
        shown = outer.isin(keys.index)
        keys = keys.reindex(outer[shown]).set_axis(fitted.params.index[shown])
        for name in inner:
            keys[name] = _classes(pd.Series(keys.index.get_level_values(name), name=name), nquantiles, True)
    params = fitted.params.reindex(keys.index)
    span = first.design.fixed.values[:, first.design.fixed.names.index(units.term)]
    span = np.array([span.min(), span.max()])
    ends = np.outer(params[units.term], span) + np.reshape(np.asarray(params.get("Intercept", 0.0)), (-1, 1))
    if (lost := np.isnan(ends[:, 0])).all():
        raise DataError("No unit has both an intercept and this slope: see the first step's problems.")
    if lost.any():
        note = (
            f"The plot leaves out {listing(labels(params.index[lost]))}, for lack of an intercept or a slope."
        )
        warnings.warn(note, NestwiseWarning, stacklevel=3)
    segments = np.stack([np.broadcast_to(span, ends.shape), ends], axis=2)[~lost]
    keys = keys[~lost].reset_index(drop=True)

    groups = [((), keys)] if keys.empty else list(keys.groupby(list(keys), observed=True))
    if ncols is None:
        ncols = 2 if len(groups) == 4 else 3
    drawn = panels(len(groups), ncols, 3.0 if len(groups) <= ncols else 2.1, fig, share=True)
    thin = len(segments) > 60
    for ax, (heading, members) in zip(drawn, groups, strict=True):
        behind = styled(background, LineCollection, color="#DADADA", linewidth=0.6 if thin else 0.9)
        own = styled(
            lines, LineCollection, color=BLUE, linewidth=0.7 if thin else 1.2, alpha=0.6 if thin else 0.9
        )
        ax.add_collection(LineCollection(list(segments), gid="background", **behind))
        ax.add_collection(LineCollection(list(segments[members.index]), gid="lines", **own))
        ax.set(xlim=padded(span), ylim=padded(ends), title=plain("\n".join(map(str, heading))))
    drawn[0].figure.supxlabel(plain(units.words), size="medium")
    scale = plain(first.design.formula.outcome) if first.model == "ols" else "Linear predictor"
    drawn[0].figure.supylabel(f"{scale}, other predictors at zero", size="medium")
    return drawn[0].figure


def _classes(values: pd.Series, nquantiles: int, discrete: bool) -> pd.Categorical:
    """Return each unit's class as its heading, with the classes in order and missing values last."""
    if discrete or values.dtype.kind not in "fiu" or values.nunique() <= 2:
        codes, levels = pd.factorize(values, sort=True)
        headings = [f"{values.name}: {level}" for level in labels(pd.Index(levels))]
    else:
        x = values.to_numpy(dtype=float, na_value=np.nan)
        shares = np.arange(1, nquantiles) / nquantiles
        cuts = np.unique(np.nanquantile(x, shares, method="averaged_inverted_cdf"))  # Stata's percentiles
        codes = np.where(np.isnan(x), -1, np.searchsorted(cuts, x, side="left"))
        text = [short(cut) for cut in cuts]
        text = text if len(set(text)) == len(text) else [str(cut) for cut in cuts]
        ranges = [f"up to {text[0]}", *map("{} to {}".format, text, text[1:]), f"above {text[-1]}"]
        headings = [f"{values.name}: {part}" for part in ranges]
    missing = described(values.name, np.nan) + " value"
    return pd.Categorical.from_codes(np.where(codes < 0, len(headings), codes), [*headings, missing])


def _refit(first: FirstStep, microby: Sequence[str]) -> FirstStep:
    """Fit step one in each category of `microby`, where those variables no longer vary."""
    terms = []
    for term in expression(first.design.formula.fixed):
        factors = [factor for factor in term.factors if not set(factor_columns(factor)) & set(microby)]
        quoted = {"lookup": "`{}`", "literal": "{}", "python": "{{{}}}"}
        terms.append(":".join(quoted[factor.eval_method.value].format(factor.expr) for factor in factors))
    formula = f"{first.design.formula.outcome} ~ {' + '.join(['0', *filter(None, terms)])}"
    if callable(first.model):
        formula = first.formula  # the function may read it with another parser
    groups = [*first.groups, *microby]
    return twostep(
        formula,
        first.data,
        groups,
        first.model,
        first.weights,
        cov_type=None if first.cluster else first.cov_type,
    )
