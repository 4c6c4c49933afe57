"""Counts, means and centred products, which keep their digits however far from 0 the data lies."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import keras
import numpy as np
from numpy.typing import NDArray

from kerasx.backend import Tensor, ops, per_backend
from kerasx.base.arithmetic import ratio
from kerasx.base.exact_sum import add_pairs, two_sum
from kerasx.base.tensors import keep

# From here on, a matrix product beats the sums of all products.
_MANY_VARIABLES = 8
# A constant's deviations from its mean are rounding errors, far below this share of it.
_NEGLIGIBLE_SPREAD = 2.0**-40


class Observations(NamedTuple):
    """One batch's values, of which a metric keeps the moments.

    Args:
        values: `(rows, groups, variables)`. Each group, such as a channel, has moments of its own.
        weights: `(rows, groups)`. Where one is 0, the values may be anything.
        remainders: None, or what rounding to float32 took from the values.

    Examples:
        >>> kerasx.extend.Observations(np.ones((5, 1, 2)), np.ones((5, 1))).remainders is None
        True
    """

    values: Tensor
    weights: Tensor
    remainders: Tensor | None = None


class Moments(NamedTuple):
    """The moments of all observations so far.

    Args:
        count: `(groups,)`: the total weight.
        mean: `(groups, variables)`.
        products: `(groups, variables, variables)`: the weighted sums of the products of deviations
            from the means. Over `count`, they are the covariances. Those of a constant are 0.

    Examples:
        >>> moments = kerasx.extend.Moments(np.full(1, 4), np.zeros((1, 1)), np.full((1, 1, 1), 8))
        >>> float(moments.products[0, 0, 0] / moments.count[0])
        2.0
    """

    count: Tensor
    mean: Tensor
    products: Tensor


@per_backend
def measure_in_float64(observations: Observations) -> list[Tensor] | None:
    """Does `paired_moments` in fewer operations, if it can."""
    return None


@per_backend
def merge_in_float64(variables: Sequence[keras.Variable], batch: Moments) -> bool:
    """Does `merged` in place, in this replica's row of the variables, if it can."""
    return False


def paired_moments(observations: Observations) -> Moments:
    """Those of one batch, with each field as a pair of `exact_sum`."""
    if pairs := measure_in_float64(observations):
        return Moments(*pairs)
    # Only along the last axis does every backend sum pairwise.
    values = ops.transpose(observations.values, (1, 2, 0))
    weights = ops.transpose(observations.weights)[:, None]
    count, counts = ops.sum(weights, -1), weights > 0
    pivot = ratio(ops.sum(keep(values, counts) * weights, -1), count)
    deviations = values - pivot[..., None]
    if observations.remainders is not None:
        deviations += ops.transpose(observations.remainders, (1, 2, 0))
    deviations = keep(deviations, counts)
    rest = ratio(ops.sum(deviations * weights, -1), count)
    deviations -= rest[..., None]
    if values.shape[1] < _MANY_VARIABLES:
        products = ops.sum((deviations * weights)[:, :, None] * deviations[:, None], -1)
    else:
        products = ops.exact_matmul(deviations * weights, ops.transpose(deviations, (0, 2, 1)))
    count, products = (ops.stack([x, ops.zeros_like(x)]) for x in (count[:, 0], products))
    return Moments(count, ops.stack(two_sum(pivot, rest)), products)


def merged(first: Moments, second: Moments) -> Moments:
    """Chan's formula, on pairs."""
    count = add_pairs(first.count, second.count)
    share = ratio(second.count[0], count[0])
    gap = (second.mean[0] - first.mean[0]) + (second.mean[1] - first.mean[1])
    step = gap * share[:, None]
    # A long step from the mean of far fewer values would round the other mean's digits away.
    back = -gap * ratio(first.count[0], count[0])[:, None]
    from_first, from_second = (
        add_pairs(x.mean, (y, 0.0)) for x, y in ((first, step), (second, back))
    )
    mean = ops.where((share > 0.5)[:, None], from_second, from_first)
    between = (step * first.count[0][:, None])[:, :, None] * gap[:, None]
    return Moments(
        count, mean, add_pairs(first.products, (second.products[0] + between, second.products[1]))
    )


def rounded(pairs: Moments) -> Moments:
    count, mean, products = (x[0] + x[1] for x in pairs)
    varies = (
        ops.diagonal(products, axis1=1, axis2=2) > count[:, None] * (_NEGLIGIBLE_SPREAD * mean) ** 2
    )
    return Moments(count, mean, keep(products, varies[:, :, None] & varies[:, None]))


def as_sums(count: NDArray[Any], mean: NDArray[Any], products: NDArray[Any]) -> list[NDArray[Any]]:
    """Sums about 0, which simply add up.

    The mean's part of the squares is kept apart, so that it cancels exactly in one state's copy.
    """
    totals = count[:, None] * mean
    return [count, totals, _mean_and_its_squares(count, totals)[1], products]


def _mean_and_its_squares(count: NDArray[Any], totals: NDArray[Any]) -> tuple[NDArray[Any], ...]:
    mean = totals / np.where(count > 0, count, 1)[:, None]
    return mean, totals[:, :, None] * mean[:, None]


def centred(
    count: NDArray[Any], totals: NDArray[Any], squares: NDArray[Any], within: Any = 0.0
) -> Moments:
    """The opposite of `as_sums`. `within` are further products, which are centred already."""
    mean, of_mean = _mean_and_its_squares(count, totals)
    between = squares - of_mean
    varies = (between > 1e-14 * squares) | (within > _NEGLIGIBLE_SPREAD**2 * squares)
    varies = np.diagonal(varies, 0, 1, 2)
    products = np.where(varies[:, :, None] & varies[:, None], within + between, 0)
    return Moments(count, mean, products)
