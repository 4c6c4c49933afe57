"""Hands sizes and strides to a program so that a new shape does not compile it again.

Triton compiles anew when an integer becomes 1 or a multiple of 16, and `do_not_specialize` does not
reach into tuples. So these travel in a form that is neither, and a `Layout` tells the compiler only
what it needs for wide loads.
"""

import dataclasses

import triton
import triton.language as tl

from kerasx.backend import Tensor

ALIGNED = 16


@dataclasses.dataclass(frozen=True)
class Layout:
    """What is known of the strides of (samples, positions, channels) when a program is compiled."""

    dense_axis: int = -1  # the one of stride 1, if any
    multiple: int = 1  # it divides that axis's size, and the other strides

    @property
    def aligned_axes(self) -> tuple[int, ...]:
        return (self.dense_axis,) if self.multiple > 1 else ()


def hidden(*sizes: int) -> tuple[int, ...]:
    return tuple([2 * size + 3 for size in sizes])


def layout_of(x: Tensor, aligned_axes: tuple[int, ...]) -> Layout:
    """Alignment is noted only along `aligned_axes`, since it may cost one more compilation."""
    (_, positions, channels), (by_sample, by_position, by_channel) = x.shape, x.stride()
    if channels > 1 and by_channel == 1:
        axis, sizes = 2, channels | by_sample | by_position
    elif by_position == 1 or positions == 1:
        axis, sizes = 1, positions | by_sample | (by_channel if channels > 1 else 0)
    else:
        return Layout()
    return Layout(axis, ALIGNED if axis in aligned_axes and sizes % ALIGNED == 0 else 1)


@triton.jit
def revealed(size, MULTIPLE: tl.constexpr = 1):
    return ((size - 3) >> 1) // MULTIPLE * MULTIPLE


@triton.jit
def revealed_strides(strides, LAYOUT: tl.constexpr):
    found = ()
    for axis in tl.static_range(3):
        if axis == LAYOUT.dense_axis:
            found += (tl.full((), 1, tl.int32),)
        else:
            found += (revealed(strides[axis], LAYOUT.multiple),)
    return found
