"""Reads spots: grids of (presence, an offset per axis), and lists of points."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from kerasx.core import parsers
from kerasx.core.checks import ROUNDING, Checks
from kerasx.core.convert import cast, keep, shape_text, sizes_agree, to_numpy, to_tensor
from kerasx.core.labels.forms import channels_last
from kerasx.core.options import Named, option
from kerasx.core.weights import Weighting, read_mask, read_weighting
from kerasx.runtime import Tensor, ops

cell_sizes = parsers.one_or_several(parsers.positive)
NOT_A_PROBABILITY = (
    "holds a presence of {}, but probabilities lie in [0, 1]. If the model returns logits, pass "
    "from_logits=True."
)


def _grid_channel_axis(value: Any) -> int:
    axis = parsers.channel_axis(value)
    if axis is None:
        raise ValueError("the axis that holds presence and offsets")
    return axis


class GridOptions(Named):
    """The options that say what a grid of spots means."""

    from_logits: bool = option(False, parser=parsers.flag)
    channel_axis: int = option(-1, parser=_grid_channel_axis)


class Grids(NamedTuple):
    """A batch as (samples, cells along each axis..., channels). It is 0 where it does not count."""

    truth: Tensor
    prediction: Tensor  # probabilities or logits, as given
    weighting: Weighting


def is_single_grid(grid: Any, role: str, checks: Checks) -> bool:
    """The number of channels gives that of the axes, and so tells one grid from a batch."""
    rank = len(grid.shape)
    channels = grid.shape[-1] if rank else None
    if channels not in (3, 4) or rank not in (channels, channels + 1):
        raise checks.error(
            f"with its channels last, {role} has shape {shape_text(grid)}, but a grid of spots is "
            "(rows, columns, 3), or (planes, rows, columns, 4), with or without a batch axis. "
            "kerasx.encode_spots makes one from points."
        )
    return bool(rank == channels)


def read_grids(
    options: GridOptions, y_true: Any, y_pred: Any, sample_weight: Any, checks: Checks
) -> Grids:
    mask, dtype, axis = read_mask(y_pred), options._sum_dtype, options.channel_axis
    given = to_tensor(y_true, "y_true", checks, dtype), to_tensor(y_pred, "y_pred", checks, dtype)
    if not sizes_agree(given[0].shape, given[1].shape):
        raise checks.error(
            f"y_true has shape {shape_text(given[0])} and y_pred {shape_text(given[1])}, but they "
            "must be grids of one shape. Give kerasx.encode_spots the model's stride as cell_size."
        )
    truth, prediction = (cast(channels_last(y, "y_pred", axis, checks), dtype) for y in given)
    if is_single_grid(prediction, "y_pred", checks):
        if axis != -1:
            raise checks.error(
                f"with channel_axis={axis}, one grid needs a batch axis: grid[None]."
            )
        truth, prediction = truth[None], prediction[None]
        mask = None if mask is None else mask[None]
        if sample_weight is not None:
            sample_weight = to_tensor(sample_weight, "sample_weight", checks, dtype)[None]
    message = "y_true and y_pred have different sizes. Encode the spots with the model's stride."
    truth = checks.with_same_sizes(truth, prediction, len(truth.shape), message)

    weighting = read_weighting(prediction, sample_weight, mask, None, axis, checks, dtype)
    truth, prediction = keep(truth, weighting.active), keep(prediction, weighting.active)
    truth = ops.concatenate([truth[..., :1], keep(truth[..., 1:], holds_spot(truth))], axis=-1)
    checks.nan_unless_finite(ops.bounds(prediction))
    if checks.enabled:
        checks.require_within(
            checks.require_finite(ops.bounds(truth), "y_true"),
            -ROUNDING,
            1 + ROUNDING,
            "y_true holds {}, but presence, and offsets as fractions of a cell, lie in [0, 1]. "
            "Make the grid with kerasx.encode_spots.",
        )
        if not options.from_logits:
            presence = ops.bounds(prediction[..., 0])
            checks.require_within(presence, -ROUNDING, 1 + ROUNDING, f"y_pred {NOT_A_PROBABILITY}")
    return Grids(truth, checks.enforce(prediction), weighting)


def holds_spot(truth: Tensor) -> Tensor:
    """By presence alone, since an offset of 0 is valid."""
    return truth[..., :1] > 0.5


def per_axis(value: Any, name: str, axes: int, checks: Checks) -> NDArray[np.float64]:
    """One number, or one per axis, as the latter."""
    if np.ndim(value) and len(value) != axes:
        raise checks.error(f"{name} has {len(value)} values, but the spots have {axes} axes.")
    return np.full(axes, value, np.float64)


def read_finite_array(values: Any, role: str, checks: Checks) -> NDArray[np.float64]:
    """In float64, which `to_tensor` would not keep."""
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
