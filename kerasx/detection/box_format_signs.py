"""Signs of a wrong format that no single box gives, but a set of them does."""

import numpy as np

from kerasx.checks.call import ROUNDING
from kerasx.detection import box_formats
from kerasx.detection.box_matching import Array, Boxes, as_xywh, groups, overlapping_pairs

_FEWEST_BOXES = 10
_MOST_BOXES = 2000


def format_mistake(truth: Boxes, prediction: Boxes, box_format: str, has_sizes: bool) -> str | None:
    """An error's message, or None. `has_sizes` says that areas are taken for square pixels."""
    if len(truth.images) < _FEWEST_BOXES:
        return None
    stated = f"box_format={box_format!r}"
    if box_formats.has_sides(box_format) and _are_corners(truth.numbers):
        return (
            f"y_true seems to hold corners, though {stated}: the third and fourth numbers are "
            "often just above the first and second, and never below. Pass 'xyxy' or 'yxyx'."
        )
    for small, large, role in (truth, prediction, "y_true"), (prediction, truth, "y_pred"):
        if _are_shares(small.numbers, box_format) and _are_pixels(large.numbers, box_format):
            return (
                f"{role} holds shares of the image, and the other boxes hold pixels. Convert both "
                f"to {stated}."
            )
    if has_sizes and _are_shares(truth.numbers, box_format):
        return (
            f"y_true holds shares of the image, but {stated} takes pixels, by which boxes are "
            "small, medium or large. Scale the boxes, or pass a 'rel_' format."
        )
    last = truth.images[:_MOST_BOXES][-1]
    truth, prediction = (x.take(x.images <= last) for x in (truth, prediction))
    if other := _better_reading(truth, prediction, box_format):
        return (
            f"{other[0]} seems to be in the format {other[1]!r}, though {stated}: read that way, "
            "far more boxes match. Convert it with keras.utils.bounding_boxes.convert_format."
        )
    return None


def _are_corners(numbers: Array) -> bool:
    """Large objects have sides above their corner too, but not just above it all over the image."""
    if (numbers[:, 2:] < numbers[:, :2]).any():
        return False
    first, second = np.split(np.unique(numbers[:_MOST_BOXES], axis=0), 2, 1)
    is_near, (low, high) = second < 1.5 * first, np.percentile(first, [10, 90])
    return bool(is_near.sum() >= 2 * _FEWEST_BOXES and is_near.mean() > 0.25 and low < high / 3)


def _are_shares(numbers: Array, box_format: str) -> bool:
    """An untrained model's boxes are small too, but some are inverted, or all are alike."""
    if len(numbers) < _FEWEST_BOXES or not 0.5 < numbers.max() <= 1 + 10 * ROUNDING:
        return False
    is_varied = np.ptp(numbers, axis=0).min() > 0.1 and len(np.unique(numbers)) > _FEWEST_BOXES
    return bool(is_varied and not box_formats.is_inverted(numbers, box_format).any())


def _are_pixels(numbers: Array, box_format: str) -> bool:
    sides = box_formats.corner_and_sides(numbers, box_format)[1]
    return bool(len(sides) and sides.min() >= 0 and np.median(sides) > 4)


def _better_reading(truth: Boxes, prediction: Boxes, box_format: str) -> tuple[str, str] | None:
    """The argument, and the format in which it would fit the other far better."""
    in_place = groups(truth, prediction)
    # A model that predicts the usual box for every image fits the next image just as well.
    misplaced = groups(truth, prediction._replace(images=prediction.images + 1))

    def found(formats: tuple[str, str], groups: tuple[Array, Array]) -> int:
        true, predicted = map(as_xywh, (truth.numbers, prediction.numbers), formats)
        no_crowds = np.zeros(len(truth.images), bool)
        return len(np.unique(overlapping_pairs(true, predicted, groups, no_crowds, 0.5)[0]))

    needed = max(4 * found((box_format, box_format), in_place), 0.3 * len(truth.images), 8)
    if needed > len(truth.images):
        return None
    readings = [("y_pred", x, (box_format, x)) for x in box_formats.PIXEL_FORMATS]
    readings += [("y_true", x, (x, box_format)) for x in box_formats.PIXEL_FORMATS]
    counts = [found(formats, in_place) for *_, formats in readings]
    role, other, formats = readings[np.argmax(counts)]
    return (role, other) if max(counts) >= max(needed, 2 * found(formats, misplaced)) else None
