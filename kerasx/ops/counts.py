"""True and false positives and negatives: counted for metrics, and soft for losses."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from keras import ops

from kerasx.backend import Tensor, backend
from kerasx.ops.sums import sum_positions
from kerasx.tensors.convert import cast, dtype_of, is_float, keep
from kerasx.tensors.labels import Labels

_FEW_CELLS = 4096  # stands in for a number of positions that is not known yet


class Counts(NamedTuple):
    """Each class against the rest. The classes lie along the last axis."""

    tp: Tensor
    fp: Tensor
    fn: Tensor
    tn: Tensor

    @property
    def support(self) -> Tensor:
        return self.tp + self.fn

    @property
    def total(self) -> Tensor:
        return self.tp + self.fp + self.fn + self.tn

    def map(self, function: Callable[[Tensor], Tensor]) -> "Counts":
        return Counts(*map(function, self))


def weighted_bincount(labels: Labels, ids: Tensor, bins: int, *, weighted: bool) -> Tensor:
    """Per sample and bin, the valid positions' weight, or their int32 count if not `weighted`."""
    if weighted or labels.valid is None:
        return backend.bincount(ids, labels.position_weights, bins)
    return backend.bincount(ops.where(labels.valid[..., 0], ids, bins), None, bins + 1)[:, :bins]


def count_decisions(labels: Labels, *, weighted: bool) -> Counts:
    """Counts of shape (samples, classes) from hardened labels: int32, unless `weighted`."""
    truth, prediction, classes = labels.truth, labels.prediction, labels.classes
    if labels.yes_no:

        def count(holds: Tensor) -> Tensor:
            if weighted and labels.weights is not None:
                return sum_positions(cast(holds, dtype_of(labels.weights)), labels.weights)
            return sum_positions(keep(cast(holds, "int32"), labels.valid))

        cells = (
            truth & prediction,
            ~truth & prediction,
            truth & ~prediction,
            ~(truth | prediction),
        )
        return Counts(*map(count, cells))

    if classes * classes <= (truth.shape[1] or _FEW_CELLS):
        # One pass over the positions, while the table is smaller than they are.
        table = _tables(labels, weighted=weighted)
        tp = ops.diagonal(table, axis1=1, axis2=2)
        mistakes = keep(table, ops.convert_to_tensor(~np.eye(classes, dtype=bool)))
        fp, fn = ops.sum(mistakes, axis=1), ops.sum(mistakes, axis=2)
    else:
        # The upper half of the bins takes the mistakes.
        shift = cast(truth != prediction, "int32") * classes
        by_truth = weighted_bincount(labels, truth + shift, 2 * classes, weighted=weighted)
        by_prediction = weighted_bincount(
            labels, prediction + shift, 2 * classes, weighted=weighted
        )
        tp, fn, fp = by_truth[:, :classes], by_truth[:, classes:], by_prediction[:, classes:]
    return Counts(tp, fp, fn, ops.maximum(_sum_of_others(tp + fn) - fp, 0))


def _tables(labels: Labels, *, weighted: bool) -> Tensor:
    """(samples, true class, predicted class)."""
    classes = labels.classes
    cells = labels.truth * classes + labels.prediction
    counts = weighted_bincount(labels, cells, classes * classes, weighted=weighted)
    return ops.reshape(counts, (ops.shape(cells)[0], classes, classes))


def _sum_of_others(values: Tensor) -> Tensor:
    """For each class, the sum over all other classes."""
    total = ops.sum(values, axis=-1, keepdims=True)
    if not is_float(values):
        return total - values
    # Taking a dominant class from the total would leave mostly rounding error.
    dominant = values > 0.75 * total
    return ops.where(dominant, ops.sum(keep(values, ~dominant), -1, keepdims=True), total - values)


def confusion_matrix(labels: Labels, *, weighted: bool) -> Tensor:
    """Of pooled labels: true classes by predicted ones, or one 2 x 2 table per yes/no channel."""
    classes = labels.classes
    if labels.yes_no:
        tp, fp, fn, tn = count_decisions(labels, weighted=weighted)
        return ops.reshape(ops.stack([tn, fp, fn, tp], axis=-1), (classes, 2, 2))
    return _tables(labels, weighted=weighted)[0]
