"""SSIM and multi-scale SSIM as metrics, and the map of SSIM."""

import math
from typing import Any

from kerasx.backend import Tensor, backend, ops
from kerasx.base.function_forms import as_function
from kerasx.base.options import register
from kerasx.base.tensors import with_position_axes
from kerasx.checks import Checks
from kerasx.images.image_metric import with_image_weights
from kerasx.images.restoration import RestorationMetric
from kerasx.images.ssim_options import MultiScaleOptions, SSIMOptions, checked_similarity
from kerasx.inputs.images import with_channel_axis
from kerasx.inputs.pixels import RawImages


class SimilarityMetric(SSIMOptions, RestorationMetric):
    """A score from the SSIM kernel, which reads the pixels itself unless they need preparing."""

    def _read_prepared(
        self, y_true: Any, y_pred: Any, sample_weight: Any, checks: Checks
    ) -> RawImages:
        if self.quantize or self.clip or self.crop_border or self.luma:
            return self._read(y_true, y_pred, sample_weight, checks).as_raw()
        return self._read_raw(y_true, y_pred, sample_weight, checks)

    def _score_images(
        self, y_true: Any, y_pred: Any, sample_weight: Any, checks: Checks
    ) -> tuple[Tensor, Tensor]:
        raw = self._read_prepared(y_true, y_pred, sample_weight, checks)
        return with_image_weights(*self._similarity(raw, checks), raw.weighting.by_sample)


@register
class SSIM(SimilarityMetric):
    """The structural similarity of each image, from -1 to 1: the mean over windows and channels.

    Only windows that fit count, so each side must be at least `filter_size`. With weights per
    pixel, a window counts with the weight of its centre, and its means and variances are over the
    pixels that count. A prediction that is not finite makes all values of its batch NaN.

    Any dtype is read as float32, which holds integers up to 2^24. To keep the digits of bright,
    flat images, each image's mean is subtracted first, and the variances are those of the sum and
    the difference of the two images. On an accelerator the filters are plain multiplications and
    additions, so reduced-precision matrix units play no part.

    Examples:
        >>> y, x = np.indices((16, 16))
        >>> image = ((3 * y + 5 * x) % 16 / 15)[None, ..., None]
        >>> round(float(kerasx.ssim(image, image**2)[0]), 4)
        0.9001

    References:
        Wang, Bovik, Sheikh and Simoncelli, 2004.
    """


@register
class MultiScaleSSIM(MultiScaleOptions, SimilarityMetric):
    """Multi-scale structural similarity, from 0 to 1: SSIM's terms, over several scales.

    Each side must be at least `(filter_size - 1) * 2 ** (scales - 1) + 1`, which is 161 by default.
    Odd sides are padded symmetrically before they are halved, and an axis whose window is 1 is not
    halved. A negative term makes its channel's score 0.

    With weights per pixel, coarser scales average the pixels that count, and a scale on which no
    window is left drops out.

    Examples:
        >>> ramp = np.arange(1024).reshape(1, 32, 32, 1) / 1024
        >>> float(kerasx.ms_ssim(ramp, ramp, power_factors=[0.5, 0.5])[0])
        1.0

    References:
        Wang, Simoncelli and Bovik, 2003.
    """

    _default_name = "ms_ssim"


@backend.never_compile
def ssim_map(y_true: Any, y_pred: Any, sample_weight: Any = None, **options: Any) -> Tensor:
    """The structural similarity of each window and channel.

    Args:
        y_true: Signals, images or volumes, `(batch, ..., channels)`.
        y_pred: In the same shape.
        sample_weight: None, one weight per image, or one per pixel.
        **options: Those of `SSIM`.

    Returns:
        A tensor with the axes of `y_pred`. Each spatial one is shorter by the window's size minus
        1. A window whose centre has no weight is NaN.

    Examples:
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
        values = ops.where(with_position_axes(by_sample[:, None], values) > 0, values, math.nan)
    return checks.mark(with_channel_axis(values, metric.channel_axis))


ssim = as_function(SSIM)
ms_ssim = as_function(MultiScaleSSIM)
