"""SSIM and multi-scale SSIM as losses."""

from typing import Any

from kerasx.base.function_forms import as_function
from kerasx.base.loss import Term
from kerasx.base.options import register
from kerasx.base.tensors import cast, dtype_of, keep
from kerasx.checks import Checks
from kerasx.images.image_loss import ImageLoss
from kerasx.images.ssim_options import MultiScaleOptions, SSIMOptions


class SimilarityLoss(SSIMOptions, ImageLoss):
    """One minus a score from the SSIM kernel, which reads the pixels itself."""

    def terms(self, y_true: Any, y_pred: Any, sample_weight: Any, checks: Checks) -> list[Term]:
        raw = self._read_raw(y_true, y_pred, sample_weight, checks)
        scores, counted = self._similarity(raw, checks)
        shares = None if counted is None else cast(counted, dtype_of(scores))
        return [Term(keep(1 - scores, counted), shares, raw.weighting.by_sample)]


@register
class SSIMLoss(SimilarityLoss):
    """One minus the structural similarity of each image; see `SSIM`. Nothing is clipped.

    Examples:
        >>> ramp = np.arange(256).reshape(1, 16, 16, 1)
        >>> float(kerasx.ssim_loss(ramp, ramp, max_val=255))
        0.0

    References:
        Wang, Bovik, Sheikh and Simoncelli, 2004.
    """


@register
class MultiScaleSSIMLoss(MultiScaleOptions, SimilarityLoss):
    """One minus the multi-scale structural similarity of each image; see `MultiScaleSSIM`.

    Where a scale's term is negative the loss is flat at 1. The gradient there is that of the
    term itself, so that training recovers.

    Examples:
        >>> ramp = np.arange(1024).reshape(1, 32, 32, 1) / 1024
        >>> float(kerasx.ms_ssim_loss(ramp, ramp, power_factors=[0.5, 0.5]))
        0.0

    References:
        Wang, Simoncelli and Bovik, 2003.
    """

    _default_name = "ms_ssim_loss"


ssim_loss = as_function(SSIMLoss)
ms_ssim_loss = as_function(MultiScaleSSIMLoss)
