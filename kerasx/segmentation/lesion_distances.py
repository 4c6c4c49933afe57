"""The percentile of the distances between each lesion and its partners, in NumPy.

One predicted component can be the partner of every lesion. So each surface is found once, and of a
large one only the parts that can hold the percentile are measured.
"""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from kerasx.segmentation.lesions import Lesion, Lesions
from kerasx.segmentation.surface_elements import elements_of, owners_of_corners
from kerasx.segmentation.surface_search import Array, distances_to, edges_of, tree_of
from kerasx.segmentation.surface_summary import percentile_of
from kerasx.segmentation.surface_void import hiding_void

# So many points are measured faster than they are sifted.
_FEW_POINTS = 1000
_FEW_CELLS = 100
_ROUNDING = 1e-9


class _Cells(NamedTuple):
    """Balls that cover a surface. Cell `i` holds the next finer cells `first[i]:first[i + 1]`."""

    centres: Array
    radii: Array
    weights: Array
    first: Array


class _Surface:
    """The surface of one lesion or component. `areas` is None if all pixels count alike."""

    def __init__(self, pixels: Array, areas: Array | None, spacing: Array) -> None:
        self.pixels, self.areas, self.points = pixels, areas, pixels * spacing

    def __len__(self) -> int:
        return len(self.pixels)

    @functools.cached_property
    def tree(self) -> Any:
        return tree_of(self.points)

    @property
    def weights(self) -> Array:
        return np.ones(len(self)) if self.areas is None else self.areas

    @functools.cached_property
    def levels(self) -> list[_Cells]:
        """From one cell to the single points. Each level halves the cells' sides."""
        pixels = self.pixels - self.pixels.min(0)
        shifts = range(int(pixels.max()).bit_length() + 1)
        order = np.lexsort([column >> shift for shift in shifts for column in pixels.T])
        pixels, points, weights = pixels[order], self.points[order], self.weights[order]
        levels, finer = [], np.arange(len(points))
        for shift in shifts:
            starts = np.flatnonzero(np.diff(pixels >> shift, axis=0, prepend=-1).any(1))
            low, high = (x.reduceat(points, starts) for x in (np.minimum, np.maximum))
            radii = np.linalg.norm(high - low, axis=1) / 2 + _ROUNDING * high.max()
            first = np.append(np.searchsorted(finer, starts), len(finer))
            levels.append(_Cells((low + high) / 2, radii, np.add.reduceat(weights, starts), first))
            finer = starts
        return levels[::-1]


class LesionDistances:
    """Measures the lesions of one sample and class."""

    def __init__(self, lesions: Lesions, spacing: Array, void: Array | None, surface: str) -> None:
        self._numbers = lesions.numbered()
        self._spacing, self._by_area = spacing, surface == "area"
        if void is not None and void.any():
            hidden = hiding_void([x > 0 for x in self._numbers], void, range(void.ndim), np)
            self._visible = list(map(self._surfaces, self._numbers, hidden))
        else:
            self._visible = self._whole

    @functools.cached_property
    def _whole(self) -> list[dict[int, _Surface]]:
        return [self._surfaces(numbers, None) for numbers in self._numbers]

    def _surfaces(self, numbers: Array, void: Array | None) -> dict[int, _Surface]:
        if self._by_area:
            on_surface, areas = elements_of(numbers > 0, self._spacing, void)
        else:
            on_surface, areas = edges_of(numbers > 0, void), None
        pixels = np.stack(np.unravel_index(np.flatnonzero(on_surface), on_surface.shape), -1)
        owners = owners_of_corners(numbers, pixels) if self._by_area else numbers[tuple(pixels.T)]
        order = np.argsort(owners, kind="stable")
        found, starts = np.unique(owners[order], return_index=True)
        return {
            number: _Surface(pixels[own], None if areas is None else areas[own], self._spacing)
            for number, own in zip(found.tolist(), np.split(order, starts)[1:], strict=True)
        }

    def percentile(self, lesion: Lesion, percentile: float) -> float:
        """The larger of the two directions'. The lesion must have partners."""
        true, predicted = self._visible
        if lesion.number not in true or not any(x in predicted for x in lesion.partners):
            true, predicted = self._whole  # Void hides all of one of them.
        own, partners = (
            true[lesion.number],
            [predicted[x] for x in lesion.partners if x in predicted],
        )
        limit = _FEW_POINTS + 2 * len(own)
        large, small = ([x for x in partners if (len(x) > limit) == side] for side in (True, False))
        small = [self._joined(small)] if small else []
        inwards = _percentile_to(own.tree, large, small, percentile)

        def to_partners(points: Array) -> Any:
            return np.min([distances_to(x.tree, points) for x in large + small], 0)

        # The search from deep within a large partner is slow, and one point bounds all of it.
        diameter = np.linalg.norm(np.ptp(own.points, axis=0))
        if large and to_partners(own.points[:1])[0] + diameter <= inwards:
            return inwards
        return max(inwards, percentile_of(to_partners(own.points), own.areas, percentile))

    def _joined(self, parts: Sequence[_Surface]) -> _Surface:
        areas = np.concatenate([x.weights for x in parts]) if self._by_area else None
        return _Surface(np.concatenate([x.pixels for x in parts]), areas, self._spacing)


def _percentile_to(
    tree: Any, large: list[_Surface], small: list[_Surface], percentile: float
) -> float:
    """`percentile_of` the distances from all the surfaces to `tree`. At most one is `small`."""
    measured = [(distances_to(tree, x.points), 0.0, x.weights) for x in small]
    if not large:
        return percentile_of(measured[0][0], small[0].areas, percentile)
    total = sum(x.levels[0].weights[0] for x in large) + sum(x.weights.sum() for x in small)
    if large[0].areas is not None:
        return float(_at_weights(tree, large, measured, np.full(2, total * percentile / 100))[0])
    rank = (total - 1) * percentile / 100
    low, high = _at_weights(tree, large, measured, np.array([np.floor(rank), np.ceil(rank)]) + 1)
    return float(low + (high - low) * (rank % 1))


def _at_weights(
    tree: Any, surfaces: list[_Surface], measured: list[tuple[Array, Any, Array]], wanted: Array
) -> Array:
    """The least distances within which each of the two `wanted` weights lies.

    A point's distance differs from that of its cell's centre by at most the radius. So the cells
    bound the answers, and only those that reach between the bounds are divided further.
    """
    cells = [np.zeros(1, int) for _ in surfaces]
    deepest = max(len(x.levels) for x in surfaces) - 1
    for depth in range(deepest + 1):
        levels = [x.levels[min(depth, len(x.levels) - 1)] for x in surfaces]
        if depth == deepest or sum(map(len, cells)) > _FEW_CELLS:
            parts = [
                (distances_to(tree, x.centres[at]), x.radii[at], x.weights[at])
                for x, at in zip(levels, cells, strict=True)
            ]
            columns = zip(*(np.broadcast_arrays(*x) for x in parts + measured), strict=True)
            distances, radii, weights = map(np.concatenate, columns)
            if depth == deepest:
                break
            least = _reaching(distances - radii, weights, wanted[0])
            most = _reaching(distances + radii, weights, wanted[1])
            for index, (distance, radius, weight) in enumerate(parts):
                is_nearer = distance + radius < least
                wanted = wanted - weight[is_nearer].sum()
                cells[index] = cells[index][~is_nearer & (distance - radius <= most)]
        cells = [_children(x.first, at) for x, at in zip(levels, cells, strict=True)]
    return _reaching(distances, weights, wanted)


def _reaching(distances: Array, weights: Array, wanted: Any) -> Array:
    order = np.argsort(distances)
    return np.asarray(distances[order[np.searchsorted(np.cumsum(weights[order])[:-1], wanted)]])


def _children(first: Array, cells: Array) -> Array:
    counts = first[cells + 1] - first[cells]
    return np.asarray(
        np.repeat(first[cells + 1] - counts.cumsum(), counts) + np.arange(counts.sum())
    )
