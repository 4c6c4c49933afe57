"""The options that the SSIM losses and metrics share, and the scores that follow from them."""

import math
from typing import Any

from kerasx.backend import Tensor
from kerasx.base import parsers
from kerasx.base.options import option
from kerasx.checks import Checks
from kerasx.images.ssim_scores import checked_similarity, multi_scale_ssim, single_scale_ssim
from kerasx.images.window_options import WindowOptions
from kerasx.inputs.pixels import RawImages
from kerasx.kernels.ssim import WindowRequest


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
