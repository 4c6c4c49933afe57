"""Turns whatever holds numbers into a tensor, and reshapes tensors whose sizes may be unknown."""

import contextlib
import math
from typing import Any

import keras
import numpy as np
from numpy.typing import NDArray

from kerasx.backend import BACKEND, Tensor, backend, ops, tf_data
from kerasx.checks import Checks

_INT32 = np.iinfo(np.int32)


dtype_of = backend.dtype_name


def is_float(x: Tensor) -> bool:
    return "float" in dtype_of(x)


def cast(x: Tensor, dtype: str) -> Tensor:
    return x if dtype_of(x) == dtype else ops.cast(x, dtype)


def to_numpy(x: Any) -> Any:
    if isinstance(x, keras.Variable):
        return x.numpy()
    return ops.convert_to_numpy(x) if ops.is_tensor(x) else np.asarray(x)


def read_array(x: Any, role: str, checks: Checks, remedy: str = "") -> NDArray[Any]:
    """Converts to a NumPy array of real numbers. bfloat16 and objects become float64."""
    with contextlib.suppress(TypeError, ValueError):
        array: NDArray[Any] = to_numpy(x)
        if x is not None and array.dtype.kind not in "USc":
            return array if array.dtype.kind in "biuf" else array.astype(np.float64)
    raise TypeError(
        f"{checks.owner}: {role} must be one rectangular array of real numbers; got a "
        f"{type(x).__name__} that is not. {remedy}".rstrip()
    )


def to_tensor(x: Any, role: str, checks: Checks, dtype: str = "float32") -> Tensor:
    """Converts to a tensor of known rank. Floats that are not tensors yet become `dtype`.

    `role` is the argument's name in error messages, here and in every other reader.
    """
    if isinstance(x, keras.KerasTensor):
        raise TypeError(
            f"{checks.owner}: {role} is a symbolic Keras tensor. Pass the object to compile(), or "
            "call it inside a layer."
        )
    if isinstance(x, backend.ragged_types):
        x, present = ops.padded(x)
        message = f"{role} is ragged, which would be read as padded with zeros. Pad and mask it."
        checks.require(ops.all(present), message)
        return checks.enforce(x)
    if (tensor := backend.as_dense(x.value if isinstance(x, keras.Variable) else x)) is not None:
        return tensor
    if ops.is_tensor(x):
        raise checks.error(f"{role} has an unknown rank. Set its shape in the input pipeline.")
    if tf_data.is_foreign_element(x):
        raise TypeError(
            f"{checks.owner}: {role} comes from a tf.data pipeline, but Keras runs on {BACKEND}. "
            "Wrap the call in tf.numpy_function, or move it out of the pipeline."
        )
    try:
        array = np.asarray(x)
        if array.dtype.kind == "O" and x is not None:
            array = array.astype(dtype)
        if array.dtype.kind in "OUScmM":
            raise TypeError(f"its dtype is {array.dtype}")
    except (TypeError, ValueError) as error:
        raise TypeError(
            f"{checks.owner}: {role} must be one rectangular array of numbers; got a "
            f"{type(x).__name__}, and {error}."
        ) from None
    if array.dtype.kind in "iu":
        wraps = array.size and (array.min() < _INT32.min or array.max() > _INT32.max)
        dtype = dtype if wraps else "int32"
    elif array.dtype.kind == "b":
        dtype = "bool"
    # torch takes no read-only or reversed array.
    return ops.convert_to_tensor(np.require(array, dtype, ["C", "W"]), dtype)


def rounded_away(x: Any) -> Tensor | None:
    """What a cast to float32 takes from each number, or None if it takes nothing."""
    if ops.is_tensor(x):
        dtype = dtype_of(x)
        if dtype not in ("float64", "int64", "int32"):
            return None
        rest = ops.stop_gradient(x - ops.cast(ops.cast(x, "float32"), dtype))
        return keep(rest := ops.cast(rest, "float32"), ops.isfinite(rest))
    with np.errstate(all="ignore"):
        array = to_numpy(x).astype("float64")
        rest = np.nan_to_num(array - array.astype("float32"), posinf=0, neginf=0)
    return ops.convert_to_tensor(rest.astype("float32")) if rest.any() else None


def shape_text(x: Tensor) -> str:
    return str(tuple(x.shape))


def sizes_agree(first: Any, second: Any) -> bool:
    """Whether two shapes can be the same. A size that is None, or an exporter's symbol, can."""
    return len(first) == len(second) and all(
        not (isinstance(one, int) and isinstance(other, int)) or one == other
        for one, other in zip(first, second, strict=True)
    )


def fixed_size(size: Any) -> int | None:
    """A size as a number, or None if it has none. An exporter then takes it as a constant."""
    try:
        return int(size)
    except Exception:  # Each backend has its own exception for a symbol.
        return None


def merge_axes(x: Tensor, start: int, stop: int) -> Tensor:
    """Merges the axes from `start` up to `stop` into one. It works for an empty batch too."""
    if stop == start + 1:
        return x
    shape = tuple(ops.shape(x))
    return ops.reshape(x, (*shape[:start], math.prod(shape[start:stop]), *shape[stop:]))


def flatten_positions(x: Tensor) -> Tensor:
    """Reshapes (samples, ..., channels) to (samples, positions, channels)."""
    return merge_axes(x, 1, len(x.shape) - 1)


def move_channels_last(x: Tensor, channel_axis: int) -> Tensor:
    axes = list(range(len(x.shape)))
    channel = axes.pop(channel_axis)
    return x if channel == len(axes) else ops.transpose(x, [*axes, channel])


def both(first: Tensor | None, second: Tensor | None) -> Tensor | None:
    """The logical and of two masks. None stands for a mask that is true everywhere."""
    if first is None or second is None:
        return second if first is None else first
    return first & second


def keep(x: Tensor, mask: Tensor | None) -> Tensor:
    """Zeroes `x` where `mask` is false. Unlike a product, this also removes NaN."""
    if mask is None:
        return x
    return x & mask if dtype_of(x) == "bool" else ops.where(mask, x, 0)


def shifted(x: Tensor, axis: int, offset: int, size: int) -> Tensor:
    """Slices out the value at `offset` in every window of `size` that fits along `axis`."""
    return x[(*[slice(None)] * axis, slice(offset, (offset - size + 1) or None))]


def with_trailing_axes(x: Tensor, rank: int) -> Tensor:
    """Adds axes of size 1 at the end, up to `rank`.

    Layers must add axes this way or by `expand_dims`. For an index of None among dynamic sizes,
    LiteRT would need the Flex delegate.
    """
    for _ in range(rank - len(x.shape)):
        x = ops.expand_dims(x, -1)
    return x


def with_position_axes(sums: Tensor, like: Tensor) -> Tensor:
    """Adds position axes to (samples, classes), so that it broadcasts against `like`."""
    return sums[(slice(None), *[None] * (len(like.shape) - 2))]
