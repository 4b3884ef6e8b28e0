"""A contextual design with its terms split, and the manifest or latent model of one regression on it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from typing import cast

import numpy as np

from nestwise import limits
from nestwise.design.build import ModelFrame
from nestwise.design.equations import Equation, Equations, Named, random_terms
from nestwise.design.formula import RandomTerm
from nestwise.design.matrices import Matrix, check_rank
from nestwise.design.nesting import Grouping
from nestwise.design.outcomes import Response
from nestwise.design.products import term_factors
from nestwise.design.random_terms import RandomPart, random_part
from nestwise.design.splitting import (
    check_identified,
    check_noise,
    entangled_terms,
    split_interactions,
    table_columns,
)
from nestwise.errors import DataError, UsageError, listing
from nestwise.estimators.latent.manifest import ManifestFamilyModel, ManifestModel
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
    response : Response or None
        The outcome as its family has coded it, unless it is normal.
    """

    design: ModelFrame
    split: tuple[str, ...]
    columns: list[int]
    factors: dict[str, tuple[str, ...]]
    rows: ContextualRows
    sample: Sample
    present: np.ndarray
    response: Response | None

    @classmethod
    def of(cls, design: ModelFrame, split: Sequence[str], response: Response | None = None) -> "SplitDesign":
        """Reduce the rows to their statistics, and check that they carry the main effects."""
        factors = split_interactions(design, split)
        columns = table_columns(design, split, factors)
        table = np.empty((len(design.rows), len(columns) + 1))
        for at, column in enumerate(columns):
            table[:, at] = design.fixed.values[:, column]
        table[:, -1] = design.outcome() if response is None else response.y
        top, bottom, found = design.levels[0], design.levels[-1], design.level_weights
        weights = Powers(found.rows, found.groups, found.clusters) if found else None
        rows = ContextualRows(table, bottom.starts, top.children(bottom), weights, design.seen)
        sample = rows.summarised()
        present = check_identified(design, sample, columns, len(split))
        if response is None:
            check_noise(design, sample, columns, [len(columns)])
        return cls(design, tuple(split), columns, factors, rows, sample, present, response)

    @property
    def p(self) -> int:
        """The number of further terms."""
        return len(self.columns) - len(self.split)

    @property
    def equations(self) -> Equations:
        """The design's formula."""
        return cast(Equations, self.design.formula)

    @property
    def constructs(self) -> list[str]:
        """The split terms, and then the final outcome."""
        return [*self.split, self.equations.outcome.strip("`")]

    @property
    def is_one_regression(self) -> bool:
        """Whether there is one equation, whose outcome varies inside the groups."""
        return len(self.equations.each) == 1 and self.sample.levels[-1] == 0

    @cached_property
    def random(self) -> RandomPart:
        """The final outcome's random effects as they were written, with the split terms whole."""
        return self._random_of(self.equations.each[-1])

    def construct_of(self, equation: Equation) -> int:
        """Return the place of an equation's outcome among the `constructs`."""
        return (
            len(self.split)
            if equation is self.equations.each[-1]
            else self.split.index(equation.outcome.expr)
        )

    def manifest(self) -> ManifestModel | ManifestFamilyModel:
        """Return the final outcome's manifest model. A part that is zero in every row has no slope."""
        terms, own = self.terms_of(self.equations.each[-1], self.present)
        variances = self.random_part(terms).parameters
        model: ManifestModel | ManifestFamilyModel
        if self.response is None:
            model = ManifestModel.of(
                self.rows, self.sample, terms, (*own, *variances, RESIDUAL), self.random.z
            )
        else:
            family, cuts = self.response.family, self.response.family.n_cuts
            parameters = (*own, *family.own_parameters[:cuts], *variances, *family.own_parameters[cuts:])
            model = ManifestFamilyModel.of(
                self.rows, self.sample, terms, parameters, self.random.z, family, self.response.offset
            )
        if terms.has_interactions:
            check_rank(Matrix(model.x[:, : len(own)], tuple(parameter.variables[0] for parameter in own)))
        return model

    def latent(self, sizes: FullSizes | None = None) -> LatentModel:
        """Return the latent model of one linear regression on whole terms, or refuse what it cannot hold."""
        self.check_modelled()
        (equation,) = self.equations.each
        terms, own = self.terms_of(equation, self._possible_parts())
        if not terms.is_plain:
            terms, own = self.manifest().terms, self.terms_of(equation, self.present)[1]
            self.check_latent(equation, terms, own)
        parameters = (*own, *self.random_part(terms).parameters, RESIDUAL, *self._predictor_parameters())
        return LatentModel(
            parameters=parameters, sample=self.sample, terms=terms, source=self.rows, sizes=sizes
        )

    def check_modelled(self) -> None:
        """Refuse split terms that cannot be modelled as responses."""
        if entangled := entangled_terms(self.design, self.split):
            remedy = "Remove it, leave that term out of split=[...], or use covariate='manifest'."
            if self.equations.modelled:
                remedy = "Remove it: an outcome, or a construct with items, can predict only as itself."
            raise DataError(
                f"The latent model cannot hold {listing(entangled)}, which is computed from a split term. "
                f"{remedy} An interaction can be split once each of its factors is a term too, as in x * w."
            )
        check_noise(self.design, self.sample, self.columns, range(self.p, len(self.columns)))

    def left_out(self) -> list[str]:
        """Name the parts that are zero in every row."""
        return [
            product_label(self.product(c))
            for c in np.flatnonzero(self._possible_parts() & ~self.present).tolist()
        ]

    def random_part(self, terms: Terms) -> RandomPart:
        """Return the random effects, with a split term's slope named as that of its part."""
        products = tuple(
            written if column == OWN_COLUMN else self.product(column)
            for written, column in zip(self.random.products, terms.effects, strict=True)
        )
        return replace(self.random, products=products)

    def _possible_parts(self) -> np.ndarray:
        """Mark the main columns (p + 3 m,), from the lowest level at which each predictor varies."""
        parts = self.sample.varying_levels(len(self.split) + 1)[:, :-1]
        return np.concatenate([np.ones(self.p, dtype=bool), parts.T.ravel()])

    def terms_of(self, equation: Equation, kept: np.ndarray) -> tuple[Terms, Parameters]:
        """Return an equation's terms and coefficients, on the main columns that are `kept`.

        An outcome of groups has no slopes below its own level, and an ordinal one no constant.
        """
        names, p, outcome = self.design.fixed.names, self.p, self.construct_of(equation)
        lowest = self.sample.levels[p + outcome]
        main = {names[column]: [at] for at, column in enumerate(self.columns[:p])}
        for a, name in enumerate(self.split):
            main[name] = [column for column in range(p + 3 * a + lowest, p + 3 * a + 3) if kept[column]]
        fixed = self._fixed(equation, main)
        used = {column for columns in fixed for column in columns}
        if lowest and (inside := [c for c in sorted(used) if 0 < c < p and self.sample.levels[c] < lowest]):
            name = product_label(self.product(inside[0]))
            raise DataError(
                f"{equation.formula.outcome!r} is measured on the groups of "
                f"{self.design.levels[-lowest].name!r}, but {name!r} varies inside them, so only its group "
                f"part can predict it. Name it among the terms to split, as in split={[*self.split, name]}."
            )
        if outcome == len(self.split) and self.response is not None and self.response.family.n_cuts:
            fixed.remove((0,))

        random = self.random if outcome == len(self.split) else self._random_of(equation)
        own = {name: [c for c in columns if c in used or c == 0] for name, columns in main.items()}
        effects = tuple((own.get(name) or [OWN_COLUMN])[0] for name in random.names)
        levels = tuple((len(self.design.levels) - random.levels).tolist())
        for effect, column in enumerate(effects):
            if column and (levels[effect] <= lowest or (column >= p and (column - p) % 3 >= levels[effect])):
                name = random.names[effect] if levels[effect] > lowest else equation.formula.outcome
                raise DataError(
                    f"{name!r} is constant inside each {random.groups[effect]!r}, so it has no slope there "
                    "that could vary."
                )
        in_order = tuple(tuple(sorted(columns)) for columns in fixed)
        terms = Terms(p, len(self.split), in_order, effects, levels, tuple(random.blocks.tolist()))
        return terms, coefficients(sum(map(self.product, columns), ()) for columns in fixed)

    def _fixed(self, equation: Equation, main: dict[str, list[int]]) -> list[tuple[int, ...]]:
        """Return the main columns that each of an equation's coefficients multiplies."""
        matrix, whole = self.design.fixed, equation.whole_terms
        of_others = set(map(frozenset, term_factors(self.equations.fixed))) - whole
        fixed = [
            columns
            for name, variables in zip(matrix.names, matrix.products, strict=True)
            if frozenset(variable.name for variable in variables) not in of_others
            for columns in product(*(main[factor] for factor in self.factors.get(name, [name])))
        ]
        for term in equation.with_parts:
            fixed += product(*(self._named_columns(named, equation, main) for named in term))
        if not equation.with_parts:
            return fixed
        distinct = {frozenset(columns): columns for columns in fixed if len(set(columns)) == len(columns)}
        return sorted(distinct.values(), key=len)

    def _named_columns(self, named: Named, equation: Equation, main: dict[str, list[int]]) -> list[int]:
        """Return the main columns of one factor of a term that names a part."""
        matrix, name = self.design.fixed, named.factor.expr
        if not named.part:
            own = [product_label(each) for each in matrix.products if [v.name for v in each] == [name]]
            return [column for label in own for column in main[label]]
        column = self.p + 3 * self.split.index(name) + named.part - 1
        if column not in main[name]:
            known = listing([product_label(self.product(own)) for own in main[name]])
            raise DataError(
                f"{equation.formula.outcome!r} can have no slope for {named.label!r}, but only for {known}."
            )
        return [column]

    def _random_of(self, equation: Equation) -> RandomPart:
        design = self.design
        groupings = [Grouping((level.name,), level.codes, len(level)) for level in design.levels]
        levels = list(zip(groupings, _terms_by_level(design, random_terms(equation)), strict=True))
        random = random_part(design, levels, limits.RANDOM_EFFECTS)
        if crossed := [name for name in random.names if name in self.factors]:
            raise UsageError(
                f"The interaction {listing(crossed)} is split, so it cannot have a random slope."
            )
        return random

    def product(self, column: int) -> Product:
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
                self.product(p + 3 * b + k), self.product(p + 3 * a + k), levels[k], of_predictors=True
            )
            for a in range(m)
            for b in range(a + 1)
            for k in reversed(range(len(levels)))
        ]
        products = [self.design.fixed.products[column] for column in self.columns]
        for further, predictor in product(products[:p], products[p:]):
            parameters.append(Parameter("path", (predictor, further), of_predictors=True))
        return tuple(parameters)

    def check_latent(self, equation: Equation, terms: Terms, parameters: Parameters) -> None:
        """Refuse an equation's interactions and random slopes that the likelihood does not cover."""
        for parameter, factors in zip(parameters, terms.fixed, strict=True):
            if len(factors) > 1:
                self._check_interaction(parameter.label, factors, terms)
        if not terms.slopes:
            return
        random, top = self._random_of(equation), self.design.levels[0].name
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

    def _check_interaction(self, interaction: str, factors: tuple[int, ...], terms: Terms) -> None:
        parts = tuple(column for column in factors if column >= self.p)
        outcomes = [self.construct_of(equation) for equation in self.equations.each]
        means = [c for c in parts if (c - self.p) % 3 == 1 and (c - self.p) // 3 not in outcomes]
        if len(parts) > 2 or (len(parts) == 2 and not means):
            raise UsageError(
                f"The latent model cannot hold {interaction!r}: both factors are split, and a product of two "
                "latent parts is not normal. It is normal given a group's latent mean, so one factor may be "
                "the L2 part of a term without an equation, as in x[L1]:x[L2]. Any other moderator must be "
                "measured on the groups and stay whole. Leave such a one out of split=[...], remove the "
                f"interaction, {_MANIFEST}."
            )
        if len(parts) == 2 and self.sample.depth == 3:
            raise UsageError(
                f"At three levels the latent model cannot hold {interaction!r}: both factors are split. A "
                "group's latent mean would multiply a deviation from its cluster's, which all the cluster's "
                "groups share, so the likelihood would not factor into one integral for each group. Leave a "
                "moderator that is measured on the groups out of split=[...], keep one grouping, "
                f"{_MANIFEST}."
            )
        if parts not in terms.fixed:
            raise UsageError(
                f"{interaction!r} needs the same product without its observed moderators as a term too."
            )
        if any(self.sample.levels[column] == 0 for column in factors if column < self.p):
            raise UsageError(
                f"The latent model cannot hold {interaction!r}: a split term's moderator must be measured on "
                "the groups. This one varies inside them, so the latent mean would act differently on each "
                f"member, and a group would have no one effect. Remove the interaction, {_MANIFEST}."
            )


def _terms_by_level(design: ModelFrame, terms: Sequence[RandomTerm]) -> list[list[RandomTerm]]:
    """Return each level's random terms. One that the formula does not name has an intercept."""
    names = [level.name for level in design.levels]
    found: list[list[RandomTerm]] = [[] for _ in names]
    for term in terms:
        if not set(term.groups) <= set(names):
            raise UsageError(
                f"A random term of a contextual model belongs to one of its groups, {listing(names)}, but "
                f"{':'.join(term.groups)!r} is none of them. Name it in groups=, or use nw.lmm."
            )
        found[max(map(names.index, term.groups))].append(term)
    return [own or [RandomTerm("1", (name,), True)] for own, name in zip(found, names, strict=True)]
