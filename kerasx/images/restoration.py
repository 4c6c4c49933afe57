"""Prepares images as super-resolution papers do before scoring: clip, crop, and take the luma."""

import dataclasses
from typing import Any

from kerasx.backend import Tensor, ops
from kerasx.base import parsers
from kerasx.base.arithmetic import constant, sum_classes
from kerasx.base.options import option
from kerasx.checks import Checks
from kerasx.images.image_metric import ImageMetric
from kerasx.images.pixel_ranges import check_truth_in_range
from kerasx.inputs.pixels import Images

# ITU-R BT.601 studio range: black is 16 and white 235, out of 255.
_LUMA_WEIGHTS = ((65.481 / 255, 128.553 / 255, 24.966 / 255),)
_LUMA_BLACK = 16 / 255


def crop(images: Images, border: int) -> Images:
    inner = (slice(None), *[slice(border, -border)] * images.spatial_rank)
    parts = {name: getattr(images, name) for name in ("truth", "prediction", "valid", "weights")}
    return dataclasses.replace(images, **{k: x[inner] for k, x in parts.items() if x is not None})


def to_luma(images: Images, max_val: float) -> Images:
    def luma(x: Tensor) -> Tensor:
        y = sum_classes(x, constant(_LUMA_WEIGHTS, x))[..., None] + _LUMA_BLACK * max_val
        return y if images.weights is None else ops.where(images.weights > 0, y, 0.0)

    return dataclasses.replace(images, truth=luma(images.truth), prediction=luma(images.prediction))


class RestorationMetric(ImageMetric):
    """A score per image, after the optional steps of preparation."""

    clip: bool = option(False, doc="Clip the prediction to the pixel range.", parser=parsers.flag)
    crop_border: int = option(
        0,
        doc="The number of pixels to drop at each end of every spatial axis.",
        parser=parsers.integer(0),
    )
    luma: bool = option(
        False,
        doc="Score the BT.601 Y channel of RGB images, which runs from 16 to 235 of 255, and is "
        "not rounded.",
        parser=parsers.flag,
    )

    direction = "up"

    def _border(self) -> int:
        return self.crop_border

    def _read(self, y_true: Any, y_pred: Any, sample_weight: Any, checks: Checks) -> Images:
        images = super()._read(y_true, y_pred, sample_weight, checks)
        if self.clip:
            check_truth_in_range(images, self._range, "clip", checks)
            images = dataclasses.replace(
                images, prediction=ops.clip(images.prediction, 0, self._range)
            )
        if self.crop_border:
            images = crop(images, self.crop_border)
        if not self.luma:
            return images
        if images.prediction.shape[-1] != 3:
            raise checks.error(
                f"luma=True needs red, green and blue, but the images have "
                f"{images.prediction.shape[-1]} channels."
            )
        return to_luma(images, self._range)
