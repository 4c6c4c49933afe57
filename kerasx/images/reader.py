"""The one reader of signals, images and volumes, for every loss and metric that compares them."""

from typing import Any, ClassVar

from kerasx.core import parsers
from kerasx.core.arguments import read_arguments
from kerasx.core.checks import Checks, with_same_sizes
from kerasx.core.convert import deep_supervision_hint, shape_text, sizes_agree, to_tensor
from kerasx.core.labels.forms import channels_last
from kerasx.core.options import CommonOptions, channel_axis_option, option
from kerasx.core.pixels import Images, RawImages, checked_images, clean_images
from kerasx.core.weights import Weighting, read_weighting
from kerasx.images.pixel_ranges import scaled_per_image
from kerasx.runtime import Tensor, execution, ops


class ImageOptions(CommonOptions):
    """The options that say which axis is which."""

    channel_axis: int | None = channel_axis_option()
    spatial_rank: int | None = option(
        None,
        doc="The number of spatial axes. By default the input's rank decides, but signals need a "
        "1 here.",
        parser=parsers.optional(parsers.integer(1, 3)),
    )

    _inputs_doc: ClassVar[str] = """
    Call arguments:
        y_true: Signals, images or volumes, `(batch, ..., channels)`, with 1 to 3 spatial axes.
        y_pred: In the same shape.
        sample_weight: None, one weight per image, `(batch,)`, or per pixel, `(batch, ...)`.
    """

    def _least_sizes(self, spatial_rank: int) -> tuple[tuple[int, ...], str]:
        """The smallest images that work, and what to do about smaller ones."""
        return (1,) * spatial_rank, "Pass larger images."

    def _border(self) -> int:
        """The number of pixels that will be cropped from each end of every spatial axis."""
        return 0

    def _read_raw(self, y_true: Any, y_pred: Any, sample_weight: Any, checks: Checks) -> RawImages:
        """Images of one size, whose pixels are neither copied nor looked at."""
        y_true, y_pred, sample_weight, mask = read_arguments(
            self, y_true, y_pred, sample_weight, checks
        )
        truth, prediction = read_image_pair(self, y_true, y_pred, checks)
        least, remedy = self._least_sizes(len(prediction.shape) - 2)
        if border := self._border():
            least = tuple(size + 2 * border for size in least)
            remedy = f"That includes twice crop_border={border}. {remedy}"
        truth, prediction = _require_sizes(truth, prediction, least, remedy, checks)
        weighting = read_weighting(
            prediction, sample_weight, mask, None, self.channel_axis, checks, self._sum_dtype
        )
        return self._raw_images(truth, prediction, weighting, checks)

    def _raw_images(
        self, truth: Tensor, prediction: Tensor, weighting: Weighting, checks: Checks
    ) -> RawImages:
        return RawImages(truth, prediction, weighting, self._sum_dtype, measure=self.check_values)

    def _read(self, y_true: Any, y_pred: Any, sample_weight: Any, checks: Checks) -> Images:
        """Checked images of one size, shifted so that their `value_range` starts at 0."""
        raw = self._read_raw(y_true, y_pred, sample_weight, checks)
        return checked_images(raw, *clean_images(raw), checks)


def _max_val(value: Any) -> Any:
    if isinstance(value, str):
        return parsers.one_of("truth")(value)
    if ops.is_tensor(value) and execution.is_traced(value):
        return value
    return parsers.one_or_several(parsers.positive)(value)


class RangeOptions(ImageOptions):
    """The options of objects that must know the pixel range."""

    max_val: Any = option(
        1.0,
        doc="The width of the pixel range: 255 for bytes. For images without a fixed range, such "
        'as MRI, `"truth"` takes each true image\'s highest value. A sequence has one per image.',
        parser=_max_val,
    )
    value_range: Any = option(
        None,
        doc="The range's two ends, such as `(-1, 1)`, in place of `max_val`. The images are "
        "shifted to start at 0.",
        parser=parsers.optional(parsers.interval),
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.value_range and not isinstance(self.max_val, float):
            raise ValueError(f"{self._owner}: pass a value_range or a max_val per image, not both.")
        if self.value_range:
            width = self.value_range[1] - self.value_range[0]
            if self.max_val not in (1.0, width):
                raise ValueError(
                    f"{self._owner}: value_range={self.value_range} is {width:g} wide, but max_val "
                    f"is {self.max_val:g}. Pass only one of them."
                )
            self.max_val = width

    @property
    def _range(self) -> float:
        """The width of the range as formulas see it. Images with a range each are scaled to 1."""
        return self.max_val if isinstance(self.max_val, float) else 1.0

    def _raw_images(
        self, truth: Tensor, prediction: Tensor, weighting: Weighting, checks: Checks
    ) -> RawImages:
        raw = super()._raw_images(truth, prediction, weighting, checks)
        if not isinstance(self.max_val, float):
            return scaled_per_image(raw, self.max_val, checks)
        black = self.value_range[0] if self.value_range else 0.0
        return raw._replace(black=black, max_val=self.max_val)


def read_image(x: Tensor, role: str, options: ImageOptions, checks: Checks) -> Tensor:
    """One batch, in its own dtype and with its channels last."""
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
    image = channels_last(x, role, options.channel_axis, checks)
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
    y_true = to_tensor(y_true, "y_true", checks, options._sum_dtype)
    y_pred = to_tensor(y_pred, "y_pred", checks, options._sum_dtype)
    prediction = read_image(y_pred, "y_pred", options, checks)
    rank = len(prediction.shape)
    if len(y_true.shape) == rank - 1:
        truth = y_true[..., None]
    elif len(y_true.shape) == rank:
        truth = channels_last(y_true, "y_true", options.channel_axis or -1, checks)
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
            + deep_supervision_hint(truth.shape[1:-1], prediction.shape[1:-1])
        )
    message = "y_true and y_pred have different sizes. Resize or crop one of them."
    truth = with_same_sizes(checks, truth, prediction, rank if same_size else 1, message)
    return truth, prediction


def with_channel_axis(images: Tensor, channel_axis: int | None) -> Tensor:
    """Moves the channels back to where the caller had them."""
    return images[..., 0] if channel_axis is None else ops.moveaxis(images, -1, channel_axis)


def _require_sizes(
    truth: Tensor, images: Tensor, least: tuple[int, ...], remedy: str, checks: Checks
) -> tuple[Tensor, Tensor]:
    """Checks that each spatial axis has at least its `least` size, and returns both batches."""
    sizes = tuple(images.shape[1:-1])
    wanted = f"each side must be at least {least[0] if len(set(least)) == 1 else least}. {remedy}"
    for axis, (size, needed) in enumerate(zip(sizes, least, strict=True), 1):
        if size is None:
            found = ops.shape(images)[axis]
            checks.require(found >= needed, f"the images have a side of {{}}, but {wanted}", found)
        elif size < needed:
            raise checks.error(f"the images are of size {sizes}, but {wanted}")
    if None in sizes:
        # In a graph, a filter would otherwise fail before the check can report the cause.
        truth, images = checks.enforce((truth, images))
    return truth, images
