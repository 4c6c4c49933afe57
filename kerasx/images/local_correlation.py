"""The local correlation loss of image registration."""

from typing import Any

from kerasx.backend import Tensor, ops
from kerasx.base import parsers
from kerasx.base.function_forms import as_function
from kerasx.base.options import option, register
from kerasx.base.tensors import keep
from kerasx.images.image_loss import ImageLoss
from kerasx.images.window_options import WindowOptions
from kerasx.inputs.pixels import Images
from kerasx.kernels.ssim.contract import Window
from kerasx.kernels.ssim.local_statistics import CentredPair
from kerasx.kernels.ssim.windows import centres


@register
class LocalCorrelationLoss(WindowOptions, ImageLoss):
    """One minus the mean squared correlation of the two images within a sliding window.

    It is the normalised cross-correlation of image registration, and ignores local brightness and
    contrast, sign included.

    Examples:
        >>> ramp = np.arange(256).reshape(1, 16, 16, 1) / 256
        >>> abs(round(float(kerasx.local_correlation_loss(ramp, 1 - ramp / 2)), 4))
        0.0

    References:
        Avants, Epstein, Grossman and Gee, 2008.
    """

    window: str = option("uniform")
    filter_size: Any = option(9)
    smooth: float = option(
        1e-6,
        doc="A window's variance counts as at least `smooth * max_val ** 2`, so that a flat "
        "window has correlation 0.",
        parser=parsers.positive,
    )

    def _scored_positions(self, images: Images) -> Tensor | None:
        if images.valid is None:
            return None
        rank = images.spatial_rank
        return centres(images.valid, range(1, rank + 1), self._window(rank))

    def _formula(self, images: Images) -> Tensor:
        pair, window = CentredPair.of(images), self._window(images.spatial_rank)
        correlation = squared_correlation(pair, window, self.smooth * self._range**2)
        means, counted = pair.mean_over_windows(correlation, window)
        return keep(1 - ops.mean(means, axis=-1), counted)


local_correlation_loss = as_function(LocalCorrelationLoss)


def squared_correlation(pair: CentredPair, window: Window, least_variance: float) -> Tensor:
    """In each window, `covariance ** 2 / (variance * variance)`."""
    factor = pair.renormalization(window)

    def mean(x: Tensor) -> Tensor:
        sums = pair.planes.window_means(x, window)
        return sums if factor is None else sums * factor

    def variance(x: Tensor, local_mean: Tensor) -> Tensor:
        spread = mean(x * x) - local_mean * local_mean
        return ops.where(spread < least_variance, least_variance, spread)

    true_mean, predicted_mean = mean(pair.truth), mean(pair.prediction)
    covariance = mean(pair.truth * pair.prediction) - true_mean * predicted_mean
    return (covariance / variance(pair.truth, true_mean)) * (
        covariance / variance(pair.prediction, predicted_mean)
    )
