"""The differentiable skeleton of maps of shape (samples, ..., channels), with values in [0, 1].

Minima and maxima are selections, because at a tie the backends' own share the gradient differently.
"""

from keras import ops

from kerasx.backend import Tensor


def soft_skeleton(x: Tensor, iterations: int, inside: Tensor | None = None) -> Tensor:
    """What an opening removes from `x` and from each of its first `iterations` erosions.

    Where `inside` is false is like beyond the border: it neither erodes nor dilates.
    """

    def filled(values: Tensor, outside: float) -> Tensor:
        return values if inside is None else ops.where(inside, values, outside)

    skeleton = ops.zeros_like(x)
    for _ in range(iterations + 1):
        eroded = _erode(filled(x, 1.0))
        ridge = ops.relu(x - _dilate(filled(eroded, 0.0)))
        skeleton, x = skeleton + ridge * (1 - skeleton), eroded
    return filled(skeleton, 0.0)


def _neighbours(x: Tensor, axis: int) -> tuple[Tensor, Tensor]:
    """The values before and after each one. At the border, that is the value itself."""

    def part(start: int | None, stop: int | None) -> Tensor:
        return x[(*[slice(None)] * axis, slice(start, stop))]

    return (
        ops.concatenate([part(None, 1), part(None, -1)], axis),
        ops.concatenate([part(1, None), part(-1, None)], axis),
    )


def _erode(x: Tensor) -> Tensor:
    """The minimum over face neighbours."""
    least = x
    for axis in range(1, len(x.shape) - 1):
        for neighbour in _neighbours(x, axis):
            least = ops.where(neighbour < least, neighbour, least)
    return least


def _dilate(x: Tensor) -> Tensor:
    """The maximum over a box of side 3."""
    for axis in range(1, len(x.shape) - 1):
        for neighbour in _neighbours(x, axis):
            x = ops.where(neighbour > x, neighbour, x)
    return x
