"""Scores of signals, images and volumes: per image, then the mean."""

import dataclasses
import math
from typing import Any

from keras import ops

from kerasx import parsers
from kerasx.backend import Tensor, backend, per_class
from kerasx.config import option, register
from kerasx.metrics.base import Metric, Statistics, metric_function
from kerasx.ops import pixels
from kerasx.ops import ssim as similarity
from kerasx.ops.area import AreaOptions
from kerasx.ops.local_statistics import CentredPair
from kerasx.ops.sums import mean_per_sample, ratio
from kerasx.ops.window_options import MultiScaleOptions, SSIMOptions
from kerasx.tensors.checks import Checks
from kerasx.tensors.convert import keep
from kerasx.tensors.images import OVERSHOOT, Images, RangeOptions, with_channel_axis
from kerasx.tensors.weights import has_valid_position


class ImageMetric(RangeOptions, Metric):
    """The weighted mean of a score per image. A subclass is one formula."""

    def _formula(self, images: Images) -> tuple[Tensor, Tensor | None]:
        """Each image's score, and whether any of it counted: None if that is so for all."""
        raise NotImplementedError

    def _score_images(
        self, y_true: Any, y_pred: Any, sample_weight: Any, checks: Checks
    ) -> tuple[Tensor, Tensor]:
        images = self._read(y_true, y_pred, sample_weight, checks)
        scores, counted = self._formula(images)
        weights = ops.ones_like(scores) if images.sample_weights is None else images.sample_weights
        return scores, keep(weights, counted)

    def _measure(self, y_true: Any, y_pred: Any, sample_weight: Any, checks: Checks) -> Statistics:
        scores, weights = self._score_images(y_true, y_pred, sample_weight, checks)
        return {"scores": ops.sum(keep(scores, weights > 0) * weights), "weight": ops.sum(weights)}

    def _score(self, totals: Statistics) -> Tensor:
        return ratio(totals["scores"], totals["weight"])

    def _score_once(self, y_true: Any, y_pred: Any, sample_weight: Any) -> Tensor:
        checks = Checks(self._owner, self.check_values)
        scores, weights = self._score_images(y_true, y_pred, sample_weight, checks)
        return checks.mark(ops.where(weights > 0, scores, math.nan))


class RestorationMetric(ImageMetric):
    """Takes the steps by which super-resolution papers prepare their images."""

    clip: bool = option(False, parser=parsers.flag)
    crop_border: int = option(0, parser=parsers.integer(0))
    luma: bool = option(False, parser=parsers.flag)

    def _border(self) -> int:
        return self.crop_border

    def _read(self, y_true: Any, y_pred: Any, sample_weight: Any, checks: Checks) -> Images:
        images = super()._read(y_true, y_pred, sample_weight, checks)
        if self.clip and checks.enabled:
            checks.require_within(
                backend.bounds(images.truth),
                -OVERSHOOT * self.max_val,
                (1 + OVERSHOOT) * self.max_val,
                f"clip=True cuts y_pred to 0..{self.max_val:g} from the start of the range, but "
                "y_true reaches {}. Pass the range's two ends as value_range.",
            )
            checks.enforce(images.prediction)
        if self.clip:
            images = dataclasses.replace(
                images, prediction=ops.clip(images.prediction, 0, self.max_val)
            )
        if self.crop_border:
            images = pixels.crop(images, self.crop_border)
        if not self.luma:
            return images
        if images.prediction.shape[-1] != 3:
            raise checks.error(
                f"luma=True needs red, green and blue, but the images have "
                f"{images.prediction.shape[-1]} channels."
            )
        return pixels.to_luma(images, self.max_val)


@register
class SSIM(SSIMOptions, RestorationMetric):
    """The structural similarity of each image, from -1 to 1: the mean over windows and channels.

    Only windows that fit count. The twin returns one value per image.

    Args:
        max_val: The width of the pixel range: 255 for bytes.
        value_range: Its two ends instead, such as (-1, 1); the images are shifted to start at 0.
        window: `"gaussian"` or `"uniform"`.
        filter_size: The window's size: one number, or one per spatial axis.
        filter_sigma: The Gaussian's width, likewise.
        k1: With `max_val`, it steadies the luminance term in dark windows.
        k2: Likewise for the structure term in flat ones.
        sample_covariance: Scale the variances by n / (n - 1), as scikit-image does by default.
        clip: Clip the prediction to the pixel range.
        crop_border: How many pixels to drop at each end of every spatial axis.
        luma: Score the BT.601 Y channel of RGB images.

    >>> y, x = np.indices((16, 16))
    >>> image = ((3 * y + 5 * x) % 16 / 15)[None, ..., None]
    >>> round(float(kerasx.ssim(image, image**2)[0]), 4)
    0.9001

    Wang, Bovik, Sheikh and Simoncelli, 2004.
    """

    def _formula(self, images: Images) -> tuple[Tensor, Tensor | None]:
        return similarity.ssim(CentredPair.of(images), self._settings(images.spatial_rank))


@register
class MultiScaleSSIM(MultiScaleOptions, RestorationMetric):
    """Multi-scale structural similarity, from 0 to 1, with the options of `SSIM`.

    The twin returns one value per image.

    Args:
        power_factors: An exponent for each scale, from the finest. Each scale halves the size.

    >>> ramp = np.arange(1024).reshape(1, 32, 32, 1) / 1024
    >>> float(kerasx.ms_ssim(ramp, ramp, power_factors=[0.5, 0.5])[0])
    1.0

    Wang, Simoncelli and Bovik, 2003.
    """

    def _formula(self, images: Images) -> tuple[Tensor, Tensor | None]:
        pair, settings = CentredPair.of(images), self._settings(images.spatial_rank)
        return similarity.multi_scale_ssim(pair, settings, self.power_factors)


@register
class PSNR(RestorationMetric):
    """The peak signal-to-noise ratio of each image, `10 log10(max_val ** 2 / mse)`, in decibels.

    It takes the range and preparation options of `SSIM`. The twin returns one value per image.

    Args:
        max_psnr: No image scores more. Identical images get this instead of infinity.

    >>> round(float(kerasx.psnr(np.zeros((1, 2, 2, 1)), np.full((1, 2, 2, 1), 0.1))[0]), 3)
    20.0
    """

    max_psnr: float = option(100.0, parser=parsers.positive)

    def _formula(self, images: Images) -> tuple[Tensor, Tensor | None]:
        errors = images.truth - images.prediction
        mean_square = mean_per_sample(errors * errors, images.weights)
        counted = None
        if images.weights is not None:
            counted = has_valid_position(images.weights > 0, mean_square) > 0
        return pixels.peak_signal_to_noise(mean_square, self.max_val, self.max_psnr), counted


@register
class AreaError(AreaOptions, ImageMetric):
    """The error between images that differ in resolution or lattice; see `AreaErrorLoss`.

    The twin returns one value per image.

    Args:
        kind: `"mae"`, `"mse"`, `"rmse"` or `"psnr"`. Only the last uses `max_val` and `max_psnr`.

    >>> round(float(kerasx.area_error([[[0, 1]]], [[[0, 0, 1]]], channel_axis=None)[0]), 4)
    0.1667
    """

    kind: str = option("mse", parser=parsers.one_of("mae", "mse", "rmse", "psnr"))
    max_psnr: float = option(100.0, parser=parsers.positive)

    def __post_init__(self) -> None:
        super().__post_init__()
        self._direction = "up" if self.kind == "psnr" else "down"

    def _formula(self, images: Images) -> tuple[Tensor, Tensor | None]:
        errors, counted = self._area_error(images)
        if self.kind == "psnr":
            return pixels.peak_signal_to_noise(errors, self.max_val, self.max_psnr), counted
        return errors, counted


@backend.as_written
def ssim_map(y_true: Any, y_pred: Any, sample_weight: Any = None, **options: Any) -> Tensor:
    """The structural similarity of each window and channel, with the options of `SSIM`.

    The axes are those of `y_pred`, and each spatial one is shorter by the window's size less 1.
    A window whose centre has no weight is NaN.

    >>> image = np.zeros((1, 16, 20, 3))
    >>> tuple(kerasx.ssim_map(image, image).shape)
    (1, 6, 10, 3)
    """
    metric = SSIM(**options)
    checks = Checks("ssim_map", metric.check_values)
    images = metric._read(y_true, y_pred, sample_weight, checks)
    pair, settings = CentredPair.of(images), metric._settings(images.spatial_rank)
    values = similarity.similarity_map(pair, settings)
    if pair.weights is not None:
        values = ops.where(pair.planes.centres(pair.weights, settings.window) > 0, values, math.nan)
    values = pair.planes.unfold(values)
    if images.sample_weights is not None:
        values = ops.where(per_class(images.sample_weights[:, None], values) > 0, values, math.nan)
    return checks.mark(with_channel_axis(values, metric.channel_axis))


ssim = metric_function(SSIM, "ssim")
ms_ssim = metric_function(MultiScaleSSIM, "ms_ssim")
psnr = metric_function(PSNR, "psnr")
area_error = metric_function(AreaError, "area_error")
