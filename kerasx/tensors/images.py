"""The one reader of signals, images and volumes, for every loss and metric that compares them."""

import dataclasses
import math
from typing import Any

from keras import ops

from kerasx import parsers
from kerasx.backend import Tensor, backend
from kerasx.config import Named, option
from kerasx.tensors.checks import Checks
from kerasx.tensors.convert import cast, keep, merge_axes, shape_text, sizes_agree, to_tensor
from kerasx.tensors.forms import channels_last
from kerasx.tensors.weights import read_mask, read_weighting

# Noise and ringing pass each end of a range by this share of it; a wrong unit by far more.
OVERSHOOT = 0.25


class ImageOptions(Named):
    """The options that say which axis is which."""

    channel_axis: int | None = option(-1, parser=parsers.channel_axis)
    spatial_rank: int | None = option(None, parser=parsers.optional(parsers.integer(1, 3)))

    def _least_sizes(self, spatial_rank: int) -> tuple[tuple[int, ...], str]:
        """The smallest images that work, and what to do about smaller ones."""
        return (1,) * spatial_rank, "Pass larger images."

    def _border(self) -> int:
        """How much will be cropped from each end."""
        return 0

    def _read(self, y_true: Any, y_pred: Any, sample_weight: Any, checks: Checks) -> "Images":
        """Checked images of one size, shifted so that their `value_range` starts at 0."""
        mask = read_mask(y_pred)
        truth, prediction = read_image_pair(self, y_true, y_pred, checks)
        least, remedy = self._least_sizes(len(prediction.shape) - 2)
        if border := self._border():
            least = tuple(size + 2 * border for size in least)
            remedy = f"That includes twice crop_border={border}. {remedy}"
        _require_sizes(prediction, least, remedy, checks)
        weighting = read_weighting(
            prediction, sample_weight, mask, None, self.channel_axis, checks, self.dtype
        )
        truth = checked_truth(self, truth, weighting.active, checks)
        prediction = checked_prediction(self, prediction, weighting.active, checks)
        truth, prediction = checks.enforce((truth, prediction))
        return Images(
            truth, prediction, weighting.valid, weighting.by_position, weighting.by_sample
        )


class RangeOptions(ImageOptions):
    """The options of objects that must know the pixel range."""

    max_val: float = option(1.0, parser=parsers.positive)
    value_range: Any = option(None, parser=parsers.optional(parsers.interval))

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.value_range:
            width = self.value_range[1] - self.value_range[0]
            if self.max_val not in (1.0, width):
                raise ValueError(
                    f"{self._owner}: value_range={self.value_range} is {width:g} wide, but max_val "
                    f"is {self.max_val:g}. Pass only one of them."
                )
            self.max_val = width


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


def read_image(x: Tensor, role: str, options: ImageOptions, checks: Checks) -> Tensor:
    """One batch, in floats and with its channels last."""
    given = len(x.shape)
    rank = given - (1 if options.channel_axis is None else 2)
    if given == 3 and rank == 1 and options.spatial_rank is None:
        raise checks.error(
            f"{role} has shape {shape_text(x)}, which could be one image with channels or a batch "
            "without. For one image pass image[None]; for grey images, channel_axis=None; for "
            "signals of (batch, length, channels), spatial_rank=1."
        )
    if not 1 <= rank <= 3 or options.spatial_rank not in (None, rank):
        raise checks.error(
            f"{role} has shape {shape_text(x)}, but needs a batch axis, "
            f"{options.spatial_rank or '1 to 3'} spatial axes and, unless channel_axis=None, a "
            "channel axis. For one image, pass image[None]."
        )
    image = channels_last(cast(x, options.dtype), role, options.channel_axis, checks)
    if not image.shape[-1] or 0 in image.shape[1:]:
        raise checks.error(
            f"{role} has shape {shape_text(x)}, but its images cannot be empty, and the number of "
            "their channels must be known."
        )
    return image


def read_image_pair(
    options: ImageOptions, y_true: Any, y_pred: Any, checks: Checks, *, same_size: bool = True
) -> tuple[Tensor, Tensor]:
    """Truth and prediction of matching shapes, whose values are not yet checked."""
    y_true = to_tensor(y_true, "y_true", checks, options.dtype)
    y_pred = to_tensor(y_pred, "y_pred", checks, options.dtype)
    prediction = read_image(y_pred, "y_pred", options, checks)
    rank = len(prediction.shape)
    if len(y_true.shape) == rank - 1:
        truth = cast(y_true, options.dtype)[..., None]
    elif len(y_true.shape) == rank:
        truth = channels_last(
            cast(y_true, options.dtype), "y_true", options.channel_axis or -1, checks
        )
    else:
        truth = y_true
    ours, theirs = tuple(truth.shape), tuple(prediction.shape)
    if not same_size and len(ours) == rank:
        ours, theirs = (ours[0], ours[-1]), (theirs[0], theirs[-1])
    if not sizes_agree(ours, theirs):
        wanted = "the same shape. To compare two resolutions, use AreaError or AreaErrorLoss"
        raise checks.error(
            f"y_true has shape {shape_text(y_true)} and y_pred {shape_text(y_pred)}, but they must "
            f"have {wanted if same_size else 'as many samples, axes and channels'}."
        )
    message = "y_true and y_pred have different sizes. Resize or crop one of them."
    truth = checks.with_same_sizes(truth, prediction, rank if same_size else 1, message)
    return truth, prediction


def with_channel_axis(images: Tensor, channel_axis: int | None) -> Tensor:
    """Undoes what `read_image` did to the axes."""
    return images[..., 0] if channel_axis is None else ops.moveaxis(images, -1, channel_axis)


def _from_zero(options: ImageOptions, x: Tensor) -> Tensor:
    value_range = options.value_range if isinstance(options, RangeOptions) else None
    return x - value_range[0] if value_range else x


def checked_prediction(
    options: ImageOptions, prediction: Tensor, active: Tensor | None, checks: Checks
) -> Tensor:
    prediction = keep(_from_zero(options, prediction), active)
    checks.nan_unless(backend.bounds(prediction).finite)
    return prediction


def checked_truth(
    options: ImageOptions,
    truth: Tensor,
    active: Tensor | None,
    checks: Checks,
    *,
    ranged: bool = True,
) -> Tensor:
    truth = keep(_from_zero(options, truth), active)
    if not checks.enabled:
        return truth
    checks.finite_bounds(truth, "y_true")
    if ranged and isinstance(options, RangeOptions):

        def counted(others: float) -> Tensor:
            values = ops.stop_gradient(
                truth if active is None else ops.where(active, truth, others)
            )
            return merge_axes(values, 1, len(truth.shape))

        spans = backend.highest(counted(-math.inf)) - backend.lowest(counted(math.inf))
        checks.require_within(
            backend.bounds(ops.maximum(spans, 0)),
            -math.inf,
            (1 + 2 * OVERSHOOT) * options.max_val,
            f"the values of an image in y_true span {{}}, but max_val is {options.max_val:g}. Pass "
            "the width of the pixel range: max_val=255 for bytes, or value_range=(-1, 1).",
        )
    return truth


def _require_sizes(images: Tensor, least: tuple[int, ...], remedy: str, checks: Checks) -> None:
    """Each spatial axis has at least its `least` size."""
    sizes = tuple(images.shape[1:-1])
    wanted = f"each side must be at least {least[0] if len(set(least)) == 1 else least}. {remedy}"
    for axis, (size, needed) in enumerate(zip(sizes, least, strict=True), 1):
        if size is None:
            found = ops.shape(images)[axis]
            checks.require(found >= needed, f"the images have a side of {{}}, but {wanted}", found)
        elif size < needed:
            raise checks.error(f"the images are of size {sizes}, but {wanted}")
