"""The options of the pixel range. Images that each have their own are brought to one range."""

import dataclasses
import math
from typing import Any, ClassVar

from kerasx.backend import Tensor, backend, ops
from kerasx.base import parsers
from kerasx.base.options import option
from kerasx.base.tensors import (
    cast,
    keep,
    merge_axes,
    shape_text,
    sizes_agree,
    to_tensor,
    with_trailing_axes,
)
from kerasx.checks import Checks, PassCheck, require_within
from kerasx.inputs.images import ImageOptions
from kerasx.inputs.pixels import OVERSHOOT, UNIT_IMAGES, Images, RawImages
from kerasx.inputs.weights import Weighting

_STEPS = 255


def scaled_per_image(raw: RawImages, max_val: Any, checks: Checks) -> RawImages:
    """Divides each pair by its own `max_val`, which changes no score that is relative to it."""
    truth, active = cast(raw.truth, raw.dtype), raw.weighting.active
    rank = len(truth.shape)
    pixels = ops.stop_gradient(merge_axes(keep(truth, active), 1, rank))
    highest = ops.highest(pixels)
    peaks = highest
    if not isinstance(max_val, str):
        peaks = cast(to_tensor(max_val, "max_val", checks, raw.dtype), raw.dtype)
        if len(peaks.shape) and not sizes_agree(peaks.shape, highest.shape):
            raise checks.error(
                f"max_val has shape {shape_text(peaks)}, but one per image has "
                f'{shape_text(highest)}. In a model, whose batches differ, pass max_val="truth".'
            )
    if active is not None:
        peaks = ops.where(ops.any(active, axis=list(range(1, rank))), peaks, 1.0)
    if checks.enabled:
        lowest = ops.bounds(peaks).low
        message = "an image's max_val is {}, but must be above 0. Give a blank image no weight."
        checks.require(~(lowest <= 0), message, lowest)
        message = (
            "an image in y_true spans {} times its max_val. Pass the width of each image's range, "
            'or for max_val="truth" shift the images to start at 0.'
        )
        spans = highest - (
            ops.lowest(pixels) if active is None else ops.minimum(ops.lowest(pixels), 0)
        )
        require_within(checks, ops.bounds(spans / peaks), -math.inf, 1 + 2 * OVERSHOOT, message)
    divisors = with_trailing_axes(ops.where(peaks > 0, peaks, 1.0), rank)
    return raw._replace(
        truth=truth / divisors, prediction=cast(raw.prediction, raw.dtype) / divisors
    )


def check_truth_in_range(images: Images, max_val: float, role: str, checks: Checks) -> None:
    """For the option `role`, which cuts off whatever lies outside of the range."""
    if checks.enabled:
        require_within(
            checks,
            ops.bounds(images.truth),
            -OVERSHOOT * max_val,
            (1 + OVERSHOOT) * max_val,
            f"{role}=True cuts y_pred to 0..{max_val:g} from the start of the range, but y_true "
            "reaches {}. Pass the range's two ends as value_range.",
        )
        checks.enforce(images.prediction)


def to_8_bits(images: Images, max_val: float) -> Images:
    """Clips both images to the range, and rounds them to its 256 levels."""

    def rounded(x: Tensor) -> Tensor:
        return ops.round(ops.clip(x * (_STEPS / max_val), 0, _STEPS)) * (max_val / _STEPS)

    return dataclasses.replace(
        images, truth=rounded(images.truth), prediction=rounded(images.prediction)
    )


def _max_val(value: Any) -> Any:
    if isinstance(value, str):
        return parsers.one_of("truth")(value)
    if ops.is_tensor(value) and backend.is_traced(value):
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

    _pass_checks: ClassVar[tuple[PassCheck, ...]] = (UNIT_IMAGES,)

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
        is_default = self.max_val == 1 and not self.value_range
        return raw._replace(black=black, max_val=self.max_val, has_default_range=is_default)
