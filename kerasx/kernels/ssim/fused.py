"""One scale without weights, in the form that moves the least memory under XLA on a GPU.

One read of each image gives its level and all that the checks need, and the centred images are
never stored. `make bench-xla` shows the effect of any change here.
"""

import math

from kerasx.backend import backend, ops
from kerasx.base.tensors import cast, merge_axes
from kerasx.inputs.pixels import PixelExtremes, RawImages
from kerasx.kernels.dispatch import is_xla_on_gpu
from kerasx.kernels.ssim.contract import Similarity, WindowRequest
from kerasx.kernels.ssim.planes import Planes
from kerasx.kernels.ssim.separable import passes


def supports(raw: RawImages, request: WindowRequest) -> bool:
    is_plain = raw.weighting.active is None and request.scales == 1 and not request.as_map
    return is_plain and is_xla_on_gpu(raw.prediction)


def run(raw: RawImages, request: WindowRequest) -> tuple[Similarity, PixelExtremes]:
    planes = Planes(raw.spatial_rank, last=False)
    truth, prediction = (planes.fold(cast(x, raw.dtype)) for x in raw[:2])
    rows = ops.stop_gradient(truth)
    # A maximum may skip NaN. Without the barrier, XLA would read the image again for what follows.
    ends = ops.lowest(rows), ops.highest(ops.where(rows < math.inf, rows, math.inf))
    low, high = (merge_axes(x[..., None], 2, len(rows.shape)) for x in ops.barrier(ends))
    # Any level near the pixels will do, and XLA would take their sum in a pass of its own.
    true_level = ops.mean(low / 2 + high / 2, -1)
    level = ops.barrier(planes.sum(ops.stop_gradient(prediction))) / planes.count(truth)
    extremes = PixelExtremes(ops.bounds(level))
    if raw.measure:
        low, high = (merge_axes(x, 1, 3) - raw.black for x in (low, high))
        low, high = ops.lowest(low), ops.highest(high)
        spans = None if raw.max_val is None else ops.bounds(high - low)
        extremes = extremes._replace(truth=ops.bounds(ops.stack([low, high])), spans=spans)
    levels = planes.spread(true_level), planes.spread(level)
    offsets = levels[0] + levels[1] - 2 * raw.black, levels[0] - levels[1]
    (values,) = backend.with_gradient(
        *passes(planes, request.window, request.c1, request.c2, True, centres_itself=True),
        truth,
        prediction,
        constants=[*offsets, *levels],
    )
    return Similarity((planes.sum(values) / planes.count(values),), (None,)), extremes
