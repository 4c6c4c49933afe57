"""Turns the SSIM kernel's results into one score per image, on one scale or several."""

from collections.abc import Sequence

from kerasx.backend import Tensor, ops
from kerasx.base.arithmetic import power
from kerasx.base.tensors import keep
from kerasx.checks import Checks
from kerasx.inputs.pixels import RawImages, check_pixels
from kerasx.kernels.ssim import Similarity, WindowRequest, similarity


def checked_similarity(raw: RawImages, request: WindowRequest, checks: Checks) -> Similarity:
    """Runs the kernel, and then the checks of the pixels that it has read."""
    result, extremes = similarity(raw, request)
    check_pixels(extremes, raw, checks)
    return result._replace(values=checks.enforce(result.values))


def single_scale_ssim(scales: Similarity) -> Tensor:
    """Each image's SSIM, as the mean over its channels."""
    return ops.mean(scales.values[0], axis=-1)


def multi_scale_ssim(scales: Similarity, exponents: Sequence[float]) -> Tensor:
    """Each image's MS-SSIM. A negative term makes its channel's score 0, but keeps a gradient."""
    product, shortfall = 1.0, 0.0
    for term, has_windows, exponent in zip(*scales, exponents, strict=True):
        if has_windows is not None:
            # On a coarse scale a region near the border may hold no window's centre.
            term = ops.where(has_windows[:, None], term, 1.0)
        product = product * power(keep(term, term > 0), exponent)
        shortfall = shortfall + exponent * keep(term, term <= 0)
    # With a term at or below 0 the product has no gradient, and training would be stuck. So the
    # gradient of those terms is added, without their value.
    return ops.mean(product + (shortfall - ops.stop_gradient(shortfall)), axis=-1)
