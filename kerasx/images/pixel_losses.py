"""Pixel-wise measures of images, and the preparation that super-resolution papers use."""

import dataclasses
import math

from kerasx.core.arithmetic import constant, magnitude, mean_per_sample, power, sum_classes
from kerasx.core.convert import shifted
from kerasx.core.pixels import Images
from kerasx.runtime import Tensor, ops

# ITU-R BT.601 studio range: black is 16 and white 235, out of 255.
_LUMA_WEIGHTS = ((65.481 / 255, 128.553 / 255, 24.966 / 255),)
_LUMA_BLACK = 16 / 255


def peak_signal_to_noise(mean_square: Tensor, max_val: float, max_psnr: float) -> Tensor:
    decibels = 20 * math.log10(max_val) - 10 * ops.log10(mean_square)
    return ops.minimum(decibels, max_psnr)


def gradient_difference(images: Images, exponent: float) -> Tensor:
    """Per image. A pair of neighbours has the lesser of their weights."""
    total = 0.0
    for axis in range(1, 1 + images.spatial_rank):

        def neighbours(x: Tensor, axis: int = axis) -> tuple[Tensor, Tensor]:
            return shifted(x, axis, 1, 2), shifted(x, axis, 0, 2)

        true, predicted = (
            magnitude(ops.subtract(*neighbours(x))) for x in (images.truth, images.prediction)
        )
        errors = power(magnitude(true - predicted), exponent)
        if images.weights is None:
            # With weights, an axis of one position gives 0 and not NaN.
            weights = None if (errors.shape[axis] or 0) > 0 else ops.ones_like(errors[..., :1])
        else:
            weights = ops.minimum(*neighbours(images.weights))
        total = total + mean_per_sample(errors, weights)
    return total


def crop(images: Images, border: int) -> Images:
    inner = (slice(None), *[slice(border, -border)] * images.spatial_rank)
    parts = {name: getattr(images, name) for name in ("truth", "prediction", "valid", "weights")}
    return dataclasses.replace(images, **{k: x[inner] for k, x in parts.items() if x is not None})


def to_luma(images: Images, max_val: float) -> Images:
    def luma(x: Tensor) -> Tensor:
        y = sum_classes(x, constant(_LUMA_WEIGHTS, x))[..., None] + _LUMA_BLACK * max_val
        return y if images.weights is None else ops.where(images.weights > 0, y, 0.0)

    return dataclasses.replace(images, truth=luma(images.truth), prediction=luma(images.prediction))
