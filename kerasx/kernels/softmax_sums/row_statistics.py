"""What a softmax needs to know of each row, from one read of the logits."""

from kerasx.backend import Tensor, ops, per_backend

# Rows start from this, and not from minus infinity, whose difference with itself is NaN.
LOWEST = -3e38


def merged(first: tuple[Tensor, ...], second: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
    """The online softmax: the statistics of two parts of a row give those of both."""
    top = ops.maximum(first[0], second[0])
    total = first[1] * ops.exp(first[0] - top) + second[1] * ops.exp(second[0] - top)
    return top, total, first[2] + second[2]


@per_backend
def row_statistics(logits: Tensor, ids: Tensor) -> tuple[Tensor, ...]:
    """The highest logit, without a gradient; the sum of `exp(logit - highest)`; the id's logit."""
    raise NotImplementedError("Only XLA reduces several operands at once.")
