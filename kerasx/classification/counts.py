"""True and false positives and negatives: counted for metrics, and soft for losses."""

from collections.abc import Callable
from typing import Any, NamedTuple

from kerasx.core.checks import Checks
from kerasx.core.convert import dtype_of, shape_text, sizes_agree
from kerasx.core.labels.batch import Batch
from kerasx.core.labels.extremes import check_extremes
from kerasx.kernels.confusion import Request, confusion
from kerasx.kernels.softmax_sums import Sums
from kerasx.runtime import Tensor, ops


class Counts(NamedTuple):
    """The four outcomes of each class against the rest, as float tensors of shape `(..., classes)`.

    A metric counts decisions. For a loss they are soft: a probability counts as that much of a yes,
    and `tp` sums `min(truth, probability)`.

    Args:
        tp: True positives.
        fp: False positives.
        fn: False negatives.
        tn: True negatives.

    Examples:
        >>> kerasx.extend.Counts(tp=3.0, fp=1.0, fn=2.0, tn=4.0).support
        5.0
    """

    tp: Tensor
    fp: Tensor
    fn: Tensor
    tn: Tensor

    @property
    def support(self) -> Tensor:
        """`tp + fn`: how often the class is true."""
        return self.tp + self.fn

    @property
    def total(self) -> Tensor:
        """The sum of all four."""
        return self.tp + self.fp + self.fn + self.tn


def map_counts(function: Callable[[Tensor], Tensor], counts: Counts) -> Counts:
    return Counts(*[function(count) for count in counts])


def apply_formula(formula: Callable[[Counts], Tensor], counts: Counts, owner: str) -> Tensor:
    """Runs a subclass's formula, and checks that it has not reduced the classes itself."""
    values = formula(counts)
    shape = tuple(getattr(values, "shape", ()))
    if not sizes_agree(shape, counts.tp.shape):
        raise Checks(owner).error(
            f"formula() must return one value per class, in the shape of the counts, "
            f"{shape_text(counts.tp)}; got {shape}. Leave sums and means to the base class."
        )
    return values


def pool_samples(counts: Counts, sample_weights: Tensor | None) -> Counts:
    """The weighted sum over the samples, as a batch of one."""
    if sample_weights is not None:
        counts = map_counts(lambda count: count * sample_weights[:, None], counts)
    return map_counts(lambda count: ops.sum(count, 0, keepdims=True), counts)


def soft_counts(sums: Sums, positions: Any) -> Counts:
    """Counts of shape (samples, classes), in which a probability counts as that much of a yes."""
    by_class: tuple[Tensor, ...] = sums[:3]
    tp, predicted, support = by_class
    total = sums.weight
    if total is None:
        total = positions if isinstance(positions, int) else ops.cast(positions, dtype_of(tp))
    fp = predicted - tp
    return Counts(tp, fp, support - tp, total - support - fp)


def checked_counts(batch: Batch, request: Request, checks: Checks) -> Tensor:
    """Runs the confusion kernel, and then the checks of the values that it has read."""
    counts, extremes = confusion(batch, request)
    check_extremes(extremes, batch, checks)
    return checks.enforce(counts)
