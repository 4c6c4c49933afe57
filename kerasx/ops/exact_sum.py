"""Running totals as pairs of floats, since no 64-bit variable is portable.

A pair is a tensor with a leading axis of 2: the rounded total, and what the rounding left over.
In float32 it holds every whole number up to 2**48.
"""

from keras import ops

from kerasx.backend import Tensor
from kerasx.tensors.convert import cast, is_float


def _two_sum(first: Tensor, second: Tensor) -> tuple[Tensor, Tensor]:
    """Knuth's sum and its rounding error, which is exact."""
    total = first + second
    second_part = total - first
    return total, (first - (total - second_part)) + (second - second_part)


def as_pair(values: Tensor, dtype: str) -> tuple[Tensor, Tensor]:
    """Two float tensors whose sum is `values`, also for integers that a float cannot hold."""
    if is_float(values):
        return cast(values, dtype), ops.zeros_like(values, dtype)
    low = ops.bitwise_and(values, 0xFF)
    return cast(values - low, dtype), cast(low, dtype)


def add_pairs(first: Tensor, second: Tensor) -> Tensor:
    total, error = _two_sum(first[0], second[0])
    return ops.stack(_two_sum(total, error + first[1] + second[1]))
