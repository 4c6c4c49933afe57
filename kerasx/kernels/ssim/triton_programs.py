"""The Triton programs of 2-D SSIM, on the sum s and difference d of the images as in `separable`.

A thread owns one column of one channel, and walks down a strip of rows. The horizontal filter is
one load per tap, which the cache serves; the vertical one works on the last rows, in registers.
Every variance is taken around the window's own centre, so no image is too bright or too flat.
"""

import dataclasses

import triton
import triton.language as tl

from kerasx.kernels.triton_sizes import revealed

LANES = tl.constexpr(128)  # one per thread of four warps
STRIP = tl.constexpr(64)
# Places in the tuple from `_opened`.
_TRUE_STRIDES, _STRIDES = tl.constexpr(1), tl.constexpr(3)
_HEIGHT, _WIDTH = tl.constexpr(6), tl.constexpr(7)


@dataclasses.dataclass(frozen=True)
class Form:
    """All that is known when a kernel is compiled."""

    channels: int
    # Each image's stride along a row. As constants, they spare a pointer's registers for each tap.
    steps: tuple[int, int]
    down: tuple[float, ...]  # the window's taps
    across: tuple[float, ...]
    with_luminance: bool
    has_weights: bool  # by sample; a weight of 0 hides what lies there
    with_slopes: bool  # whether a backward pass may follow


@triton.jit
def _revealed_all(sizes):
    found = ()
    for at in tl.static_range(len(sizes)):
        found += (revealed(sizes[at]),)
    return found


@triton.jit
def _opened(source):
    """`source` with its true strides and sizes."""
    images = source[0], _revealed_all(source[1]), source[2], _revealed_all(source[3])
    return images + (source[4],) + _revealed_all(source[5])


@triton.jit
def _place(source, strips, groups, FORM: tl.constexpr):
    """This program's sample, strip and lanes, the width that it may read, and its planes."""
    truth, true_strides, prediction, strides, weights, weight_stride, _, width = source
    program = tl.program_id(0).to(tl.int64)
    sample, strip = program // (strips * groups), program // groups % strips
    lanes = program % groups * LANES + tl.arange(0, LANES)
    columns, channels = lanes // FORM.channels, lanes % FORM.channels
    readable = tl.full((LANES,), 0, tl.int32) + width
    if FORM.has_weights:
        readable = tl.where(tl.load(weights + sample * weight_stride) == 0, 0, readable)
    truth += sample * true_strides[0] + channels * true_strides[3]
    prediction += sample * strides[0] + channels * strides[3]
    # Subtracting the truth's first pixel from both images keeps a large offset out of the means.
    pivot = tl.load(truth, mask=columns < readable, other=0).to(tl.float32)
    pointers = truth + columns * FORM.steps[0], prediction + columns * FORM.steps[1]
    return sample, strip, lanes, readable, pointers, pivot


@triton.jit
def _load_pair(source, pointers, row, tap, inside, FORM: tl.constexpr):
    x = tl.load(
        pointers[0] + row * source[_TRUE_STRIDES][1] + tap * FORM.steps[0], mask=inside, other=0
    )
    y = tl.load(pointers[1] + row * source[_STRIDES][1] + tap * FORM.steps[1], mask=inside, other=0)
    return x.to(tl.float32), y.to(tl.float32)


@triton.jit
def _zeros(COUNT: tl.constexpr):
    rows = ()
    for _ in tl.static_range(COUNT):
        rows += (tl.zeros((LANES,), tl.float32),)
    return rows


@triton.jit
def _push(rows, newest):
    kept = ()
    for at in tl.static_range(1, len(rows)):
        kept += (rows[at],)
    return kept + (newest,)


@triton.jit
def _moments(values, FORM: tl.constexpr, DOWN: tl.constexpr):
    """The weighted mean and variance of one value per tap."""
    centre = values[len(values) // 2]
    first, second = tl.zeros((LANES,), tl.float32), tl.zeros((LANES,), tl.float32)
    for at in tl.static_range(len(values)):
        deviation = values[at] - centre
        weighted = FORM.down[at] * deviation if DOWN else FORM.across[at] * deviation
        first, second = first + weighted, second + weighted * deviation
    return centre + first, second - first * first


@triton.jit
def _window_moments(means, variances, FORM: tl.constexpr):
    """A window's variance is that of its rows' means, plus the mean of their variances."""
    mean, variance = _moments(means, FORM, True)
    for at in tl.static_range(len(FORM.down)):
        variance += FORM.down[at] * variances[at]
    return mean, variance


@triton.jit(do_not_specialize=["strips", "groups"])
def forward(source, totals, extremes, slopes, constants, strips, groups, FORM: tl.constexpr):
    source = _opened(source)
    c1, c2, black = constants
    sample, strip, lanes, readable, pointers, pivot = _place(source, strips, groups, FORM)
    height, reach = source[_HEIGHT], len(FORM.down) - 1
    columns, window_lanes = (
        lanes // FORM.channels,
        (source[_WIDTH] - len(FORM.across) + 1) * FORM.channels,
    )
    is_window = lanes < window_lanes
    s_means, s_variances = _zeros(len(FORM.down)), _zeros(len(FORM.down))
    d_means, d_variances = _zeros(len(FORM.down)), _zeros(len(FORM.down))
    total, not_finite = tl.zeros((LANES,), tl.float32), tl.zeros((LANES,), tl.float32)
    minus_lowest, highest = total - float("inf"), total - float("inf")
    top = strip * STRIP
    for row in range(top, tl.minimum(top + STRIP + reach, height)):
        s_values, d_values = (), ()
        for tap in tl.static_range(len(FORM.across)):
            inside = columns + tap < readable
            x, y = _load_pair(source, pointers, row, tap, inside, FORM)
            s_values += ((x - pivot) + (y - pivot),)
            d_values += (x - y,)
            if tap == 0:
                # Whatever is not finite counts as infinitely high, and as no lower than 0.
                is_finite = tl.abs(x) < float("inf")
                highest = tl.where(
                    inside, tl.maximum(highest, tl.where(is_finite, x, float("inf"))), highest
                )
                minus_lowest = tl.where(
                    inside, tl.maximum(minus_lowest, tl.where(is_finite, -x, 0.0)), minus_lowest
                )
                not_finite = tl.where(tl.abs(y) < float("inf"), not_finite, float("inf"))
        mean, variance = _moments(s_values, FORM, False)
        s_means, s_variances = _push(s_means, mean), _push(s_variances, variance)
        mean, variance = _moments(d_values, FORM, False)
        d_means, d_variances = _push(d_means, mean), _push(d_variances, variance)
        if row >= top + reach:
            s_mean, s_variance = _window_moments(s_means, s_variances, FORM)
            d_mean, d_variance = _window_moments(d_means, d_variances, FORM)
            per_spread = 2 / (s_variance + d_variance + 2 * c2)
            structure = 1 - d_variance * per_spread
            value, of_means = structure, tl.zeros((LANES,), tl.float32)
            if FORM.with_luminance:
                s_level = s_mean + 2 * (pivot - black)
                per_brightness = 2 / (s_level * s_level + d_mean * d_mean + 2 * c1)
                luminance = 1 - d_mean * d_mean * per_brightness
                value = luminance * structure
                per_spread *= luminance
                of_means = (
                    structure * per_brightness * ((1 - luminance) * (s_level - d_mean) + 2 * d_mean)
                )
            total += value
            if FORM.with_slopes:
                # Twice the gradients for the window means of s * s and d * d, and that for the
                # window mean of the prediction.
                of_s_square = per_spread * (1 - structure)
                of_d_square = of_s_square - 2 * per_spread
                of_means += of_d_square * d_mean - of_s_square * s_mean
                out = slopes + (sample * (height - reach) + row - reach) * 3 * window_lanes + lanes
                tl.store(out, of_means, mask=is_window)
                tl.store(out + window_lanes, of_s_square, mask=is_window)
                tl.store(out + 2 * window_lanes, of_d_square, mask=is_window)
    tl.store(totals + (sample * strips + strip) * window_lanes + lanes, total, mask=is_window)
    found = extremes + tl.program_id(0).to(tl.int64) * 3
    tl.store(found, tl.max(minus_lowest))
    tl.store(found + 1, tl.max(highest))
    tl.store(found + 2, tl.max(not_finite))


@triton.jit
def _spread_back(rows, FORM: tl.constexpr):
    """The adjoint of the vertical filter. The newest of `rows` is that of the first tap."""
    total = tl.zeros((LANES,), tl.float32)
    for at in tl.static_range(len(FORM.down)):
        total += FORM.down[at] * rows[len(FORM.down) - 1 - at]
    return total


@triton.jit(do_not_specialize=["strips", "groups"])
def backward(source, slopes, upstream, gradient, strides, strips, groups, FORM: tl.constexpr):
    source, strides = _opened(source), _revealed_all(strides)
    sample, strip, lanes, readable, pointers, pivot = _place(source, strips, groups, FORM)
    height, reach = source[_HEIGHT], len(FORM.down) - 1
    columns, channels = lanes // FORM.channels, lanes % FORM.channels
    window_lanes = (source[_WIDTH] - len(FORM.across) + 1) * FORM.channels
    factor = tl.load(upstream + sample * FORM.channels + channels)
    out = gradient + sample * strides[0] + columns * strides[2] + channels * strides[3]
    of_means, of_s_squares, of_d_squares = (
        _zeros(len(FORM.down)),
        _zeros(len(FORM.down)),
        _zeros(len(FORM.down)),
    )
    top = strip * STRIP
    for row in range(tl.maximum(top - reach, 0), tl.minimum(top + STRIP, height)):
        of_mean = tl.zeros((LANES,), tl.float32)
        of_s_square, of_d_square = of_mean, of_mean
        # The last rows start no window.
        limit = tl.where(row < height - reach, window_lanes, 0)
        first = slopes + (sample * (height - reach) + row) * 3 * window_lanes
        for tap in tl.static_range(len(FORM.across)):
            at = lanes - tap * FORM.channels
            is_window = (at >= 0) & (at < limit)
            of_mean += FORM.across[tap] * tl.load(first + at, mask=is_window, other=0.0)
            of_s_square += FORM.across[tap] * tl.load(
                first + window_lanes + at, mask=is_window, other=0.0
            )
            of_d_square += FORM.across[tap] * tl.load(
                first + 2 * window_lanes + at, mask=is_window, other=0.0
            )
        of_means = _push(of_means, of_mean)
        of_s_squares, of_d_squares = (
            _push(of_s_squares, of_s_square),
            _push(of_d_squares, of_d_square),
        )
        if row >= top:
            x, y = _load_pair(source, pointers, row, 0, columns < readable, FORM)
            through_s = ((x - pivot) + (y - pivot)) * _spread_back(of_s_squares, FORM)
            through_d = (x - y) * _spread_back(of_d_squares, FORM)
            result = tl.where(
                columns < readable,
                factor * (_spread_back(of_means, FORM) + through_s - through_d),
                0.0,
            )
            tl.store(
                out + row * strides[1],
                result.to(gradient.dtype.element_ty),
                mask=columns < source[_WIDTH],
            )
