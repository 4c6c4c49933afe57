"""TensorFlow's versions of the functions in `filters`."""

from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from kerasx.backend import Tensor, backend
from kerasx.kernels.ssim.windows import shifted_sum

_TILE = 32


def filter_axis(x: Tensor, taps: Sequence[float], axis: int, padding: int) -> Tensor:
    if not (backend.is_fused() and backend.on_cpu(x)):
        return shifted_sum(x, taps, axis, padding)
    # On a CPU, XLA would compute `x` anew for every tap. It does not for a product with a
    # banded matrix, whose cost stays linear if the axis is cut into tiles.
    rank, reach = x.shape.rank, len(taps) - 1
    shape = tf.unstack(tf.shape(x))
    size = shape[axis] + 2 * padding - reach
    tiles = (size + _TILE - 1) // _TILE
    ends = [padding, padding + tiles * _TILE - size]
    x = tf.pad(x, [ends if other == axis else [0, 0] for other in range(rank)])
    windows = tf.gather(x, tf.range(tiles)[:, None] * _TILE + tf.range(_TILE + reach), axis=axis)
    band = sum(tap * np.eye(_TILE + reach, _TILE, -offset) for offset, tap in enumerate(taps))
    before, after = "abcd"[:axis], "wxyz"[: rank - axis - 1]
    equation = f"{before}ti{after},ij->{before}tj{after}"
    filtered = tf.einsum(equation, windows, tf.constant(band, x.dtype))
    filtered = tf.reshape(filtered, [*shape[:axis], tiles * _TILE, *shape[axis + 1 :]])
    return filtered[(*[slice(None)] * axis, slice(size))]


def convolve_axis(x: Tensor, taps: Sequence[float], axis: int, padding: int) -> Tensor:
    kernel = tf.reshape(tf.constant(taps, x.dtype), [-1, 1, 1, 1] if axis == 1 else [1, -1, 1, 1])
    return tf.raw_ops.DepthwiseConv2dNative(
        input=x,
        filter=tf.tile(kernel, [1, 1, tf.shape(x)[-1], 1]),
        strides=[1, 1, 1, 1],
        padding="EXPLICIT" if padding else "VALID",
        explicit_paddings=[padding * (end // 2 == axis) for end in range(8)] if padding else [],
    )
