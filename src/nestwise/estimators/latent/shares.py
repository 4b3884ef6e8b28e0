"""How much of each group and cluster was sampled, in the forms that the model reads."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from nestwise.estimators.latent.sample import Sample
from nestwise.numerics.arrays import Floats
from nestwise.numerics.runs import run_codes, run_sums


class FullSizes(NamedTuple):
    """How many `members` (groups,) each group has in all, and how many `groups` (clusters,) each cluster.

    Either may be infinite throughout.
    """

    members: Floats
    groups: Floats


@dataclass(frozen=True, eq=False)
class Shares:
    """The weights with which the parts of a `sample`'s predictors enter the means of all members.

    Groups that were not sampled are taken to have the mean size of their cluster's sampled ones.
    Without limits to the sizes, every share is zero. A group with a weight counts as so many groups.

    Attributes
    ----------
    member : (groups,)
        One member's share of its group: 1 / N.
    group : (groups,)
        A sampled group's share of its cluster's members.
    unseen : (2, clusters)
        The variance that the other groups add to the cluster's mean, as multiples of Sigma_1 and Sigma_2.
    """

    sample: Sample
    member: Floats
    group: Floats
    unseen: Floats

    @classmethod
    def of(cls, sample: Sample, sizes: FullSizes | None) -> "Shares":
        """Take the full `sizes` of the groups and clusters of a `sample`, or None if they have no limits."""
        first = sample.statistics.first
        if sizes is None:
            return cls(sample, np.zeros(first[-1]), np.zeros(first[-1]), np.zeros((2, len(first) - 1)))
        weights, codes = sample.statistics.group_weights, run_codes(first)
        sampled = run_sums(weights, first)
        typical = run_sums(weights * sizes.members, first) / sampled
        relative = sizes.members / typical[codes] if np.isfinite(typical).all() else 1.0
        unseen = (1 - sampled / sizes.groups) / sizes.groups
        group = relative / sizes.groups[codes]
        return cls(sample, 1 / sizes.members, group, np.array([unseen / typical, unseen]))

    @cached_property
    def limits_groups(self) -> bool:
        """Whether groups have a limited number of members."""
        return bool(self.member.any())

    @cached_property
    def limits_clusters(self) -> bool:
        """Whether clusters have a limited number of groups."""
        return bool(self.group.any())

    @cached_property
    def whole(self) -> Floats:
        """The variance (2, clusters) that all groups add to the cluster's mean, in the same multiples."""
        data = self.sample.statistics
        squares = data.group_weights * self.group**2
        return self.unseen + run_sums(np.column_stack([squares * self.member, squares]), data.first).T

    def further_parts(self, p: int) -> Floats:
        """Split the `p` standardised further terms into their parts (3, p, groups), from level 1 up.

        Level 1's lacks the rows' own values, of the terms that vary inside groups. A term is at its mean of
        zero wherever it was not observed.
        """
        data, levels = self.sample.statistics, self.sample.levels[:p]
        means = data.means[:, :p]
        from_rows = means * (levels == 0) * (data.sizes * self.member)[:, None]
        in_group = from_rows + means * (levels == 1)
        in_cluster = run_sums(in_group * (self.group * data.group_weights)[:, None], data.first)
        in_cluster = in_cluster[run_codes(data.first)]
        parts = [-from_rows, in_group - in_cluster, in_cluster + means * (levels == 2)]
        return np.array([part.T for part in parts])

    def part_covariances(self, predictors: Floats) -> Floats:
        """Return the covariances (3, m, m) of the parts that the slopes multiply, from those of R, U and V.

        The mean of a limited group takes some variance from the level below.
        """
        rows, groups, clusters = predictors
        data = self.sample.statistics
        to_groups = np.average(self.member, weights=data.sizes) * rows
        multiples = np.average(self.whole, axis=1, weights=run_sums(data.sizes, data.first))
        to_clusters = multiples[0] * rows + multiples[1] * groups
        return np.array([rows - to_groups, groups + to_groups - to_clusters, clusters + to_clusters])
