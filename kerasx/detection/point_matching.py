"""Matches two lists of points one to one."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kerasx.base import parsers
from kerasx.base.tensors import sizes_agree, to_numpy
from kerasx.checks import Checks
from kerasx.detection.matching import Edges, best_matching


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


def read_finite_array(values: Any, role: str, checks: Checks) -> NDArray[np.float64]:
    """Reads an array in float64, which `to_tensor` would not keep."""
    try:
        array: NDArray[np.float64] = to_numpy(values).astype(np.float64)
    except (TypeError, ValueError) as error:
        raise TypeError(
            f"{checks.owner}: {role} must be one rectangular array of numbers; got a "
            f"{type(values).__name__}, and {error}"
        ) from None
    if not np.isfinite(array).all():
        raise checks.error(f"{role} holds NaN, infinity or None. Remove or mend those values.")
    return array


def read_points(points: Any, role: str, checks: Checks) -> NDArray[np.float64]:
    array = read_finite_array(points, role, checks)
    require_point_list(array, role, checks)
    return array


def require_point_list(points: Any, role: str, checks: Checks, remedy: str = "") -> None:
    shape = tuple(points.shape)
    if shape != (0,) and (len(shape) != 2 or shape[1] == 0):
        raise checks.error(
            f"{role} has shape {shape}, but a list of points is (count, dimensions). "
            + (remedy or "For one point pass [point], and for points on a line points[:, None].")
        )


def require_same_dimension(true: Any, predicted: Any, checks: Checks) -> None:
    """An empty Python list fits points of any dimension."""
    if len(true.shape) == len(predicted.shape) and not sizes_agree(
        true.shape[1:], predicted.shape[1:]
    ):
        raise checks.error(
            f"the true points have {true.shape[1]} coordinates, and the predicted ones "
            f"{predicted.shape[1]}. Drop columns that are not coordinates."
        )
