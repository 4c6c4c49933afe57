"""Counts mutually exclusive classes by their ids, in time that does not grow with the classes."""

from kerasx.backend import Tensor, backend, ops
from kerasx.base.tensors import cast, dtype_of, is_float, keep
from kerasx.inputs.batch import Batch, Extremes, Labels, is_class
from kerasx.inputs.decisions import decide
from kerasx.kernels.confusion.contract import CountRequest

_FEW_CELLS = 4096  # stands in for a number of positions that is not known yet
# Up to here, fused comparisons with each class beat a scatter on a GPU, whose threads collide.
_FEW_CLASSES = 512


def supports(batch: Batch, request: CountRequest) -> bool:
    if batch.yes_no:
        return False
    if backend.on_cpu(batch.prediction) or not backend.is_fused():
        return True
    return request.table or batch.classes > _FEW_CLASSES


def run(batch: Batch, request: CountRequest) -> tuple[Tensor, Extremes]:
    labels, extremes = decide(batch, request.cutoff)
    labels = labels.pooled() if request.pooled else labels
    return count(labels, table=request.table, weighted=request.is_weighted(batch)), extremes


def count(labels: Labels, *, table: bool, weighted: bool) -> Tensor:
    """Counts labels that hold decisions as class ids."""
    truth, prediction, classes = labels.truth, labels.prediction, labels.classes
    # One pass over the positions is enough while the table is smaller than they are.
    if table or classes * classes <= (truth.shape[1] or _FEW_CELLS):
        cells = count_by_id(labels, truth * classes + prediction, classes**2, weighted=weighted)
        cells = ops.reshape(cells, (ops.shape(truth)[0], classes, classes))
        return cells if table else counts_of_table(cells)
    # The upper half of the bins takes the mistakes.
    shift = cast(truth != prediction, dtype_of(truth)) * classes
    by_truth = count_by_id(labels, truth + shift, 2 * classes, weighted=weighted)
    by_prediction = count_by_id(labels, prediction + shift, 2 * classes, weighted=weighted)
    return _with_true_negatives(
        by_truth[:, :classes], by_prediction[:, classes:], by_truth[:, classes:]
    )


def count_by_id(labels: Labels, ids: Tensor, bins: int, *, weighted: bool) -> Tensor:
    """Per sample and bin, the valid positions' weight, or their int32 count if not `weighted`."""
    if weighted or labels.valid is None:
        return ops.count_ids(ids, labels.position_weights if weighted else None, bins)
    return ops.count_ids(ops.where(labels.valid[..., 0], ids, bins), None, bins + 1)[:, :bins]


def counts_of_table(table: Tensor) -> Tensor:
    tp = ops.diagonal(table, axis1=1, axis2=2)
    if not is_float(table):
        fp, support = ops.sum(table, axis=1) - tp, ops.sum(table, axis=2)
        return ops.stack([tp, fp, support - tp, ops.sum(support, -1, keepdims=True) - support - fp])
    # In floats, subtracting the diagonal would drown a few mistakes in its rounding error.
    classes = table.shape[-1]
    mistakes = keep(table, ~is_class(ops.arange(classes, dtype="int32"), classes))
    return _with_true_negatives(tp, ops.sum(mistakes, axis=1), ops.sum(mistakes, axis=2))


def _with_true_negatives(tp: Tensor, fp: Tensor, fn: Tensor) -> Tensor:
    return ops.stack([tp, fp, fn, ops.maximum(_sum_of_others(tp + fn) - fp, 0)])


def _sum_of_others(values: Tensor) -> Tensor:
    """For each class, the sum over all other classes."""
    total = ops.sum(values, axis=-1, keepdims=True)
    if not is_float(values):
        return total - values
    # Taking a dominant class from the total would leave mostly rounding error.
    dominant = values > 0.75 * total
    return ops.where(dominant, ops.sum(keep(values, ~dominant), -1, keepdims=True), total - values)
