"""Running totals as pairs of floats, since no 64-bit variable is portable.

A pair is a tensor with a leading axis of 2: the rounded total, and what the rounding left over.
In float32 it holds every whole number up to 2**48.
"""

from kerasx.runtime import Tensor, ops
from kerasx.tensors.convert import cast, dtype_of, is_float


def _two_sum(first: Tensor, second: Tensor) -> tuple[Tensor, Tensor]:
    """Knuth's sum and its rounding error, which is exact."""
    total = first + second
    second_part = total - first
    return total, (first - (total - second_part)) + (second - second_part)


def add_pairs(first: Tensor, second: Tensor) -> Tensor:
    total, error = _two_sum(first[0], second[0])
    return ops.stack(_two_sum(total, error + first[1] + second[1]))


def add_values(pair: Tensor, values: Tensor) -> Tensor:
    """Adds floats, or integers, which a single float may be too short to hold."""
    if (total := ops.add_in_float64(pair, values)) is not None:
        return total
    dtype = dtype_of(pair)
    if is_float(values):
        total, error = _two_sum(pair[0], cast(values, dtype))
        return ops.stack(_two_sum(total, error + pair[1]))
    low = ops.bitwise_and(values, 0xFF)
    return add_pairs(pair, (cast(values - low, dtype), cast(low, dtype)))
