"""Contextual models with interactions of split terms, and with random slopes."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from typing import cast

import numpy as np
import pandas as pd

from nestwise import limits
from nestwise.analysis.strata import Stratum
from nestwise.design.build import ModelFrame
from nestwise.design.formula import RandomTerm
from nestwise.design.matrices import Matrix, check_rank
from nestwise.design.nesting import Grouping
from nestwise.design.random_terms import RandomPart, random_part
from nestwise.design.splitting import split_interactions
from nestwise.errors import DataError, UsageError, listing
from nestwise.estimators.contextual.estimator import ContextualModel
from nestwise.estimators.contextual.parameters import Parts
from nestwise.estimators.contextual.rows import LevelSplit
from nestwise.estimators.contextual.sample import manifest_statistics
from nestwise.estimators.estimate import Estimate
from nestwise.estimators.moderated.latent import LatentSlopesModel
from nestwise.estimators.moderated.manifest import ManifestSlopesModel, Products, main_columns, observed_parts
from nestwise.estimators.parameters import RESIDUAL, coefficients
from nestwise.models.contextual_fit import ContextualFit
from nestwise.models.lmm import nested_arrays
from nestwise.models.mixed_fit import MixedFit
from nestwise.numerics.arrays import Floats

SlopesModel = ManifestSlopesModel | LatentSlopesModel
_MANIFEST = "or use covariate='manifest'"


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class ContextualSlopesFit(MixedFit, ContextualFit):
    """What `contextual` returns for a formula with random slopes, or with interactions of split terms.

    It has all that a `ContextualFit` has, and the `cov_re` of a mixed model. `parts` and `standardized` hold
    the main effects, which are the slopes where the moderators are zero. `model` is that of
    the main effects alone; the model that was fitted is ``estimate.model``.
    """

    @property
    def parts(self) -> Parts:
        """The main effects and the variances of the intercepts, as arrays by name."""
        return self._fitted.parts(self.estimate.values)

    def standardized_intervals(self, alpha: float = 0.05) -> pd.DataFrame:
        """Refuse: a slope that differs between groups has no one standardised value to test."""
        raise UsageError(
            "With interactions or random slopes, `standardized` has no intervals: it holds only where the "
            "moderators are zero. Standardise the columns before the fit, and read tidy()."
        )

    @property
    def _fitted(self) -> SlopesModel:
        return cast(SlopesModel, self.estimate.model)

    @cached_property
    def _split(self) -> tuple[LevelSplit, Floats, Floats]:
        return self._fitted.split(self.estimate.values)

    def fitted_columns(self) -> Floats:
        return _manifest(self._fitted).products.x(super().fitted_columns())

    def new_columns(self, frame: pd.DataFrame) -> Floats:
        return _manifest(self._fitted).products.x(super().new_columns(frame))

    def effect_columns(self, frame: pd.DataFrame) -> list[Floats]:
        columns = super().effect_columns(frame)
        z = _manifest(self._fitted).products.z(np.hstack(columns), super().new_columns(frame))
        return [z[:, self.random.levels == depth] for depth in range(len(columns))]

    def fitted_effects(self) -> Floats:
        by_row = [u[level.codes] for u, level in zip(self.effects, self.design.levels, strict=True)]
        return (self.random.z * np.hstack(by_row)).sum(axis=1)

    def fixed_part(self) -> tuple[Floats, Floats | float]:
        model = self._fitted
        return (
            model.explained(self.estimate.values)
            if isinstance(model, LatentSlopesModel)
            else super().fixed_part()
        )

    @cached_property
    def strata(self) -> tuple[Stratum, ...]:
        """A predicted latent part varies less than the part itself, so its column is stretched to match."""
        model, strata = self._fitted, super().strata
        if not isinstance(model, LatentSlopesModel):
            return strata
        spread, z = model.effect_spread(self.estimate.values), strata[0].z
        stretch = np.divide(spread, z.std(axis=0), out=np.ones(len(spread)), where=spread > 0)
        return (replace(strata[0], z=z * stretch),)


def has_slopes(design: ModelFrame, split: Sequence[str]) -> bool:
    """Tell whether a model needs more than random intercepts and main effects."""
    terms = [term for own in _terms_by_level(design) for term in own]
    return any(term.effects != "1" for term in terms) or bool(split_interactions(design, split))


def slopes_model(
    design: ModelFrame, split: Sequence[str], plain: ContextualModel, latent: bool
) -> tuple[SlopesModel, RandomPart]:
    """Add the interactions and random terms to the `plain` model of the main effects.

    A part without any variance, as of a predictor that is centred in its groups, gets no coefficient.
    """
    main, p = plain.names[: plain.n_coef], len(plain.sample.levels) - len(split) - 1
    present = np.append(np.ones(p, bool), manifest_statistics(plain.sample, len(split))[1])[plain.terms]
    parts = {name: [j] for j, name in enumerate(main)}
    for a, name in enumerate(split):
        parts[name] = np.flatnonzero(present & ((plain.terms - p) // 3 == a)).tolist()
    factors = {name: own for term in split_interactions(design, split).values() for name, own in term.items()}
    fixed = [
        own
        for name in design.fixed.names
        for own in product(*map(parts.__getitem__, factors.get(name, [name])))
    ]

    groupings = [Grouping((level.name,), level.codes, len(level)) for level in design.levels]
    levels = list(zip(groupings, _terms_by_level(design), strict=True))
    random = random_part(design, levels, limits.RANDOM_EFFECTS)
    if crossed := [name for name in random.names if name in factors]:
        raise UsageError(f"The interaction {listing(crossed)} is split, so it cannot have a random slope.")
    products = Products(tuple(fixed), {e: parts[n][0] for e, n in enumerate(random.names) if n in split})
    for effect, column in products.random.items():
        if (plain.terms[column] - p) % 3 >= len(design.levels) - random.levels[effect]:
            raise DataError(
                f"{random.names[effect]!r} is constant inside each {random.groups[effect]!r}, so it has no "
                "slope there that could vary."
            )

    manifest = replace(plain, latent=False)
    columns = main_columns(manifest, *observed_parts(manifest))
    mains = [parameter.variables[0] for parameter in plain.parameters[: plain.n_coef]]
    x = Matrix(products.x(columns), tuple(tuple(v for j in own for v in mains[j]) for own in fixed))
    check_rank(x)
    effects = tuple(
        mains[products.random[e]] if e in products.random else own for e, own in enumerate(random.products)
    )
    random = replace(random, z=products.z(random.z, columns), products=effects)
    model = ManifestSlopesModel(
        parameters=(*coefficients(x.products), *random.parameters, RESIDUAL),
        x=x.values,
        y=plain.table.table[:, -1].copy(),
        plain=manifest,
        products=products,
        **nested_arrays(design, random, design.level_weights is None or design.level_weights.columns.scale),
    )
    if not latent:
        return model, random
    _check_latent(design, model, random, p)
    return LatentSlopesModel(
        parameters=model.parameters + plain.parameters[plain.n_coef + 2 :], manifest=model
    ), random


def fitted_random(random: RandomPart, estimate: Estimate) -> RandomPart:
    """Give the random slopes the columns of the fit's own split."""
    model = cast(SlopesModel, estimate.model)
    columns = main_columns(_manifest(model).plain, *model.split(estimate.values))
    return replace(random, z=_manifest(model).products.z(random.z, columns))


def _manifest(model: SlopesModel) -> ManifestSlopesModel:
    return model.manifest if isinstance(model, LatentSlopesModel) else model


def _terms_by_level(design: ModelFrame) -> list[list[RandomTerm]]:
    """Return each level's random terms. One that the formula does not name has an intercept."""
    names = [level.name for level in design.levels]
    found: list[list[RandomTerm]] = [[] for _ in names]
    for term in design.formula.random:
        if not set(term.groups) <= set(names):
            raise UsageError(
                f"A random term of a contextual model belongs to one of its groups, {listing(names)}, but "
                f"{':'.join(term.groups)!r} is none of them. Name it in groups=, or use nw.lmm."
            )
        found[max(map(names.index, term.groups))].append(term)
    return [own or [RandomTerm("1", (name,), True)] for own, name in zip(found, names, strict=True)]


def _check_latent(design: ModelFrame, model: ManifestSlopesModel, random: RandomPart, p: int) -> None:
    """Refuse what the quadrature over a group's latent mean does not cover."""
    if len(design.levels) > 1:
        raise UsageError(
            "The latent model takes interactions and random slopes at two levels only: with three, a "
            f"cluster's latent means would need integrating all at once. Keep one grouping, {_MANIFEST}."
        )
    if design.level_weights is not None:
        raise UsageError(
            "The latent model with interactions or random slopes takes no sampling weights. Leave them out, "
            f"{_MANIFEST}."
        )
    plain = model.plain
    for name, factors in zip(model.names, model.products.fixed, strict=False):
        if any(c >= p or plain.sample.levels[c] == 0 for c in sorted(plain.terms[list(factors)])[:-1]):
            raise UsageError(
                f"The latent model cannot hold {name!r}: a split term's moderator must be measured on the "
                f"groups, but both factors vary inside them. Remove the interaction, {_MANIFEST}."
            )
    for effect, name in enumerate(random.names):
        if name != "Intercept" and not (
            effect in model.products.random and random.products[effect][-1].part == 1
        ):
            raise UsageError(
                f"In the latent model only a split term can have a random slope, and {name!r} is not split. "
                f"Make it a numeric term of the formula and split it, {_MANIFEST}."
            )
    slopes = len(model.products.random)
    limits.within(
        "random slopes of a latent model", slopes, limits.LATENT_SLOPES, f"Keep fewer, {_MANIFEST}."
    )
