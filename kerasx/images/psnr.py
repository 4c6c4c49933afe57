"""The peak signal-to-noise ratio."""

import functools
import math

from kerasx.backend import Tensor, ops
from kerasx.base import parsers
from kerasx.base.arithmetic import mean_per_sample
from kerasx.base.function_forms import as_function
from kerasx.base.options import option, register
from kerasx.images.restoration import RestorationMetric
from kerasx.inputs.pixels import Images
from kerasx.inputs.weights import has_valid_position

max_psnr_option = functools.partial(
    option,
    100.0,
    doc="The highest score in decibels. Identical images get this instead of infinity.",
    parser=parsers.positive,
)


def peak_signal_to_noise(mean_square: Tensor, max_val: float, max_psnr: float) -> Tensor:
    decibels = 20 * math.log10(max_val) - 10 * ops.log10(mean_square)
    return ops.minimum(decibels, max_psnr)


@register
class PSNR(RestorationMetric):
    """The peak signal-to-noise ratio of each image, `10 log10(max_val ** 2 / mse)`, in decibels.

    Examples:
        >>> round(float(kerasx.psnr(np.zeros((1, 2, 2, 1)), np.full((1, 2, 2, 1), 0.1))[0]), 3)
        20.0
    """

    max_psnr: float = max_psnr_option()

    def _formula(self, images: Images) -> tuple[Tensor, Tensor | None]:
        errors = images.truth - images.prediction
        mean_square = mean_per_sample(errors * errors, images.weights)
        counted = None
        if images.weights is not None:
            counted = has_valid_position(images.weights > 0, mean_square) > 0
        return peak_signal_to_noise(mean_square, self._range, self.max_psnr), counted


psnr = as_function(PSNR)
