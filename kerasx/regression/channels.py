"""Reads targets with a prediction for each, and averages the scores of their channels."""

import math
from collections.abc import Sequence
from typing import Any, ClassVar, NamedTuple

from kerasx import extend
from kerasx.backend import ops

AVERAGE_DOC = (
    '`"macro"` is the mean over the channels that have a score. None gives each its own key, '
    "`<name>_<channel>`, with NaN for no score."
)


class Table(NamedTuple):
    """Tensors of (rows, channels), with a row for each position of each sample."""

    truth: Any
    prediction: Any
    weights: Any  # it has one column if that serves all channels
    remainders: tuple[Any, Any] | None  # what rounding to float32 took from the first two

    def errors(self) -> Any:
        errors = self.prediction - self.truth
        return errors + (self.remainders[1] - self.remainders[0]) if self.remainders else errors


def read_targets(
    options: extend.ValueOptions,
    y_true: Any,
    y_pred: Any,
    sample_weight: Any,
    checks: extend.Checks,
    *,
    remainders: bool = False,
) -> extend.Values:
    values = extend.read_values(
        options, y_true, y_pred, sample_weight, checks, remainders=remainders
    )
    targets, channels = values.truth.shape[-1], values.prediction.shape[-1]
    remedy = "Give y_pred a channel per target."
    if targets is None:
        checks.require(
            ops.equal(ops.shape(values.truth)[-1], channels),
            f"y_true and y_pred differ in their number of channels. {remedy}",
        )
    elif targets != channels:
        raise checks.error(f"y_true has {targets} channels and y_pred {channels}. {remedy}")
    return values


def read_table(
    options: extend.ValueOptions,
    y_true: Any,
    y_pred: Any,
    sample_weight: Any,
    checks: extend.Checks,
) -> Table:
    values = read_targets(options, y_true, y_pred, sample_weight, checks, remainders=True)
    rank, channels = len(values.prediction.shape), values.prediction.shape[-1]

    def as_rows(x: Any, columns: int = channels) -> Any:
        return x if rank == 2 and x.shape[-1] == columns else ops.reshape(x, (-1, columns))

    by_channel = values.channel_weights is not None
    weights = values.channel_weights if by_channel else values.weights
    if sample_weight is not None:
        weights = weights * ops.reshape(values.sample_weights, (-1, *[1] * (rank - 1)))
    truth, prediction = as_rows(values.truth), as_rows(values.prediction)
    rests, remainders = (values.true_remainders, values.predicted_remainders), None
    if any(x is not None for x in rests):
        true_rest, rest = (ops.zeros_like(truth) if x is None else as_rows(x) for x in rests)
        remainders = true_rest, rest
    return Table(truth, prediction, as_rows(weights, channels if by_channel else 1), remainders)


class TargetOptions(extend.ValueOptions):
    _inputs_doc: ClassVar[str] = """
    Call arguments:
        y_true: In the shape of `y_pred`. With one channel, it may lack that axis.
        y_pred: `(batch, ..., channels)` or `(batch,)`.
        sample_weight: None, one weight per sample, or one per position.
    """


class ChannelOptions(TargetOptions):
    """The options of metrics that score each channel over all samples and positions."""

    average: str | None = extend.option(
        "macro", doc=AVERAGE_DOC, parser=extend.one_of("macro", None)
    )

    _result_doc: ClassVar[str] = """
    Returns:
        A scalar tensor. With `average=None`, a dict of them, or from the function `(channels,)`.
    """

    def _keys(self, channels: int) -> Sequence[str]:
        return () if self.average else [str(channel) for channel in range(channels)]

    def _averaged(self, scores: Any, has_score: Any) -> Any:
        if self.average is None:
            return ops.where(has_score, scores, math.nan)
        count = ops.sum(ops.cast(has_score, scores.dtype))
        return ops.sum(ops.where(has_score, scores, 0.0)) / count
