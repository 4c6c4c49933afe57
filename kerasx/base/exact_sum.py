"""Running totals as pairs of floats, since no 64-bit variable is portable.

A pair is a tensor with a leading axis of 2: the rounded total, and what the rounding left over.
In float32 it holds every whole number up to 2**48.
"""

from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
from numpy.typing import NDArray

from kerasx.backend import Tensor, backend, ops
from kerasx.base.tensors import cast, is_float


def two_sum(first: Tensor, second: Tensor) -> tuple[Tensor, Tensor]:
    """Knuth's TwoSum: the rounded sum, and its exact rounding error."""
    total = first + second
    second_part = total - first
    return total, (first - (total - second_part)) + (second - second_part)


def add_pairs(first: Tensor, second: Tensor) -> Tensor:
    total, error = two_sum(first[0], second[0])
    return ops.stack(two_sum(total, error + first[1] + second[1]))


def add_values(additions: Sequence[tuple[keras.Variable, Tensor]]) -> None:
    """Adds floats, or integers, which a single float may be too short to hold, to each pair."""
    if backend.add_in_float64(additions):
        return
    for variable, values in additions:
        pair, dtype = ops.convert_to_tensor(variable), variable.dtype
        if is_float(values):
            total, error = two_sum(pair[0], cast(values, dtype))
            variable.assign(ops.stack(two_sum(total, error + pair[1])))
        else:
            low = ops.bitwise_and(values, 0xFF)
            variable.assign(add_pairs(pair, (cast(values - low, dtype), cast(low, dtype))))


def as_pair(total: NDArray[Any], dtype: str) -> Tensor:
    """The pair that holds a float64 array."""
    rounded = total.astype(dtype)
    return ops.convert_to_tensor(np.stack([rounded, total - rounded]).astype(dtype), dtype)
