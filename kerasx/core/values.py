"""Reads real numbers, such as targets, boxes or embeddings, for losses that compare no classes."""

from typing import Any, NamedTuple

from kerasx.core.arguments import read_arguments
from kerasx.core.arithmetic import ratio, sum_positions
from kerasx.core.checks import Checks, nan_unless_finite, require_finite, with_same_sizes
from kerasx.core.convert import cast, keep, shape_text, sizes_agree, to_tensor
from kerasx.core.labels.forms import channels_last
from kerasx.core.loss import Term
from kerasx.core.options import CommonOptions, channel_axis_option
from kerasx.core.weights import read_weighting
from kerasx.runtime import Tensor, ops


class ValueOptions(CommonOptions):
    """The options that `read_values` follows. Name it before `Loss` or `Metric` among the bases.

    Examples:
        >>> class MyLoss(kerasx.extend.ValueOptions, kerasx.extend.Loss): ...
        >>> MyLoss(channel_axis=1).channel_axis
        1
    """

    channel_axis: int | None = channel_axis_option()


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
    axis, dtype = options.channel_axis, options._sum_dtype
    y_true, y_pred, sample_weight, mask = read_arguments(
        options, y_true, y_pred, sample_weight, checks
    )
    y_true, y_pred = (
        to_tensor(y_true, "y_true", checks, dtype),
        to_tensor(y_pred, "y_pred", checks, dtype),
    )
    prediction = channels_last(y_pred, "y_pred", axis, checks)
    has_channels = len(y_true.shape) == len(prediction.shape)
    truth = channels_last(y_true, "y_true", (axis or -1) if has_channels else None, checks)
    if not sizes_agree(truth.shape[:-1], prediction.shape[:-1]) or not prediction.shape[-1]:
        raise checks.error(
            f"y_true has shape {shape_text(y_true)} and y_pred {shape_text(y_pred)}, but they must "
            f"agree in all but the channels, at channel_axis={axis}, whose number must be known."
        )
    message = "y_true and y_pred have different sizes."
    truth = with_same_sizes(checks, truth, prediction, len(truth.shape) - 1, message)
    valid, weights, by_sample, active = read_weighting(
        prediction, sample_weight, mask, None, axis, checks, dtype
    )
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
