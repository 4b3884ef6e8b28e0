"""What the comparison of a report's fit with its rivals shows, in sentences of plain text."""

from functools import reduce
from operator import add

import numpy as np
import pandas as pd

from nestwise.design.macro import labels
from nestwise.errors import DataError, listing
from nestwise.models.edv_fit import EdvFit
from nestwise.reports.inputs import single
from nestwise.reports.readings import finding
from nestwise.reports.rivals import UNWEIGHTED, Rivals
from nestwise.reports.wording import coefficient_parameters, figure, spelled
from nestwise.tables.names import Names


def remarks(rivals: Rivals) -> list[str]:
    """Say where the rivals differ from the report's own fit, and what the sampling weights change."""
    fit = rivals.fit
    terms = list(coefficient_parameters(fit)) or list(fit.params.index)
    if "pooled" in rivals.fits:
        said = _pooling(rivals, terms)
    elif isinstance(fit, EdvFit):
        said = _precision(rivals, terms) + _influence(fit, terms)
    else:
        said = _covariates(rivals, terms)
    return spelled(said + _weighting(rivals), Names.of(fit))


def _pooling(rivals: Rivals, terms: list[str]) -> list[str]:
    fit, pooled = rivals.fit, rivals.fits["pooled"]
    if (ratios := (pooled.bse / fit.bse)[terms].dropna()).empty:
        return []
    if (least := ratios.min()) < 0.95:
        said = [
            f"Ignoring the groups would make the standard error of {ratios.idxmin()!r} "
            f"{1 - least:.0%} smaller."
        ]
    else:
        said = ["Ignoring the groups would make no slope's standard error more than 5% smaller."]
    loose, own = pooled.pvalues[terms] < 0.05, fit.pvalues[terms] >= 0.05
    if only := list(loose.index[loose & own]):
        said.append(
            f"Pooling would make {listing(only, 4)} significant at 5%, which the multilevel model does not."
        )
    return said


def _covariates(rivals: Rivals, terms: list[str]) -> list[str]:
    """Compare a contextual fit with its rival, if it has one."""
    if len(rivals.fits) < 2:
        return []
    (own, fit), (other, rival) = rivals.fits.items()
    gaps = ((fit.params - rival.params).abs() / fit.bse).reindex(terms).dropna()
    if gaps.empty:
        return []
    term = gaps.idxmax()
    ours, theirs = (figure(each.params[term], fit.bse[term]) for each in (fit, rival))
    said = [f"The two models differ most on {term!r}: {ours} if {own}, and {theirs} if {other}."]
    variable, reliability = coefficient_parameters(fit)[term].variables[0][0], single(fit).reliability
    place = variable._replace(part=0).label, f"L{variable.part}"
    if place[0] in reliability.index and place[1] in reliability:
        said.append(
            f"The observed means of that level have a reliability of {reliability.loc[place]:.2f}; the lower "
            "it is, the more the choice matters."
        )
    if disputed := _disputed(fit.tidy(), rival.tidy(), gaps.index):
        said.append(f"Whether {listing(disputed, 4)} is significant at 5% depends on the model.")
    return said


def _disputed(ours: pd.DataFrame, theirs: pd.DataFrame, terms: pd.Index) -> list[str]:
    return [term for term in terms if finding(ours.loc[term]) != finding(theirs.loc[term])]


def _precision(rivals: Rivals, terms: list[str]) -> list[str]:
    said = []
    if "fgls1" in rivals.fits:
        share = rivals.fits["fgls1"].sampling_variance_proportion
        further = ": these data can show no further difference between the groups" if share == 1 else ""
        said.append(
            f"The sampling error of step one accounts for {share:.0%} of the scatter that step two "
            f"leaves{further}."
        )
    significant = pd.DataFrame({name: other.pvalues[terms] < 0.05 for name, other in rivals.fits.items()})
    if disputed := list(significant.index[significant.nunique(axis=1) > 1]):
        said.append(f"Whether {listing(disputed, 4)} is significant at 5% depends on the weighting.")
    elif len(rivals.fits) > 1:
        said.append("The weightings by precision agree on what is significant at 5%.")
    return said


def _influence(fit: EdvFit, terms: list[str]) -> list[str]:
    each = fit.single_fits
    try:
        without = reduce(add, (one.leave_one_out()[terms] for one in each)) / len(each)
    except DataError:  # too few units, or too many for one to matter
        return []
    shifts = ((without - fit.params[terms]).abs() / fit.bse[terms]).fillna(0).to_numpy()
    unit, j = np.unravel_index(shifts.argmax(), shifts.shape)
    before, after = (figure(v, fit.bse[terms[j]]) for v in (fit.params[terms[j]], without.iloc[unit, j]))
    return [
        f"The most influential group is {labels(without.index)[unit]!r}. Without it, the estimate for "
        f"{terms[j]!r} moves from {before} to {after}, by {shifts[unit, j]:.1f} standard errors."
    ]


def _weighting(rivals: Rivals) -> list[str]:
    if (plain := rivals.reweighted.get(UNWEIGHTED)) is None:
        return []
    fit, shifts = rivals.fit, ((rivals.fit.params - plain.params).abs() / rivals.fit.bse).dropna()
    if shifts.empty:
        return []
    term = shifts.idxmax()
    one, other = (figure(each.params[term], fit.bse[term]) for each in (fit, plain))
    said = [
        f"The sampling weights matter most for {term!r}: {one} with them and {other} without, a gap of "
        f"{shifts[term]:.1f} standard errors."
    ]
    if disputed := _disputed(fit.tidy(), plain.tidy(), shifts.index):
        said.append(f"Whether {listing(disputed, 4)} is significant at 5% depends on them.")
    return said
