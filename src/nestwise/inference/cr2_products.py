"""CR2 of a nested model from its groups' cross-products, for many samples at once.

It gives the numbers of `cr2.mixed_levers`, whose symbols these are, without passing over the rows again. For
one cluster with the residuals e, all follows from the small complex matrix

    F(t) = [U e]' inv(V + i t) [U e],

where U is the design, orthonormal in inv(V) over all clusters. The cluster's leverage is H = F_UU(0), and its
score F_Ue(0). With T(t) = inv(I - Re F_UU) (-Im F_UU / t), `cr2.low_rank_change` says that the adjusted
levers have

    the score        F_Ue(0) + sum of w T' Re F_Ue,                                              (1)
    the reach on U   H + sum of w Re F_UU T,                                                     (2)

summed over the nodes t and weights w of `inverse_root_rule`. Matrix axes come first, as in `pointwise`.
"""

from dataclasses import dataclass
from itertools import combinations_with_replacement, pairwise
from typing import NamedTuple

import numpy as np

from nestwise.inference.sandwich import Uncertainty, beside
from nestwise.numerics.arrays import Floats, Integers
from nestwise.numerics.inverse_root import inverse_root_rule
from nestwise.numerics.pointwise import invert, matmul, matvec, outer, transpose

MOST_COEFFICIENTS = 12  # with more, LAPACK on the rows is quicker
_MOST_VARIANCE = 1e6  # of a cluster's effects over the residuals': with more, products lose too many digits
_MOST_LEVERAGE = 1 - 1e-4
_ERROR = 3e-8  # of a standard error, relative
_ROWS, _CHUNK = 2**15, 2**17  # rows of several samples, and products, that are worked on at a time


def sample_chunks(samples: Integers, rows: int) -> list[Integers]:
    """Cut the positions of some `samples`, each of so many `rows`, into runs that are adjusted together."""
    step = max(_ROWS // rows, 1)
    return [samples[first : first + step] for first in range(0, len(samples), step)]


def of_samples(array: np.ndarray, samples: Integers) -> np.ndarray:
    """Return some `samples` of an array whose first axis has them all, or is 1 long if they share it."""
    return array if len(array) == 1 else array[samples]


class UpperLevel(NamedTuple):
    """A level's number of loadings, and where each of its groups `starts` among those of the level below."""

    width: int
    starts: Integers

    def sums(self, values: np.ndarray) -> np.ndarray:
        """Sum the last axis over each group."""
        return np.add.reduceat(values, self.starts[:-1], axis=-1)


@dataclass(frozen=True, eq=False)
class GroupProducts:
    """The cross-products (m, m, samples, groups) of the columns [U, e, loadings] in each innermost group.

    The loadings are on standard normal effects, those of the top level first, and all is in residual standard
    deviations. `upper` has each level above the innermost, from the inside out.
    """

    values: Floats
    n_coef: int
    upper: tuple[UpperLevel, ...] = ()

    @classmethod
    def of(
        cls, table: Floats, starts: Integers, n_coef: int, upper: tuple[UpperLevel, ...] = ()
    ) -> "GroupProducts":
        """Sum the columns `table` (m, samples, rows) by the groups' `starts` (samples or 1, groups + 1).

        A group may be empty, and the rows past the last start are ignored.
        """
        m, samples, rows = table.shape
        firsts = (starts + rows * np.arange(samples)[:, None]).ravel()
        flat, product = table.reshape(m, -1), np.zeros(samples * rows + 1)
        values = np.empty((m, m, samples, starts.shape[1] - 1))
        for a, b in combinations_with_replacement(range(m), 2):
            np.multiply(flat[a], flat[b], out=product[:-1])
            values[a, b] = values[b, a] = np.add.reduceat(product, firsts).reshape(samples, -1)[:, :-1]
        values *= np.diff(starts) > 0
        return cls(values, n_coef, upper)

    def solved(self, shift: Floats | None = None) -> np.ndarray:
        """Return F (r + 1, r + 1, samples, clusters) at each sample's `shift` t, or at zero."""
        diagonal = 1.0 if shift is None else 1 + 1j * shift[:, None]
        kept = self.n_coef + 1 + sum(level.width for level in self.upper)
        left = _eliminate(self.values, kept, diagonal)
        for level in self.upper:
            kept -= level.width
            left = _eliminate(level.sums(left), kept, diagonal)
        return left * (1 / diagonal)

    def largest_variance(self) -> Floats:
        """Return a bound (samples,) on the eigenvalues of V."""
        traces, kept = np.einsum("aasg->asg", self.values)[self.n_coef + 1 :], sum(w for w, _ in self.upper)
        bound = 1 + traces[kept:].sum(axis=0).max(axis=1)
        for level in self.upper:
            traces, kept = level.sums(traces[:kept]), kept - level.width
            bound += traces[kept:].sum(axis=0).max(axis=1)
        return bound

    def parts(self) -> list["GroupProducts"]:
        """Cut it into runs of clusters that fit the processor's cache."""
        groups = self.values.shape[-1]
        starts = np.arange(groups + 1)  # each cluster's first innermost group
        for level in self.upper:
            starts = starts[level.starts]
        count = 1 + self.values.size // _CHUNK
        edges = np.unique([0, *np.searchsorted(starts, np.arange(count) * groups // count), len(starts) - 1])
        parts = []
        for low, high in pairwise(edges):
            upper: tuple[UpperLevel, ...] = ()
            for width, own in reversed(self.upper):
                upper = (UpperLevel(width, own[low : high + 1] - own[low]), *upper)
                low, high = own[low], own[high]
            parts.append(GroupProducts(self.values[..., low:high], self.n_coef, upper))
        return parts


def _eliminate(products: np.ndarray, kept: int, diagonal: np.ndarray | float) -> np.ndarray:
    """Take the loadings after the first `kept` columns into the covariance, by Woodbury's identity."""
    for last in range(len(products) - 1, kept - 1, -1):
        column = products[last, :last]
        products = products[:last, :last] - outer(column, column * (1 / (diagonal + products[last, last])))
    return products


@dataclass(frozen=True, eq=False)
class AdjustedProducts:
    """What CR2 needs of each cluster. Make it with `of`.

    Attributes
    ----------
    back : (samples, p, r)
        Turns coefficients of U into those of the fit.
    leverage, reach : (r, r, samples, clusters)
    scores : (r, samples, clusters)
    usable : (samples,)
        False where a term nearly rests on one cluster, or a variance is huge. Those need the rows.
    """

    back: Floats
    leverage: Floats
    reach: Floats
    scores: Floats
    usable: np.ndarray

    @classmethod
    def of(cls, products: GroupProducts, back: Floats) -> "AdjustedProducts":
        """Evaluate the equations (1) and (2)."""
        r, parts = products.n_coef, products.parts()
        with np.errstate(all="ignore"):  # a sample that is not usable may hold anything
            plain = [part.solved() for part in parts]
            leverage = np.concatenate([own[:r, :r] for own in plain], axis=-1)
            highest, variance = _highest_leverage(leverage), products.largest_variance()
            usable = (highest < _MOST_LEVERAGE) & (variance < _MOST_VARIANCE)
            highest, variance = np.where(usable, highest, 0.5), np.where(usable, variance, 1.0)
            nodes, weights = inverse_root_rule(np.sqrt(1 - highest), variance, _ERROR / highest)
            reach, scores = [], []
            for part, own in zip(parts, plain, strict=True):
                reach.append(own[:r, :r].copy())
                scores.append(own[:r, r].copy())
                for t, weight in zip(nodes, weights, strict=True):
                    solved = part.solved(t)
                    real = np.ascontiguousarray(solved.real)
                    inverse, _ = invert(np.eye(r)[..., None, None] - real[:r, :r])
                    step = matmul(inverse, solved[:r, :r].imag * (-weight / t)[:, None])
                    reach[-1] += matmul(real[:r, :r], step)
                    scores[-1] += matvec(transpose(step), real[:r, r])
        return cls(back, leverage, np.concatenate(reach, axis=-1), np.concatenate(scores, axis=-1), usable)

    def uncertainty(self, others: Floats) -> Uncertainty:
        """Return CR2 of one sample, beside the covariance (k, k) of the `others` of its parameters."""
        return Uncertainty("cr2", beside(self.cov()[0], others), ProductsDf(self))

    def cov(self) -> Floats:
        """Return the covariance (samples, p, p) of the coefficients."""
        shifts = self.back @ self.scores.swapaxes(0, 1)
        return shifts @ shifts.mT

    def df(self, contrasts: Floats) -> Floats:
        """Return the degrees of freedom (samples, c) of `contrasts` (c, p), as `Working.moments` does."""
        r, _, samples, clusters = self.reach.shape
        # Each sample's matrices side by side, so that one product serves many contrasts and all clusters.
        leverages = self.leverage.transpose(2, 0, 1, 3).reshape(samples, r * r, clusters)
        reaches = self.reach.transpose(2, 1, 0, 3).reshape(samples, r, r * clusters)
        found, step = np.empty((samples, len(contrasts))), max(_CHUNK // self.scores.size, 1)
        for first in range(0, len(contrasts), step):
            own = contrasts[first : first + step] @ self.back
            diagonal = (own[..., None] * own[..., None, :]).reshape(samples, -1, r * r) @ leverages
            reach = (own @ reaches).reshape(samples, -1, r, clusters)
            shared, coupling = (reach**2).sum(axis=2), reach @ reach.mT
            squares = (diagonal**2 - shared**2).sum(axis=2) + (coupling**2).sum(axis=(2, 3))
            with np.errstate(invalid="ignore"):
                found[:, first : first + step] = diagonal.sum(axis=2) ** 2 / squares
        return found


def _highest_leverage(leverage: Floats) -> Floats:
    """Return a bound (samples,) on the clusters' eigenvalues, which is exact where it is high."""
    bounds = np.einsum("aasg->sg", leverage).copy()
    high = np.isfinite(bounds) & (bounds > 0.5)
    bounds[high] = np.linalg.eigvalsh(leverage[:, :, high].T)[:, -1]
    return bounds.max(axis=1)


@dataclass(frozen=True, eq=False)
class ProductsDf:
    """The `Adjustment` of one sample's `products`."""

    products: AdjustedProducts

    @property
    def back(self) -> Floats:
        """See `Adjustment`."""
        return self.products.back[0]

    @property
    def middle(self) -> Floats:
        """See `Adjustment`."""
        return np.eye(self.back.shape[1])

    def __call__(self, contrasts: Floats) -> Floats:
        return self.products.df(contrasts)[0]

    def reach(self, contrasts: Floats) -> Floats:
        """See `Adjustment`."""
        return np.einsum("abg,sb->sga", self.products.reach[:, :, 0], contrasts @ self.back)

    def squares(self, contrast: Floats, others: Floats) -> Floats:
        """See `Adjustment`. As CR2 is unbiased, they are the leverage plus the products of the reach."""
        leverage = np.einsum("a,abg->bg", contrast @ self.back, self.products.leverage[:, :, 0])
        shared = np.einsum("ga,sga->sg", self.reach(contrast[None])[0], self.reach(others))
        return others @ self.back @ leverage + shared
