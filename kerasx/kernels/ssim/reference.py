"""SSIM by Wang's formula. `torch.compile` fuses this form."""

from kerasx.backend import Tensor, ops
from kerasx.base.arithmetic import ratio, sum_positions
from kerasx.base.tensors import cast, dtype_of, with_position_axes
from kerasx.inputs.pixels import PixelExtremes, RawImages, clean_images
from kerasx.kernels.ssim.contract import Similarity, Window, WindowRequest
from kerasx.kernels.ssim.windows import centres, halve, shifted_sum


def run(raw: RawImages, request: WindowRequest) -> tuple[Similarity, PixelExtremes]:
    images, extremes = clean_images(raw)
    window, axes = request.window, range(1, 1 + images.spatial_rank)
    weights = ops.ones_like(images.truth[..., :1]) if images.weights is None else images.weights
    pair = [images.truth, images.prediction]
    # A variance taken far from 0 is mostly rounding error, so subtract each plane's mean first.
    levels = [with_position_axes(ops.stop_gradient(_mean(x, _inside(weights))), x) for x in pair]
    pair = [(x - level) * _inside(weights) for x, level in zip(pair, levels, strict=True)]
    values, counted = [], []
    for scale in range(request.scales):
        if scale:
            share = halve(_inside(weights), axes, window)
            pair = [ratio(halve(x, axes, window), share) for x in pair]
            weights = halve(weights, axes, window)
        luminance, structure = _luminance_and_structure(pair, levels, _inside(weights), request)
        by_window = luminance * structure if scale == request.scales - 1 else structure
        window_weights = centres(weights, axes, window)
        if request.as_map:
            return Similarity((by_window,), (window_weights > 0,)), extremes
        values.append(_mean(by_window, window_weights))
        counted.append(sum_positions(window_weights)[:, 0] > 0)
    return Similarity(tuple(values), tuple(counted)), extremes


def _luminance_and_structure(
    pair: list[Tensor], levels: list[Tensor], inside: Tensor, request: WindowRequest
) -> tuple[Tensor, Tensor]:
    """Both are written as `1 - difference / total`, so that equal images give exactly 1."""
    coverage = _filter(inside, request.window)

    def mean(x: Tensor) -> Tensor:
        return ratio(_filter(x, request.window), coverage)

    def variance(x: Tensor) -> Tensor:
        return mean(x * x) - mean(x) ** 2

    x, y = pair
    x_mean, y_mean = mean(x) + levels[0], mean(y) + levels[1]
    luminance = 1 - (x_mean - y_mean) ** 2 / (x_mean**2 + y_mean**2 + request.c1)
    structure = 1 - variance(x - y) / (variance(x) + variance(y) + request.c2)
    return luminance, structure


def _filter(x: Tensor, window: Window) -> Tensor:
    for axis, taps in enumerate(window, 1):
        x = shifted_sum(x, taps, axis)
    return x


def _inside(weights: Tensor) -> Tensor:
    return cast(weights > 0, dtype_of(weights))


def _mean(x: Tensor, weights: Tensor) -> Tensor:
    return ratio(sum_positions(x, weights), sum_positions(weights))
