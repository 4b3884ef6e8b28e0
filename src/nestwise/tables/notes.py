"""The note under a table of fits."""

from collections.abc import Iterator, Mapping

from nestwise.analysis.between_groups import variance_changes
from nestwise.analysis.likelihoods import obstacle
from nestwise.analysis.variances import median_ratio_names
from nestwise.models.results import Fit
from nestwise.tables.names import Names, joined


def notes(
    fits: Mapping[str, Fit], names: Mapping[str, Names], show: str, exponentiate: bool, hidden: int
) -> Iterator[str]:
    """Yield the note's sentences. So many coefficients are `hidden`."""

    def by_fit(texts: dict[str, str]) -> str:
        """Say each text once, with the fits that it holds for unless that is all."""
        said = []
        for text in dict.fromkeys(texts.values()):
            own = [key for key in texts if texts[key] == text]
            said.append(text if len(own) == len(fits) else f"{text} for {joined(own)}")
        return "; ".join(said)

    titles = {key: (fit.imputations or [fit])[0].title for key, fit in fits.items()}
    for title in dict.fromkeys(titles.values()):
        own = [key for key in titles if titles[key] == title]
        columns = "" if len(own) == len(fits) else f"Column{'s' if len(own) > 1 else ''} {joined(own)}: "
        yield f"{columns}{title}."
    if combined := {
        key: f"{len(fit.imputations)} imputations" for key, fit in fits.items() if fit.imputations
    }:
        yield f"The estimates are combined over {by_fit(combined)}."
    yield f"Outcome: {by_fit({key: _outcome(fit, names[key]) for key, fit in fits.items()})}."
    if len({fit.estimated_term() is None for fit in fits.values()}) > 1:
        yield "Step two's terms stand beside their interactions with the coefficient that it explains."
    if exponentiate:
        kinds = {key: f"{fit.wording.ratio} ratios" for key, fit in fits.items()}
        yield f"The coefficients are {by_fit(kinds)}; any variances stay on the scale of their logarithms."
    yield f"{'Standard errors' if show == 'se' else '95% intervals'} are in brackets."
    yield f"Errors: {by_fit({key: fit.summary().facts['Standard errors'] for key, fit in fits.items()})}."
    if weighted := [key for key, fit in fits.items() if fit.design.weights is not None]:
        yield f"{by_fit(dict.fromkeys(weighted, 'Sampling weights were used'))}."
    if bases := [f"{name} = {base}" for each in names.values() for name, base in each.bases().items()]:
        yield f"Base categories: {'; '.join(dict.fromkeys(bases))}."
    if hidden:
        yield f"Coefficients not shown: {hidden:,}."
    if singular := [key for key, fit in fits.items() if fit.singular]:
        yield f"A variance or correlation is {by_fit(dict.fromkeys(singular, 'on its boundary'))}."
    if any(fit.strata and not fit.icc.equals(fit.icc_cumulative) for fit in fits.values()):
        yield (
            "An ICC is one level's share of the variance, and a cumulative ICC the correlation of two "
            "members of one of its groups."
        )
    if any(map(median_ratio_names, fits.values())):
        yield "A median ratio has its 95% interval below it."
    if any(variance_changes(list(fits.values()))):
        yield "A proportional change is the share of a level's first variance that a later model removes."
    yield obstacle(list(fits.values()))


def _outcome(fit: Fit, names: Names) -> str:
    if (term := fit.estimated_term()) is not None:
        return f"the units' estimates of {names.variable(term)}"
    outcome = names.variable(fit.design.formula.outcome)
    if own := [parameter.outcome for parameter in fit.estimate.parameters if parameter.outcome is not None]:
        outcome = joined([names.variable(name) for name in dict.fromkeys(own)])
    return outcome if fit.event is None or fit.design.formula.counts else f"{outcome} = {fit.event}"
