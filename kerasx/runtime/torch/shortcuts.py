"""The `keras.ops` functions that losses and metrics call most, without Keras's overhead.

They take torch tensors only, and Python numbers where the signature says so. Unlike
Keras's, they keep 64-bit ids whole, and never copy a number to the device.
"""

from collections.abc import Sequence
from typing import Any

import keras
import torch

from kerasx.runtime.backend import Tensor
from kerasx.runtime.torch.modes import is_exported, is_transformed

_DTYPES = {
    name: getattr(torch, name)
    for name in ("bool", "uint8", "int32", "int64", "bfloat16", "float16", "float32", "float64")
}


def shape(x: Tensor) -> Any:
    return x.shape


def cast(x: Any, dtype: Any) -> Tensor:
    if isinstance(x, torch.Tensor) and dtype in _DTYPES:
        return x.to(_DTYPES[dtype])
    return keras.ops.cast(x, dtype)


def convert_to_tensor(x: Any, *arguments: Any, **options: Any) -> Tensor:
    if isinstance(x, keras.Variable) and not arguments and not options:
        return x.value
    return keras.ops.convert_to_tensor(x, *arguments, **options)


def is_tensor(x: Any) -> bool:
    return isinstance(x, torch.Tensor)


def stop_gradient(x: Tensor) -> Tensor:
    return x.detach() if x.requires_grad or is_transformed() else x


def reshape(x: Tensor, newshape: Sequence[int]) -> Tensor:
    return x.reshape(newshape)


def expand_dims(x: Tensor, axis: int) -> Tensor:
    return x.unsqueeze(axis)


def transpose(x: Tensor, axes: Sequence[int] | None = None) -> Tensor:
    return x.permute(tuple(reversed(range(x.ndim))) if axes is None else axes)


def stack(x: Sequence[Tensor], axis: int = 0) -> Tensor:
    return torch.stack(tuple(x), axis)


def unstack(x: Tensor, num: int | None = None, axis: int = 0) -> Sequence[Tensor]:
    return list(x.unbind(axis))


def arange(start: Any, stop: Any = None, step: Any = 1, dtype: Any = None) -> Tensor:
    if not is_exported():
        return keras.ops.arange(start, stop, step, dtype)
    # Keras's would turn a dynamic size into a constant.
    ends = (0, start) if stop is None else (start, stop)
    return torch.arange(
        *ends, step, dtype=_DTYPES[dtype or "int32"], device=keras.ops.zeros(()).device
    )


def take(x: Any, indices: Tensor, axis: int) -> Tensor:
    """The indices are in range. Keras's has an operation that ONNX lacks."""
    x = convert_to_tensor(x) if isinstance(x, keras.Variable) else x
    if not is_exported():
        return keras.ops.take(x, indices, axis)
    return x[(*[slice(None)] * (axis % x.ndim), indices.long())]


def diagonal(x: Tensor, axis1: int, axis2: int) -> Tensor:
    return x.diagonal(0, axis1, axis2)


def where(condition: Tensor, x1: Tensor | float, x2: Tensor | float) -> Tensor:
    return torch.where(condition, x1, x2)


def clip(x: Tensor, x_min: Tensor | float, x_max: Tensor | float) -> Tensor:
    return x.clamp(x_min, x_max)


def maximum(x1: Any, x2: Any) -> Tensor:
    if isinstance(x1, torch.Tensor) and isinstance(x2, int | float):
        return x1.clamp(min=x2)
    return keras.ops.maximum(x1, x2)


def minimum(x1: Any, x2: Any) -> Tensor:
    if isinstance(x1, torch.Tensor) and isinstance(x2, int | float):
        return x1.clamp(max=x2)
    return keras.ops.minimum(x1, x2)


def _reduces_nothing(axis: Any) -> bool:
    """torch takes an empty list of axes for all of them."""
    return isinstance(axis, list | tuple) and not axis


def sum(x: Tensor, axis: Any = None, keepdims: bool = False) -> Tensor:
    if _reduces_nothing(axis):
        return x
    is_narrow = not x.is_floating_point() and x.dtype != torch.int64
    return x.sum(axis, keepdims, dtype=torch.int32 if is_narrow else None)


def mean(x: Tensor, axis: Any = None, keepdims: bool = False) -> Tensor:
    if x.dtype != torch.float32 or _reduces_nothing(axis):
        return keras.ops.mean(x, axis, keepdims)
    return x.mean(axis, keepdims)


def any(x: Tensor, axis: Any = None, keepdims: bool = False) -> Tensor:
    # ONNX cannot export an axis of None.
    return x.any() if axis is None and not keepdims else x.any(axis, keepdims)


def all(x: Tensor, axis: Any = None, keepdims: bool = False) -> Tensor:
    if not isinstance(x, torch.Tensor):
        return keras.ops.all(x, axis, keepdims)
    return x.all() if axis is None and not keepdims else x.all(axis, keepdims)


def amax(x: Tensor, axis: Any = None, keepdims: bool = False) -> Tensor:
    return x.amax(axis, keepdims) if isinstance(axis, int) else keras.ops.amax(x, axis, keepdims)


def exp(x: Tensor) -> Tensor:
    return x.exp()


def log(x: Tensor) -> Tensor:
    return x.log()


def argmax(x: Tensor, axis: int | None = None, keepdims: bool = False) -> Tensor:
    return x.argmax(axis, keepdims).int()
