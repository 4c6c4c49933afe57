"""Matches the objects of two maps of instance ids, in NumPy."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from kerasx.core.matching import Edges, best_matching


def count_objects(
    truth: NDArray[Any], prediction: NDArray[Any], weights: NDArray[Any] | None, threshold: float
) -> tuple[float, float, float]:
    """Counts the matched objects, all objects, and the matched ones' summed IoU, in flat maps.

    True and predicted objects both count, each with the mean weight of its positions.
    """
    if not truth.size:
        return 0, 0, 0
    # Maps consist of long runs, so only those are sorted.
    changes = (truth[1:] != truth[:-1]) | (prediction[1:] != prediction[:-1])
    if weights is not None:
        changes |= weights[1:] != weights[:-1]
    starts = np.append(0, np.flatnonzero(changes) + 1)
    lengths = areas = np.diff(starts, append=truth.size).astype(float)
    if weights is not None:
        areas = lengths * weights[starts]
        counted = np.isfinite(areas) & (areas > 0)
        starts, lengths, areas = starts[counted], lengths[counted], areas[counted]

    true_runs, true_areas, true_weights = _objects(truth[starts], lengths, areas)
    runs, predicted_areas, predicted_weights = _objects(prediction[starts], lengths, areas)
    shared, width = (true_runs >= 0) & (runs >= 0), max(len(predicted_areas), 1)
    pairs, pair_of_run = np.unique(true_runs[shared] * width + runs[shared], return_inverse=True)
    true, predicted = np.divmod(pairs, width)
    overlaps = np.bincount(pair_of_run, areas[shared])
    ious = overlaps / (true_areas[true] + predicted_areas[predicted] - overlaps)

    edges = Edges(true, predicted, -ious).select(ious > threshold)
    matches = edges.select(best_matching(edges))
    matched = true_weights[matches.true] + predicted_weights[matches.predicted]
    return matched.sum(), true_weights.sum() + predicted_weights.sum(), matched @ -matches.costs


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
