"""Reads real numbers, such as targets, boxes or embeddings, for losses that compare no classes."""

from typing import Any, NamedTuple

from kerasx.backend import Tensor, ops
from kerasx.base.arithmetic import ratio, sum_positions
from kerasx.base.channel_axes import ChannelAxis, axis_at_rank, channel_axis_option
from kerasx.base.loss import Term
from kerasx.base.options import CommonOptions
from kerasx.base.tensors import cast, keep, sizes_agree
from kerasx.checks import Checks, nan_unless_finite, require_finite
from kerasx.inputs.reader import Layout, Shape, line_up, read_pair
from kerasx.inputs.weights import checked_weighting


class ValueOptions(CommonOptions):
    """The options that `read_values` follows. Name it before `Loss` or `Metric` among the bases.

    Examples:
        >>> class MyLoss(kerasx.extend.ValueOptions, kerasx.extend.Loss): ...
        >>> MyLoss(channel_axis=1).channel_axis
        1
    """

    channel_axis: ChannelAxis = channel_axis_option()


class Values(NamedTuple):
    """Float tensors with the channels last. Both hold 0 wherever they do not count.

    Args:
        truth: `(samples, ..., channels)`, with any number of channels. It is finite.
        prediction: `(samples, ..., channels)`, with the same positions.
        weights: Each position's weight, `(samples, ..., 1)`, and 0 where it is masked.
        sample_weights: `(samples,)`. They are not included in `weights`.
        valid: `(samples, ..., 1)`: 1 where the position is not masked, and else 0.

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

    def term(self, losses: Tensor) -> Term:
        """Returns the `Term` of a loss that is a mean over channels and valid positions.

        Args:
            losses: `(samples, ..., channels)`, with any number of channels.
        """
        weighted = keep(ops.mean(losses, -1, keepdims=True), self.weights > 0) * self.weights
        total, count, weight = (
            sum_positions(x)[:, 0] for x in (weighted, self.valid, self.weights)
        )
        return Term(ratio(total, count), count, self.sample_weights, weight)


def read_values(
    options: ValueOptions, y_true: Any, y_pred: Any, sample_weight: Any, checks: Checks
) -> Values:
    """Reads two tensors of real numbers, with their weights and Keras mask, and checks them.

    Args:
        options: The loss or metric itself, which derives from `ValueOptions`.
        y_true: `(batch, ..., channels)`, or without the channel axis for one channel.
        y_pred: `(batch, ..., channels)` or `(batch,)`, exactly as it came.
        sample_weight: None, `(batch,)` or `(batch, ...)`.
        checks: The checks of this call.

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
    truth, prediction, given = read_pair(options, _layout, y_true, y_pred, sample_weight, checks)
    dtype = options._sum_dtype
    valid, weights, by_sample, active = checked_weighting(given, prediction, dtype, checks)
    truth, prediction = (keep(cast(x, dtype), active) for x in (truth, prediction))
    nan_unless_finite(checks, ops.bounds(prediction))
    if checks.enabled:
        require_finite(checks, ops.bounds(truth), "y_true")
    ones = ops.ones_like(prediction[..., :1])
    return Values(
        truth,
        prediction,
        ones if weights is None else weights,
        ops.ones((ops.shape(ones)[0],), dtype) if by_sample is None else by_sample,
        keep(ones, valid),
    )


def _layout(options: ValueOptions, true_shape: Shape, shape: Shape) -> Layout:
    layout = line_up(options, true_shape, shape, options.channel_axis)
    if not sizes_agree(layout.truth[:-1], layout.prediction[:-1]) or not layout.prediction[-1]:
        raise ValueError(
            f"{options._owner}: {layout.shapes}, but they must agree in all but the channels, at "
            f"channel_axis={axis_at_rank(options.channel_axis, len(shape))}, whose number must "
            "be known."
        )
    return layout
