"""True and false positives and negatives: counted for metrics, and soft for losses."""

from collections.abc import Callable
from typing import NamedTuple

from kerasx.backend import Tensor, ops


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


def pool_samples(counts: Counts, sample_weights: Tensor | None) -> Counts:
    """The weighted sum over the samples, as a batch of one."""
    if sample_weights is not None:
        counts = map_counts(lambda count: count * sample_weights[:, None], counts)
    return map_counts(lambda count: ops.sum(count, 0, keepdims=True), counts)
