"""Cleans the pixels of a pair of images with tensor operations, and checks their extremes."""

import dataclasses
import functools
import math
from typing import NamedTuple

from kerasx.backend import Bounds, Tensor, backend, ops
from kerasx.base.tensors import cast, dtype_of, fixed_size, keep, merge_axes
from kerasx.checks import Checks, PassCheck, nan_unless_finite, require_finite, require_within
from kerasx.checks.call import tally
from kerasx.inputs.weights import Weighting

# Noise and ringing may exceed each end of the range by this share. A wrong unit exceeds it by more.
OVERSHOOT = 0.25
# Within a range that is at least this wide, no set of images keeps to [-1, 1].
_WIDE_RANGE = 10
_SAMPLED_ROWS = 8
UNIT_IMAGES = PassCheck(
    "all images of y_true hold fractions of at most 1, but their range is said to be far wider, "
    "which flatters them. Pass max_val=1, or value_range=(-1, 1).",
    # One image may simply be dark.
    lambda dark, bright: dark > 1 and not bright,
)


class RawImages(NamedTuple):
    """A batch as it came, in its own dtypes, as views of shape (samples, ..., channels)."""

    truth: Tensor
    prediction: Tensor
    weighting: Weighting
    dtype: str  # the dtype of sums
    measure: bool = False  # whether the checks need the extremes of the truth
    black: float = 0.0  # the start of the pixel range
    max_val: float | None = None  # its width, for objects that have one
    has_default_range: bool = False

    @property
    def spatial_rank(self) -> int:
        return len(self.prediction.shape) - 2


@dataclasses.dataclass(frozen=True)
class Images:
    """A batch as (samples, ..., channels), 0 wherever it does not count."""

    truth: Tensor
    prediction: Tensor
    valid: Tensor | None  # (samples, ..., 1) on the prediction's positions; None if all are
    weights: Tensor | None  # as `valid`, and 0 where that is false
    sample_weights: Tensor | None  # (samples,)

    @property
    def spatial_rank(self) -> int:
        return len(self.prediction.shape) - 2

    def as_raw(self) -> RawImages:
        """Converts back to a kernel's input, which needs no further check."""
        weighting = Weighting(self.valid, self.weights, self.sample_weights, None)
        return RawImages(self.truth, self.prediction, weighting, dtype_of(self.prediction))


class PixelExtremes(NamedTuple):
    """The extremes of the pixels that count. A field is None if no check needs it."""

    prediction: Bounds  # says only whether it is finite, even with the checks off
    truth: Bounds | None = None
    spans: Bounds | None = None  # of each true image's highest value minus its lowest


def clean_images(raw: RawImages) -> tuple[Images, PixelExtremes]:
    """Casts to floats, shifts the range to start at 0, and zeroes what does not count."""
    return clean_with_separate_masks(raw, raw.weighting.active, raw.weighting.active)


def clean_with_separate_masks(
    raw: RawImages, true_active: Tensor | None, active: Tensor | None
) -> tuple[Images, PixelExtremes]:
    """`clean_images`, with a mask each for the true and the predicted pixels that count."""
    valid, weights, sample_weights, _ = raw.weighting

    def from_zero(x: Tensor) -> Tensor:
        x = cast(x, raw.dtype)
        return x - raw.black if raw.black else x

    truth = keep(from_zero(raw.truth), true_active)
    prediction = keep(from_zero(raw.prediction), active)
    extremes = PixelExtremes(ops.bounds(prediction))
    if raw.measure:
        spans = None if raw.max_val is None else _spans(truth, true_active)
        extremes = extremes._replace(truth=ops.bounds(truth), spans=spans)
        if backend.is_fused():
            # Here a failed check cannot raise, and its zero gradient must not meet NaN.
            truth = keep(truth, abs(truth) < math.inf)
    return Images(truth, prediction, valid, weights, sample_weights), extremes


def _spans(truth: Tensor, active: Tensor | None) -> Bounds:
    def counted(others: float) -> Tensor:
        values = ops.stop_gradient(truth if active is None else ops.where(active, truth, others))
        return merge_axes(values, 1, len(truth.shape))

    spans = ops.highest(counted(-math.inf)) - ops.lowest(counted(math.inf))
    return ops.bounds(ops.maximum(spans, 0))


def check_pixels(extremes: PixelExtremes, raw: RawImages, checks: Checks) -> None:
    """Adds every check of the pixels to `checks`, which has yet to enforce them."""
    nan_unless_finite(checks, extremes.prediction)
    if extremes.truth is not None:
        require_finite(checks, extremes.truth, "y_true")
    if extremes.spans is not None and raw.max_val is not None:
        require_within(
            checks,
            extremes.spans,
            -math.inf,
            (1 + 2 * OVERSHOOT) * raw.max_val,
            f"the values of an image in y_true span {{}}, but max_val is {raw.max_val:g}. Pass "
            "the width of the pixel range: max_val=255 for bytes, or value_range=(-1, 1).",
        )
    if extremes.truth is None or raw.max_val is None:
        return
    if raw.has_default_range:
        message = (
            "y_true holds {}, but the pixel range is taken to be 0 to 1. Pass its two ends, such "
            "as value_range=(-1, 1), or value_range=(0, 1) if only noise leaves it."
        )
        require_within(checks, extremes.truth, -2 * OVERSHOOT, math.inf, message)
    if raw.max_val >= _WIDE_RANGE:
        tally(checks, UNIT_IMAGES, functools.partial(_signs_of_unit_images, extremes.truth, raw))


def _signs_of_unit_images(shifted: Bounds, raw: RawImages) -> tuple[Tensor, Tensor]:
    limit = 1 + OVERSHOOT
    # Positions that do not count are 0 in the bounds, wherever the range starts.
    low = ops.where(shifted.low == 0, 0.0, shifted.low + raw.black)
    is_bright = (shifted.high + raw.black > limit) | (low < -limit)
    # Dark bytes are whole numbers. A few rows of each image show that at little cost.
    step = max((fixed_size(raw.truth.shape[1]) or 0) // _SAMPLED_ROWS, 1)
    rows = cast(raw.truth[:, step // 2 :: step], raw.dtype)
    has_fractions = ops.any(merge_axes(abs(rows - ops.round(rows)) > 0, 1, len(rows.shape)), 1)
    return ops.sum(cast(has_fractions, "float32")), is_bright


def checked_images(
    raw: RawImages, images: Images, extremes: PixelExtremes, checks: Checks
) -> Images:
    """Enforces the checks before the formula runs, for objects that have no kernel."""
    check_pixels(extremes, raw, checks)
    truth, prediction = checks.enforce((images.truth, images.prediction))
    return dataclasses.replace(images, truth=truth, prediction=prediction)
