"""Combines the scores of single classes into one: the macro, micro and weighted averages."""

from collections.abc import Callable

from kerasx.classification.counts import Counts, map_counts
from kerasx.core.arithmetic import constant, ratio
from kerasx.core.convert import cast, keep, merge_axes
from kerasx.core.labels.cleaning import Labels
from kerasx.core.labels.selection import Selection
from kerasx.runtime import Tensor, ops

AVERAGES = ("macro", "micro", "weighted")
AVERAGE_DOC = (
    '`"macro"` is the mean over the classes, `"weighted"` weights them by their true count, and '
    '`"micro"` adds up their counts first.'
)


def select_classes(values: Tensor, selection: Selection) -> Tensor:
    """Takes the scored classes from the last axis."""
    if selection.is_complete:
        return values
    return ops.take(values, constant(selection.channels, values, "int32"), axis=-1)


def select_counts(counts: Counts, selection: Selection) -> Counts:
    return map_counts(lambda count: select_classes(count, selection), counts)


def pool_classes(counts: Counts, selection: Selection) -> Counts:
    """Adds the selected classes' weighted counts into a single class, for the micro average."""
    if counts.tp.shape[-1] == 1:
        return counts
    weights = constant(selection.weights, counts.tp)
    return map_counts(lambda count: ops.sum(count * weights, axis=-1, keepdims=True), counts)


def mean_over_classes(
    scores: Tensor, selection: Selection, support: Tensor | None, counted: Tensor | None
) -> Tensor:
    """The mean over the last axis, under the class weights and, if given, the true counts.

    Classes for which `counted` is false are left out.
    """
    if scores.shape[-1] == 1:
        return scores[..., 0]
    if selection.is_uniform and support is None and counted is None:
        return ops.mean(scores, axis=-1)
    weights = keep(constant(selection.weights, scores), counted)
    if support is not None:
        by_support = weights * ops.stop_gradient(support)
        # If no class occurs in the truth, false positives must still count.
        weights = ops.where(ops.any(by_support > 0, axis=-1, keepdims=True), by_support, weights)
    return ratio(ops.sum(scores * weights, axis=-1), ops.sum(weights, axis=-1))


def average_formula(
    formula: Callable[[Counts], Tensor],
    counts: Counts,
    selection: Selection,
    average: str,
    counted: Tensor | None = None,
) -> Tensor:
    """Applies `formula` to the counts of the selected classes, under one of `AVERAGES`."""
    if average == "micro":
        counts = pool_classes(counts, selection)
    support = counts.support if average == "weighted" else None
    return mean_over_classes(formula(counts), selection, support, counted)


def row_counts(labels: Labels, selection: Selection, dtype: str) -> tuple[Counts, Tensor]:
    """Each position's counts across its scored yes/no labels, as (rows, 1), and its weight."""
    weights = ops.ones_like(cast(labels.truth, dtype))
    if labels.weights is not None:
        weights = weights * labels.weights
    if labels.sample_weights is not None:
        weights = weights * labels.sample_weights[:, None, None]
    truth, prediction, weights = (
        merge_axes(select_classes(cast(x, dtype), selection), 0, 2)
        for x in (labels.truth, labels.prediction, weights)
    )
    by_row = ops.highest(weights)
    shares = ratio(weights, by_row[:, None]) * constant(selection.weights, weights)
    outcomes = [
        true * predicted
        for predicted in (prediction, 1 - prediction)
        for true in (truth, 1 - truth)
    ]
    return Counts(*(ops.sum(x * shares, -1, keepdims=True) for x in outcomes)), by_row
