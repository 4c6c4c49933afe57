"""What surface metrics need to know of the distances between true and predicted edges.

The host's KD-tree finds them where a step can call out, and a distance transform elsewhere.

A face towards void is no surface, since the object may go on there. But void often outlines whole
objects: if it leaves either mask of a class without any edge, both keep those faces.
"""

import functools
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from kerasx.classification.averaging import select_classes
from kerasx.core.arithmetic import constant
from kerasx.core.convert import both, cast, keep, merge_axes, shifted
from kerasx.core.labels.cleaning import Labels
from kerasx.core.labels.selection import Selection
from kerasx.kernels.distance_transform import distance_to
from kerasx.runtime import Tensor, execution, ops
from kerasx.segmentation.surface_search import Array, SurfaceDistances, distances_by_region

# Three steps of 0.1 lie within a tolerance of 0.3, however they are rounded.
_SLACK = 1 + 1e-6


class SummaryOptions(NamedTuple):
    """Which percentile of the distances to take, and up to which tolerance to count them."""

    percentile: float = 100.0
    pooled: bool = False
    tolerances: tuple[float, ...] = (0.0,)  # one, or one per scored class


class Summary(NamedTuple):
    """Each is (samples, scored classes). The last three mean nothing if a mask is empty."""

    true_edges: Tensor
    pred_edges: Tensor
    total: Tensor  # of the distances in both directions
    within: Tensor  # the number of those up to the tolerance
    percentile: Tensor


def summarise(
    labels: Labels, selection: Selection, spacing: Tensor, options: SummaryOptions
) -> Summary:
    """Summarises the edge distances of hard decisions. `spacing` is (samples, spatial axes)."""
    limits = np.broadcast_to(options.tolerances, len(selection.ids)) * _SLACK
    counted = None if labels.weights is None else labels.weights > 0
    void = None
    if counted is not None:
        void = labels.unflatten(
            ~(counted if counted.shape[-1] == 1 else select_classes(counted, selection))
        )
    if not execution.reaches_host():
        true, predicted = (
            _masks(x, counted, labels, selection) for x in (labels.truth, labels.prediction)
        )
        return _summarise_by_transform(
            _edges_of_both(true, predicted, void), spacing, options, limits
        )

    # 0 stands for no region, so class 0 can keep its id only if it is not scored.
    shift = int(0 in selection.ids and not labels.yes_no)

    def regions(x: Tensor) -> Tensor:
        if labels.yes_no:
            return labels.unflatten(select_classes(both(x, counted), selection))
        x = cast(x, "uint8") if labels.classes < 256 else x
        x = keep(x + shift if shift else x, None if counted is None else counted[..., 0])
        return labels.unflatten(x)

    ids = None if labels.yes_no else [class_id + shift for class_id in selection.ids]
    table = execution.on_host(
        functools.partial(_summarise_on_host, ids, options, limits),
        (len(Summary._fields), ops.shape(labels.truth)[0], len(limits)),
        "float32",
        regions(labels.truth),
        regions(labels.prediction),
        spacing,
        *([] if void is None else [void]),
    )
    return Summary(*(table[index] for index in range(len(Summary._fields))))


def _summarise_on_host(
    ids: list[int] | None,
    options: SummaryOptions,
    limits: Array,
    truth: Array,
    prediction: Array,
    spacing: Array,
    void: Array | None = None,
) -> Array:
    """Takes maps of region ids or, if `ids` is None, a boolean channel per class."""
    table = np.zeros((len(Summary._fields), len(truth), len(limits)))
    if truth.shape != prediction.shape or not np.isfinite(spacing).all():
        return table  # A check has failed, which makes the result NaN.

    def void_of(sample: int, channel: int) -> Array | None:
        return None if void is None else void[sample, ..., channel % void.shape[-1]]

    def by_class(sample: int) -> Any:
        pair = truth[sample], prediction[sample]
        if ids is not None:
            yield from _beside_void(pair, ids, spacing[sample], void_of(sample, 0))
            return
        for channel in range(len(limits)):
            masks = tuple(np.ascontiguousarray(x[..., channel]).view("uint8") for x in pair)
            yield from _beside_void(masks, [1], spacing[sample], void_of(sample, channel))

    for sample in range(len(truth)):
        for index, distances in enumerate(by_class(sample)):
            table[:, sample, index] = _summary_of(distances, options, limits[index])
    return table


def _beside_void(
    pair: tuple[Array, ...], ids: list[int], spacing: Array, void: Array | None
) -> Iterator[SurfaceDistances]:
    truth, prediction = pair
    for region, found in zip(
        ids, distances_by_region(truth, prediction, ids, spacing, void), strict=True
    ):
        if void is None or all(map(len, found)):
            yield found
        else:
            yield from distances_by_region(truth, prediction, [region], spacing)


def _summary_of(directed: SurfaceDistances, options: SummaryOptions, limit: float) -> Summary:
    counts = len(directed.true_to_pred), len(directed.pred_to_true)
    if not all(counts):
        return Summary(*counts, 0, 0, 0)
    joined = np.concatenate(directed)
    sets = [joined] if options.pooled else directed
    percentile = max(np.percentile(distances, options.percentile) for distances in sets)
    return Summary(*counts, joined.sum(), np.count_nonzero(joined <= limit), percentile)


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
    edges = ops.stack([ops.moveaxis(_edges(x, void), -1, 1) for x in (truth, prediction)], 2)
    if void is None:
        return edges
    has_edges = ops.any(edges, list(range(3, len(edges.shape))), keepdims=True)
    both_have = ops.all(has_edges, 2, keepdims=True)
    return ops.where(both_have, edges, _edges_of_both(truth, prediction, None))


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
