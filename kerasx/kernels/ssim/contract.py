"""`similarity(images: RawImages, request: WindowRequest) -> tuple[Similarity, PixelExtremes]`.

Only windows that fit count. With position weights, a window's moments are over its positions of a
weight above 0, and the window counts with the weight of its centre. NaN at positions that do not
count is safe. The values of a sample of weight 0 are finite but mean nothing.
"""

from typing import NamedTuple

from kerasx.backend import Tensor

# Per spatial axis, the weights of a separable window.
Window = tuple[tuple[float, ...], ...]


class WindowRequest(NamedTuple):
    """The window, Wang's constants, and which results are wanted."""

    window: Window
    c1: float
    c2: float
    # Each further scale averages pairs of pixels along the axes that the window spans, and an odd
    # end pairs with itself. Only the last scale has the luminance term.
    scales: int = 1
    as_map: bool = False  # each window's value on one scale, in place of the means


class Similarity(NamedTuple):
    """One tensor per scale in each field."""

    values: tuple[Tensor, ...]  # (samples, channels), or the map as (samples, ..., channels)
    # (samples,): whether any window counts; for the map, (samples, ..., 1): which do. None if all.
    counted: tuple[Tensor | None, ...]
