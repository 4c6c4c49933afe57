"""The counts by their definitions. XLA fuses this form, so it is XLA's on a GPU for few classes."""

from kerasx.backend import Tensor, ops
from kerasx.base.arithmetic import constant, count_true, sum_positions
from kerasx.base.tensors import both, cast, dtype_of
from kerasx.inputs.batch import Batch, Extremes, Labels, is_class
from kerasx.inputs.decisions import decide
from kerasx.kernels.confusion.contract import CountRequest


def run(batch: Batch, request: CountRequest) -> tuple[Tensor, Extremes]:
    labels, extremes = decide(batch, request.cutoff)
    labels = labels.pooled() if request.pooled else labels
    return count(labels, table=request.table, weighted=request.is_weighted(batch)), extremes


def count(labels: Labels, *, table: bool, weighted: bool) -> Tensor:
    """Counts labels that hold decisions."""

    def total(holds: Tensor) -> Tensor:
        if weighted:
            return sum_positions(cast(holds, dtype_of(labels.weights)), labels.weights)
        return count_true(both(holds, labels.valid))

    truth, prediction, classes = labels.truth, labels.prediction, labels.classes
    if table:
        cells = total(is_class(truth * classes + prediction, classes * classes))
        return ops.reshape(cells, (ops.shape(truth)[0], classes, classes))
    if labels.yes_no:
        outcomes = (
            truth & prediction,
            ~truth & prediction,
            truth & ~prediction,
            ~(truth | prediction),
        )
        return ops.stack([total(outcome) for outcome in outcomes])
    # Each outcome of each class is a column of one sum. Four sums would make XLA store the rows.
    ids = constant(tuple(range(classes)) * 4, truth)
    is_true, is_predicted = (
        constant(tuple(x for x in wanted for _ in range(classes)), truth, "bool")
        for wanted in ((True, False, True, False), (True, True, False, False))
    )
    holds = ((truth[..., None] == ids) == is_true) & (
        (prediction[..., None] == ids) == is_predicted
    )
    return ops.stack(ops.split(total(holds), 4, axis=-1))
