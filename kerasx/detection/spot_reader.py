"""Reads grids of spots, in which each cell has a presence and an offset per axis."""

from typing import Any, ClassVar, NamedTuple

import numpy as np
from numpy.typing import NDArray

from kerasx.core import parsers
from kerasx.core.arguments import read_arguments
from kerasx.core.checks import (
    ROUNDING,
    Checks,
    nan_unless_finite,
    require_finite,
    require_within,
    with_same_sizes,
)
from kerasx.core.convert import cast, keep, shape_text, sizes_agree, to_tensor
from kerasx.core.labels.forms import channels_last
from kerasx.core.options import DEFAULT_CHANNEL_AXIS, CommonOptions, option
from kerasx.core.weights import Weighting, read_weighting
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


class SpotGridOptions(CommonOptions):
    """The options that say what a grid of spots means."""

    from_logits: bool = option(
        False, doc="Presence and offsets in `y_pred` are all logits.", parser=parsers.flag
    )
    channel_axis: int = option(
        DEFAULT_CHANNEL_AXIS,
        doc="The axis that holds presence and offsets: 1 for channels first.",
        parser=_grid_channel_axis,
    )

    _inputs_doc: ClassVar[str] = """
    Call arguments:
        y_true: Grids from `encode_spots`: `(batch, rows, columns, 3)`, or for volumes
            `(batch, planes, rows, columns, 4)`. A single grid needs no batch axis.
        y_pred: In the same shape.
        sample_weight: None, one weight per grid, `(batch,)`, or one per cell.
    """


class SpotGrids(NamedTuple):
    """A batch as (samples, cells along each axis..., channels). It is 0 where it does not count."""

    truth: Tensor
    prediction: Tensor  # probabilities or logits, as given
    weighting: Weighting


def is_single_grid(grid: Any, role: str, checks: Checks) -> bool:
    """Tells one grid from a batch by the number of channels, which fixes the number of axes."""
    rank = len(grid.shape)
    channels = grid.shape[-1] if rank else None
    if channels not in (3, 4) or rank not in (channels, channels + 1):
        raise checks.error(
            f"with its channels last, {role} has shape {shape_text(grid)}, but a grid of spots is "
            "(rows, columns, 3), or (planes, rows, columns, 4), with or without a batch axis. "
            "kerasx.encode_spots makes one from points."
        )
    return bool(rank == channels)


def read_spot_grids(
    options: SpotGridOptions, y_true: Any, y_pred: Any, sample_weight: Any, checks: Checks
) -> SpotGrids:
    y_true, y_pred, sample_weight, mask = read_arguments(
        options, y_true, y_pred, sample_weight, checks
    )
    dtype, axis = options._sum_dtype, options.channel_axis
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
    truth = with_same_sizes(checks, truth, prediction, len(truth.shape), message)

    weighting = read_weighting(prediction, sample_weight, mask, None, axis, checks, dtype)
    truth, prediction = keep(truth, weighting.active), keep(prediction, weighting.active)
    truth = ops.concatenate([truth[..., :1], keep(truth[..., 1:], holds_spot(truth))], axis=-1)
    nan_unless_finite(checks, ops.bounds(prediction))
    if checks.enabled:
        require_within(
            checks,
            require_finite(checks, ops.bounds(truth), "y_true"),
            -ROUNDING,
            1 + ROUNDING,
            "y_true holds {}, but presence, and offsets as fractions of a cell, lie in [0, 1]. "
            "Make the grid with kerasx.encode_spots.",
        )
        if not options.from_logits:
            presence = ops.bounds(prediction[..., 0])
            require_within(checks, presence, -ROUNDING, 1 + ROUNDING, f"y_pred {NOT_A_PROBABILITY}")
    return SpotGrids(truth, checks.enforce(prediction), weighting)


def holds_spot(truth: Tensor) -> Tensor:
    """Whether each cell has a spot. Only the presence says so, since an offset of 0 is valid."""
    return truth[..., :1] > 0.5


def per_axis(value: Any, name: str, axes: int, checks: Checks) -> NDArray[np.float64]:
    """Expands one number to one per axis, or checks that there is one per axis."""
    if np.ndim(value) and len(value) != axes:
        raise checks.error(f"{name} has {len(value)} values, but the spots have {axes} axes.")
    return np.full(axes, value, np.float64)
