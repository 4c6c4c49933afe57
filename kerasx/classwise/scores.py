"""Scores as functions of counts. A loss and the metric of the same name share their formula."""

import functools
import math

from kerasx.backend import Tensor, ops
from kerasx.base import limits, parsers
from kerasx.base.arithmetic import power, ratio
from kerasx.base.options import option
from kerasx.base.tensors import cast, dtype_of
from kerasx.classwise.counts import Counts, map_counts

# From here on, `smooth` keeps a float32 quotient and its gradient finite without a guard.
_LEAST_SAFE_SMOOTH = 1e-15

beta_parser = parsers.up_to(limits.BETA, parsers.positive)
beta_option = functools.partial(
    option,
    1.0,
    doc="How many times as much recall matters as precision.",
    parser=beta_parser,
)


def tversky(counts: Counts, alpha: float, beta: float, smooth: float = 0.0) -> Tensor:
    """`alpha` weights false positives and `beta` false negatives. It is 1 if all counts are 0."""
    hits = counts.tp + smooth if smooth else counts.tp
    if alpha == beta:
        mistakes = counts.fp + counts.fn if alpha == 1 else alpha * (counts.fp + counts.fn)
    else:
        mistakes = alpha * counts.fp + beta * counts.fn
    total = hits + mistakes
    return hits / total if smooth >= _LEAST_SAFE_SMOOTH else ratio(hits, total, 1.0)


def f_beta(counts: Counts, beta: float = 1.0, smooth: float = 0.0) -> Tensor:
    """The F-beta score, which is Dice for a `beta` of 1."""
    scale = 1 + beta**2
    return tversky(counts, 1 / scale, beta**2 / scale, smooth / scale)


def jaccard(counts: Counts, smooth: float = 0.0) -> Tensor:
    return tversky(counts, 1.0, 1.0, smooth)


def inverse_square_volume(support: Tensor) -> Tensor:
    """Sudre's class weights, scaled so that the largest is 1, which is what an absent class gets.

    Unscaled, they would be so small on large images that `smooth` outweighed them.
    """
    present = support > 0
    least = ops.lowest(ops.where(present, support, math.inf))[..., None]
    return ops.stop_gradient(ops.where(present, ops.square(ratio(least, support)), 1.0))


def two_class_tables(counts: Counts) -> Counts:
    """Turns each class into a two-class problem, with "no" and "yes" along a new last axis."""
    tp, fp, fn, tn = counts
    return Counts(*(ops.stack(pair, -1) for pair in ([tn, tp], [fn, fp], [fp, fn], [tp, tn])))


def _shares(table: Counts) -> Counts:
    """Counts as shares of the total, so that their products cannot overflow."""
    total = table.total
    return map_counts(lambda count: ratio(count, total), table)


def _covariance(table: Counts) -> Tensor:
    # Unlike "observed minus expected", this form loses no digits when one class dominates.
    return ops.sum(table.tp * table.tn - table.fp * table.fn, axis=-1)


def matthews(table: Counts) -> Tensor:
    """Gorodkin's correlation of a whole table."""
    tp, fp, fn, tn = table = _shares(table)
    true_spread = power(ops.sum((tp + fn) * (tn + fp), axis=-1), 0.5)
    predicted_spread = power(ops.sum((tp + fp) * (tn + fn), axis=-1), 0.5)
    return ratio(_covariance(table), true_spread * predicted_spread)


def kappa(table: Counts) -> Tensor:
    tp, fp, _, tn = table = _shares(table)
    return ratio(_covariance(table), ops.sum((tp + fp) * (fp + tn), axis=-1))


def weighted_kappa(table: Counts, distances: Tensor, exponent: int) -> Tensor:
    """Kappa with a disagreement of `|true id - predicted id| ** exponent`, in O(classes).

    `distances[d]` counts the positions whose ids lie `d` apart.
    """
    ids = ops.arange(distances.shape[-1], dtype=dtype_of(distances))
    observed = ratio(ops.sum(distances * ids**exponent), ops.sum(distances))
    table = _shares(table)
    true, predicted = table.support, table.tp + table.fp
    if exponent == 1:
        # The distance of two ids is the number of gaps between neighbouring ids that separate them.
        def gaps_between(below: Tensor, above: Tensor) -> Tensor:
            beyond = ops.flip(ops.cumsum(ops.flip(above[1:], 0)), 0)
            return ops.sum(ops.cumsum(below[:-1]) * beyond)

        expected = gaps_between(true, predicted) + gaps_between(predicted, true)
    else:
        means = ops.sum(true * ids), ops.sum(predicted * ids)
        spreads = true * (ids - means[0]) ** 2 + predicted * (ids - means[1]) ** 2
        expected = ops.sum(spreads) + (means[0] - means[1]) ** 2
    return ratio(expected - observed, expected)


def error_rate(table: Counts) -> Tensor:
    return ratio(ops.sum(table.fn, axis=-1), ops.sum(table.support, axis=-1))


def mean_recall(table: Counts) -> Tensor:
    """The mean recall of the classes that occur in the truth."""
    occurs = cast(table.support > 0, dtype_of(table.tp))
    return ratio(ops.sum(ratio(table.tp, table.support), axis=-1), ops.sum(occurs, axis=-1))
