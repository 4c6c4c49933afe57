"""The options that the windowed losses and metrics share."""

import math
from typing import Any

from kerasx.core import parsers
from kerasx.core.checks import Checks
from kerasx.core.options import option
from kerasx.core.pixels import RawImages
from kerasx.images import ssim_scores as ssim
from kerasx.images.reader import RangeOptions
from kerasx.kernels.ssim import Request, Window
from kerasx.kernels.ssim.windows import make_window
from kerasx.runtime import Tensor

filter_sizes = parsers.one_or_several(parsers.integer(1))
window_shape = parsers.one_of("gaussian", "uniform")


class WindowOptions(RangeOptions):
    window: str = option("gaussian", parser=window_shape)
    filter_size: Any = option(11, parser=filter_sizes)
    filter_sigma: Any = option(1.5, parser=parsers.one_or_several(parsers.positive))

    def _per_axis(self, name: str, spatial_rank: int) -> tuple[Any, ...]:
        value = getattr(self, name)
        if not isinstance(value, tuple):
            return (value,) * spatial_rank
        if len(value) != spatial_rank:
            raise Checks(self._owner).error(
                f"{name} has {len(value)} values, but the images have {spatial_rank} spatial axes."
            )
        return value

    def _window(self, spatial_rank: int) -> Window:
        sigmas = self._per_axis("filter_sigma", spatial_rank) if self.window == "gaussian" else None
        return make_window(self._per_axis("filter_size", spatial_rank), sigmas)

    def _least_sizes(self, spatial_rank: int) -> tuple[tuple[int, ...], str]:
        return self._per_axis("filter_size", spatial_rank), (
            "Use larger images or a lower filter_size, which may have one size per axis, such "
            "as (1, 11, 11) for a thin volume. If the channels come first, pass channel_axis=1."
        )


class SSIMOptions(WindowOptions):
    k1: float = option(0.01, parser=parsers.positive)
    k2: float = option(0.03, parser=parsers.positive)
    sample_covariance: bool = option(False, parser=parsers.flag)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.sample_covariance and max(parsers.as_tuple(self.filter_size)) == 1:
            raise ValueError(f"{self._owner}: sample_covariance needs a filter_size above 1.")

    def _request(self, spatial_rank: int) -> Request:
        window = self._window(spatial_rank)
        c1, c2 = (self.k1 * self.max_val) ** 2, (self.k2 * self.max_val) ** 2
        if self.sample_covariance:
            # Shrinking c2 has the effect of enlarging all variances.
            c2 *= 1 - 1 / math.prod([len(taps) for taps in window])
        return Request(window, c1, c2)

    def _similarity(self, raw: RawImages, checks: Checks) -> tuple[Tensor, Tensor | None]:
        """Per image, and whether any of its windows counted: None if that is so for all."""
        scales = ssim.checked_similarity(raw, self._request(raw.spatial_rank), checks)
        return ssim.ssim(scales), scales.counted[0]


class MultiScaleOptions(SSIMOptions):
    power_factors: Any = option(
        (0.0448, 0.2856, 0.3001, 0.2363, 0.1333), parser=parsers.sequence(parsers.non_negative)
    )

    def _least_sizes(self, spatial_rank: int) -> tuple[tuple[int, ...], str]:
        scales = len(self.power_factors)
        sizes, remedy = super()._least_sizes(spatial_rank)
        least = tuple((size - 1) * 2 ** (scales - 1) + 1 for size in sizes)
        return least, f"That is for {scales} scales, and fewer power_factors need less. {remedy}"

    def _similarity(self, raw: RawImages, checks: Checks) -> tuple[Tensor, Tensor | None]:
        request = self._request(raw.spatial_rank)._replace(scales=len(self.power_factors))
        scales = ssim.checked_similarity(raw, request, checks)
        return ssim.multi_scale_ssim(scales, self.power_factors), scales.counted[0]
