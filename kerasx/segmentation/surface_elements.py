"""Distances between surfaces that are cut into small elements, each with an area.

An element lies at each corner between pixels where some of them are in the mask and some are not.
Its area is that of marching cubes, from the table of DeepMind's surface-distance package.
"""

import functools
import itertools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from kerasx.segmentation.surface_search import Array, SurfaceDistances, Voids, bounding_box, nearest


class Elements(NamedTuple):
    """The distances of both masks' elements, and their areas in the same order."""

    distances: SurfaceDistances
    areas: Sequence[Array] | None  # None if all count alike, as edge pixels do


def area_tables() -> Any:
    try:
        from surface_distance import lookup_tables
    except ImportError as error:
        raise ImportError(
            'surface="area" needs the package surface-distance. Install it with: pip install '
            "'kerasx[surfaces]', or pass surface=\"pixels\"."
        ) from error
    return lookup_tables


@functools.lru_cache(maxsize=16)
def _area_of_code(spacing: tuple[float, ...]) -> Array:
    tables = area_tables()
    if len(spacing) == 2:
        return np.asarray(tables.create_table_neighbour_code_to_contour_length(spacing))
    return np.asarray(tables.create_table_neighbour_code_to_surface_area(spacing))


def _corner_codes(mask: Array) -> Array:
    """For each corner, a bit per pixel around it. The first in row-major order is the highest."""
    codes = np.pad(mask, 1).view("uint8")
    for step, axis in enumerate(reversed(range(mask.ndim))):
        ahead = (slice(None),) * axis
        # NumPy multiplies bytes far faster than it shifts them.
        codes = codes[(*ahead, slice(-1))] * np.uint8(2**2**step) + codes[(*ahead, slice(1, None))]
    return codes


def elements_of(mask: Array, spacing: Any, void: Array | None) -> tuple[Array, Array]:
    """Which corners have an element, and their areas in row-major order."""
    codes, full = _corner_codes(mask), 2**2**mask.ndim - 1
    on_surface = (codes != 0) & ((codes if void is None else codes | _corner_codes(void)) != full)
    return on_surface, _area_of_code(tuple(map(float, spacing)))[codes[on_surface]]


def owners_of_corners(numbers: Array, corners: Array) -> Array:
    """The highest of `numbers` around each corner, of which each row has the coordinates."""
    sides = [
        (np.maximum(x - 1, 0), np.minimum(x, n - 1))
        for x, n in zip(corners.T, numbers.shape, strict=True)
    ]
    return np.asarray(functools.reduce(np.maximum, (numbers[x] for x in itertools.product(*sides))))


def elements_by_region(
    truth: Array, prediction: Array, ids: Sequence[int], spacing: Any, voids: Voids = None
) -> Iterator[Elements]:
    """As `distances_by_region`, for 2 or 3 axes."""
    outer = bounding_box(truth, prediction, margin=1)
    for region in ids:
        masks = truth[outer] == region, prediction[outer] == region
        box = bounding_box(*masks, margin=int(voids is not None))
        hidden = [None, None] if voids is None else [x[outer][box] for x in voids]
        on_surface, areas = zip(
            *(elements_of(x[box], spacing, void) for x, void in zip(masks, hidden, strict=True)),
            strict=True,
        )
        points, distances = list(map(np.flatnonzero, on_surface)), []
        for sources, targets, is_target in zip(points, points[::-1], on_surface[::-1], strict=True):
            found, apart = np.zeros(len(sources)), ~is_target.ravel()[sources]
            found[apart] = nearest(sources[apart], targets, is_target.shape, spacing)
            distances.append(found)
        yield Elements(SurfaceDistances(*distances), areas)
