"""SSIM by separable filters over whole images, with a hand-written gradient.

It works on the sum s and the difference d of the two images, where Wang's two factors are

    luminance = 1 - 2 mean(d)^2 / (mean(s)^2 + mean(d)^2 + 2 c1)
    structure = 1 - 2 var(d) / (var(s) + var(d) + 2 c2)

That takes four filtered maps, and three for a gradient. Rounding errors shrink with the
difference, so equal images score exactly 1.
"""

import functools
from typing import Any

from kerasx.backend import BACKEND, Tensor, backend
from kerasx.inputs.pixels import PixelExtremes, RawImages, clean_images
from kerasx.kernels.ssim.contract import Similarity, Window, WindowRequest
from kerasx.kernels.ssim.filters import subtract_product
from kerasx.kernels.ssim.local_statistics import CentredPair
from kerasx.kernels.ssim.planes import Planes
from kerasx.kernels.ssim.windows import centres


def supports(raw: RawImages, request: WindowRequest) -> bool:
    # torch.compile derives its own gradient, and does so better from the reference.
    return BACKEND != "torch" or not backend.is_fused()


def run(raw: RawImages, request: WindowRequest) -> tuple[Similarity, PixelExtremes]:
    images, extremes = clean_images(raw)
    pair, window = CentredPair.of(images), request.window
    if request.as_map:
        counted = None
        if images.weights is not None:
            counted = centres(images.weights, range(1, 1 + images.spatial_rank), window) > 0
        return Similarity(
            (pair.planes.unfold(_by_window(pair, request, True)),), (counted,)
        ), extremes
    by_scale = []
    for scale in range(request.scales):
        pair = pair.halved(window) if scale else pair
        values = _by_window(pair, request, with_luminance=scale == request.scales - 1)
        by_scale.append(pair.mean_over_windows(values, window))
    return Similarity(*zip(*by_scale, strict=True)), extremes


def _by_window(pair: CentredPair, request: WindowRequest, with_luminance: bool) -> Tensor:
    """The value of each window, in the pair's layout."""
    constants = [pair.true_mean + pair.predicted_mean, pair.true_mean - pair.predicted_mean]
    factor = pair.renormalization(request.window)
    return backend.with_gradient(
        *_passes(pair.planes, request.window, request.c1, request.c2, with_luminance),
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
def _passes(
    planes: Planes, window: Window, c1: float, c2: float, with_luminance: bool
) -> tuple[Any, Any]:
    """Forward and backward. They are cached, so that JAX compiles them once."""

    def forward(
        truth: Tensor, prediction: Tensor, s_offset: Tensor, d_offset: Tensor, factor: Tensor = None
    ) -> Any:
        def mean(x: Tensor) -> Tensor:
            sums = planes.filter(x, window)
            return sums if factor is None else sums * factor

        s, d = truth + prediction, truth - prediction
        s_mean, d_mean = mean(s), mean(d)
        d_variance = subtract_product(mean(d * d), d_mean, d_mean)
        spread = subtract_product(mean(s * s), s_mean, s_mean)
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
        of_s_square = subtract_product(per_spread, per_spread, structure)
        of_d_square = _add_into(per_spread * -2, of_s_square)
        if levels:
            per_brightness = upstream / brightness
            per_brightness *= structure
            of_s = subtract_product(per_brightness, per_brightness, luminance)
            of_d = _add_into(per_brightness * -2, of_s)
            of_s *= s_level
            of_d *= d_level
            of_s = subtract_product(of_s, of_s_square, s_mean)
            of_d = subtract_product(of_d, of_d_square, d_mean)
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
