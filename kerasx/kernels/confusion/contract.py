"""`confusion(batch: Batch, request: CountRequest) -> tuple[Tensor, Extremes]`.

The tensor is (4, samples, classes): true positives, false positives, false negatives and true
negatives of each class against the rest. It is int32, unless weights enter it. Of equal scores the
first wins. Ids out of range and NaN at positions that do not count are safe.
"""

from typing import NamedTuple

from kerasx.inputs.batch import Batch
from kerasx.inputs.decisions import Cutoff


class CountRequest(NamedTuple):
    """How to decide, and what to count."""

    cutoff: Cutoff
    # Count the batch as one sample, under its sample weights. Without this they are left out, and
    # the counts of a sample of weight 0 are finite but mean nothing.
    pooled: bool = True
    table: bool = False  # for mutually exclusive classes: (samples, true class, predicted class)

    def is_weighted(self, batch: Batch) -> bool:
        _, by_position, by_sample = batch.weights
        return by_position is not None or (self.pooled and by_sample is not None)
