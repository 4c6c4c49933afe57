"""Where the tiles of an image lie, and how much each of a tile's positions counts."""

import functools
import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from kerasx.segmentation.tile_layout import Layout

Box: TypeAlias = tuple[slice, ...]

_SIGMA_SHARE = 1 / 8
# A corner of a tile keeps this weight, so that an image's corner is not divided by almost 0.
_LEAST_WEIGHT = 1e-3


class TileGrid(NamedTuple):
    """Tiles over an image that is padded to whole strides and to at least one tile."""

    tile: tuple[int, ...]
    starts: list[tuple[int, ...]]
    margins: list[int]  # the padding before each axis
    repeats: list[int]  # how much of the padding after each axis repeats its last pixel

    @classmethod
    def over(
        cls,
        size: Sequence[int],
        tile: Sequence[int],
        overlap: Sequence[float],
        layouts: Sequence[Layout],
    ) -> "TileGrid":
        starts, margins, repeats = [], [], []
        for length, side, share, layout in zip(size, tile, overlap, layouts, strict=True):
            stride, spans = layout.stride, layout.spans
            covered = min(side, *(x.tile // x.zoom for x in spans))
            step = max(int(covered * (1 - share)) // stride, 1) * stride
            last = max(0, *(math.ceil((x.image - x.tile) / x.zoom / stride) for x in spans))
            starts.append([*range(0, last * stride, step), last * stride])
            # An image that is smaller than a tile lies in its middle.
            margins.append(max(side - length, 0) // 2 // stride * stride)
            # A pooling window that hangs over the end ignores its padding, and would not ignore 0.
            repeats.append(-length % stride if layout.rounds_up else 0)
        return cls(tuple(tile), list(itertools.product(*starts)), margins, repeats)


def box_at(start: Sequence[int], size: Sequence[int]) -> Box:
    return tuple(slice(at, at + length) for at, length in zip(start, size, strict=True))


def tile_weights(tile: Sequence[int], output_tile: Sequence[int], blend: str) -> NDArray[Any]:
    """The weight of each of an output's positions: that of the nearest position of the input."""
    if blend == "constant":
        return np.ones(output_tile, np.float32)

    def bell(side: int, output_side: int) -> NDArray[Any]:
        nearest = (2 * np.arange(output_side) + 1) * side // (2 * output_side)
        return np.asarray(np.exp(-0.5 * ((nearest - (side - 1) / 2) / (_SIGMA_SHARE * side)) ** 2))

    weights = functools.reduce(np.multiply.outer, map(bell, tile, output_tile))
    return np.asarray(np.maximum(weights, _LEAST_WEIGHT), np.float32)
