"""Separable windows in plain operations: their weights, sums and centres, and halved images."""

import math
from collections.abc import Sequence

from kerasx.backend import Tensor, backend, ops
from kerasx.base.tensors import shifted
from kerasx.kernels.ssim.contract import Window


@backend.memoized
def make_window(sizes: tuple[int, ...], sigmas: tuple[float, ...] | None) -> Window:
    """The taps of a Gaussian window along each axis, or of a uniform one without `sigmas`."""
    window = []
    for size, sigma in zip(sizes, sigmas or (math.inf,) * len(sizes), strict=True):
        squares = [(tap - (size - 1) / 2) ** 2 for tap in range(size)]
        least = min(squares)
        taps = [math.exp((least - square) / (2 * sigma**2)) for square in squares]
        total = sum(taps)
        window.append(tuple(tap / total for tap in taps))
    return tuple(window)


def shifted_sum(x: Tensor, taps: Sequence[float], axis: int, padding: int = 0) -> Tensor:
    """The weighted sum of each run of `len(taps)` values, after zeros are put at both ends."""
    if padding:
        x = ops.pad(x, [[padding * (other == axis)] * 2 for other in range(len(x.shape))])
    first, *others = (shifted(x, axis, at, len(taps)) * tap for at, tap in enumerate(taps))
    return sum(others, first)


def centres(x: Tensor, axes: Sequence[int], window: Window) -> Tensor:
    """The value at the centre of each window that fits."""
    for axis, taps in zip(axes, window, strict=True):
        x = shifted(x, axis, len(taps) // 2, len(taps))
    return x


def halve(x: Tensor, axes: Sequence[int], window: Window) -> Tensor:
    """Averages pairs along each axis that the window spans. An odd end pairs with itself."""
    for axis, taps in zip(axes, window, strict=True):
        if len(taps) == 1:
            continue
        shape = list(ops.shape(x))
        size = shape[axis]
        if x.shape[axis] is None or size % 2:
            odd_end = x[(*[slice(None)] * axis, slice(size - size % 2, None))]
            x = ops.concatenate([x, odd_end], axis)
        shape[axis : axis + 1] = [(size + 1) // 2, 2]
        left, right = ops.unstack(ops.reshape(x, shape), 2, axis + 1)
        x = (left + right) * 0.5
    return x
