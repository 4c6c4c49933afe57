"""SSIM by separable filters over whole images, with a hand-written gradient.

It works on the sum s and the difference d of the two images, where Wang's two factors are

    luminance = 1 - 2 mean(d)^2 / (mean(s)^2 + mean(d)^2 + 2 c1)
    structure = 1 - 2 var(d) / (var(s) + var(d) + 2 c2)

That takes four filtered maps, and three for a gradient. Rounding errors shrink with the
difference, so equal images score exactly 1.
"""

import functools
import math
from typing import Any

from kerasx.backend import BACKEND, Tensor, backend, ops
from kerasx.base.tensors import keep, shifted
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
        *passes(pair.planes, request.window, request.c1, request.c2, with_luminance),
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


def _sum_and_difference(
    truth: Tensor, prediction: Tensor, true_mean: Tensor, mean: Tensor
) -> tuple[Tensor, Tensor]:
    truth, prediction = truth - true_mean, prediction - mean
    return truth + prediction, truth - prediction


def _moments_tap_by_tap(
    planes: Planes, window: Window, truth: Tensor, prediction: Tensor, *means: Tensor
) -> list[Tensor]:
    """The window means of s, d and their squares. Each tap makes its own, so XLA stores none."""
    taps, axis, totals = window[0], planes.axes[0], [0.0] * 4
    for at, tap in enumerate(taps):
        s, d = _sum_and_difference(
            *(shifted(x, axis, at, len(taps)) for x in (truth, prediction)), *means
        )
        totals = [total + tap * x for total, x in zip(totals, (s, d, s * s, d * d), strict=True)]
    return [planes.filter(x, ((1.0,), *window[1:])) for x in ops.barrier(totals)]


@functools.lru_cache(maxsize=64)
def passes(
    planes: Planes,
    window: Window,
    c1: float,
    c2: float,
    with_luminance: bool,
    centres_itself: bool = False,
) -> tuple[Any, Any]:
    """Forward and backward. They are cached, so that JAX compiles them once.

    The last constants are the two images' levels if it `centres_itself`, or else any factor that
    turns a window's sum into its mean.
    """

    def forward(
        truth: Tensor, prediction: Tensor, s_offset: Tensor, d_offset: Tensor, *others: Tensor
    ) -> Any:
        factor = None if centres_itself or not others else others[0]
        if centres_itself:
            pair = truth, prediction, *others
            moments = _moments_tap_by_tap(planes, window, *pair)
        else:
            pair = s, d = truth + prediction, truth - prediction
            moments = [planes.filter(x, window) for x in (s, d)]
            moments += [planes.filter(x * x, window) for x in (s, d)]
        s_mean, d_mean, s_square, d_square = (x if factor is None else x * factor for x in moments)
        d_variance = subtract_product(d_square, d_mean, d_mean)
        spread = subtract_product(s_square, s_mean, s_mean)
        spread = _add_into(spread, d_variance, 2 * c2)
        structure = _closeness(d_variance, spread)
        common = truth, pair, s_mean, d_mean, spread, structure, factor
        if not with_luminance:
            # A copy: an output that is also saved would keep torch's graph alive.
            return (structure + 0,), (common, None)
        s_level, d_level = s_mean + s_offset, d_mean + d_offset
        d_square = d_level * d_level
        brightness = _add_into(s_level * s_level, d_square, 2 * c1)
        luminance = _closeness(d_square, brightness)
        return (luminance * structure,), (common, (s_level, d_level, brightness, luminance))

    def backward(saved: Any, upstream: Tensor) -> Any:
        (truth, pair, s_mean, d_mean, spread, structure, factor), levels = saved
        s, d = _sum_and_difference(*ops.barrier(pair)) if centres_itself else pair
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
        if centres_itself:
            # The truth has not been cleaned, and after its failed check no NaN may come back.
            of_prediction = keep(of_prediction, abs(pair[2]) < math.inf)
        return of_truth, of_prediction

    return forward, backward
