"""The differentiable skeleton of maps of shape (samples, ..., channels), with values in [0, 1]."""

import functools
import math

from kerasx.backend import Tensor, ops


def soft_skeleton(x: Tensor, iterations: int, inside: Tensor | None = None) -> Tensor:
    """What an opening removes from `x` and from each of its first `iterations` erosions.

    Positions where `inside` is false act like the image's border: they neither erode nor dilate.
    """

    def filled(values: Tensor, outside: float) -> Tensor:
        return values if inside is None else ops.where(inside, values, outside)

    skeleton = ops.zeros_like(x)
    for _ in range(iterations + 1):
        eroded = _erode(filled(x, 1.0))
        ridge = ops.relu(x - _dilate(filled(eroded, 0.0)))
        skeleton, x = skeleton + ridge * (1 - skeleton), eroded
    return filled(skeleton, 0.0)


def _highest_of_three(x: Tensor, axis: int) -> Tensor:
    """The maximum of each value and its two neighbours along `axis`.

    XLA would compute shifted slices anew for each use, which multiplies with every erosion. The
    pooling is 2-D for any rank, as TensorFlow's 3-D one gives all near ties the whole gradient.
    """
    shape = tuple(ops.shape(x))
    planes = (math.prod(shape[:axis]), shape[axis], math.prod(shape[axis + 1 : -1]), shape[-1])
    pooled = ops.max_pool(ops.reshape(x, planes), (3, 1), 1, "same", "channels_last")
    return ops.reshape(pooled, shape)


def _erode(x: Tensor) -> Tensor:
    """The minimum over face neighbours."""
    highest, *others = (_highest_of_three(-x, axis) for axis in range(1, len(x.shape) - 1))
    for other in others:
        # At a tie, each backend's `maximum` shares the gradient in its own way.
        highest = ops.where(other > highest, other, highest)
    return -highest


def _dilate(x: Tensor) -> Tensor:
    """The maximum over a box of side 3."""
    return functools.reduce(_highest_of_three, range(1, len(x.shape) - 1), x)
