"""What surface metrics need to know of the distances between true and predicted edges.

The host's KD-tree finds them where a step can call out, and a distance transform elsewhere.
"""

import functools
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from kerasx.backend import Tensor, backend, ops
from kerasx.base import parsers
from kerasx.base.arithmetic import constant
from kerasx.base.options import option
from kerasx.base.tensors import both, cast, keep, merge_axes, shifted
from kerasx.checks import Checks
from kerasx.classwise.averaging import Selection, select_classes
from kerasx.inputs.batch import Labels
from kerasx.kernels.distance_transform import distance_to
from kerasx.segmentation.host_masks import Masks, RegionMaps, table_on_host
from kerasx.segmentation.surface_elements import Elements, area_tables, elements_by_region
from kerasx.segmentation.surface_search import Array, Voids, bounding_box, distances_by_region
from kerasx.segmentation.surface_void import THIN, hiding_void

# Three steps of 0.1 lie within a tolerance of 0.3, however they are rounded.
_SLACK = 1 + 1e-6


def _surface(value: Any) -> Any:
    if parsers.one_of("pixels", "area")(value) == "area":
        area_tables()
    return value


surface_option = functools.partial(
    option,
    doc='`"pixels"` measures between edge pixels, which all count alike. `"area"` measures between '
    "surface elements and weighs them by area, as DeepMind's surface-distance package does. It "
    "needs the extra `surfaces`.",
    parser=_surface,
)
percentile_parser = parsers.optional(
    parsers.number("above 1 and at most 100, as 95 for HD95", lambda x: 1 < x <= 100)
)


class SummaryOptions(NamedTuple):
    """Which percentile of the distances to take, and up to which tolerance to count them."""

    percentile: float = 100.0
    pooled: bool = False
    tolerances: tuple[float, ...] = (0.0,)  # one, or one per scored class
    surface: str = "pixels"


class Summary(NamedTuple):
    """Each is (samples, scored classes). The last three mean nothing if a mask is empty."""

    true_edges: Tensor  # their number, or their area
    pred_edges: Tensor
    total: Tensor  # of the distances in both directions
    within: Tensor  # the number of those up to the tolerance
    percentile: Tensor


def summarise(masks: Masks, options: SummaryOptions, checks: Checks) -> Summary:
    """Summarises the distances between the surfaces of hard decisions."""
    labels, selection = masks.labels, masks.selection
    limits = np.broadcast_to(options.tolerances, len(selection.ids)) * _SLACK
    require_surface(options.surface, masks, checks)
    if options.surface == "pixels" and not backend.reaches_host():
        true, predicted = (
            _masks(x, masks.counted, labels, selection) for x in (labels.truth, labels.prediction)
        )
        edges = _edges_of_both(true, predicted, masks.void)
        return _summarise_by_transform(edges, masks.spacing, options, limits)

    def rows_of(maps: RegionMaps) -> Iterator[Summary]:
        for index, found in enumerate(search(maps, options.surface), maps.first_class):
            yield summary_of(found, options, limits[index])

    return Summary(*table_on_host(rows_of, len(Summary._fields), masks, checks))


def require_surface(surface: str, masks: Masks, checks: Checks) -> None:
    if surface == "area" and len(masks.shape) == 1:
        raise checks.error('a signal has no surface area. Pass surface="pixels".')


def search(maps: RegionMaps, surface: str) -> Iterator[Elements]:
    """The distances of each of the regions, on the host."""

    def found_in(
        truth: Array, prediction: Array, ids: Sequence[int], voids: Voids = None
    ) -> Iterator[Elements]:
        arguments = truth, prediction, ids, maps.spacing, voids
        if surface == "area":
            return elements_by_region(*arguments)
        return (Elements(x, None) for x in distances_by_region(*arguments))

    if maps.void is None or not maps.void.any():
        yield from found_in(maps.truth, maps.prediction, maps.ids)
        return
    for region in maps.ids:
        masks = [x == region for x in (maps.truth, maps.prediction)]
        box = bounding_box(*masks, margin=THIN + 1)
        masks, void = [x[box] for x in masks], maps.void[box]
        voids = hiding_void(masks, void, range(void.ndim), np) if void.any() else None
        yield from found_in(masks[0].view("uint8"), masks[1].view("uint8"), [1], voids)


def summary_of(found: Elements, options: SummaryOptions, limit: float = 0.0) -> Summary:
    directed, areas = found
    sizes = list(map(len, directed)) if areas is None else [x.sum() for x in areas]
    if not all(sizes):
        return Summary(sizes[0], sizes[1], 0, 0, 0)
    joined = np.concatenate(directed)
    if areas is None:
        sets = [joined] if options.pooled else directed
        percentile = max(percentile_of(x, None, options.percentile) for x in sets)
        return Summary(sizes[0], sizes[1], joined.sum(), np.sum(joined <= limit), percentile)
    weights = np.concatenate(areas)
    pairs = [(joined, weights)] if options.pooled else zip(directed, areas, strict=True)
    percentile = max(percentile_of(*pair, options.percentile) for pair in pairs)
    return Summary(
        sizes[0], sizes[1], np.sum(joined * weights), weights[joined <= limit].sum(), percentile
    )


def percentile_of(distances: Array, areas: Array | None, percentile: float) -> float:
    """Interpolated or, with areas, the least distance within which that share of them lies."""
    if areas is None:
        return float(np.percentile(distances, percentile))
    if percentile == 100:
        return float(distances.max())
    order = np.argsort(distances)
    shares = np.cumsum(areas[order]) / areas.sum()
    return float(distances[order[np.searchsorted(shares[:-1], percentile / 100)]])


def _masks(x: Tensor, counted: Tensor | None, labels: Labels, selection: Selection) -> Tensor:
    """(samples, ..., scored classes) booleans."""
    if labels.yes_no:
        return labels.unflatten(select_classes(both(x, counted), selection))
    return labels.unflatten(both(x[..., None] == constant(selection.ids, x), counted))


def _edges(masks: Tensor, void: Tensor | None) -> Tensor:
    interior, rank = masks, len(masks.shape)
    closed = masks if void is None else masks | void
    for axis in range(1, rank - 1):
        padded = ops.pad(closed, [[int(other == axis)] * 2 for other in range(rank)])
        interior = interior & shifted(padded, axis, 0, 3) & shifted(padded, axis, 2, 3)
    return masks & ~interior


def _edges_of_both(truth: Tensor, prediction: Tensor, void: Tensor | None) -> Tensor:
    """(samples, classes, 2, ...): the true edges, then the predicted ones."""
    masks, axes = (truth, prediction), range(1, len(truth.shape) - 1)
    voids = [None, None] if void is None else hiding_void(masks, void, axes, ops)
    return ops.stack([ops.moveaxis(x, -1, 1) for x in map(_edges, masks, voids)], 2)


def _summarise_by_transform(
    edges: Tensor, spacing: Tensor, options: SummaryOptions, limits: Array
) -> Summary:
    rank = len(edges.shape)
    steps = [spacing[:, axis] for axis in range(rank - 3)]
    distances = merge_axes(distance_to(ops.flip(edges, 2), range(3, rank), steps), 3, rank)
    edges = merge_axes(edges, 3, rank)
    counts = ops.sum(cast(edges, "int32"), -1)
    near = edges & (distances <= constant(tuple(limits.tolist()), distances)[:, None, None])
    distances = keep(distances, edges & (distances < math.inf))
    total = ops.sum(ops.sum(distances, -1), -1)
    if options.percentile == 100:
        percentile = ops.highest(merge_axes(distances, 2, 4))
    elif options.pooled:
        percentile = _percentile(merge_axes(distances, 2, 4), ops.sum(counts, -1), options)
    else:
        percentile = ops.highest(_percentile(distances, counts, options))
    within = ops.sum(cast(near, "int32"), (2, 3))
    parts = counts[..., 0], counts[..., 1], total, within, percentile
    return Summary(*(cast(x, "float32") for x in parts))


def _percentile(distances: Tensor, counts: Tensor, options: SummaryOptions) -> Tensor:
    """The percentile of the `counts` largest values along the last axis. All others are 0."""
    descending = -ops.sort(-distances, -1)
    rank = cast(ops.maximum(counts - 1, 0), "float32") * (1 - options.percentile / 100)
    above, below = (
        ops.take_along_axis(descending, cast(index, "int32")[..., None], -1)[..., 0]
        for index in (ops.floor(rank), ops.ceil(rank))
    )
    return above + (below - above) * (rank - ops.floor(rank))
