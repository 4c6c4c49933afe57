"""The intersection over union of all pairs of boxes."""

from typing import Any

from kerasx.backend import Tensor, ops
from kerasx.base import parsers
from kerasx.base.arithmetic import ratio
from kerasx.base.tensors import cast, shape_text, to_tensor
from kerasx.checks import Checks
from kerasx.detection import box_formats


def box_iou(
    true_boxes: Any, predicted_boxes: Any, box_format: str = "xyxy", *, check_values: bool = True
) -> Tensor:
    """Returns the intersection over union of each true box with each predicted one.

    It has a gradient, and works in compiled code. An empty box, a row of all 0 or all -1, and a
    predicted box with inverted corners overlap nothing.

    Args:
        true_boxes: `(..., N, 4)`. Inverted corners or a negative side are an error.
        predicted_boxes: `(..., M, 4)`. The leading axes of the two broadcast.
        box_format: One of Keras's, as for `BoxIoULoss`.
        check_values: False skips the check of the true boxes.

    Returns:
        A float32 tensor of shape `(..., N, M)`.

    Examples:
        >>> iou = kerasx.box_iou([[0, 0, 2, 2]], [[0, 0, 2, 1], [5, 5, 6, 6]])
        >>> keras.ops.convert_to_numpy(iou).tolist()
        [[0.5, 0.0]]
    """
    parsers.parse("box_iou", "box_format", box_format, box_formats.parse_format)
    with Checks("box_iou", check_values) as checks:
        true = _read(true_boxes, "true_boxes", checks)[..., :, None, :]
        predicted = _read(predicted_boxes, "predicted_boxes", checks)[..., None, :, :]
        if check_values:
            is_wrong = box_formats.is_inverted(true, box_format) & ~box_formats.is_placeholder(true)
            message = box_formats.inverted_message("true_boxes", box_format)
            checks.require(~ops.any(is_wrong), message)
        true, predicted = checks.enforce((true, predicted))
        true_low, true_sides = box_formats.corner_and_sides(true, box_format)
        low, sides = box_formats.corner_and_sides(predicted, box_format)
        high = ops.minimum(true_low + true_sides, low + sides)
        shared = _area(high - ops.maximum(true_low, low))
        iou = ops.minimum(ratio(shared, _area(true_sides) + _area(sides) - shared), 1.0)
    return checks.mark(iou)


def _read(boxes: Any, role: str, checks: Checks) -> Tensor:
    boxes = cast(to_tensor(boxes, role, checks), "float32")
    if tuple(boxes.shape) == (0,):
        return ops.reshape(boxes, (0, 4))
    if len(boxes.shape) < 2 or boxes.shape[-1] != 4:
        raise checks.error(
            f"{role} has shape {shape_text(boxes)}, but must be (..., boxes, 4). For one box, "
            "pass box[None]; to drop further columns, boxes[..., :4]."
        )
    return boxes


def _area(sides: Tensor) -> Tensor:
    return ops.relu(sides[..., 0]) * ops.relu(sides[..., 1])
