"""The exact areas that the cells of two tilings share, in NumPy, since only shapes decide them."""

import functools
import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from kerasx.base import parsers
from kerasx.checks import Checks

lattice = parsers.one_of("square", "hexagonal")


Floats = NDArray[np.float64]
Indices = NDArray[np.int64]
_ROOT_3 = math.sqrt(3)
# Below this share of a cell, an area is the rounding error of edges that only touch.
_SLIVER = 1e-10


class Tiling(NamedTuple):
    lattice: str  # "square" or "hexagonal"
    rows: int
    columns: int


def refuse_two_hexagonal(owner: str, first: str, second: str) -> None:
    if first == second == "hexagonal":
        raise ValueError(
            f"{owner}: both grids are hexagonal, but a hexagonal grid is placed by the square one "
            "that it covers. Convert one with kerasx.area_resample."
        )


def read_tiling(lattice: str, sizes: Any, role: str, checks: Checks) -> Tiling:
    sizes = tuple(sizes)
    if len(sizes) != 2 or None in sizes:
        raise checks.error(
            f"{role} has the spatial sizes {sizes}, but overlaps need two sizes that are static: "
            "known when the model is traced. Fix them in keras.Input and in the dataset."
        )
    if lattice == "hexagonal" and sizes[0] < 2:
        raise checks.error(f"{role} has 1 row, but a hexagonal grid needs at least two.")
    return Tiling(lattice, *sizes)


class Overlaps(NamedTuple):
    """For each cell of a target tiling, in row order, the source cells that it meets.

    `sources` and `shares` are (slots, cells). Spare slots repeat a source, with a share of 0.
    """

    sources: NDArray[np.int32]
    shares: Floats  # of the image's area


def _intervals(sources: int, targets: int) -> tuple[Indices, Floats]:
    """The overlaps along one axis, as (slots, targets).

    They are exact, since in units of 1 / (sources * targets) every cell ends on a whole number.
    """
    starts = np.arange(targets) * sources
    first, last = starts // targets, (starts + sources - 1) // targets
    index = first + np.arange((last - first).max() + 1)[:, None]
    shared = np.minimum((index + 1) * targets, starts + sources) - np.maximum(
        index * targets, starts
    )
    return np.minimum(index, last), np.maximum(shared, 0) / (sources * targets)


def _square_overlaps(source: Tiling, target: Tiling) -> Overlaps:
    rows, heights = _intervals(source.rows, target.rows)
    columns, widths = _intervals(source.columns, target.columns)
    down, across = np.s_[:, None, :, None], np.s_[None, :, None, :]
    shape = (-1, target.rows * target.columns)
    sources = (rows[down] * source.columns + columns[across]).astype(np.int32)
    return Overlaps(sources.reshape(shape), (heights[down] * widths[across]).reshape(shape))


def _area_up_to(x: Floats, y: Floats, inradius: float) -> Floats:
    """The signed area of a pointy-top hexagon between its centre lines and the point (x, y)."""
    circumradius = 2 * inradius / _ROOT_3
    width, height = np.minimum(np.abs(x), inradius), np.minimum(np.abs(y), circumradius)
    # Beyond this distance from the centre, the slanted edge lies below `height`.
    level = np.minimum(_ROOT_3 * (circumradius - height), width)
    under_slant = (width - level) * (circumradius - (width + level) / (2 * _ROOT_3))
    area: Floats = np.sign(x) * np.sign(y) * (height * level + under_slant)
    return area


def _hexagon_pixel_pairs(hexagons: Tiling, pixels: Tiling) -> tuple[Indices, Indices, Floats]:
    """Every hexagon and pixel that overlap, and the share of the image that they have in common."""
    rows, columns, height, width = *hexagons[1:], *pixels[1:]
    inradius = max(width / (2 * columns - 1), height / (_ROOT_3 * (rows - 0.5)))
    circumradius = 2 * inradius / _ROOT_3
    row, column = np.divmod(np.arange(rows * columns), columns)
    x = width / 2 + inradius * (2 * column + row % 2 + 0.5 - columns)
    y = height / 2 + 1.5 * circumradius * (row - (rows - 1) / 2)

    def edges(centres: Floats, reach: float, size: int) -> Indices:
        """For each hexagon, the edges of a run of pixels that covers it along one axis."""
        count = min(math.ceil(2 * reach) + 1, size)
        first: Indices = np.clip(np.floor(centres - reach), 0, size - count).astype(np.int64)
        return first[:, None] + np.arange(count + 1)

    x_edges, y_edges = edges(x, inradius, width), edges(y, circumradius, height)
    corners = _area_up_to(
        (x_edges - x[:, None])[:, None], (y_edges - y[:, None])[..., None], inradius
    )
    areas = np.diff(np.diff(corners, axis=1), axis=2)
    hexagon_area = 3 * inradius * circumradius
    noise = max(_SLIVER * min(hexagon_area, 1), 1e-14 * hexagon_area)
    hexagon, down, across = np.nonzero(areas > noise)
    pixel = y_edges[hexagon, down] * width + x_edges[hexagon, across]
    return hexagon, pixel, areas[hexagon, down, across] / (height * width)


def _by_target(sources: Indices, targets: Indices, shares: Floats, cells: int) -> Overlaps:
    order = np.argsort(targets, kind="stable")
    sources, targets, shares = sources[order], targets[order], shares[order]
    counts = np.bincount(targets, minlength=cells)
    slots = np.arange(len(targets)) - (counts.cumsum() - counts)[targets]
    table = Overlaps(np.zeros((counts.max(), cells), np.int32), np.zeros((counts.max(), cells)))
    table.sources[:, targets] = sources
    table.sources[slots, targets], table.shares[slots, targets] = sources, shares
    return table


@functools.lru_cache(maxsize=8)
def overlaps(source: Tiling, target: Tiling) -> Overlaps:
    """At most one of the tilings is hexagonal."""
    cells = target.rows * target.columns
    if source.lattice == "hexagonal":
        return _by_target(*_hexagon_pixel_pairs(source, target), cells)
    if target.lattice == "hexagonal":
        hexagon, pixel, shares = _hexagon_pixel_pairs(target, source)
        return _by_target(pixel, hexagon, shares, cells)
    return _square_overlaps(source, target)
