"""Distances between the edges of masks, in NumPy, by SciPy's KD-tree."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from kerasx.base.tensors import to_numpy
from kerasx.checks import Checks
from kerasx.inputs.weights import read_flags
from kerasx.segmentation.distance_maps import MASK_REMEDY
from kerasx.segmentation.spacing import spacing_per_axis

Array: TypeAlias = NDArray[Any]
# For the truth and the prediction, the void towards which it has no surface.
Voids: TypeAlias = Sequence[Array] | None
# With fewer, starting threads costs more than it saves.
_MANY_POINTS = 2000
_MANY_PIXELS = 200_000


class SurfaceDistances(NamedTuple):
    """For each edge pixel of one mask, the distance to the nearest edge pixel of the other."""

    true_to_pred: Array
    pred_to_true: Array


def bounding_box(*images: Array, margin: int) -> tuple[slice, ...]:
    occupied: Any = np.logical_or(*images)
    box = []
    while occupied.ndim:
        found = np.flatnonzero(occupied.any(tuple(range(1, occupied.ndim))))
        box.append(
            slice(max(found[0] - margin, 0), found[-1] + 1 + margin) if len(found) else slice(0)
        )
        occupied = occupied[box[-1]].any(0)
    return tuple(box)


def edges_of(regions: Array, void: Array | None) -> Array:
    """`regions` where the image ends or a face neighbour differs and is not `void`; else 0."""
    interior = np.ones(regions.shape, bool)
    for axis in range(regions.ndim):
        values, inner = np.moveaxis(regions, axis, 0), np.moveaxis(interior, axis, 0)
        same = values[1:] == values[:-1]
        if void is not None:
            unknown = np.moveaxis(void, axis, 0)
            same |= unknown[1:] | unknown[:-1]
        inner[1:] &= same
        inner[:-1] &= same
        inner[:1] = inner[-1:] = False
    edges: Array = regions * ~interior
    return edges


def nearest(sources: Array, targets: Array, shape: tuple[int, ...], spacing: Any) -> Array:
    """Each source pixel's distance to the nearest target. Both are given as flat indices."""
    if not len(sources) or not len(targets):
        return np.full(len(sources), np.inf)
    starts, ends = (np.stack(np.unravel_index(x, shape), -1) * spacing for x in (sources, targets))
    return distances_to(tree_of(ends), starts)


def tree_of(points: Array) -> Any:
    from scipy.spatial import cKDTree

    # Compact nodes would make the search for a far surface several times as slow.
    return cKDTree(points, leafsize=32, balanced_tree=False, compact_nodes=False)


def distances_to(tree: Any, points: Array) -> Array:
    distances: Array = tree.query(points, workers=-1 if len(points) > _MANY_POINTS else 1)[0]
    return distances


def distances_by_region(
    truth: Array, prediction: Array, ids: Sequence[int], spacing: Any, voids: Voids = None
) -> Iterator[SurfaceDistances]:
    """Yields the distances for each of `ids`, from two maps of region ids with 0 for none."""
    box = bounding_box(truth, prediction, margin=int(voids is not None))
    hidden = [None, None] if voids is None else [x[box] for x in voids]
    shape = truth[box].shape

    def directed(sources: Array, targets: Array, other_edges: Array, region: int) -> Array:
        distances, apart = np.zeros(len(sources)), other_edges[sources] != region
        distances[apart] = nearest(sources[apart], targets, shape, spacing)
        return distances

    with ThreadPoolExecutor(2) as pool:
        for_both: Any = pool.map if truth[box].size > _MANY_PIXELS else map
        edges = [x.ravel() for x in for_both(edges_of, (truth[box], prediction[box]), hidden)]
        for region in ids:
            points = [np.flatnonzero(edge == region) for edge in edges]
            yield SurfaceDistances(
                *for_both(directed, points, points[::-1], edges[::-1], (region, region))
            )


def surface_distances(true_mask: Any, pred_mask: Any, spacing: Any = None) -> SurfaceDistances:
    """Both directed sets of distances between the edges of two masks, as NumPy arrays.

    An edge pixel is one of the mask with a face neighbour outside it, or on the image's border.
    Each set is in the row-major order of its pixels. Distances to an empty mask are infinite.

    Args:
        true_mask: Booleans, or zeros and ones, with no batch or channel axis.
        pred_mask: Of the same shape.
        spacing: A pixel's size: one number, or one per axis.

    Returns:
        `true_to_pred` and `pred_to_true`, each with one distance per edge pixel.

    Examples:
        >>> to_pred, to_true = kerasx.surface_distances([[1, 0, 0]], [[1, 0, 1]], spacing=(1, 0.5))
        >>> to_pred.tolist(), to_true.tolist()
        ([0.0], [0.0, 1.0])
    """
    checks = Checks("surface_distances")
    masks = {"true_mask": true_mask, "pred_mask": pred_mask}
    truth, prediction = (
        to_numpy(checks.enforce(read_flags(x, role, checks, MASK_REMEDY)))
        for role, x in masks.items()
    )
    if truth.shape != prediction.shape or not 1 <= truth.ndim <= 3:
        raise checks.error(
            "the masks must have one shape, of 1 to 3 axes, with no batch or channel axis; got "
            f"{truth.shape} and {prediction.shape}."
        )
    spacing = spacing_per_axis(spacing, truth.ndim, checks)
    return next(distances_by_region(truth.view("uint8"), prediction.view("uint8"), [1], spacing))
