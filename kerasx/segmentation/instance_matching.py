"""Matches the objects of two maps of instance ids, in NumPy."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kerasx.detection.matching import Edges, best_matching

# The weight that marks a position whose label is ignored. It counts for nothing but void.
VOID_WEIGHT = -1.0


def count_objects(
    truth: NDArray[Any],
    prediction: NDArray[Any],
    weights: NDArray[Any] | None,
    thresholds: Sequence[float],
) -> NDArray[np.float64]:
    """In flat maps, per threshold: the matched objects, all objects, and the matches' IoU. The
    last number is that of the true objects.

    True and predicted objects both count, each with the mean weight of its positions. As in
    Kirillov et al., a predicted one without a match is left out if most of it lies on void.
    """
    if not truth.size:
        return np.zeros(3 * len(thresholds) + 1)
    # Maps consist of long runs, so only those are sorted.
    changes = (truth[1:] != truth[:-1]) | (prediction[1:] != prediction[:-1])
    if weights is not None:
        changes |= weights[1:] != weights[:-1]
    starts = np.append(0, np.flatnonzero(changes) + 1)
    lengths = areas = np.diff(starts, append=truth.size).astype(float)
    void_ids, void_lengths = prediction[:0], lengths[:0]
    if weights is not None:
        areas = lengths * weights[starts]
        is_void = weights[starts] == VOID_WEIGHT
        void_ids, void_lengths = prediction[starts[is_void]], lengths[is_void]
        counted = np.isfinite(areas) & (areas > 0)
        starts, lengths, areas = starts[counted], lengths[counted], areas[counted]

    true_runs, true_areas, true_weights = _objects(truth[starts], lengths, areas)
    runs, predicted_areas, predicted_weights = _objects(prediction[starts], lengths, areas)
    shared, width = (true_runs >= 0) & (runs >= 0), max(len(predicted_areas), 1)
    pairs, pair_of_run = np.unique(true_runs[shared] * width + runs[shared], return_inverse=True)
    true, predicted = np.divmod(pairs, width)
    overlaps = np.bincount(pair_of_run, areas[shared])
    ious = overlaps / (true_areas[true] + predicted_areas[predicted] - overlaps)

    on_void, counts = _mostly_on_void(prediction[starts], lengths, void_ids, void_lengths), []
    for threshold in thresholds:
        edges = Edges(true, predicted, -ious).select(ious > threshold)
        matches = edges.select(best_matching(edges))
        matched = true_weights[matches.true] + predicted_weights[matches.predicted]
        is_counted = ~on_void
        is_counted[matches.predicted] = True
        objects = true_weights.sum() + predicted_weights[is_counted].sum()
        counts += [matched.sum(), objects, matched @ -matches.costs]
    return np.array([*counts, true_weights.sum()])


def _mostly_on_void(
    ids: NDArray[Any], lengths: NDArray[Any], void_ids: NDArray[Any], void_lengths: NDArray[Any]
) -> NDArray[np.bool_]:
    """For each object in the runs `ids`, whether its runs on void are longer than these."""
    names, objects = np.unique(ids[ids > 0], return_inverse=True)
    known = np.isin(void_ids, names)
    on_void = np.bincount(np.searchsorted(names, void_ids[known]), void_lengths[known], len(names))
    return on_void > np.bincount(objects, lengths[ids > 0])


def _objects(
    ids: NDArray[Any], lengths: NDArray[np.float64], areas: NDArray[np.float64]
) -> tuple[NDArray[Any], ...]:
    """Each run's object, or -1 on the background; then each object's area and mean weight."""
    inside = ids > 0
    objects = np.unique(ids[inside], return_inverse=True)[1]
    of_run = np.full(len(ids), -1)
    of_run[inside] = objects
    area = np.bincount(objects, areas[inside])
    return of_run, area, area / np.bincount(objects, lengths[inside])
