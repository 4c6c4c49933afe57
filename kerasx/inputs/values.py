"""Reads real numbers, such as targets, boxes or embeddings, for losses that compare no classes."""

import math
import numbers
from typing import Any, ClassVar, NamedTuple

import numpy as np

from kerasx.backend import Tensor, ops
from kerasx.base import parsers
from kerasx.base.arithmetic import ratio, sum_positions
from kerasx.base.channel_axes import ChannelAxis, axis_at_rank, channel_axis_option
from kerasx.base.loss import Term
from kerasx.base.loss_sums import UNREDUCED
from kerasx.base.options import CommonOptions, option
from kerasx.base.tensors import cast, dtype_of, keep, sizes_agree
from kerasx.checks import Checks, nan_unless_finite, require_finite
from kerasx.inputs.reader import Layout, Shape, about_truth, line_up, read_unshifted
from kerasx.inputs.weights import checked_weighting

_HOLES_REMEDY = (
    "Mend those values, or give their positions a sample_weight of 0. If they mark missing "
    'targets, pass ignore_value=float("nan"), or whichever value marks them.'
)


def _hole_marker(value: Any) -> float | str | None:
    """NaN and infinity become text, since JSON has neither, and NaN does not equal itself."""
    value = parsers.plain(value)
    if value in (None, "nan", "inf", "-inf"):
        return value  # type: ignore[no-any-return]
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise TypeError("one number, NaN or None")
    return float(value) if math.isfinite(value) else str(value)


class ValueOptions(CommonOptions):
    """The options that `read_values` follows. Name it before `Loss` or `Metric` among the bases.

    Examples:
        >>> class MyLoss(kerasx.extend.ValueOptions, kerasx.extend.Loss): ...
        >>> MyLoss(channel_axis=1).channel_axis
        1
    """

    channel_axis: ChannelAxis = channel_axis_option()
    ignore_value: Any = option(
        None,
        doc="A number, or NaN, that marks a hole in `y_true`. Each channel is averaged over what "
        "is left of it. What needs all channels of a position, as a box does, leaves it out.",
        parser=_hole_marker,
    )

    # Whether a hole in one channel takes the position's other channels with it.
    _needs_all_channels: ClassVar[bool] = False


class Values(NamedTuple):
    """Float tensors with the channels last. Both hold 0 wherever they do not count.

    Args:
        truth: `(samples, ..., channels)`, with any number of channels. It is finite.
        prediction: `(samples, ..., channels)`, with the same positions.
        weights: Each position's weight, `(samples, ..., 1)`, and 0 where it is masked or any
            channel has a hole.
        sample_weights: `(samples,)`. They are not included in `weights`.
        valid: `(samples, ..., 1)`: 1 where it is neither, and else 0.
        channel_weights: Like `weights`, but a hole counts against its own channel alone. None if
            that is the same.
        channel_valid: Likewise for `valid`.
        true_remainders: If asked for, what rounding to float32 took from the truth. None if it
            took nothing.
        predicted_remainders: Likewise for the prediction.
        reduction: That of the loss, which `term` follows.

    Examples:
        >>> options, checks = kerasx.extend.ValueOptions(), kerasx.extend.Checks("example")
        >>> values = kerasx.extend.read_values(options, [1.0], [4.0], None, checks)
        >>> float(values.term(values.prediction - values.truth).losses[0])
        3.0
    """

    truth: Tensor
    prediction: Tensor
    weights: Tensor
    sample_weights: Tensor
    valid: Tensor
    channel_weights: Tensor | None = None
    channel_valid: Tensor | None = None
    true_remainders: Tensor | None = None
    predicted_remainders: Tensor | None = None
    reduction: str | None = None

    def term(self, losses: Tensor) -> Term:
        """Returns the `Term` of a loss that is a mean over channels and valid positions.

        Args:
            losses: `(samples, ..., channels)`, with any number of channels. If they are those of
                the truth, each is averaged over what its holes leave of it.
        """
        if self.channel_weights is not None and losses.shape[-1] == self.truth.shape[-1]:
            return self._term_by_channel(losses, self.channel_weights)
        weighted = keep(ops.mean(losses, -1, keepdims=True), self.weights > 0) * self.weights
        total, count, weight = (
            sum_positions(x)[:, 0] for x in (weighted, self.valid, self.weights)
        )
        return Term(ratio(total, count), count, self.sample_weights, weight)

    def _term_by_channel(self, losses: Tensor, weights: Tensor) -> Term:
        weighted = keep(losses, weights > 0) * weights
        total, count, weight = map(sum_positions, (weighted, self.channel_valid, weights))
        # Each channel's mean divides by its own size, in whatever the reduction averages over.
        is_weighted = self.reduction == "mean_with_sample_weight"
        sizes = weight * self.sample_weights[:, None] if is_weighted else count
        if self.reduction not in ("sum", *UNREDUCED):
            sizes = ops.sum(sizes, 0, keepdims=True)
        channels = ops.sum(ops.sign(sizes), -1, keepdims=True)
        factors = ratio(ops.sum(sizes, -1, keepdims=True), sizes * channels**2)
        total, count, weight = (ops.sum(x * factors, -1) for x in (total, count, weight))
        return Term(ratio(total, count), count, self.sample_weights, weight)


def read_values(
    options: ValueOptions,
    y_true: Any,
    y_pred: Any,
    sample_weight: Any,
    checks: Checks,
    *,
    remainders: bool = False,
) -> Values:
    """Reads two tensors of real numbers, with their weights and Keras mask, and checks them.

    Args:
        options: The loss or metric itself, which derives from `ValueOptions`.
        y_true: `(batch, ..., channels)`, or without the channel axis for one channel.
        y_pred: `(batch, ..., channels)` or `(batch,)`, exactly as it came.
        sample_weight: None, `(batch,)` or `(batch, ...)`.
        checks: The checks of this call.
        remainders: Also find what rounding to float32 takes from float64 numbers and integers.

    Returns:
        `Values`. The numbers of their channels may differ, and are for the caller to check.

    Examples:
        >>> options, checks = kerasx.extend.ValueOptions(), kerasx.extend.Checks("example")
        >>> values = kerasx.extend.read_values(options, [1.0], [[0.0, 2.0]], None, checks)
        >>> tuple(values.truth.shape), tuple(values.prediction.shape)
        ((1, 1), (1, 2))
    """
    if not isinstance(options, ValueOptions):
        raise TypeError(
            f"{checks.owner}: read_values needs a class that derives from ValueOptions."
        )
    dtype, marker, shifts = options._sum_dtype, options.ignore_value, options._takes_only_errors
    wants_rests = remainders or shifts or isinstance(marker, float)
    (truth, prediction, given), rests = read_unshifted(
        options, _layout, y_true, y_pred, sample_weight, checks, with_remainders=wants_rests
    )
    known = None if marker is None else ~_holes(truth, rests[0], float(marker), y_true, dtype)
    are_paired = truth.shape[-1] in (None, prediction.shape[-1]) and prediction.shape[-1] > 1
    by_channel = known is not None and are_paired and not options._needs_all_channels
    if known is not None and not by_channel:
        known = ops.all(known, -1, keepdims=True)
    if shifts:
        (truth, prediction), rests = about_truth(truth, prediction, rests), (None, None)
    valid, weights, by_sample, active = checked_weighting(given, prediction, dtype, checks, known)
    truth, prediction = (keep(cast(x, dtype), active) for x in (truth, prediction))
    nan_unless_finite(checks, ops.bounds(prediction))
    if checks.enabled:
        require_finite(checks, ops.bounds(truth), "y_true", _HOLES_REMEDY)
    ones = ops.ones_like(prediction[..., :1])
    weights, valid = ones if weights is None else weights, keep(ones, valid)
    true_rest, rest = (keep(x, active) if remainders and x is not None else None for x in rests)
    return Values(
        truth,
        prediction,
        ops.lowest(weights)[..., None] if by_channel else weights,
        ops.ones((ops.shape(ones)[0],), dtype) if by_sample is None else by_sample,
        ops.lowest(valid)[..., None] if by_channel else valid,
        weights if by_channel else None,
        valid if by_channel else None,
        true_rest,
        rest,
        getattr(options, "reduction", None),
    )


def _holes(truth: Tensor, rest: Tensor | None, marker: float, y_true: Any, dtype: str) -> Tensor:
    """Where the truth is the marker, as the truth's own dtype holds it: -9999 may be -10000."""
    if math.isnan(marker):
        return ops.isnan(cast(truth, dtype))
    stored = dtype_of(truth) if ops.is_tensor(y_true) else str(getattr(y_true, "dtype", ""))
    with np.errstate(all="ignore"):
        rounded = float(np.array(marker).astype(stored if "float16" in stored else dtype))
        own_rest = float(np.float32(marker - rounded))
    # A float32 copy of the marker has lost its remainder.
    holes = cast(truth, dtype) == rounded
    return holes if rest is None else holes & ((rest == own_rest) | (rest == 0))


def _layout(options: ValueOptions, true_shape: Shape, shape: Shape) -> Layout:
    layout = line_up(options, true_shape, shape, options.channel_axis)
    if not sizes_agree(layout.truth[:-1], layout.prediction[:-1]) or not layout.prediction[-1]:
        raise ValueError(
            f"{options._owner}: {layout.shapes}, but they must agree in all but the channels, at "
            f"channel_axis={axis_at_rank(options.channel_axis, len(shape))}, whose number must "
            "be known."
        )
    return layout
