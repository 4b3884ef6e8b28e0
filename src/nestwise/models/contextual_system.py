"""From a contextual design to its estimator: a system, if it has items, several equations or the like."""

from dataclasses import replace

import numpy as np
import pandas as pd

from nestwise import limits
from nestwise.design.build import ModelFrame
from nestwise.design.holes import filled_in_groups, with_expected_values
from nestwise.design.items import Items, check_scale
from nestwise.errors import DataError, UsageError
from nestwise.estimators.estimate import Estimate
from nestwise.estimators.latent.manifest import ManifestFamilyModel, ManifestModel
from nestwise.estimators.latent.model import LatentModel
from nestwise.estimators.latent.rows import ContextualRows
from nestwise.estimators.latent.shares import FullSizes
from nestwise.estimators.latent.system.model import SystemModel
from nestwise.estimators.latent.system.structure import Structure
from nestwise.estimators.parameters import (
    INTERCEPT,
    RESIDUAL,
    Parameter,
    Parameters,
    Product,
    Variable,
    covariance,
    product_label,
)
from nestwise.models.contextual_terms import SplitDesign
from nestwise.numerics.arrays import Floats

ContextualModel = ManifestModel | ManifestFamilyModel | LatentModel | SystemModel


def contextual_model(
    divided: SplitDesign, items: Items, covariate: str, sizes: FullSizes | None = None
) -> ContextualModel:
    """Return the simplest estimator that holds the model. Without a split term, all covariates are one."""
    if divided.is_one_regression and not items:
        if covariate == "manifest" or not (divided.split or divided.design.seen is not None):
            return divided.manifest()
        if covariate == "latent" and divided.response is None and not divided.equations.with_parts:
            return divided.latent(sizes)
    return system_model(divided, items, covariate, sizes)


def system_model(
    divided: SplitDesign, items: Items, covariate: str, sizes: FullSizes | None = None
) -> SystemModel:
    """Return the system of a `divided` design, or refuse what it cannot hold."""
    divided.check_modelled()
    design, p, constructs = divided.design, divided.p, divided.constructs
    equations, coefficients = {}, list[Parameter]()
    for equation in divided.equations.each:
        terms, own = divided.terms_of(equation, divided.present)
        divided.check_latent(equation, terms, own)
        outcome = divided.construct_of(equation)
        equations[outcome] = terms
        name = constructs[outcome] if len(divided.equations.each) > 1 else None
        coefficients += [parameter._replace(outcome=name) for parameter in own]

    rows, owners = _with_items(divided, items)
    levels, response = divided.sample.levels.tolist(), divided.response
    family = None if response is None else response.family
    structure = Structure(
        p, divided.sample.depth, owners, tuple(levels[p:]), tuple(levels[:p]), equations, family
    )
    model = SystemModel(
        structure=structure,
        rows=rows,
        sizes=sizes,
        manifest=covariate == "manifest",
        stabilised=covariate == "stabilised",
        offset=0.0 if response is None else response.offset,
    )
    names = [name for construct in constructs for name in items.names.get(construct, [construct])]
    _check_items(model, design, names)
    check_integrals(model)
    return model.with_parameters((*coefficients, *_Names(divided, model, names).others()))


def construct_scores(estimate: Estimate) -> Floats:
    """Return each row's value (rows, q) of the constructs: observed, scored from items, or expected."""
    model = estimate.model
    assert isinstance(model, SystemModel)
    structure, rows = model.structure, model.rows
    responses = rows.table[:, structure.p :]
    if rows.seen is not None:
        responses = np.where(rows.seen, responses, np.nan)
    scores, owners = responses[:, structure.firsts], np.array(structure.owners)
    described = model.described(estimate.values)
    for construct in np.unique(owners[structure.items]):
        scores[:, construct] = described.scores(responses[:, owners == construct], construct)
    if (lacking := np.isnan(scores.sum(axis=1))).any():
        expected = model.posterior(estimate).constructs(rows, lacking)
        scores[lacking] = np.where(np.isnan(scores[lacking]), expected, scores[lacking])
    return scores


def with_scores(divided: SplitDesign, data: pd.DataFrame, items: Items, estimate: Estimate) -> ModelFrame:
    """Return the design with the split terms' `construct_scores`, and any holes back in its frame."""
    design, split = divided.design, divided.split
    if design.seen is None and not set(items.names) & set(split):
        return design
    scores = construct_scores(estimate)[:, :-1]
    design = with_expected_values(design, data, split, scores)
    for name, own in zip(split, scores.T, strict=True):
        if name in items.names:
            design.frame[name] = own
    return design


def _with_items(divided: SplitDesign, items: Items) -> tuple[ContextualRows, tuple[int, ...]]:
    """Return the rows with each construct's items in its place, and the construct of each response."""
    rows, p = divided.rows, divided.p
    if not items:
        return rows, tuple(range(len(divided.constructs)))
    columns, seen = [], []
    for at, construct in enumerate(divided.constructs):
        if construct in items.names:
            values = items.values[construct][divided.design.rows]
            if (never := np.isnan(values).all(axis=0)).any():
                raise DataError(
                    f"The item {items.names[construct][never.argmax()]!r} is missing in every row."
                )
            check_scale(items.names[construct], values)
            seen.append(np.isfinite(values))
            columns.append(filled_in_groups(values, divided.design.levels))
        else:
            columns.append(rows.table[:, [p + at]])
            seen.append(
                np.ones((len(rows.table), 1), dtype=bool) if rows.seen is None else rows.seen[:, [at]]
            )
    owners = tuple(at for at, own in enumerate(columns) for _ in own.T)
    marks = np.hstack(seen)
    return replace(
        rows, table=np.hstack([rows.table[:, :p], *columns]), seen=None if marks.all() else marks
    ), owners


def _check_items(model: SystemModel, design: ModelFrame, names: list[str]) -> None:
    structure = model.structure
    levels, owners = model.sample.levels[structure.p :], np.array(structure.owners)
    for item in structure.items:
        if levels[item] != structure.levels[owners[item]]:
            raise DataError(
                f"The item {names[item]!r} is constant inside each group of "
                f"{design.levels[-levels[item]].name!r}, but other items of its scale are not. Give a scale "
                "the items of one level only."
            )
    if model.rows.seen is None:
        return
    for construct in np.unique(owners[structure.items]):
        own = np.flatnonzero(owners == construct)
        seen = model.rows.seen[:, own]
        if len(alone := own[~(seen & (seen.sum(axis=1, keepdims=True) > 1)).any(axis=0)]):
            raise DataError(
                f"No row has both {names[alone[0]]!r} and another item of its scale, so the data cannot show "
                "its loading. Leave it out."
            )


def check_integrals(model: SystemModel) -> None:
    """Refuse what the quadrature does not cover."""
    structure, limited = model.structure, model.manifest or model.sizes is not None
    what = "random slopes and moderating latent means of a latent model"
    limits.within(what, len(structure.conditioned), limits.LATENT_SLOPES, "Keep fewer.")
    if limited and any(own.latent is not None for own in structure.coefficients):
        raise UsageError(
            "A product of two parts is integrated over a latent mean that is independent of its members' "
            "deviations, which the mean of a limited number of members is not. Use covariate='latent' "
            "without population_sizes; or, for observed means, make the product a column and leave it out "
            "of split=[...]."
        )
    if structure.family is None or not limited:
        return
    holes = model.rows.seen is not None and not model.rows.seen[:, :-1].all()
    if len(structure.items) or holes or (model.sizes is not None and np.isfinite(model.sizes.groups).any()):
        raise UsageError(
            "Around the mean of a limited number of members, what is unknown of one member is negatively "
            "related to what is unknown of the next, so a discrete outcome's likelihood does not factor. "
            "That rules out items, missing predictors and a limited number of groups here. Use "
            "covariate='latent' without population_sizes."
        )


class _Names:
    """Makes the rows of the parameter table after the coefficients. `names` are the responses'."""

    def __init__(self, divided: SplitDesign, model: SystemModel, names: list[str]) -> None:
        self._divided, self._layout, self._structure = divided, model.layout, model.structure
        self._responses = names
        self._levels = [None, *(level.name for level in reversed(divided.design.levels))]

    def others(self) -> Parameters:
        layout, structure, constructs = self._layout, self._structure, self._divided.constructs
        own = structure.family.own_parameters if structure.family else ()
        cuts = structure.family.n_cuts if structure.family else 0
        later = [
            ((Variable(self._responses[j]),), (Variable(constructs[structure.owners[j]]),))
            for j in layout.later_items
        ]
        unique = [
            Parameter(
                "item variance",
                ((Variable(self._responses[item], part=level + 1, residual=True),),),
                self._levels[level],
                of_predictors=True,
                limits=(0.0, np.inf),
            )
            for item, level in layout.unique.T.tolist()
        ]
        products = [self._divided.design.fixed.products[column] for column in self._divided.columns]
        paths = [(products[structure.p + path.outcome], products[path.column]) for path in structure.paths]
        return (
            *own[:cuts],
            *(self._covariance(min(a, b), max(a, b), level) for a, b, level in layout.entries.T.tolist()),
            *(Parameter("loading", pair, of_predictors=True) for pair in later),
            *unique,
            *(Parameter("path", pair, of_predictors=True) for pair in paths),
            *(
                Parameter("path", (item, INTERCEPT), of_predictors=True, name=f"mean({item[0].name})")
                for item, _ in later
            ),
            *own[cuts:],
        )

    def _covariance(self, a: int, b: int, level: int) -> Parameter:
        """One equation's variances have their usual names. Of several, each is named after its outcome."""
        structure = self._structure
        if len(structure.equations) == 1 and a >= structure.q - 1:
            if level == structure.levels[-1]:
                return RESIDUAL
            first, second = (INTERCEPT if own < structure.q else self._column(own) for own in (a, b))
            return covariance(first, second, self._levels[level])
        # Given the slopes, the residuals of two steps are uncorrelated, so those pairs form no one matrix.
        in_one_matrix = (a < structure.q) == (b < structure.q)
        return covariance(self._source(a, level), self._source(b, level), self._levels[level], in_one_matrix)

    def _column(self, source: int) -> Product:
        return self._divided.product(self._structure.slopes[source - self._structure.q].column)

    def _source(self, source: int, level: int) -> Product:
        structure, constructs = self._structure, self._divided.constructs
        if source >= structure.q:
            outcome = constructs[structure.slopes[source - structure.q].outcome]
            return (Variable(f"{outcome} ~ {product_label(self._column(source))}"),)
        if source in structure.equations:
            return (Variable(constructs[source], part=level + 1, residual=True),)
        return self._divided.product(structure.p + 3 * source + level)
