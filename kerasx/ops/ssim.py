"""Structural similarity, on one scale and on several.

It works on the sum s and the difference d of the two images, where Wang's two factors are

    luminance = 1 - 2 mean(d)^2 / (mean(s)^2 + mean(d)^2 + 2 c1)
    structure = 1 - 2 var(d) / (var(s) + var(d) + 2 c2)

That takes four filtered maps, and three for a gradient. Rounding errors shrink with the
difference, so equal images score exactly 1.
"""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

from keras import ops

from kerasx.backend import Tensor, backend
from kerasx.ops.local_statistics import CentredPair
from kerasx.ops.planes import Planes, Window
from kerasx.ops.sums import power
from kerasx.tensors.convert import keep


class Settings(NamedTuple):
    window: Window
    c1: float
    c2: float


def similarity_map(pair: CentredPair, settings: Settings, *, with_luminance: bool = True) -> Tensor:
    """The value of each window, in the pair's layout."""
    constants = [pair.true_mean + pair.predicted_mean, pair.true_mean - pair.predicted_mean]
    factor = pair.renormalization(settings.window)
    return backend.with_gradient(
        *_kernel(pair.planes, settings, with_luminance),
        pair.truth,
        pair.prediction,
        constants=constants if factor is None else [*constants, factor],
    )[0]


def _add_into(temporary: Tensor, *terms: Tensor) -> Tensor:
    """On torch, `+=` and its like work in place, which spares fresh memory."""
    for term in terms:
        temporary += term
    return temporary


def _closeness(difference: Tensor, total: Tensor) -> Tensor:
    """`1 - 2 * difference / total`."""
    share = difference / total
    share *= -2
    return _add_into(share, 1)


@functools.lru_cache(maxsize=64)
def _kernel(planes: Planes, settings: Settings, with_luminance: bool) -> tuple[Any, Any]:
    """Cached, so that JAX sees the same functions again and compiles them once."""
    window, c1, c2 = settings

    def forward(
        truth: Tensor, prediction: Tensor, s_offset: Tensor, d_offset: Tensor, factor: Tensor = None
    ) -> Any:
        def mean(x: Tensor) -> Tensor:
            sums = planes.filter(x, window)
            return sums if factor is None else sums * factor

        s, d = truth + prediction, truth - prediction
        s_mean, d_mean = mean(s), mean(d)
        d_variance = backend.less_product(mean(d * d), d_mean, d_mean)
        spread = backend.less_product(mean(s * s), s_mean, s_mean)
        spread = _add_into(spread, d_variance, 2 * c2)
        structure = _closeness(d_variance, spread)
        common = truth, s, d, s_mean, d_mean, spread, structure, factor
        if not with_luminance:
            # A copy: an output that is also saved would keep torch's graph alive.
            return (structure + 0,), (common, None)
        s_level, d_level = s_mean + s_offset, d_mean + d_offset
        d_square = d_level * d_level
        brightness = _add_into(s_level * s_level, d_square, 2 * c1)
        luminance = _closeness(d_square, brightness)
        return (luminance * structure,), (common, (s_level, d_level, brightness, luminance))

    def backward(saved: Any, upstream: Tensor) -> Any:
        (truth, s, d, s_mean, d_mean, spread, structure, factor), levels = saved
        # `of_s` is the gradient for the window mean of s, and `of_s_square` twice that for s * s.
        upstream = 2 * (upstream if factor is None else upstream * factor)
        per_spread = upstream / spread
        if levels:
            s_level, d_level, brightness, luminance = levels
            per_spread *= luminance
        of_s_square = backend.less_product(per_spread, per_spread, structure)
        of_d_square = _add_into(per_spread * -2, of_s_square)
        if levels:
            per_brightness = upstream / brightness
            per_brightness *= structure
            of_s = backend.less_product(per_brightness, per_brightness, luminance)
            of_d = _add_into(per_brightness * -2, of_s)
            of_s *= s_level
            of_d *= d_level
            of_s = backend.less_product(of_s, of_s_square, s_mean)
            of_d = backend.less_product(of_d, of_d_square, d_mean)
        else:
            of_s, of_d = -of_s_square * s_mean, -of_d_square * d_mean

        def spread_back(x: Tensor) -> Tensor:
            return planes.filter(x, window, adjoint=True)

        through_s, through_d = s * spread_back(of_s_square), d * spread_back(of_d_square)
        of_truth = None
        if backend.needs_gradient(truth):
            of_truth = _add_into(spread_back(of_s + of_d), through_s, through_d)
        of_prediction = _add_into(spread_back(of_s - of_d), through_s)
        of_prediction -= through_d
        return of_truth, of_prediction

    return forward, backward


def ssim(pair: CentredPair, settings: Settings) -> tuple[Tensor, Tensor | None]:
    """Per image, and whether any of its windows counted."""
    means, counted = pair.mean_over_windows(similarity_map(pair, settings), settings.window)
    return ops.mean(means, axis=-1), counted


def multi_scale_ssim(
    pair: CentredPair, settings: Settings, exponents: Sequence[float]
) -> tuple[Tensor, Tensor | None]:
    """As `ssim`. A negative term makes its channel's score 0, but keeps a gradient."""
    product, shortfall, counted = 1.0, 0.0, None
    for scale, exponent in enumerate(exponents):
        pair = pair.halved(settings.window) if scale else pair
        values = similarity_map(pair, settings, with_luminance=scale == len(exponents) - 1)
        term, has_windows = pair.mean_over_windows(values, settings.window)
        if has_windows is not None:
            # On a coarse scale a region near the border may hold no window's centre.
            term = ops.where(has_windows[:, None], term, 1.0)
        counted = counted if scale else has_windows
        product = product * power(keep(term, term > 0), exponent)
        shortfall = shortfall + exponent * keep(term, term <= 0)
    # The product is flat there, and training would be stuck. This adds 0, with a slope.
    return ops.mean(product + (shortfall - ops.stop_gradient(shortfall)), axis=-1), counted
