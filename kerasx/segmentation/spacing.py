"""The physical size of a pixel along each spatial axis."""

import functools
from typing import Any

from kerasx.base import limits, parsers
from kerasx.base.options import option
from kerasx.checks import Checks

_pixel_sizes = parsers.optional(
    parsers.one_or_several(parsers.up_to(limits.LENGTH, parsers.positive))
)
spacing_option = functools.partial(
    option, None, doc="A pixel's size: one number, or one per spatial axis.", parser=_pixel_sizes
)


def spacing_per_axis(spacing: Any, rank: int, checks: Checks) -> tuple[float, ...]:
    spacing = parsers.parse(checks.owner, "spacing", spacing, _pixel_sizes)
    if not isinstance(spacing, tuple):
        return (spacing or 1.0,) * rank
    if len(spacing) != rank:
        raise checks.error(
            f"spacing has {len(spacing)} values, but there are {rank} spatial axes. Give one per "
            "axis, in the array's order, and check which axes are the batch and the channels."
        )
    return spacing


def spatial_rank(position_shape: tuple[Any, ...], checks: Checks) -> int:
    if not 1 <= len(position_shape) <= 3:
        raise checks.error(
            f"y_pred has {len(position_shape)} spatial axes, but needs 1 to 3, between the batch "
            "and the channels. Pass mask[None] for one sample, or channel_axis=None if there is "
            "no channel axis."
        )
    return len(position_shape)


def spatial_axes(axes: Any, shape: tuple[Any, ...], role: str, checks: Checks) -> list[int]:
    """Reads the argument `axes` of a function, which by default names all axes of `role`."""
    rank = len(shape)
    if not rank:
        raise checks.error(f"{role} is a scalar, but needs an axis.")
    within = parsers.optional(parsers.one_or_several(parsers.integer(-rank, rank - 1)))
    given = parsers.as_tuple(parsers.parse(checks.owner, "axes", axes, within)) or range(rank)
    chosen = [axis % rank for axis in given]
    if len(set(chosen)) < len(chosen):
        raise checks.error(f"axes names an axis of {role}, of shape {shape}, twice.")
    return chosen
