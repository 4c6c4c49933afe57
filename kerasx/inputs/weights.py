"""Lines sample weights and masks up with a prediction, checks them, and combines them."""

import math
from typing import Any, NamedTuple

from kerasx.backend import Bounds, Tensor, backend, ops
from kerasx.base.tensors import (
    both,
    cast,
    dtype_of,
    keep,
    merge_axes,
    move_channels_last,
    shape_text,
    sizes_agree,
    to_tensor,
    with_position_axes,
    with_trailing_axes,
)
from kerasx.checks import Checks, require_finite, require_within
from kerasx.checks.call import offer


class GivenWeights(NamedTuple):
    """The mask and the weights, lined up with a channels-last prediction but not yet checked."""

    # Both are (samples, ..., 1). With weights per label, both have every channel instead.
    mask: Tensor | None = None
    by_position: Tensor | None = None
    by_sample: Tensor | None = None  # (samples,); never together with `by_position`


class Weighting(NamedTuple):
    """How much each position counts. None means all alike.

    Tensors have the rank of the channels-last prediction, with a last axis of 1 unless single
    entries are ignored.
    """

    valid: Tensor | None  # neither masked nor ignored
    by_position: Tensor | None  # 0 where not valid
    by_sample: Tensor | None  # shape (samples,)
    active: Tensor | None  # valid, and of a weight other than 0


UNWEIGHTED = GivenWeights()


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
            f"per position, {positions}. Take one channel of it, or its minimum over them."
            + offer(checks, "multilabel", "For independent labels, pass multilabel=True.")
            + offer(checks, "class_weights", "For a weight per class, pass class_weights.")
        )
    return with_trailing_axes(x, len(prediction.shape))


def _as_entries(x: Tensor, prediction: Tensor, channel_axis: int | None) -> Tensor | None:
    """`x` with its channels last, if it has a value for each of several channels. Else None."""
    if channel_axis is None or len(x.shape) != len(prediction.shape) or prediction.shape[-1] == 1:
        return None
    x = move_channels_last(x, channel_axis)
    return x if sizes_agree(x.shape, prediction.shape) else None


def _per_position(x: Tensor, prediction: Tensor) -> Tensor:
    return ops.broadcast_to(x, (*tuple(ops.shape(prediction))[:-1], 1))


def has_valid_position(valid: Tensor | None, like: Tensor) -> Tensor:
    """Per sample, 1 if it has a valid position and else 0, in the dtype of the vector `like`."""
    if valid is None:
        return ops.ones_like(like)
    return ops.cast(ops.any(valid, axis=list(range(1, len(valid.shape)))), like.dtype)


def align_weights(
    prediction: Tensor,
    sample_weight: Any,
    mask: Tensor | None,
    channel_axis: int | None,
    checks: Checks,
    dtype: str,
    *,
    per_label: bool = False,
) -> GivenWeights:
    """Checks the shapes of the weights and the Keras mask. A position of weight 0 is masked."""
    if mask is not None:
        mask = cast(mask, "bool")
        if (entries := _as_entries(mask, prediction, channel_axis)) is not None:
            mask = ops.any(entries, axis=-1)
            checks.require(
                ops.all(entries == mask[..., None]),
                "the channels of a position are partly masked, or are missing in a ragged tensor. "
                "Give each position all of its channels.",
            )
        mask = _align(mask, "y_pred's mask", prediction, channel_axis, checks)
        mask = _per_position(mask, prediction)
    if sample_weight is None:
        return GivenWeights(mask)
    given = cast(to_tensor(sample_weight, "sample_weight", checks, dtype), dtype)
    if per_label and (entries := _as_entries(given, prediction, channel_axis)) is not None:
        return GivenWeights(both(entries != 0, mask), by_position=ops.stop_gradient(entries))
    weights = _align(ops.stop_gradient(given), "sample_weight", prediction, channel_axis, checks)
    rank = len(prediction.shape)
    names_positions = rank > 2 and tuple(given.shape[1 : rank - 1]) == tuple(prediction.shape[1:-1])
    if names_positions or any(size != 1 for size in weights.shape[1:]):
        weights = _per_position(weights, prediction)
        return GivenWeights(both(weights != 0, mask), by_position=weights)
    by_sample = ops.broadcast_to(merge_axes(weights, 0, rank), (ops.shape(prediction)[0],))
    return GivenWeights(mask, by_sample=by_sample)


def join_weights(
    given: GivenWeights, labelled: Tensor | None, like: Tensor, dtype: str, *, measure: bool
) -> tuple[Weighting, Bounds | None]:
    """Joins `given` with `labelled`, which is false where labels are ignored.

    With `measure`, it also returns the bounds of the weights at valid positions.
    """
    valid = both(given.mask, labelled)
    if given.by_position is not None:
        weights = keep(given.by_position, valid)
    elif given.by_sample is not None:
        weights = with_position_axes(given.by_sample[:, None], like)
        if valid is not None:
            others = list(range(1, len(like.shape)))
            weights = keep(weights, ops.any(valid, axis=others, keepdims=True))
    else:
        return Weighting(valid, None if valid is None else cast(valid, dtype), None, valid), None
    bounds = ops.bounds(weights) if measure else None
    if measure and backend.is_fused():
        # Here a failed check cannot raise, and the zero gradient that follows must not meet NaN.
        weights = keep(weights, (weights > 0) & (weights < math.inf))
    active = both(valid, weights != 0)
    if given.by_position is not None:
        return Weighting(valid, weights, None, active), bounds
    ones = None if valid is None else cast(valid, dtype)
    return Weighting(valid, ones, merge_axes(weights, 0, len(like.shape)), active), bounds


def check_weights(bounds: Bounds, checks: Checks) -> None:
    require_finite(checks, bounds, "sample_weight", "Use 0 to leave out.")
    message = "sample_weight holds {}, but weights cannot be negative."
    require_within(checks, bounds, 0, math.inf, message)


def checked_weighting(
    given: GivenWeights, like: Tensor, dtype: str, checks: Checks, labelled: Tensor | None = None
) -> Weighting:
    """Joins and checks the weights in one step, for objects that have no kernel."""
    weighting, bounds = join_weights(given, labelled, like, dtype, measure=checks.enabled)
    if bounds is not None:
        check_weights(bounds, checks)
    return weighting


_ADDITIVE_REMEDY = "True means real. For an additive mask of 0 and -inf, pass mask == 0."


def read_flags(mask: Any, role: str, checks: Checks, remedy: str = _ADDITIVE_REMEDY) -> Tensor:
    """Converts a mask to booleans, and checks that a numeric one holds only 0 and 1."""
    mask = to_tensor(mask, role, checks)
    if dtype_of(mask) == "bool":
        return mask
    mask = cast(mask, "float32")
    if checks.enabled:
        strays = ops.where((mask == 0) | (mask == 1), 0.0, mask)
        bounds = ops.bounds(strays)
        checks.require(
            bounds.finite & (bounds.low >= 0) & (bounds.high <= 0),
            f"{role} holds {{}}, but must hold only True and False, or 1 and 0. {remedy}",
            ops.where(bounds.low < 0, bounds.low, bounds.high),
        )
    return ops.not_equal(mask, 0)
