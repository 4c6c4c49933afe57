"""Distances between surfaces that are cut into small elements, each with an area.

An element lies at each corner between pixels where some of them are in the mask and some are not.
Its area is that of marching cubes, from the table of DeepMind's surface-distance package.
"""

import functools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from kerasx.segmentation.surface_search import Array, SurfaceDistances, bounding_box, nearest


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


def elements_by_region(
    truth: Array, prediction: Array, ids: Sequence[int], spacing: Any, void: Array | None = None
) -> Iterator[Elements]:
    """As `distances_by_region`, for 2 or 3 axes."""
    areas, full = _area_of_code(tuple(map(float, spacing))), 2**2**truth.ndim - 1
    outer = bounding_box(truth, prediction, margin=1)
    for region in ids:
        masks = truth[outer] == region, prediction[outer] == region
        box = bounding_box(*masks, margin=int(void is not None))
        codes = [_corner_codes(mask[box]) for mask in masks]
        unknown = np.uint8(0) if void is None else _corner_codes(void[outer][box])
        on_surface = [((x != 0) & (x | unknown != full)).ravel() for x in codes]
        points, distances = list(map(np.flatnonzero, on_surface)), []
        for sources, targets, is_target in zip(points, points[::-1], on_surface[::-1], strict=True):
            found, apart = np.zeros(len(sources)), ~is_target[sources]
            found[apart] = nearest(sources[apart], targets, codes[0].shape, spacing)
            distances.append(found)
        sizes = [areas[x.ravel()[at]] for x, at in zip(codes, points, strict=True)]
        yield Elements(SurfaceDistances(*distances), sizes)
