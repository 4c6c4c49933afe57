"""Scores of signals, images and volumes: per image, then the mean."""

import dataclasses
import math
from typing import Any

from kerasx.core import parsers
from kerasx.core.arithmetic import mean_per_sample, ratio
from kerasx.core.checks import Checks
from kerasx.core.convert import keep, per_class
from kerasx.core.metric import Metric, Statistics, metric_function
from kerasx.core.options import option, register
from kerasx.core.pixels import OVERSHOOT, Images, RawImages
from kerasx.core.weights import has_valid_position
from kerasx.images import pixel_losses as pixels
from kerasx.images.area_integrals import AreaOptions
from kerasx.images.reader import RangeOptions, with_channel_axis
from kerasx.images.ssim_scores import checked_similarity
from kerasx.images.window_options import MultiScaleOptions, SSIMOptions
from kerasx.runtime import Tensor, execution, failures, ops


def _with_weights(
    scores: Tensor, counted: Tensor | None, weights: Tensor | None
) -> tuple[Tensor, Tensor]:
    return scores, keep(ops.ones_like(scores) if weights is None else weights, counted)


class ImageMetric(RangeOptions, Metric):
    """The weighted mean of a score per image. A subclass is one formula."""

    def _formula(self, images: Images) -> tuple[Tensor, Tensor | None]:
        """Each image's score, and whether any of it counted: None if that is so for all."""
        raise NotImplementedError

    def _score_images(
        self, y_true: Any, y_pred: Any, sample_weight: Any, checks: Checks
    ) -> tuple[Tensor, Tensor]:
        """Each image's score and weight."""
        images = self._read(y_true, y_pred, sample_weight, checks)
        return _with_weights(*self._formula(images), images.sample_weights)

    def _measure(self, y_true: Any, y_pred: Any, sample_weight: Any, checks: Checks) -> Statistics:
        scores, weights = self._score_images(y_true, y_pred, sample_weight, checks)
        return {"scores": ops.sum(keep(scores, weights > 0) * weights), "weight": ops.sum(weights)}

    def _score(self, totals: Statistics) -> Tensor:
        return ratio(totals["scores"], totals["weight"])

    @failures.raised_at_end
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
                ops.bounds(images.truth),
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


class SimilarityMetric(SSIMOptions, RestorationMetric):
    """A score from the SSIM kernel, which reads the pixels itself unless they need preparing."""

    def _read_prepared(
        self, y_true: Any, y_pred: Any, sample_weight: Any, checks: Checks
    ) -> RawImages:
        if self.clip or self.crop_border or self.luma:
            return self._read(y_true, y_pred, sample_weight, checks).as_raw()
        return self._read_raw(y_true, y_pred, sample_weight, checks)

    def _score_images(
        self, y_true: Any, y_pred: Any, sample_weight: Any, checks: Checks
    ) -> tuple[Tensor, Tensor]:
        raw = self._read_prepared(y_true, y_pred, sample_weight, checks)
        return _with_weights(*self._similarity(raw, checks), raw.weighting.by_sample)


@register
class SSIM(SimilarityMetric):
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


@register
class MultiScaleSSIM(MultiScaleOptions, SimilarityMetric):
    """Multi-scale structural similarity, from 0 to 1, with the options of `SSIM`.

    The twin returns one value per image.

    Args:
        power_factors: An exponent for each scale, from the finest. Each scale halves the size.

    >>> ramp = np.arange(1024).reshape(1, 32, 32, 1) / 1024
    >>> float(kerasx.ms_ssim(ramp, ramp, power_factors=[0.5, 0.5])[0])
    1.0

    Wang, Simoncelli and Bovik, 2003.
    """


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


@execution.never_compile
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
    raw = metric._read_prepared(y_true, y_pred, sample_weight, checks)
    request = metric._request(raw.spatial_rank)._replace(as_map=True)
    (values,), (counted,) = checked_similarity(raw, request, checks)
    if counted is not None:
        values = ops.where(counted, values, math.nan)
    if (by_sample := raw.weighting.by_sample) is not None:
        values = ops.where(per_class(by_sample[:, None], values) > 0, values, math.nan)
    return checks.mark(with_channel_axis(values, metric.channel_axis))


ssim = metric_function(SSIM, "ssim")
ms_ssim = metric_function(MultiScaleSSIM, "ms_ssim")
psnr = metric_function(PSNR, "psnr")
area_error = metric_function(AreaError, "area_error")
