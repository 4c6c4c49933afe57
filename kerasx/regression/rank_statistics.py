"""Spearman's rho and Kendall's tau-b, where a weight of 2 is a row that came twice.

SciPy has neither with such weights. Both take dense ranks, from 0, of which neither is constant.
"""

import math
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]


def dense_ranks(values: Array) -> Array:
    return np.unique(values, return_inverse=True)[1]


def spearman(first: Array, second: Array, weights: Array) -> float:
    x, y = (_centred_average_ranks(ranks, weights) for ranks in (first, second))
    return float(weights @ (x * y)) / math.sqrt((weights @ x**2) * (weights @ y**2))


def _centred_average_ranks(ranks: Array, weights: Array) -> Array:
    tied = np.bincount(ranks, weights)
    reached = np.cumsum(tied)
    centred: Array = (reached - tied / 2 - reached[-1] / 2)[ranks]
    return centred


def kendall(first: Array, second: Array, weights: Array) -> float:
    joint = first * (second.max() + 1) + second
    order = np.argsort(joint)
    first, second, weights, joint = (x[order] for x in (first, second, weights, joint))
    joint = np.cumsum(np.diff(joint, prepend=joint[0]) != 0)
    in_first, in_second, in_either = (_differing_pairs(x, weights) for x in (first, second, joint))
    in_both = in_first + in_second - in_either
    return (in_both - 2 * _inversions(second, weights)) / math.sqrt(in_first * in_second)


def _differing_pairs(ranks: Array, weights: Array) -> float:
    tied = np.bincount(ranks, weights)
    return float(tied[1:] @ np.cumsum(tied[:-1]))


def _inversions(ranks: Array, weights: Array) -> float:
    """The weight of the pairs in which the higher rank comes first, in O(n log n).

    A pair is counted at the highest bit in which its ranks differ. Splitting the rows by each bit
    in turn keeps those with the same higher bits together, and in their order.
    """
    total = 0.0
    for bit in reversed(range(int(ranks.max()).bit_length())):
        is_high = (ranks >> bit) & 1 == 1
        high = weights * is_high
        before = np.cumsum(high) - high
        starts = np.flatnonzero(np.diff(ranks >> (bit + 1), prepend=-1))
        before -= np.repeat(before[starts], np.diff(starts, append=len(ranks)))
        total += float((weights - high) @ before)
        order = np.argsort(is_high, kind="stable")  # a radix sort
        ranks, weights = ranks[order], weights[order]
    return total
