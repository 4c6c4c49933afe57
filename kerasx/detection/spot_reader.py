"""Reads grids of spots, in which each cell has a presence and an offset per axis."""

from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from kerasx.backend import Tensor, ops
from kerasx.base import parsers
from kerasx.base.channel_axes import (
    ChannelAxis,
    axis_at_rank,
    channel_axis_option,
    channel_axis_parser,
)
from kerasx.base.options import CommonOptions, option
from kerasx.base.tensors import cast, keep, sizes_agree
from kerasx.checks import ROUNDING, Checks, nan_unless_finite, require_finite, require_within
from kerasx.checks.call import review_reading
from kerasx.inputs.reader import Layout, Shape, WeightedPair, line_up, read_pair
from kerasx.inputs.weights import checked_weighting

cell_sizes = parsers.one_or_several(parsers.positive)
NOT_A_PROBABILITY = (
    "holds a presence of {}, but probabilities lie in [0, 1]. If the model returns logits, pass "
    "from_logits=True."
)


def _grid_channel_axis(value: Any) -> ChannelAxis:
    if value is None:
        raise ValueError("the axis that holds presence and offsets")
    return channel_axis_parser(value)


class SpotGridOptions(CommonOptions):
    """The options that say what a grid of spots means."""

    from_logits: bool = option(
        False, doc="Presence and offsets in `y_pred` are all logits.", parser=parsers.flag
    )
    channel_axis: ChannelAxis = channel_axis_option(
        doc="The axis that holds presence and offsets. By default it follows Keras's "
        "`image_data_format`, as that is when the object is made.",
        parser=_grid_channel_axis,
    )

    _inputs_doc: ClassVar[str] = """
    Call arguments:
        y_true: Grids from `encode_spots`: `(batch, rows, columns, 3)`, or for volumes
            `(batch, planes, rows, columns, 4)`. A single grid needs no batch axis.
        y_pred: In the same shape.
        sample_weight: None, one weight per grid, `(batch,)`, or one per cell.
    """


def is_single_grid(shape: Shape, role: str, checks: Checks) -> bool:
    """Tells one grid from a batch by the number of channels, which fixes the number of axes."""
    rank = len(shape)
    channels = shape[-1] if rank else None
    if channels not in (3, 4) or rank not in (channels, channels + 1):
        raise checks.error(
            f"with its channels last, {role} has shape {shape}, but a grid of spots is "
            "(rows, columns, 3), or (planes, rows, columns, 4), with or without a batch axis. "
            "kerasx.encode_spots makes one from points."
        )
    return bool(rank == channels)


def _layout(options: SpotGridOptions, true_shape: Shape, shape: Shape) -> Layout:
    axis, checks = axis_at_rank(options.channel_axis, len(shape)), Checks(options._owner)
    layout = line_up(options, true_shape, shape, axis)
    if not sizes_agree(true_shape, shape):
        raise checks.error(
            f"{layout.shapes}, but they must be grids of one shape. Give kerasx.encode_spots the "
            "model's stride as cell_size."
        )
    is_single = is_single_grid(layout.prediction, "y_pred", checks)
    if is_single and axis != -1:
        raise checks.error(f"with channel_axis={axis}, one grid needs a batch axis: grid[None].")
    return layout._replace(shared_axes=len(shape) + is_single, lacks_batch_axis=is_single)


def read_spot_grids(
    options: SpotGridOptions, y_true: Any, y_pred: Any, sample_weight: Any, checks: Checks
) -> WeightedPair:
    """Float grids, which are 0 where they do not count. The prediction may hold logits."""
    truth, prediction, given = read_pair(options, _layout, y_true, y_pred, sample_weight, checks)
    review_reading(checks, y_pred, options.from_logits)
    dtype = options._sum_dtype
    weighting = checked_weighting(given, prediction, dtype, checks)
    truth, prediction = (keep(cast(x, dtype), weighting.active) for x in (truth, prediction))
    truth = ops.concatenate([truth[..., :1], keep(truth[..., 1:], holds_spot(truth))], axis=-1)
    nan_unless_finite(checks, ops.bounds(prediction), are_logits=options.from_logits)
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
    return WeightedPair(truth, checks.enforce(prediction), weighting)


def holds_spot(truth: Tensor) -> Tensor:
    """Whether each cell has a spot. Only the presence says so, since an offset of 0 is valid."""
    return truth[..., :1] > 0.5


def per_axis(value: Any, name: str, axes: int, checks: Checks) -> NDArray[np.float64]:
    """Expands one number to one per axis, or checks that there is one per axis."""
    if np.ndim(value) and len(value) != axes:
        raise checks.error(f"{name} has {len(value)} values, but the spots have {axes} axes.")
    return np.full(axes, value, np.float64)
