"""Reads sample weights and Keras masks, for labels and for images."""

import functools
import math
from typing import Any, NamedTuple

import keras
from keras import ops

from kerasx.backend import Tensor, backend
from kerasx.tensors.checks import Checks
from kerasx.tensors.convert import both, cast, keep, merge_axes, shape_text, to_tensor


class _MaskReader(keras.layers.Layer):  # type: ignore[misc]
    """Being called with a tensor is the one public way to learn its mask on every backend."""

    def __init__(self) -> None:
        super().__init__(autocast=False, name="kerasx_mask_reader")
        self.built = True

    def call(self, inputs: Tensor, mask: Tensor | None = None) -> list[Tensor]:
        return [] if mask is None else [mask]

    def compute_mask(self, inputs: Tensor, previous_mask: Tensor | None) -> None:
        return None


class _MaskWriter(keras.layers.Layer):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__(autocast=False, name="kerasx_mask_writer")
        self.built = True

    def call(self, inputs: list[Tensor]) -> Tensor:
        return inputs[0]

    def compute_mask(self, inputs: list[Tensor], previous_mask: Any) -> Tensor:
        return inputs[1]


_READER, _WRITER = _MaskReader(), _MaskWriter()


def attach_mask(x: Tensor, mask: Tensor) -> Tensor:
    """Gives `x` a Keras mask."""
    return _WRITER([x, mask])


def read_mask(y_pred: Any) -> Tensor | None:
    """The Keras mask of `y_pred`. Any op on it, a cast too, loses the mask."""
    masks = _READER(y_pred) if ops.is_tensor(y_pred) else []
    if not masks:
        return None
    backend.keep_mask(y_pred, functools.partial(attach_mask, mask=masks[0]))
    return masks[0]


class Weighting(NamedTuple):
    """How much each position counts. None means all alike.

    Tensors have the rank of the channels-last prediction, with a last axis of 1 unless single
    entries are ignored.
    """

    valid: Tensor | None  # neither masked nor ignored
    by_position: Tensor | None  # 0 where not valid
    by_sample: Tensor | None  # shape (samples,)
    active: Tensor | None  # valid, and of a weight other than 0


def _align(
    x: Tensor, role: str, prediction: Tensor, channel_axis: int | None, checks: Checks
) -> Tensor:
    """Lines `x` up with the leading axes of a channels-last prediction, and gives it that rank."""
    came, positions = shape_text(x), tuple(prediction.shape[:-1])
    if len(x.shape) == len(positions) + 1:
        for axis in (channel_axis or -1, -1):
            if x.shape[axis] == 1:
                x = ops.squeeze(x, axis)
                break
    fits = len(x.shape) <= len(positions) and all(
        None in (size, wanted) or size == wanted or (size == 1 and axis > 0)
        for axis, (size, wanted) in enumerate(zip(x.shape, positions, strict=False))
    )
    if not fits:
        raise checks.error(
            f"{role} has shape {came}, but must have one value per sample, {positions[:1]}, or "
            f"per position, {positions}. Not per channel: for classes, there is class_weights."
        )
    return x[(..., *[None] * (len(prediction.shape) - len(x.shape)))]


def _per_position(x: Tensor, prediction: Tensor) -> Tensor:
    return ops.broadcast_to(x, (*tuple(ops.shape(prediction))[:-1], 1))


def has_valid_position(valid: Tensor | None, like: Tensor) -> Tensor:
    """Per sample, 1 if it has a valid position and else 0, in the dtype of the vector `like`."""
    if valid is None:
        return ops.ones_like(like)
    return ops.cast(ops.any(valid, axis=list(range(1, len(valid.shape)))), like.dtype)


def read_weighting(
    prediction: Tensor,
    sample_weight: Any,
    mask: Tensor | None,
    labelled: Tensor | None,
    channel_axis: int | None,
    checks: Checks,
    dtype: str,
) -> Weighting:
    """Joins the weights, the Keras mask and `labelled`, which is false where labels are ignored."""
    if mask is not None:
        mask = _align(cast(mask, "bool"), "y_pred's mask", prediction, channel_axis, checks)
        mask = _per_position(mask, prediction)
    valid = both(mask, labelled)
    ones = None if valid is None else cast(valid, dtype)
    if sample_weight is None:
        return Weighting(valid, ones, None, valid)

    given = cast(to_tensor(sample_weight, "sample_weight", checks, dtype), dtype)
    weights = _align(ops.stop_gradient(given), "sample_weight", prediction, channel_axis, checks)
    rank = len(prediction.shape)
    names_positions = rank > 2 and tuple(given.shape[1 : rank - 1]) == tuple(prediction.shape[1:-1])
    by_position = by_sample = None
    if names_positions or any(size != 1 for size in weights.shape[1:]):
        weights = by_position = keep(_per_position(weights, prediction), valid)
    else:
        weights = ops.broadcast_to(weights, (ops.shape(prediction)[0], *[1] * (rank - 1)))
        if valid is not None:
            weights = keep(weights, ops.any(valid, axis=list(range(1, rank)), keepdims=True))
        by_position, by_sample = ones, merge_axes(weights, 0, rank)
    if checks.enabled:
        bounds = backend.bounds(weights)
        checks.require(bounds.finite, "sample_weight holds NaN or infinity. Use 0 to leave out.")
        checks.require_within(
            bounds, 0, math.inf, "sample_weight holds {}, but weights cannot be negative."
        )
    return Weighting(valid, by_position, by_sample, both(valid, ops.not_equal(weights, 0)))
