"""One axis at a time, the minimum over all pairs. XLA on a GPU fuses it, and stores no pair."""

import math
from collections.abc import Callable, Sequence

from kerasx.backend import Tensor, backend, ops


@backend.compiled
def run(targets: Tensor, axes: Sequence[int], spacing: Sequence[Tensor]) -> Tensor:
    return along_each_axis(_lowest_parabola, targets, axes, spacing)


def _lowest_parabola(rows: Tensor, step: Tensor) -> Tensor:
    places = ops.arange(ops.shape(rows)[0], dtype="float32")
    gaps = (places[:, None] - places)[..., None, None] * step
    return ops.lowest(ops.transpose(rows[None] + gaps * gaps, (0, 2, 3, 1)))


def along_each_axis(
    lowest_parabola: Callable[[Tensor, Tensor], Tensor],
    targets: Tensor,
    axes: Sequence[int],
    spacing: Sequence[Tensor],
) -> Tensor:
    """`lowest_parabola(rows, step)[i]` is `min over j of rows[j] + (step * (i - j)) ** 2`.

    `rows` is (size of the axis, samples or 1, all else), and `step` a number or (samples, 1).
    """
    squares = ops.cast(ops.where(targets, 0.0, math.inf), "float32")
    for axis, step in zip(axes, spacing, strict=True):
        squares = ops.moveaxis(squares, axis, 0)
        shape = tuple(ops.shape(squares))
        apart, step = (1, step) if isinstance(step, int | float) else (2, step[:, None])
        rows = ops.reshape(squares, (shape[0], math.prod(shape[1:apart]), math.prod(shape[apart:])))
        squares = ops.moveaxis(ops.reshape(lowest_parabola(rows, step), shape), 0, axis)
    return ops.stop_gradient(ops.sqrt(squares))
