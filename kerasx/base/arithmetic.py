"""Sums that stay accurate over hundreds of millions of positions, safe ratios, and sorting."""

import math
from collections.abc import Hashable
from typing import Any

from kerasx.backend import Tensor, backend, ops
from kerasx.base.tensors import (
    cast,
    dtype_of,
    flatten_positions,
    is_float,
    merge_axes,
    with_position_axes,
)

# A float32 running sum drifts by up to half a unit in the last place per term.
_BLOCK = 128
_LONG_BLOCK = 1024
_LEAST_DIVISOR = 1e-18


def only_channel(x: Tensor) -> Tensor:
    """Drops a last axis of size 1."""
    # On a CPU, XLA would move the slice past later operations, which it then cannot vectorise.
    return ops.cpu_barrier(x[..., 0])


def sum_classes(values: Tensor, by_class: Tensor | None = None) -> Tensor:
    """Sums over the last axis, weighted by `by_class` of shape (samples or 1, classes)."""
    if not backend.sums_by_matmul(values):
        if by_class is not None:
            # On a CPU, XLA would share the full-size broadcast between kernels, and store it.
            values = values * with_position_axes(ops.cpu_barrier(by_class), values)
        return ops.sum(values, -1)
    if by_class is None:
        by_class = ops.ones((1, values.shape[-1]), dtype_of(values))
    *leading, classes = tuple(ops.shape(values))
    rows = ops.reshape(values, (leading[0], math.prod(leading[1:]), classes))
    return ops.reshape(rows @ by_class[..., None], leading)


def sum_positions(values: Tensor, weights: Tensor | None = None) -> Tensor:
    """Sums (samples, ..., classes) over positions. `weights` has 1 or `classes` channels."""
    if weights is not None and weights.shape[-1] > 1:
        values, weights = values * weights, None
    if values.shape[-1] == 1 or not is_float(values) or not backend.sums_by_matmul(values):
        positions = list(range(1, len(values.shape) - 1))
        if values.shape[-1] == 1:
            values = only_channel(values)
            values = values if weights is None else values * only_channel(weights)
            return ops.sum(values, axis=positions)[:, None]
        return ops.sum(values if weights is None else values * weights, axis=positions)

    values = flatten_positions(values)
    weights = None if weights is None else flatten_positions(weights)
    samples, positions, classes = ops.shape(values)
    if weights is None:
        weights = ops.ones((samples, positions, 1), dtype_of(values))
    block = min(_BLOCK, max(values.shape[1], 1)) if values.shape[1] is not None else _BLOCK
    blocks = (positions + block - 1) // block
    if values.shape[1] is None or positions % block:
        padding = [[0, 0], [0, blocks * block - positions], [0, 0]]
        values, weights = ops.pad(values, padding), ops.pad(weights, padding)
    partial = ops.reshape(weights, (samples, blocks, 1, block)) @ ops.reshape(
        values, (samples, blocks, block, classes)
    )
    # Only along the last axis does every backend sum pairwise.
    return ops.sum(ops.transpose(partial[:, :, 0], (0, 2, 1)), axis=-1)


def count_true(flags: Tensor) -> Tensor:
    """Counts (samples, ..., classes) booleans over positions, as int32."""
    return cast(sum_positions(cast(flags, backend.id_dtype)), "int32")


def running_sum(values: Tensor) -> Tensor:
    """`cumsum` along the rows of a matrix, without the drift of adding millions one by one."""
    if values.shape[1] is not None and values.shape[1] <= _BLOCK**2:
        return ops.cumsum(values, axis=1)
    rows, size = ops.shape(values)
    padded = ops.pad(values, [[0, 0], [0, -size % _LONG_BLOCK]])
    within = ops.cumsum(ops.reshape(padded, (rows, -1, _LONG_BLOCK)), axis=2)
    before = ops.pad(ops.cumsum(within[:, :-1, -1], axis=1), [[0, 0], [1, 0]])
    return ops.reshape(within + before[..., None], (rows, -1))[:, :size]


def mean_per_sample(values: Tensor, weights: Tensor | None = None) -> Tensor:
    """The weighted mean over positions and channels, or 0 for a sample whose weights are all 0."""
    if weights is None:
        return ops.mean(merge_axes(values, 1, len(values.shape)), axis=1)
    return ratio(ops.mean(sum_positions(values, weights), axis=1), sum_positions(weights)[:, 0])


def magnitude(x: Tensor) -> Tensor:
    """`abs`, with a gradient of 0 at 0 on every backend."""
    return x * ops.stop_gradient(ops.sign(x))


def constant(values: Hashable, like: Tensor, dtype: str | None = None) -> Tensor:
    """A number or tuple as a tensor on the device of `like`, and by default in its dtype."""
    return ops.constant(_unchanged, values, like=like, dtype=dtype or dtype_of(like))


def _unchanged(values: Hashable) -> Hashable:
    return values


def ratio(numerator: Tensor, denominator: Tensor, otherwise: Tensor = 0.0) -> Tensor:
    """Divides, and gives `otherwise` where the denominator is 0. The gradient is finite there too.

    Args:
        numerator: A float tensor.
        denominator: A float tensor that broadcasts against it.
        otherwise: A number, or a tensor that broadcasts likewise.

    Returns:
        A tensor of the broadcast shape.

    Examples:
        >>> float(kerasx.extend.ratio(keras.ops.zeros(()), keras.ops.zeros(()), 1.0))
        1.0
    """
    is_zero = denominator == 0
    if not backend.needs_gradient(numerator) and not backend.needs_gradient(denominator):
        return ops.where(is_zero, otherwise, numerator / denominator)
    # The gradient divides by the denominator's square, so a tiny one gives only its value.
    is_tiny = abs(denominator) < _LEAST_DIVISOR
    fixed = ops.where(is_zero, otherwise, ops.stop_gradient(numerator / denominator))
    return ops.where(is_tiny, fixed, numerator / ops.where(is_tiny, 1.0, denominator))


def mean_of(total: Tensor, count: Any) -> Tensor:
    """Divides `total` by a size, which may be 0 or known only at run time."""
    if isinstance(count, int):
        return total / max(count, 1)
    return total / ops.cast(ops.maximum(count, 1), dtype_of(total))


def power(base: Tensor, exponent: float) -> Tensor:
    """`max(base, 0) ** exponent`, with a finite gradient at 0. `0 ** 0` is 1."""
    if exponent == 1:
        return base
    if exponent == 0:
        return ops.ones_like(base)
    vanishes = base <= _NEGLIGIBLE
    return ops.where(vanishes, 0.0, ops.where(vanishes, 1.0, base) ** exponent)


# Its reciprocal, which bounds the gradient of a root, is far from overflow.
_NEGLIGIBLE = math.ldexp(1, -100)


def descending_order(values: Tensor) -> Tensor:
    """A stable argsort along the last axis, so that gradients at ties agree between backends."""
    return ops.argsort(-ops.stop_gradient(values), axis=-1)


def reorder(values: Tensor, order: Tensor) -> Tensor:
    return ops.take_along_axis(values, order, axis=-1)
