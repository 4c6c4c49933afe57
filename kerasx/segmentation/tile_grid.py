"""Where the tiles of an image lie, and how much each of a tile's positions counts."""

import functools
import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

Box: TypeAlias = tuple[slice, ...]

_SIGMA_SHARE = 1 / 8
# A corner of a tile keeps this weight, so that an image's corner is not divided by almost 0.
_LEAST_WEIGHT = 1e-3


class TileGrid(NamedTuple):
    """Tiles over an image that is padded to at least one tile. Sizes are per spatial axis."""

    size: tuple[int, ...]
    tile: tuple[int, ...]
    starts: list[tuple[int, ...]]

    @classmethod
    def over(cls, size: Sequence[int], tile: Sequence[int], overlap: Sequence[float]) -> "TileGrid":
        def along(length: int, side: int, share: float) -> list[int]:
            last = max(length - side, 0)
            return [*range(0, last, max(int(side * (1 - share)), 1)), last]

        return cls(
            tuple(size), tuple(tile), list(itertools.product(*map(along, size, tile, overlap)))
        )

    @property
    def margins(self) -> list[int]:
        """The padding before each axis. An image that is smaller than a tile lies in its middle."""
        return [
            max(side - length, 0) // 2 for length, side in zip(self.size, self.tile, strict=True)
        ]

    def scaled(self, lengths: Sequence[int], tile: Sequence[int]) -> list[int]:
        """Converts lengths to an output in which a tile has the size `tile`."""
        return [n * new // old for n, new, old in zip(lengths, tile, self.tile, strict=True)]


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
