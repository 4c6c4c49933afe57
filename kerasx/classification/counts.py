"""True and false positives and negatives: counted for metrics, and soft for losses."""

from collections.abc import Callable
from typing import Any, NamedTuple

from kerasx.core.checks import Checks
from kerasx.core.convert import dtype_of
from kerasx.core.labels.batch import Batch
from kerasx.core.labels.extremes import check_extremes
from kerasx.kernels.confusion import Request, confusion
from kerasx.kernels.softmax_sums import Sums
from kerasx.runtime import Tensor, ops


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
        return Counts(*[function(count) for count in self])

    def pooled(self, sample_weights: Tensor | None) -> "Counts":
        """The weighted sum over the samples, as a batch of one."""
        weighted = (
            self if sample_weights is None else self.map(lambda x: x * sample_weights[:, None])
        )
        return weighted.map(lambda count: ops.sum(count, 0, keepdims=True))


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
