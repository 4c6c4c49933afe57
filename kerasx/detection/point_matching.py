"""Matches two lists of points one to one."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kerasx.base import parsers
from kerasx.checks import Checks
from kerasx.detection.matching import Edges, best_matching
from kerasx.detection.point_reader import read_points, require_same_dimension


def pairs_within(true: NDArray[np.float64], predicted: NDArray[np.float64], cutoff: float) -> Edges:
    """All pairs of finite points that are at most `cutoff` apart, with their distances."""
    if not (len(true) and len(predicted)):
        return Edges(np.zeros(0, np.intp), np.zeros(0, np.intp), np.zeros(0))
    from scipy.spatial import KDTree

    # The tree compares squares, whose rounding could lose a pair that is exactly at the cutoff.
    reach = cutoff * (1 + 1e-9)
    near = KDTree(true).sparse_distance_matrix(KDTree(predicted), reach, output_type="ndarray")
    distances = np.linalg.norm(true[near["i"]] - predicted[near["j"]], axis=1)
    return Edges(near["i"], near["j"], distances).select(distances <= cutoff)


def match_points(true_points: Any, pred_points: Any, cutoff: float) -> NDArray[np.intp]:
    """Pairs points one to one: as many pairs as possible, then the least total distance.

    Args:
        true_points: Coordinates of shape (count, dimensions).
        pred_points: Likewise. Either may be empty.
        cutoff: The greatest Euclidean distance within a pair, inclusive. Time and memory grow with
            the number of pairs that are this close.

    Returns:
        A NumPy array with a row (true index, predicted index) per match, by true index.

    Examples:
        >>> kerasx.match_points([(0, 0), (2, 0)], [(0, 0), (0, 2)], 2.5).tolist()
        [[0, 1], [1, 0]]
    """
    checks = Checks("match_points")
    if not (isinstance(cutoff, float) and cutoff == math.inf):
        cutoff = parsers.parse(checks.owner, "cutoff", cutoff, parsers.non_negative)
    true = read_points(true_points, "true_points", checks)
    predicted = read_points(pred_points, "pred_points", checks)
    require_same_dimension(true, predicted, checks)
    edges = pairs_within(true, predicted, cutoff)
    matches = edges.select(best_matching(edges))
    return np.stack([matches.true, matches.predicted], axis=1)[np.argsort(matches.true)]


def count_spots(
    points: tuple[NDArray[np.float64], ...],
    weights: tuple[NDArray[Any], ...],
    cutoffs: NDArray[np.float64],
) -> tuple[float, ...]:
    """The weight of the matched, of all and of the true points. Tuples are (true, predicted).

    Over several evenly spaced, rising cutoffs, the first is the mean by the trapezoid rule.
    """
    edges = pairs_within(points[0], points[1], cutoffs[-1])
    pair_weights = weights[0][edges.true].astype(float) + weights[1][edges.predicted]
    matched = np.zeros(len(cutoffs))
    for index, cutoff in enumerate(cutoffs):
        near = edges.costs <= cutoff
        matched[index] = pair_weights[near][best_matching(edges.select(near))].sum()
    mean = np.mean((matched[1:] + matched[:-1]) / 2) if len(cutoffs) > 1 else matched[0]
    of_true, of_predicted = (float(each.sum(dtype=float)) for each in weights)
    return float(mean), of_true + of_predicted, of_true
