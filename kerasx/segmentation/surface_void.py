"""Which void hides a mask's surface. The same code runs on NumPy arrays and on tensors.

A face towards void is no surface, since the object may go on there. But a thin *outline*, with the
mask on one side and another label on the other, is where the object ends. Where objects seem to be
drawn with outlines, void hides only the cracks within a mask.
"""

import functools
import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

from kerasx.base.tensors import shifted

# The most pixels of void, along an axis, that an outline or a crack has.
THIN = 7
# A surface is nearly all of one kind if it has so many times more faces of that kind.
_DOMINANCE = 9


class _Border(NamedTuple):
    """The void next to one mask, and its numbers of faces, with a size of 1 along spatial axes."""

    outline: Any
    no_crack: Any
    visible_faces: Any
    void_faces: Any
    outline_faces: Any


def hiding_void(masks: Sequence[Any], void: Any, axes: Sequence[int], xp: Any) -> list[Any]:
    """For each of two boolean masks, the void towards which it has no surface.

    `axes` are the spatial ones, and `xp` is NumPy or `ops`. Masks are false where it is void.
    """
    true, predicted = (_border(mask, void, tuple(axes), xp) for mask in masks)
    is_outlined = _is_outlined(true, predicted) | _is_outlined(predicted, true)
    return [void & ~(x.outline | (x.no_crack & is_outlined)) for x in (true, predicted)]


def _is_outlined(own: _Border, other: _Border) -> Any:
    """Whether outlines are most of what is known, or `other` would be measured to a remnant."""
    is_hidden = own.void_faces > _DOMINANCE * own.visible_faces
    is_other_visible = other.visible_faces > _DOMINANCE * other.void_faces
    return (own.outline_faces >= own.visible_faces) | (is_hidden & is_other_visible)


def _border(mask: Any, void: Any, axes: tuple[int, ...], xp: Any) -> _Border:
    other = ~(mask | void)
    touching = outline = crack = mask & void  # all false
    counts = []
    for axis, sign in itertools.product(axes, (1, -1)):
        ahead = functools.partial(_ahead, axis, sign)
        widths = [[THIN * (x == axis)] * 2 for x in range(len(mask.shape))]
        masks, voids, others = (xp.pad(x, widths) for x in (mask, void, other))
        faces = void & ahead(masks, -1)
        to_mask, to_other = ahead(masks, THIN), ahead(others, THIN)
        for steps in range(THIN - 1, 0, -1):
            to_mask = ahead(masks, steps) | (ahead(voids, steps) & to_mask)
            to_other = ahead(others, steps) | (ahead(voids, steps) & to_other)
        touching, crack = touching | faces, crack | (faces & to_mask)
        outline = outline | (faces & to_other)
        visible = mask & ~(ahead(masks, 1) | ahead(voids, 1))
        counts.append([xp.sum(x, axes, keepdims=True) for x in (visible, faces, faces & to_other)])
    return _Border(outline, touching & ~crack, *map(sum, zip(*counts, strict=True)))


def _ahead(axis: int, sign: int, padded: Any, steps: int) -> Any:
    return shifted(padded, axis, THIN + sign * steps, 2 * THIN + 1)
