"""What a report's results say, in plain words. Each function returns sentences of plain text."""

from functools import reduce
from itertools import pairwise
from operator import add

import numpy as np
import pandas as pd

from nestwise.design.macro import labels
from nestwise.errors import DataError, listing
from nestwise.estimators.parameters import Variable
from nestwise.models.contextual_fit import ContextualFit
from nestwise.models.edv_fit import EdvFit
from nestwise.models.first_step import FirstStep
from nestwise.models.results import Fit
from nestwise.reports.inputs import single
from nestwise.reports.rivals import BY_DESIGN, UNWEIGHTED, Rivals
from nestwise.reports.wording import caveat, coefficient_columns, coefficients, estimate, figure, spelled
from nestwise.tables.names import Names


def contextual_reading(rivals: Rivals[ContextualFit]) -> list[str]:
    """Read each level's slope, the contextual effects, and what the choice of model does to them."""
    fit = rivals.fit
    tables = {name: pd.concat([f.tidy(), f.contextual_effects()]) for name, f in rivals.fits.items()}
    split: dict[Variable, list[Variable]] = {}
    further = {}
    for term, product in coefficient_columns(fit).items():
        if len(product) == 1 and product[0].part:
            split.setdefault(product[0]._replace(part=0), []).append(product[0])
        elif product:
            further[term] = product
    sentences = []
    for variable, parts in split.items():
        qualified = caveat(variable, further.values(), fit.design)
        sentences += [_slope_of_part(fit, tables, part, qualified) for part in parts]
        for lower, higher in pairwise(parts):
            sentences += _contextual_effect(fit, tables, lower, higher)
    sentences += coefficients(fit, fit.design, list(further), _outcome(fit))
    if disputed := [term for term in further if _dissent(tables, term)]:
        own, other = tables
        sentences.append(f"The {own} and {other} models disagree on what is clear of {listing(disputed, 4)}.")
    return spelled(sentences + _manifest_gap(rivals) + _weighting(rivals), Names.of(fit))


def _outcome(fit: Fit) -> str:
    return repr(fit.design.formula.outcome.strip("`"))


def _slope_of_part(fit: Fit, tables: dict[str, pd.DataFrame], part: Variable, qualified: str) -> str:
    """Read one level's slope. `tables` hold the estimates of each model, those of the `fit` first."""
    name, row = part._replace(part=0).label, next(iter(tables.values())).loc[part.label]
    levels = [level.name for level in reversed(fit.design.levels)]
    units = "rows" if part.part == 1 else f"groups of {levels[part.part - 2]!r}"
    if part.part <= len(levels):
        units += f" {'of' if part.part == 1 else 'in'} the same {levels[part.part - 1]!r}"
    if np.isnan(row["estimate"]):
        return f"Between {units}, {name!r} has no variance of its own, and so no slope."
    value, bounds = estimate(row)
    said = (
        f"Between {units}, one unit more of {name!r} goes with a difference of {value} in {_outcome(fit)} "
        f"{bounds}.{qualified}"
    )
    if other := _dissent(tables, part.label):
        said += f" This depends on the model: {other}."
    return said


def _contextual_effect(
    fit: ContextualFit, tables: dict[str, pd.DataFrame], lower: Variable, higher: Variable
) -> list[str]:
    """Read the difference between the slopes of two parts, if it was estimated."""
    label = f"{higher.label} - {lower.label}"
    row = tables[fit.covariate].loc[label]
    if np.isnan(row["estimate"]):
        return []
    level = fit.design.levels[1 - higher.part].name
    effect = f"contextual effect of {higher._replace(part=0).label!r} at the level of {level!r}"
    gap = f"its slope there differs from the one below by {' '.join(estimate(row))}"
    if other := _dissent(tables, label):
        return [
            f"Whether there is a {effect} depends on the model. In the {fit.covariate} one {gap}; {other}."
        ]
    verdict = "There is a" if row["p_value"] < 0.05 else "These data show no clear"
    return [f"{verdict} {effect}: {gap}."]


def _finding(row: pd.Series) -> float:
    """Return the sign of an estimate if it is significant at 5%, and else 0."""
    return np.sign(row["estimate"]) if row["p_value"] < 0.05 else 0


def _dissent(tables: dict[str, pd.DataFrame], term: str) -> str:
    """Give the second model's estimate, if it leads to another finding than the first's."""
    (_, own), *others = tables.items()
    for name, table in others:
        estimated = np.isfinite(table["estimate"].get(term, np.nan))
        if estimated and _finding(table.loc[term]) != _finding(own.loc[term]):
            return f"the {name} one gives {' '.join(estimate(table.loc[term]))}"
    return ""


def _manifest_gap(rivals: Rivals[ContextualFit]) -> list[str]:
    if len(rivals.fits) < 2:
        return []
    manifest, latent = rivals.fits["manifest"], rivals.fits["latent"]
    reliability = single(latent).reliability
    parts = {f"{name}[{level}]": (name, level) for name in latent.split for level in reliability}
    gaps = ((manifest.params - latent.params).abs() / manifest.bse).reindex(list(parts)).dropna()
    if gaps.empty:
        return []
    term = gaps.idxmax()
    one, other = (figure(fit.params[term], manifest.bse[term]) for fit in (manifest, latent))
    return [
        f"The two models differ most on {term!r}: {one} if manifest, {other} if latent. The observed means "
        f"of that level have a reliability of {reliability.loc[parts[term]]:.2f}; the lower it is, the more "
        "the choice matters."
    ]


def _weighting(rivals: Rivals) -> list[str]:
    """Say what the sampling weights change."""
    if (plain := rivals.reweighted.get(UNWEIGHTED)) is None:
        return []
    fit, shifts = rivals.fit, ((rivals.fit.params - plain.params).abs() / rivals.fit.bse).dropna()
    if shifts.empty:
        return []
    term, ours, theirs = shifts.idxmax(), fit.tidy(), plain.tidy()
    one, other = (figure(each.params[term], fit.bse[term]) for each in (fit, plain))
    said = (
        f"These estimates use the sampling weights, which matter most for {term!r}: {one} with them and "
        f"{other} without, a gap of {shifts[term]:.1f} standard errors."
    )
    if disputed := [t for t in shifts.index if _finding(ours.loc[t]) != _finding(theirs.loc[t])]:
        said += f" Whether {listing(disputed, 4)} is significant at 5% depends on them."
    return [said]


def multilevel_reading(rivals: Rivals[Fit], design: pd.DataFrame) -> list[str]:
    """Read the clustering, the coefficients and their spread, and what pooling would have changed."""
    fit = rivals.fit
    terms = [term for term, product in coefficient_columns(fit).items() if product]
    variance = "variance" if fit.design.weights is None else "unweighted variance"
    variance += f" of {_outcome(fit)}"
    if fit.wording.scale:
        variance += f" on the {fit.wording.scale}"
    sentences = []
    for level, share in design["ICC"].dropna().items():
        said = f"Of the {variance}, {share:.0%} lies between the groups of {level!r}."
        if terms:
            said += f" Of what the predictors leave unexplained, {fit.icc[level]:.0%} does."
        sentences.append(said)
    sentences += coefficients(fit, fit.design, terms, fit.wording.subject(_outcome(fit)))
    for level, cov in fit.cov_re.items():
        for term in (term for term in terms if term in cov and cov.loc[term, term] > 0):
            low, high = fit.params[term] + np.array([-1.96, 1.96]) * np.sqrt(cov.loc[term, term])
            sentences.append(
                f"By the fitted model, the coefficient of {term!r} lies between {figure(low, high)} and "
                f"{figure(high, low)} in 95% of the groups of {level!r}, leaving aside any interaction."
            )
    if "pooled" in rivals.fits:
        sentences += _pooling(rivals, terms or list(fit.params.index))
    if (size := fit.nobs / len(fit.design.levels[-1])) < 5:
        sentences.append(
            f"The groups are sparse, with {size:.1f} rows on average. Clarke (2008) advises at least five: "
            "below that, the variances between groups are the first estimates to suffer."
        )
    return spelled(sentences + _weighting(rivals), Names.of(fit))


def _pooling(rivals: Rivals[Fit], terms: list[str]) -> list[str]:
    fit, pooled = rivals.fit, rivals.fits["pooled"]
    if (ratios := (pooled.bse / fit.bse)[terms].dropna()).empty:
        return []
    term, clustered = ratios.idxmin(), (pooled.bse / rivals.fits.get("cluster-robust", fit).bse)[terms]
    if ratios[term] < 0.95:
        said = (
            f"Ignoring the groups would make the standard error of {term!r} {1 - ratios[term]:.0%} smaller."
        )
    elif clustered.min() < 0.95:
        said = (
            "This model's standard errors are hardly larger than those that ignore the groups, but the "
            f"cluster-robust one of {clustered.idxmin()!r} is {1 / clustered.min() - 1:.0%} larger."
        )
    else:
        said = "Ignoring the groups would make no slope's standard error more than 5% smaller."
    loose, own = pooled.pvalues[terms] < 0.05, fit.pvalues[terms] >= 0.05
    if only := list(loose.index[loose & own]):
        said += (
            f" Pooling would make {listing(only, 4)} significant at 5%, which the multilevel model does not."
        )
    return [said]


def twostep_reading(first: FirstStep, rivals: Rivals[EdvFit]) -> list[str]:
    """Read the spread of the groups' estimates, step two, and what it rests on."""
    fit, name = rivals.fit, repr(Names(first.design).term(rivals.fit.outcome))
    if fit.outcome not in first.params:  # a statistic of step one, such as its R squared
        outcome = name
    elif fit.outcome == "Intercept":
        outcome = "the intercept"
    else:
        outcome = f"the coefficient of {name}"
    low, middle, high = (figure(value, fit.estimates.std()) for value in fit.estimates.quantile([0, 0.5, 1]))
    sentences = [
        f"Across {fit.nobs:,} groups, {outcome} runs from {low} to {high}, with a median of {middle}."
    ]
    terms = [term for term in fit.params.index if term != "Intercept"]

    def read(each: Fit) -> list[str]:
        average = f"Its average over the groups is {' '.join(estimate(each.tidy().iloc[0]))}."
        return coefficients(each, fit.design, terms, outcome) or [average]

    if BY_DESIGN in rivals.reweighted:
        sentences += [
            f"In the population of groups, by their sampling weights: {said[0].lower()}{said[1:]}"
            for said in read(rivals.reweighted[BY_DESIGN])
        ]
        sentences.append("All that follows, and the check, take the groups as sampled with equal chances.")
    sentences += read(fit)
    if "fgls1" in rivals.fits:
        share = rivals.fits["fgls1"].sampling_variance_proportion
        said = f"The sampling error of step one accounts for {share:.0%} of the scatter that step two leaves"
        if share == 1:
            said += ": these data can show no further difference between the groups"
        sentences.append(f"{said}.")
    tested = terms or ["Intercept"]
    significant = pd.DataFrame({name: other.pvalues[tested] < 0.05 for name, other in rivals.fits.items()})
    if disputed := list(significant.index[significant.nunique(axis=1) > 1]):
        sentences.append(f"Whether {listing(disputed, 4)} is significant at 5% depends on the weighting.")
    elif len(rivals.fits) > 1:
        sentences.append("The weightings by precision agree on what is significant at 5%.")
    return spelled(sentences + _influence(fit, tested) + _weighting(rivals), Names.of(fit))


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
