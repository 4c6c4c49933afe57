"""The options of SSIM and MS-SSIM, and each image's score from the kernel's means."""

import math
from collections.abc import Sequence
from typing import Any

from kerasx.backend import Tensor, ops
from kerasx.base import parsers
from kerasx.base.arithmetic import power
from kerasx.base.options import option
from kerasx.base.tensors import keep
from kerasx.checks import Checks
from kerasx.images.window_options import WindowOptions
from kerasx.inputs.pixels import RawImages, check_pixels
from kerasx.kernels.ssim import Similarity, WindowRequest, similarity


class SSIMOptions(WindowOptions):
    k1: float = option(
        0.01,
        doc="`(k1 * max_val) ** 2` stabilizes the luminance term in dark windows.",
        parser=parsers.positive,
    )
    k2: float = option(
        0.03,
        doc="`(k2 * max_val) ** 2` stabilizes the structure term in flat windows.",
        parser=parsers.positive,
    )
    sample_covariance: bool = option(
        False,
        doc="Scale the variances by n / (n - 1), as scikit-image does by default.",
        parser=parsers.flag,
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.sample_covariance and max(parsers.as_tuple(self.filter_size)) == 1:
            raise ValueError(f"{self._owner}: sample_covariance needs a filter_size above 1.")

    def _request(self, spatial_rank: int) -> WindowRequest:
        window = self._window(spatial_rank)
        c1, c2 = (self.k1 * self._range) ** 2, (self.k2 * self._range) ** 2
        if self.sample_covariance:
            # Shrinking c2 has the effect of enlarging all variances.
            c2 *= 1 - 1 / math.prod([len(taps) for taps in window])
        return WindowRequest(window, c1, c2)

    def _similarity(self, raw: RawImages, checks: Checks) -> tuple[Tensor, Tensor | None]:
        """Each image's score, and whether any of its windows counted (None if so for all)."""
        scales = checked_similarity(raw, self._request(raw.spatial_rank), checks)
        return single_scale_ssim(scales), scales.counted[0]


class MultiScaleOptions(SSIMOptions):
    power_factors: Any = option(
        (0.0448, 0.2856, 0.3001, 0.2363, 0.1333),
        doc="An exponent for each scale, from the finest. Each scale halves the size.",
        parser=parsers.sequence(parsers.non_negative),
    )

    def _least_sizes(self, spatial_rank: int) -> tuple[tuple[int, ...], str]:
        scales = len(self.power_factors)
        sizes, remedy = super()._least_sizes(spatial_rank)
        least = tuple((size - 1) * 2 ** (scales - 1) + 1 for size in sizes)
        return least, f"That is for {scales} scales, and fewer power_factors need less. {remedy}"

    def _similarity(self, raw: RawImages, checks: Checks) -> tuple[Tensor, Tensor | None]:
        request = self._request(raw.spatial_rank)._replace(scales=len(self.power_factors))
        scales = checked_similarity(raw, request, checks)
        return multi_scale_ssim(scales, self.power_factors), scales.counted[0]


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
