"""Keras's formats of boxes. These functions take arrays and tensors alike."""

from typing import Any

from kerasx import extend

PIXEL_FORMATS = ("xyxy", "yxyx", "xywh", "center_xywh", "center_yxhw")
parse_format = extend.one_of(*PIXEL_FORMATS, "rel_xyxy", "rel_yxyx", "rel_xywh", "rel_center_xywh")


def has_sides(box_format: str) -> bool:
    """Whether the last two numbers are the sides, and not a corner."""
    return box_format.endswith(("wh", "hw"))


def is_relative(box_format: str) -> bool:
    return box_format.startswith("rel_")


def corner_and_sides(boxes: Any, box_format: str) -> tuple[Any, Any]:
    """The lower corner and the sides, with the axes in the format's own order."""
    first, second = boxes[..., :2], boxes[..., 2:4]
    if "center" in box_format:
        return first - second / 2, second
    return first, second if has_sides(box_format) else second - first


def is_placeholder(boxes: Any) -> Any:
    """Whether all four numbers are 0, or all are -1."""
    a, b, c, d = (boxes[..., at] for at in range(4))
    return ((a == 0) | (a == -1)) & (a == b) & (a == c) & (a == d)


def is_inverted(boxes: Any, box_format: str) -> Any:
    sides = corner_and_sides(boxes, box_format)[1]
    return (sides[..., 0] < 0) | (sides[..., 1] < 0)


def inverted_message(role: str, box_format: str) -> str:
    remedy = 'If the last two numbers are a size, pass "xywh" or "center_xywh".'
    return (
        f"{role} holds a box with inverted corners or a negative side, in box_format="
        f"{box_format!r}. {'Mend or drop that box.' if has_sides(box_format) else remedy}"
    )
