"""A methods paragraph for a manuscript, computed from what a report did, with its references."""

from collections.abc import Iterator
from importlib.metadata import version
from typing import Any

from nestwise.design.equations import Equations
from nestwise.design.formula import RandomTerm
from nestwise.design.products import term_factors
from nestwise.design.trials import NO_TRIALS
from nestwise.estimators.families import STEP_ONE_FAMILIES
from nestwise.estimators.families.wording import GAUSSIAN
from nestwise.estimators.parameters import Variable
from nestwise.inference.cov_types import COV_TYPES
from nestwise.models.contextual_fit import ContextualFit
from nestwise.models.edv_fit import EdvFit
from nestwise.models.first_step import FirstStep
from nestwise.models.results import Fit
from nestwise.planning.check.result import Check
from nestwise.planning.check.verdicts import FEWEST
from nestwise.reports.design import Analysed
from nestwise.reports.findings import estimated
from nestwise.reports.inputs import single
from nestwise.reports.method_options import of_options
from nestwise.reports.rivals import GROUP_WEIGHTED, Rivals
from nestwise.reports.wording import coefficient_parameters, spelled
from nestwise.tables.names import Names, joined

# Each work under the words that cite it. The list holds those that the paragraph does cite.
REFERENCES = {
    "Barnard & Rubin, 1999": "Barnard, J., & Rubin, D. B. (1999). Small-sample degrees of freedom with "
    "multiple imputation. Biometrika, 86, 948–955.",
    "Bell & McCaffrey, 2002": "Bell, R. M., & McCaffrey, D. F. (2002). Bias reduction in standard errors for "
    "linear regression with multi-stage samples. Survey Methodology, 28, 169–181.",
    "Cameron et al., 2011": "Cameron, A. C., Gelbach, J. B., & Miller, D. L. (2011). Robust inference with "
    "multiway clustering. Journal of Business & Economic Statistics, 29, 238–249.",
    "Giesecke & Kohler, 2024": "Giesecke, J., & Kohler, U. (2024). Two-step analysis of hierarchical data. "
    "The Stata Journal. https://doi.org/10.1177/1536867X241257801",
    "Lewis & Linzer, 2005": "Lewis, J. B., & Linzer, D. A. (2005). Estimating regression models in which the "
    "dependent variable is based on estimates. Political Analysis, 13, 345–364.",
    "Liu & Pierce, 1994": "Liu, Q., & Pierce, D. A. (1994). A note on Gauss-Hermite quadrature. Biometrika, "
    "81, 624–629.",
    "Lüdtke et al., 2008": "Lüdtke, O., Marsh, H. W., Robitzsch, A., Trautwein, U., Asparouhov, T., & "
    "Muthén, B. (2008). The multilevel latent covariate model: A new, more reliable approach to group-level "
    "effects in contextual studies. Psychological Methods, 13, 203–229.",
    "Morris et al., 2019": "Morris, T. P., White, I. R., & Crowther, M. J. (2019). Using simulation studies "
    "to evaluate statistical methods. Statistics in Medicine, 38, 2074–2102.",
    "Rabe-Hesketh & Skrondal, 2006": "Rabe-Hesketh, S., & Skrondal, A. (2006). Multilevel modelling of "
    "complex survey data. Journal of the Royal Statistical Society, Series A, 169, 805–827.",
    "Raudenbush & Bryk, 2002": "Raudenbush, S. W., & Bryk, A. S. (2002). Hierarchical linear models: "
    "Applications and data analysis methods (2nd ed.). Sage.",
    "Rubin, 1987": "Rubin, D. B. (1987). Multiple imputation for nonresponse in surveys. Wiley.",
    "Satterthwaite, 1946": "Satterthwaite, F. E. (1946). An approximate distribution of estimates of "
    "variance components. Biometrics Bulletin, 2, 110–114.",
}
_WEIGHTINGS = {
    "fgls1": "feasible generalised least squares, with weights from the standard errors of step one and the "
    "estimated variance between groups (Lewis & Linzer, 2005)",
    "fgls2": "feasible generalised least squares, with weights from the groups' sizes (Lewis & Linzer, 2005)",
    "reml": "a random-effects meta-regression, with the standard errors of step one taken as known and the "
    "variance between groups estimated by restricted maximum likelihood",
    "wls": "least squares, weighted by the inverse sampling variances",
    "ols": "ordinary least squares",
}


def methods(analysed: Analysed, rivals: Rivals, trust: Check, first: FirstStep | None = None) -> list[str]:
    """Return the paragraph, and then each of its references, as plain text."""
    fit, design = rivals.fit, analysed.design
    sentences = [f"We analysed {analysed.size()}.", *_losses(analysed)]
    if first is not None:  # each report has its own account of the model
        sentences += _two_steps(first, fit)
    elif isinstance(fit, ContextualFit):
        sentences += _contextual(fit)
    else:
        sentences += _mixed(fit)
    if design.level_weights is not None:
        sources = "; ".join(f"for {name}, {used}" for name, used in design.level_weights.sources.items())
        sentences.append(
            "Sampling weights entered a multilevel pseudo-likelihood (Rabe-Hesketh & Skrondal, 2006): "
            f"{sources}."
        )
    elif design.weights is not None:
        sentences.append(f"The fit used the sampling weights {analysed.inputs.settings.weights!r}.")
    sentences += [*of_options(fit, analysed.inputs.settings.model_options), _errors(fit)]
    if GROUP_WEIGHTED in rivals.reweighted:
        sentences.append(
            "Step two was also fitted by least squares with the groups' weights (jackknife errors)."
        )
    if fit.imputations:
        what = "plausible values" if analysed.inputs.settings.outcomes else "imputations"
        sentences.append(
            f"The fits to {len(fit.imputations)} {what} were pooled by Rubin's rules (Rubin, 1987), with "
            "small-sample degrees of freedom (Barnard & Rubin, 1999)."
        )
    text = " ".join(
        [*sentences, *_check(trust, fit), f"All computations used nestwise {version('nestwise')}."]
    )
    return [text, *(work for cited, work in REFERENCES.items() if f"{cited})" in text)]


def _losses(analysed: Analysed) -> Iterator[str]:
    total, design = len(analysed.inputs.data), analysed.design
    if lost := total - len(design.rows):
        why = list(dict.fromkeys(map(_cause, design.dropped.reasons)))
        if lost > design.dropped.rows:
            why.append("a group that step two could not use")
        rows = Names(design).units()
        yield f"Of the {total:,} {rows} in the data, {lost:,} were left out for {' or '.join(why)}."
    if design.seen is not None:
        yield (
            f"The {(~design.seen.all(axis=1)).sum():,} incomplete rows among those analysed entered by "
            "full-information maximum likelihood, which takes values to be missing at random."
        )


def _cause(reason: str) -> str:
    """Put one of the reasons of `Dropped` without its column."""
    if reason == NO_TRIALS:
        return "having no trials"
    return "missing values" if reason.endswith("is missing") else "a weight of zero"


def _terms(fit: Fit | FirstStep) -> str:
    spell = Names(fit.design).variable
    terms = [" × ".join(map(spell, term)) for term in term_factors(fit.design.formula.fixed) if term]
    return joined(terms) or "a constant"


def _regression(fit: Fit | FirstStep) -> str:
    """Say what is regressed on what, with the event of a binary outcome and the order of an ordinal one."""
    names, coding = Names(fit.design), fit.outcome if isinstance(fit, FirstStep) else fit.wording.coding
    formula = fit.design.formula
    outcome = names.variable(formula.outcome) + (f" ({coding})" if coding else "")
    if not isinstance(formula, Equations) or (len(formula.each) == 1 and not formula.with_parts):
        return f"{outcome} on {_terms(fit)}"
    regressions = []
    for equation in formula.each:
        terms = [
            " × ".join(names.product((Variable(own.factor.expr, part=own.part),)) for own in term)
            for term in equation.terms
            if term
        ]
        left = outcome if equation is formula.each[-1] else names.variable(equation.formula.outcome)
        regressions.append(f"{left} on {joined(terms) or 'a constant'}")
    return ", and of ".join(regressions)


def _mixed(fit: Fit) -> list[str]:
    formula, names = fit.design.formula, Names(fit.design)
    offsets = "".join(f", the offset {text}" for text in formula.offsets)
    random = "; ".join(_random_term(term, names) for term in formula.random)
    model = f"{fit.wording.title} regression (Raudenbush & Bryk, 2002) of {_regression(fit)}{offsets}"
    if random:
        model = f"multilevel {model}, with {random}"
    sentences = [f"We fitted a {model}."]
    if any(level.scattered is not None for level in fit.design.levels):
        sentences.append("The groupings are crossed.")
    return [*sentences, f"It was estimated by {_estimation(single(fit))}."]


def _random_term(term: RandomTerm, names: Names) -> str:
    effects = term_factors(term.effects)
    slopes = [" × ".join(map(names.variable, factors)) for factors in effects if factors]
    random = "random" if term.correlated or len(effects) == 1 else "uncorrelated random"
    return f"{random} {_kinds(len(effects), slopes)} for {names.level(':'.join(term.groups))}"


def _kinds(effects: int, slopes: list[str]) -> str:
    """Name so many random `effects`, of which all but an intercept are `slopes`."""
    kinds = ["intercepts"] if len(slopes) < effects else []
    if slopes:
        kinds.append(f"slopes of {joined(slopes)}")
    return " and ".join(kinds)


def _estimation(fit: Any) -> str:
    estimate = fit.estimate
    how = "restricted maximum likelihood" if estimate.kind == "REML" else "maximum likelihood"
    points = estimate.model.points(estimate)
    if points == 0:
        return how
    if points == 1:
        return f"{how}, with the Laplace approximation"
    how += f", with adaptive Gauss-Hermite quadrature of {points} points (Liu & Pierce, 1994)"
    if len(fit.integrated) < len(fit.design.levels):
        how += f" for {Names(fit.design).level(fit.integrated[0])} and the Laplace approximation for the rest"
    return how


def _contextual(fit: ContextualFit) -> list[str]:
    means = {
        "latent": "latent variables, which allows for their sampling error",
        "stabilised": "latent variables, with a slight penalty on unreliable means",
        "manifest": "observed, with no allowance for their sampling error",
    }
    source = "Lüdtke et al., 2008"
    if fit.partly_sampled:
        source = f"compare {source}"
        means["latent"] = "those of all members, sampled or not, with each group's full size as known"
    names, random = Names.of(fit), []
    for stratum in fit.strata:
        own = coefficient_parameters(fit)
        slopes = [
            names.product(own[effect].variables[0]) if effect in own else effect
            for effect in stratum.effects
            if effect != "Intercept"
        ]
        random.append(f"random {_kinds(len(stratum.effects), slopes)} for {names.level(stratum.name)}")
    return [
        f"We fitted a multilevel {fit.wording.title} regression of {_regression(fit)} by maximum likelihood, "
        f"with a slope at each level for {joined([names.variable(name) for name in fit.split])}.",
        *([f"It has {'; '.join(random)}."] if random else []),
        f"The groups' means were treated as {means[fit.covariate]} ({source}).",
        "A contextual effect is the difference between the slopes at two levels.",
    ]


def _two_steps(first: FirstStep, fit: EdvFit) -> list[str]:
    family = STEP_ONE_FAMILIES.get(str(first.model))
    kind = (GAUSSIAN if family is None else family.wording).title
    article = "an" if kind[0] in "aeiou" else "a"
    groups = Names(first.design).units(first.design.levels[0].name)
    return [
        f"In the first of two steps (Giesecke & Kohler, 2024), we fitted {article} {kind} "
        f"regression of {_regression(first)} in each of the {groups}.",
        f"In the second, the outcome was {estimated(first, fit)}. We regressed it on {_terms(fit)} by "
        f"{_WEIGHTINGS[fit.method]}.",
    ]


def _errors(fit: Fit) -> str:
    own, top = single(fit), fit.design.levels[0].name if fit.design.levels else ""
    unit = f"one of the {Names(fit.design).units(top)}" if top else "one group"
    if sentence := COV_TYPES[own.cov_type].sentence:
        return sentence.format(unit=unit)
    if own.cov_type == "model" and own.design.formula.random and own.df.max() < float("inf"):
        return "Standard errors are model-based, with approximate degrees of freedom (Satterthwaite, 1946)."
    return f"Standard errors are {own.summary().facts['Standard errors']}."


def _check(trust: Check, fit: Fit) -> Iterator[str]:
    """Report the tests against the data, and a simulation only if it is large enough."""
    said = [f"{m.found} for {m.terms[0]!r}" if m.only_errors else m.found for m in trust.own_misfits]
    found = spelled(dict.fromkeys(said), Names.of(fit))
    if found:
        more = ", and more" if len(found) > 3 else ""
        yield f"Tests of the model against the data found that {'; that '.join(found[:3])}{more}."
    if trust.simulation.reps < FEWEST:
        return
    rows = trust.table.xs(trust.method, level="method").dropna(subset="coverage")
    if len(rows) and rows["n_used"].min() >= FEWEST:
        span = " to ".join(dict.fromkeys(f"{rate:.1%}" for rate in rows["coverage"].agg(["min", "max"])))
        model = "a fitted model that lacks this" if found else "a fitted model"
        yield (
            f"In {trust.simulation.reps:,} samples simulated on this design from {model} (Morris et al., "
            f"2019), the coefficients' 95% intervals covered {span} of the time, with Monte Carlo standard "
            f"errors near {(0.95 * 0.05 / rows['n_used'].min()) ** 0.5:.1%}."
        )
