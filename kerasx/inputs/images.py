"""The options and the shape rule of losses and metrics that compare signals, images or volumes."""

from typing import Any, ClassVar

from kerasx.backend import Tensor, ops
from kerasx.base import parsers
from kerasx.base.channel_axes import ChannelAxis, axis_at_rank, channel_axis_option
from kerasx.base.options import CommonOptions, option
from kerasx.base.tensors import sizes_agree
from kerasx.checks import Checks
from kerasx.inputs.pixels import Images, RawImages, checked_images, clean_images
from kerasx.inputs.reader import Layout, Shape, deep_supervision_hint, line_up, read_pair
from kerasx.inputs.weights import Weighting, checked_weighting


class ImageOptions(CommonOptions):
    """The options that say which axis is which."""

    channel_axis: ChannelAxis = channel_axis_option()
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
        truth, prediction, given = read_pair(self, _layout, y_true, y_pred, sample_weight, checks)
        least, remedy = self._least_sizes(len(prediction.shape) - 2)
        if border := self._border():
            least = tuple(size + 2 * border for size in least)
            remedy = f"That includes twice crop_border={border}. {remedy}"
        truth, prediction = _require_sizes(truth, prediction, least, remedy, checks)
        weighting = checked_weighting(given, prediction, self._sum_dtype, checks)
        return self._raw_images(truth, prediction, weighting, checks)

    def _raw_images(
        self, truth: Tensor, prediction: Tensor, weighting: Weighting, checks: Checks
    ) -> RawImages:
        return RawImages(truth, prediction, weighting, self._sum_dtype, measure=self.check_values)

    def _read(self, y_true: Any, y_pred: Any, sample_weight: Any, checks: Checks) -> Images:
        """Checked images of one size, shifted so that their `value_range` starts at 0."""
        raw = self._read_raw(y_true, y_pred, sample_weight, checks)
        return checked_images(raw, *clean_images(raw), checks)


def require_images(shape: Shape, role: str, options: ImageOptions, checks: Checks) -> None:
    given = len(shape)
    rank = given - (1 if options.channel_axis is None else 2)
    if given == 3 and rank == 1 and options.spatial_rank is None:
        raise checks.error(
            f"{role} has shape {shape}, which could be one image with channels or a batch "
            "without. For one image pass image[None]; for grey images, channel_axis=None; for "
            "signals of (batch, length, channels), spatial_rank=1."
        )
    if not 1 <= rank <= 3 or options.spatial_rank not in (None, rank):
        raise checks.error(
            f"{role} has shape {shape}, but needs a batch axis, "
            f"{options.spatial_rank or '1 to 3'} spatial axes and, unless channel_axis=None, a "
            "channel axis. For one image, pass image[None]."
        )
    axis = axis_at_rank(options.channel_axis, given)
    if 0 in shape[1:] or (axis is not None and abs(axis) < given and shape[axis] is None):
        raise checks.error(
            f"{role} has shape {shape}, but its images cannot be empty, and the number of "
            "their channels must be known."
        )


def image_layout(options: ImageOptions, true_shape: Shape, shape: Shape) -> Layout:
    """The start of the shape rule, which leaves open whether the sizes of the two must agree."""
    require_images(shape, "y_pred", options, Checks(options._owner))
    return line_up(options, true_shape, shape, options.channel_axis)


def _layout(options: ImageOptions, true_shape: Shape, shape: Shape) -> Layout:
    layout = image_layout(options, true_shape, shape)
    if not sizes_agree(layout.truth, layout.prediction):
        raise ValueError(
            f"{options._owner}: {layout.shapes}, but they must have the same shape. To compare two "
            "resolutions, use AreaError or AreaErrorLoss."
            + deep_supervision_hint(layout.truth[1:-1], layout.prediction[1:-1])
        )
    return layout._replace(shared_axes=len(layout.prediction))


def with_channel_axis(images: Tensor, channel_axis: ChannelAxis) -> Tensor:
    """Moves the channels back to where the caller had them."""
    axis = axis_at_rank(channel_axis, len(images.shape))
    return images[..., 0] if axis is None else ops.moveaxis(images, -1, axis)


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
