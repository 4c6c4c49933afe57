"""Reads lists of points."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from kerasx.base.tensors import sizes_agree, to_numpy
from kerasx.checks import Checks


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
