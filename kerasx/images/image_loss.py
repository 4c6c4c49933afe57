"""Losses between two signals, images or volumes."""

from typing import Any

from kerasx.core import parsers
from kerasx.core.arithmetic import mean_per_sample
from kerasx.core.checks import Checks
from kerasx.core.convert import keep
from kerasx.core.loss import Loss, LossFunction, Term
from kerasx.core.options import option, register
from kerasx.core.pixels import Images
from kerasx.core.weights import has_valid_position
from kerasx.images import pixel_losses as pixels
from kerasx.images import ssim_scores as ssim
from kerasx.images.area_integrals import AreaOptions
from kerasx.images.reader import ImageOptions
from kerasx.images.window_options import (
    MultiScaleOptions,
    SSIMOptions,
    WindowOptions,
    filter_sizes,
    window_shape,
)
from kerasx.kernels.ssim.local_statistics import CentredPair
from kerasx.runtime import Tensor, execution, ops


class ImageLoss(ImageOptions, Loss):
    """A loss per image. A subclass is one formula."""

    def _formula(self, images: Images) -> Tensor:
        """(samples,), and 0 for an image of which nothing counts."""
        raise NotImplementedError

    def _terms(self, y_true: Any, y_pred: Any, sample_weight: Any, checks: Checks) -> list[Term]:
        images = self._read(y_true, y_pred, sample_weight, checks)
        losses = self._formula(images)
        return [Term(losses, has_valid_position(images.valid, losses), images.sample_weights)]


class SimilarityLoss(SSIMOptions, ImageLoss):
    """One minus a score from the SSIM kernel, which reads the pixels itself."""

    def _terms(self, y_true: Any, y_pred: Any, sample_weight: Any, checks: Checks) -> list[Term]:
        raw = self._read_raw(y_true, y_pred, sample_weight, checks)
        scores, counted = self._similarity(raw, checks)
        valid, _, by_sample, _ = raw.weighting
        shares = None if valid is None else has_valid_position(valid, scores)
        return [Term(keep(1 - scores, counted), shares, by_sample)]


@register
class SSIMLoss(SimilarityLoss):
    """One minus the structural similarity of each image; see `SSIM`. Nothing is clipped.

    >>> ramp = np.arange(256).reshape(1, 16, 16, 1)
    >>> float(kerasx.ssim_loss(ramp, ramp, max_val=255))
    0.0
    """


@register
class MultiScaleSSIMLoss(MultiScaleOptions, SimilarityLoss):
    """One minus the multi-scale structural similarity of each image; see `MultiScaleSSIM`.

    Where a scale's term is negative the loss is flat at 1. The gradient there is that of the
    term itself, so that training recovers.

    >>> ramp = np.arange(1024).reshape(1, 32, 32, 1) / 1024
    >>> float(kerasx.ms_ssim_loss(ramp, ramp, power_factors=[0.5, 0.5]))
    0.0
    """


@register
class LocalCorrelationLoss(WindowOptions, ImageLoss):
    """One minus the mean squared correlation of the two images within a sliding window.

    It is the normalised cross-correlation of image registration, and ignores local brightness and
    contrast, sign included.

    Args:
        smooth: A window's variance counts as at least `smooth * max_val ** 2`, so that a flat
            window has correlation 0.

    >>> ramp = np.arange(256).reshape(1, 16, 16, 1) / 256
    >>> abs(round(float(kerasx.local_correlation_loss(ramp, 1 - ramp / 2)), 4))
    0.0

    Avants, Epstein, Grossman and Gee, 2008.
    """

    window: str = option("uniform", parser=window_shape)
    filter_size: Any = option(9, parser=filter_sizes)
    smooth: float = option(1e-6, parser=parsers.positive)

    def _formula(self, images: Images) -> Tensor:
        pair, window = CentredPair.of(images), self._window(images.spatial_rank)
        correlation = ssim.squared_correlation(pair, window, self.smooth * self.max_val**2)
        means, counted = pair.mean_over_windows(correlation, window)
        return keep(1 - ops.mean(means, axis=-1), counted)


@register
class CharbonnierLoss(ImageLoss):
    """The mean of `sqrt((y_true - y_pred) ** 2 + epsilon ** 2)`: an absolute error, smooth at 0.

    >>> black = np.zeros((1, 2, 2, 1))
    >>> round(float(kerasx.charbonnier_loss(black, black + 3, epsilon=4)), 4)
    5.0
    """

    epsilon: float = option(
        1e-3, parser=parsers.number("a number of at least 1e-18", lambda x: x >= 1e-18)
    )

    def _formula(self, images: Images) -> Tensor:
        errors = images.truth - images.prediction
        return mean_per_sample(ops.sqrt(errors * errors + self.epsilon**2), images.weights)


@register
class GradientDifferenceLoss(ImageLoss):
    """Penalises blur: `| |true step| - |predicted step| | ** alpha` between neighbouring pixels.

    It is the mean over pairs of neighbours and channels, summed over the spatial axes.

    >>> edge = np.array([[[0, 1], [0, 1]]])
    >>> float(kerasx.gradient_difference_loss(edge, edge / 4, channel_axis=None))
    0.75

    Mathieu, Couprie and LeCun, "Deep multi-scale video prediction beyond mean square error", 2016.
    """

    alpha: float = option(1.0, parser=parsers.positive)

    def _formula(self, images: Images) -> Tensor:
        return pixels.gradient_difference(images, self.alpha)


@register
class AreaErrorLoss(AreaOptions, ImageLoss):
    """The error between two images of one scene that differ in resolution or lattice.

    Neither is resampled: each cell is constant, and each pair of cells counts by the area that
    they share. Both need two spatial axes of static size.

    Args:
        kind: `"mae"`, `"mse"` or `"rmse"`: per image, over area and channels.
        true_grid: `"square"`, or `"hexagonal"` for pointy-top cells with odd rows shifted right.
        pred_grid: Likewise. At most one of the two is hexagonal.

    >>> round(float(kerasx.area_error_loss([[[0, 1]]], [[[0, 0, 1]]], channel_axis=None)), 4)
    0.1667
    """

    @execution.never_compile
    def __call__(self, y_true: Any, y_pred: Any, sample_weight: Any = None) -> Tensor:
        # NumPy works out the overlaps of the cells, which torch.compile cannot trace.
        return super().__call__(y_true, y_pred, sample_weight)

    def _formula(self, images: Images) -> Tensor:
        return self._area_error(images)[0]


ssim_loss = LossFunction(SSIMLoss, "ssim_loss")
ms_ssim_loss = LossFunction(MultiScaleSSIMLoss, "ms_ssim_loss")
local_correlation_loss = LossFunction(LocalCorrelationLoss, "local_correlation_loss")
charbonnier_loss = LossFunction(CharbonnierLoss, "charbonnier_loss")
gradient_difference_loss = LossFunction(GradientDifferenceLoss, "gradient_difference_loss")
area_error_loss = LossFunction(AreaErrorLoss, "area_error_loss")
