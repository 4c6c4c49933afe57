"""The options that the windowed losses and metrics share."""

from typing import Any

from kerasx.base import parsers
from kerasx.base.options import option
from kerasx.checks import Checks
from kerasx.images.pixel_ranges import RangeOptions
from kerasx.kernels.ssim import Window
from kerasx.kernels.ssim.windows import make_window

filter_sizes = parsers.one_or_several(parsers.integer(1))
window_shape = parsers.one_of("gaussian", "uniform")


class WindowOptions(RangeOptions):
    window: str = option("gaussian", doc='`"gaussian"` or `"uniform"`.', parser=window_shape)
    filter_size: Any = option(
        11, doc="The window's size: one number, or one per spatial axis.", parser=filter_sizes
    )
    filter_sigma: Any = option(
        1.5,
        doc="The Gaussian's standard deviation: one number, or one per spatial axis.",
        parser=parsers.one_or_several(parsers.positive),
    )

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
            "as (1, 11, 11) for a thin volume. If the channels come first, pass channel_axis=1; if "
            "last, channel_axis=-1."
        )
