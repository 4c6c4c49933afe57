"""Windows that slide over each channel of each sample, in the layout that is fastest for them."""

import math
from typing import Any, NamedTuple

from kerasx.backend import Tensor, backend, ops
from kerasx.base.arithmetic import sum_positions
from kerasx.base.tensors import merge_axes
from kerasx.kernels.ssim.contract import Window
from kerasx.kernels.ssim.filters import convolve_axis, filter_axis

# A depthwise convolution vectorises across planes, and crawls with fewer than these.
_PLANES_TO_CONVOLVE = 4


class Planes(NamedTuple):
    """The layout (..., samples, channels) if `last`, else (samples, channels, ...)."""

    spatial_rank: int
    last: bool

    @classmethod
    def for_images(cls, images: Tensor) -> "Planes":
        samples, channels = images.shape[0], images.shape[-1]
        many = samples is None or samples * channels >= _PLANES_TO_CONVOLVE
        return cls(len(images.shape) - 2, many and backend.sums_by_matmul(images))

    @property
    def axes(self) -> range:
        """The spatial axes."""
        return range(self.spatial_rank) if self.last else range(2, 2 + self.spatial_rank)

    @property
    def _order(self) -> list[int]:
        spatial, planes = list(range(1, 1 + self.spatial_rank)), [0, 1 + self.spatial_rank]
        return spatial + planes if self.last else planes + spatial

    def fold(self, images: Tensor) -> Tensor:
        """Converts (samples, ..., channels) to this layout."""
        return ops.transposed_copy(images, self._order)

    def unfold(self, x: Tensor) -> Tensor:
        return ops.transposed_copy(x, [self._order.index(axis) for axis in range(len(x.shape))])

    def spread(self, per_plane: Tensor) -> Tensor:
        """Adds spatial axes to (samples, channels), so that it broadcasts in this layout."""
        new_axes = [None] * self.spatial_rank
        return per_plane[(*new_axes, ...) if self.last else (..., *new_axes)]

    def sum(self, x: Tensor) -> Tensor:
        """Sums over the spatial axes, to (samples, channels)."""
        if not self.last:
            return ops.sum(x, axis=list(self.axes))
        planes = tuple(ops.shape(x))[-2:]
        rows = merge_axes(x, self.spatial_rank, self.spatial_rank + 2)[None]
        return ops.reshape(sum_positions(rows), planes)

    def count(self, x: Tensor) -> Tensor:
        """The number of positions."""
        return ops.cast(math.prod(ops.shape(x)[axis] for axis in self.axes), x.dtype)

    def filter(self, x: Tensor, window: Window, *, adjoint: bool = False) -> Tensor:
        """The mean in each window that fits. `adjoint` spreads such values back instead."""
        for axis, taps in zip(self.axes, window, strict=True):
            if len(taps) > 1:
                along = self._convolve if self.last else filter_axis
                x = along(x, taps, axis, len(taps) - 1 if adjoint else 0)
        return x

    def _convolve(self, x: Tensor, taps: tuple[float, ...], axis: int, padding: int) -> Tensor:
        shape = list(ops.shape(x))
        *spatial, samples, channels = shape
        before, size, after = (
            math.prod(spatial[:axis]),
            spatial[axis],
            math.prod(spatial[axis + 1 :]),
        )
        is_innermost = axis == self.spatial_rank - 1
        grid = (1, before, size) if is_innermost else (before, size, after)
        x = ops.reshape(x, (*grid, samples * channels))
        shape[axis] = size + 2 * padding - len(taps) + 1
        return ops.reshape(convolve_axis(x, taps, 2 if is_innermost else 1, padding), shape)

    def window_means(self, x: Tensor, window: Window) -> Tensor:
        """`filter`, with a gradient that is as fast as the filter itself."""
        return backend.with_gradient(*_linear_filter(self, window), x)[0]


@backend.memoized
def _linear_filter(planes: Planes, window: Window) -> tuple[Any, Any]:
    """Cached, so that JAX sees the same functions again and compiles them once."""
    return (
        lambda x: ((planes.filter(x, window),), ()),
        lambda _, upstream: (planes.filter(upstream, window, adjoint=True),),
    )
