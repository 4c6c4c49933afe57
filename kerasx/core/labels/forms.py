"""Tells the forms of labels apart, by static shape alone, and puts the channels last."""

from typing import NamedTuple

from kerasx.core.checks import Checks, sizes_at_run_time, with_same_sizes
from kerasx.core.convert import deep_supervision_hint, move_channels_last, shape_text, sizes_agree
from kerasx.runtime import Tensor, ops


class Pair(NamedTuple):
    """Truth and prediction of one rank. Class ids have a last axis of 1."""

    truth: Tensor
    prediction: Tensor


def channels_last(x: Tensor, role: str, channel_axis: int | None, checks: Checks) -> Tensor:
    rank = len(x.shape)
    if rank == 0:
        raise checks.error(f"{role} is a scalar, but needs a batch axis.")
    if channel_axis is None or rank == 1:
        return ops.expand_dims(x, -1)
    if not -rank < channel_axis < rank:
        raise checks.error(
            f"channel_axis={channel_axis} is not an axis after the batch axis of {role}, which "
            f"has shape {shape_text(x)}."
        )
    return move_channels_last(x, channel_axis)


def _predicted_ids(
    y_true: Tensor, y_pred: Tensor, channel_axis: int | None, checks: Checks
) -> Tensor:
    if len(y_true.shape) <= len(y_pred.shape):
        moved = channels_last(y_pred, "y_pred", channel_axis, checks)
        if moved.shape[-1] == 1:
            return moved
    return channels_last(y_pred, "y_pred", None, checks)


def pair_up(
    y_true: Tensor,
    y_pred: Tensor,
    channel_axis: int | None,
    classes_of_ids: int | None,
    checks: Checks,
) -> Pair:
    """Gives truth and prediction one rank, with the channels last, and checks that they fit.

    `classes_of_ids` is the number of classes if `y_pred` holds ids, and None otherwise.
    """
    if classes_of_ids is None:
        prediction = channels_last(y_pred, "y_pred", channel_axis, checks)
        channels = prediction.shape[-1]
    else:
        prediction, channels = _predicted_ids(y_true, y_pred, channel_axis, checks), classes_of_ids
    if not channels:
        raise checks.error(
            f"y_pred has shape {shape_text(y_pred)}, but the number of its channels must be known "
            "and above 0. If it has no channel axis, pass channel_axis=None."
        )

    rank = len(prediction.shape)
    truth = ops.expand_dims(y_true, -1) if len(y_true.shape) == rank - 1 else y_true
    if len(y_true.shape) == rank and len(y_pred.shape) > 1:
        truth = channels_last(y_true, "y_true", channel_axis or -1, checks)
    positions = tuple(prediction.shape[:-1])
    if not sizes_agree(truth.shape[:-1], positions) or truth.shape[-1] not in (1, channels, None):
        raise checks.error(
            f"y_true has shape {shape_text(y_true)} and y_pred {shape_text(y_pred)}. With "
            f"channel_axis={channel_axis}, y_true must have shape {positions}, with or without a "
            f"channel axis of 1{f' or {channels}' if channels > 1 else ''}. Pass channel_axis=1 "
            "for channels first, or channel_axis=None if y_pred has no channel axis. The order of "
            f"the arguments is y_true, y_pred."
            + deep_supervision_hint(truth.shape[1:-1], positions[1:])
        )
    message = "y_true and y_pred have different sizes. Resize or crop one of them."
    if truth.shape[-1] is None:
        # Ids could not be told from one-hot rows by shape, so only the latter are taken.
        checks.require(
            ops.equal(sizes_at_run_time(truth)[-1], channels),
            f"y_true's channel axis is of unknown size, so it must be {channels}. For class ids, "
            "drop that axis or declare its size as 1.",
        )
        if classes_of_ids is not None:
            raise checks.error("y_true's channel axis is of unknown size. Set its shape.")
        # Pad or crop the axis, or the reshape would fail before the check can report the cause.
        missing = ops.maximum(channels - ops.shape(truth)[-1], 0)
        fitted = ops.pad(truth, [*[[0, 0]] * (rank - 1), [0, missing]])[..., :channels]
        truth = ops.reshape(fitted, (*tuple(ops.shape(truth))[:-1], channels))
    return Pair(with_same_sizes(checks, truth, prediction, rank - 1, message), prediction)
