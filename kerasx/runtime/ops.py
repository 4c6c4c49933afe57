"""`keras.ops`, and the few array operations that it lacks or does slowly.

Any name that is not defined here is Keras's own. On torch the common ones go straight to torch,
since Keras's conversions cost more than the operation on a small tensor.
Shapes are (samples, positions, classes), or the leading part of that.
"""

from collections.abc import Callable, Hashable, Sequence
from importlib import import_module
from typing import Any

import keras

from kerasx.runtime.backend import BACKEND, Tensor, per_backend
from kerasx.runtime.findings import Bounds

_shortcuts = import_module("kerasx.runtime.torch.shortcuts") if BACKEND == "torch" else None


def __getattr__(name: str) -> Any:
    of_keras = getattr(keras.ops, name)
    globals()[name] = getattr(_shortcuts, name, of_keras)
    return globals()[name]


@per_backend
def dtype_name(x: Tensor) -> str:
    return str(keras.backend.standardize_dtype(x.dtype))


@per_backend
def stored_dtype(dtype: str) -> str:
    """The dtype of a tensor that is made with `dtype`."""
    return dtype


@per_backend
def sum_dtype(dtype: str) -> str:
    """The dtype in which a loss or metric computes, if it is asked for `dtype`."""
    return dtype


@per_backend
def id_dtype() -> str:
    """The integer dtype for ids and counts of the batch's size."""
    return "int32"


@per_backend
def constant(make: Callable[..., Any], *arguments: Hashable, like: Tensor, dtype: str) -> Tensor:
    """The array `make(*arguments)` as a tensor, which is copied to the device of `like` once."""
    return keras.ops.convert_to_tensor(make(*arguments), dtype)


@per_backend
def is_ragged(x: Any) -> bool:
    """Whether `x` is one of TensorFlow's tensors with rows of different lengths."""
    return False


@per_backend
def as_ragged(x: Tensor, real: Any) -> Any:
    """`x` without the ends of its rows, where `real` is false. None on other backends."""
    return None


@per_backend
def padded(ragged: Any, sizes: Sequence[Any] = ()) -> tuple[Tensor, Tensor]:
    """Fills the ragged axes with zeros, up to at least `sizes`. Also returns what was there.

    That mask ends with the last ragged axis.
    """
    raise NotImplementedError


@per_backend
def logits_behind(x: Any, softmax_axis: int | None) -> Tensor | None:
    """The input of the softmax or, without an axis, of the sigmoid that made `x`, if it is known.

    Keras's own cross-entropies look for it too, on TensorFlow alone.
    """
    return None


@per_backend
def bounds(x: Tensor) -> Bounds:
    """Extremes of a tensor, outside of any gradient. An empty one passes every bound."""
    raise NotImplementedError


@per_backend
def highest(x: Tensor) -> Tensor:
    """The maximum along the last axis. Keras's may refuse the empty batch of a replica."""
    return keras.ops.amax(x, -1)


@per_backend
def lowest(x: Tensor) -> Tensor:
    return keras.ops.amin(x, -1)


@per_backend
def top_class(scores: Tensor) -> tuple[Tensor, Tensor]:
    """The id of each position's first highest score, and whether all its scores are finite."""
    raise NotImplementedError


@per_backend
def pick(values: Tensor, ids: Tensor) -> Tensor:
    """`values[b, n, ids[b, n]]`, or `values[b, ids[b, n]]`. Ids are in range."""
    raise NotImplementedError


@per_backend
def gather_rows(rows: Tensor, indices: Tensor) -> Tensor:
    """`rows[indices]`. The indices are in range."""
    raise NotImplementedError


@per_backend
def gather_slots(x: Tensor, slots: Tensor) -> Tensor:
    """`x[b, h, slots[b, n], w]`. The slots are in range."""
    return keras.ops.take_along_axis(x, slots[:, None, :, None], axis=2)


@per_backend
def count_ids(ids: Tensor, weights: Tensor | None, bins: int) -> Tensor:
    """Per sample, the int32 count of each id, or the sum of its weights without rounding drift."""
    raise NotImplementedError


@per_backend
def read(x: Tensor, start: Tensor, size: Tensor, axis: int) -> Tensor:
    """The `size` entries from `start` on along `axis`. They must exist."""
    return keras.ops.take(x, start + keras.ops.arange(size, dtype="int32"), axis)


@per_backend
def write(x: Tensor, part: Tensor, start: Tensor, axis: int) -> Tensor:
    """Returns a copy of `x` with `part` written from `start` on along `axis`. It must fit."""
    corner = [start if other == axis else 0 for other in range(len(x.shape))]
    return keras.ops.slice_update(x, corner, part)


@per_backend
def scalars(vector: Tensor) -> Sequence[Tensor]:
    """Unstacks a vector, in a way that compiles quickly even if it is long."""
    return list(keras.ops.unstack(cpu_barrier(vector)))


@per_backend
def transposed_copy(x: Tensor, order: Sequence[int]) -> Tensor:
    """Transposes into new memory in the new order, where a backend would return a view."""
    return keras.ops.transpose(x, order)


@per_backend
def cpu_barrier(tensors: Any) -> Any:
    """Stops XLA on a CPU from moving operations across this point. A GPU is left to fuse."""
    return tensors


@per_backend
def uniform(like: Tensor, seed: Tensor) -> Tensor:
    """Random values in [0, 1) that depend only on the shape and a `SeedGenerator`'s `seed`."""
    raise NotImplementedError


@per_backend
def add_in_float64(pair: keras.Variable, values: Tensor) -> bool:
    """Does `exact_sum.add_values` in place, in a third of the operations. False if it cannot."""
    return False


@per_backend
def add_product_on_host(total: Any, values: Any, factors: Any) -> None:
    """`total += values * factors` for float32 NumPy arrays, in one pass where a backend can."""
    total += values * factors
