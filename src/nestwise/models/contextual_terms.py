"""From a contextual model's design to the manifest or the latent estimator."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import product

import numpy as np

from nestwise import limits
from nestwise.design.build import ModelFrame
from nestwise.design.formula import RandomTerm
from nestwise.design.matrices import Matrix, check_rank
from nestwise.design.nesting import Grouping
from nestwise.design.random_terms import RandomPart, random_part
from nestwise.design.splitting import (
    check_identified,
    check_noise,
    entangled_terms,
    split_interactions,
    table_columns,
)
from nestwise.errors import DataError, UsageError, listing
from nestwise.estimators.latent.manifest import ManifestModel
from nestwise.estimators.latent.model import LatentModel
from nestwise.estimators.latent.rows import ContextualRows
from nestwise.estimators.latent.sample import Powers, Sample
from nestwise.estimators.latent.shares import FullSizes
from nestwise.estimators.latent.terms import OWN_COLUMN, Terms
from nestwise.estimators.parameters import (
    RESIDUAL,
    Parameter,
    Parameters,
    Product,
    coefficients,
    covariance,
    product_label,
)

_MANIFEST = "or use covariate='manifest'"


@dataclass(frozen=True, eq=False)
class SplitDesign:
    """A `design` with some terms `split`, reduced and checked. Make it with `of`.

    Attributes
    ----------
    columns : list of int
        The design's column for each further term, and then for each split one.
    factors : dict
        For each column of the design that is an interaction of a split term, the columns that it multiplies.
    present : (p + 3 m,)
        Which of the main columns of `Terms` are not zero in every row.
    random : RandomPart
        The random effects as they were written, with the split terms whole.
    """

    design: ModelFrame
    split: tuple[str, ...]
    columns: list[int]
    factors: dict[str, tuple[str, ...]]
    rows: ContextualRows
    sample: Sample
    present: np.ndarray
    random: RandomPart

    @classmethod
    def of(cls, design: ModelFrame, split: Sequence[str]) -> "SplitDesign":
        """Reduce the rows to their statistics, and check that they carry the main effects."""
        factors = split_interactions(design, split)
        columns = table_columns(design, split, factors)
        table = np.empty((len(design.rows), len(columns) + 1))
        for at, column in enumerate(columns):
            table[:, at] = design.fixed.values[:, column]
        table[:, -1] = design.outcome()
        top, bottom, found = design.levels[0], design.levels[-1], design.level_weights
        weights = Powers(found.rows, found.groups, found.clusters) if found else None
        rows = ContextualRows(table, bottom.starts, top.children(bottom), weights, design.seen)
        sample = rows.summarised()
        present = check_identified(design, sample, columns, len(split))

        groupings = [Grouping((level.name,), level.codes, len(level)) for level in design.levels]
        levels = list(zip(groupings, _terms_by_level(design), strict=True))
        random = random_part(design, levels, limits.RANDOM_EFFECTS)
        if crossed := [name for name in random.names if name in factors]:
            raise UsageError(
                f"The interaction {listing(crossed)} is split, so it cannot have a random slope."
            )
        return cls(design, tuple(split), columns, factors, rows, sample, present, random)

    @property
    def p(self) -> int:
        """The number of further terms."""
        return len(self.columns) - len(self.split)

    def manifest(self) -> ManifestModel:
        """Return the manifest model. A part that is zero in every row gets no coefficient."""
        terms, parameters = self._terms(self.present)
        model = ManifestModel.of(self.rows, self.sample, terms, parameters, self.random.z)
        if terms.has_interactions:
            check_rank(Matrix(model.x, tuple(own.variables[0] for own in parameters[: model.n_coef])))
        return model

    def latent(self, sizes: FullSizes | None = None) -> LatentModel:
        """Return the latent model, or refuse what it cannot hold."""
        if entangled := entangled_terms(self.design, self.split):
            raise DataError(
                f"The latent model cannot hold {listing(entangled)}, which is computed from a split term. "
                "Remove it, leave that term out of split=[...], or use covariate='manifest'. An interaction "
                "can be split once each of its factors is a term too, as in x * w."
            )
        check_noise(self.design, self.sample, self.columns, range(self.p, len(self.columns)))
        terms, parameters = self._terms(self._possible_parts())
        if not terms.is_plain:
            manifest = self.manifest()
            terms, parameters = manifest.terms, manifest.parameters
            self._check_latent(terms, parameters)
        parameters += self._predictor_parameters()
        return LatentModel(
            parameters=parameters, sample=self.sample, terms=terms, source=self.rows, sizes=sizes
        )

    def left_out(self, terms: Terms) -> list[str]:
        """Name the parts that have no coefficient among `terms`, since they are zero in every row."""
        absent = [c for c in np.flatnonzero(self._possible_parts()).tolist() if c not in terms.targets]
        return [product_label(self._product(column)) for column in absent]

    def random_part(self, terms: Terms) -> RandomPart:
        """Return the random effects, with a split term's slope named as that of its part."""
        products = tuple(
            written if column == OWN_COLUMN else self._product(column)
            for written, column in zip(self.random.products, terms.effects, strict=True)
        )
        return replace(self.random, products=products)

    def _possible_parts(self) -> np.ndarray:
        """Mark the main columns (p + 3 m,), from the lowest level at which each predictor varies."""
        parts = self.sample.varying_levels(len(self.split) + 1)[:, :-1]
        return np.concatenate([np.ones(self.p, dtype=bool), parts.T.ravel()])

    def _terms(self, kept: np.ndarray) -> tuple[Terms, Parameters]:
        """Return the terms and parameters of the outcome, on the main columns that are `kept`."""
        names, p, random = self.design.fixed.names, self.p, self.random
        main = {names[column]: [at] for at, column in enumerate(self.columns[:p])}
        for a, name in enumerate(self.split):
            main[name] = [column for column in range(p + 3 * a, p + 3 * a + 3) if kept[column]]
        fixed = [
            columns
            for name in names
            for columns in product(*(main[factor] for factor in self.factors.get(name, [name])))
        ]

        effects = tuple(main[name][0] if name in main else OWN_COLUMN for name in random.names)
        levels = tuple((len(self.design.levels) - random.levels).tolist())
        for effect, column in enumerate(effects):
            if column >= p and (column - p) % 3 >= levels[effect]:
                raise DataError(
                    f"{random.names[effect]!r} is constant inside each {random.groups[effect]!r}, so it has "
                    "no slope there that could vary."
                )
        in_order = tuple(tuple(sorted(columns)) for columns in fixed)
        terms = Terms(p, len(self.split), in_order, effects, levels, tuple(random.blocks.tolist()))
        products = [sum(map(self._product, columns), ()) for columns in fixed]
        return terms, (*coefficients(products), *self.random_part(terms).parameters, RESIDUAL)

    def _product(self, column: int) -> Product:
        """Return the variables of a main column."""
        if column < self.p:
            return self.design.fixed.products[self.columns[column]]
        predictor, level = divmod(column - self.p, 3)
        *others, last = self.design.fixed.products[self.columns[self.p + predictor]]
        return (*others, last._replace(part=level + 1))

    def _predictor_parameters(self) -> Parameters:
        """Return the latent predictors' covariances and paths, as `Order` has them."""
        p, m = self.p, len(self.split)
        levels = [None, *(level.name for level in reversed(self.design.levels))]
        parameters = [
            covariance(
                self._product(p + 3 * b + k), self._product(p + 3 * a + k), levels[k], of_predictors=True
            )
            for a in range(m)
            for b in range(a + 1)
            for k in reversed(range(len(levels)))
        ]
        products = [self.design.fixed.products[column] for column in self.columns]
        for further, predictor in product(products[:p], products[p:]):
            parameters.append(Parameter("path", (predictor, further), of_predictors=True))
        return tuple(parameters)

    def _check_latent(self, terms: Terms, parameters: Parameters) -> None:
        """Refuse the interactions and random slopes that the latent likelihood does not cover."""
        for parameter, factors in zip(parameters, terms.fixed, strict=False):
            for moderator in factors[:-1]:
                self._check_moderator(parameter.label, moderator)
        random, top = self.random, self.design.levels[0].name
        for effect in terms.slopes:
            name, level = random.names[effect], random.groups[effect]
            if terms.effects[effect] == OWN_COLUMN:
                raise UsageError(
                    f"{name!r} has a random slope but is no term of the formula, so the latent model cannot "
                    f"tell how it is related to the split terms. Make it a term too, {_MANIFEST}."
                )
            if level != top:
                raise UsageError(
                    f"At three levels the latent model takes random slopes for {top!r} only. The slope of "
                    f"{name!r} in each {level!r} would multiply a latent mean that all groups of a {top!r} "
                    "share, so the likelihood would not factor into one integral for each group. Let the "
                    f"slope vary by {top!r}, keep {level!r} as the one grouping, {_MANIFEST}."
                )
        what = "random slopes of a latent model"
        limits.within(what, len(terms.slopes), limits.LATENT_SLOPES, f"Keep fewer, {_MANIFEST}.")

    def _check_moderator(self, interaction: str, column: int) -> None:
        if column >= self.p:
            raise UsageError(
                f"The latent model cannot hold {interaction!r}: both factors are split, and a product of two "
                "latent parts is not normal. A split term's moderator must be measured on the groups and "
                f"stay whole. Leave such a one out of split=[...], remove the interaction, {_MANIFEST}."
            )
        if self.sample.levels[column] == 0:
            raise UsageError(
                f"The latent model cannot hold {interaction!r}: a split term's moderator must be measured on "
                "the groups. This one varies inside them, so the latent mean would act differently on each "
                f"member, and a group would have no one effect. Remove the interaction, {_MANIFEST}."
            )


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
