"""Losses of the overlap between true and predicted boxes."""

import math
from typing import Any

import keras

from kerasx import extend
from kerasx.backend import ops
from kerasx.detection.box_formats import parse_format


@keras.saving.register_keras_serializable("kerasx")
class BoxIoULoss(extend.ValueOptions, extend.Loss):
    """1 minus the intersection over union of each pair of boxes, or of one of its refinements.

    A true box with inverted corners or a negative side is an error. A predicted one is read with
    its corners in order, as in the GIoU paper, since an empty box would have no gradient.

    Call arguments:
        y_true: `(batch, ..., 4)`. Each box is compared with the predicted one in the same place.
            A row of all 0 or all -1 is padding.
        y_pred: In the same shape.
        sample_weight: None, one weight per sample, or one per box.

    Examples:
        >>> float(kerasx.box_iou_loss([[0, 0, 2, 2]], [[0.0, 0.0, 2.0, 1.0]]))
        0.5

    References:
        Rezatofighi et al., "Generalized intersection over union", 2019. Zheng et al.,
        "Distance-IoU loss", 2020.
    """

    kind: str = extend.option(
        "iou",
        doc='`"iou"` has no gradient for boxes that do not meet. `"giou"` adds the empty share of '
        'the box around both, `"diou"` the distance of the centres, and `"ciou"` also the '
        "difference in aspect ratio.",
        parser=extend.one_of("iou", "giou", "diou", "ciou"),
        kw_only=False,
    )
    box_format: str = extend.option(
        "xyxy",
        doc='As in Keras: `"xyxy"`, `"yxyx"`, `"xywh"`, `"center_xywh"` or `"center_yxhw"`. The '
        "`rel_` formats are measured in their own units.",
        parser=parse_format,
        kw_only=False,
    )
    channel_axis: Any = extend.option(-1, doc="The axis of the four numbers.")

    _needs_all_channels = True

    def terms(
        self, y_true: Any, y_pred: Any, sample_weight: Any, checks: extend.Checks
    ) -> list[extend.Term]:
        values = extend.read_values(self, y_true, y_pred, sample_weight, checks)
        if values.truth.shape[-1] not in (4, None) or values.prediction.shape[-1] != 4:
            raise checks.error(
                f"a box has 4 numbers, but y_true has {values.truth.shape[-1]} channels and y_pred "
                f"{values.prediction.shape[-1]}. For one box, pass box[None]."
            )
        is_box = ops.cast(_is_box(values.truth, -1)[..., None], values.truth.dtype)
        values = values._replace(weights=values.weights * is_box, valid=values.valid * is_box)
        true_low, true_high = self._corners(values.truth * is_box)
        low, high = _in_order(*self._corners(values.prediction))
        if checks.enabled:
            checks.require(
                ~ops.any(true_high < true_low),
                f"y_true holds a box with inverted corners or a negative side, in box_format="
                f"{self.box_format!r}. Check the format, and pad with rows of 0 or of -1.",
            )
        true_sides, sides = true_high - true_low, high - low
        shared = _area(ops.relu(ops.minimum(true_high, high) - ops.maximum(true_low, low)))
        union = _area(true_sides) + _area(sides) - shared
        losses = missed = 1 - extend.ratio(shared, union)
        around = ops.maximum(true_high, high) - ops.minimum(true_low, low)
        if self.kind == "giou":
            losses = losses + extend.ratio(_area(around) - union, _area(around))
        if self.kind in ("diou", "ciou"):
            apart = (low + high - true_low - true_high) / 2
            losses = losses + extend.ratio(_squared_length(apart), _squared_length(around))
        if self.kind == "ciou":
            aspect = 4 / math.pi**2 * (_angle(true_sides) - _angle(sides)) ** 2
            losses = losses + aspect * ops.stop_gradient(extend.ratio(aspect, missed + aspect))
        return [values.term(losses)]

    def _is_real(self, y_true: Any) -> Any:
        boxes = ops.convert_to_tensor(y_true, "float32")
        return _is_box(boxes, self.channel_axis or -1) if len(boxes.shape) > 1 else None

    def _corners(self, boxes: Any) -> tuple[Any, Any]:
        """The lower and the upper corner. No loss depends on which axis comes first."""
        first, second = boxes[..., :2], boxes[..., 2:]
        if "center" in self.box_format:
            return first - second / 2, first + second / 2
        return (first, first + second) if self.box_format.endswith("wh") else (first, second)


def _is_box(rows: Any, axis: int) -> Any:
    return ~(ops.all(rows == 0, axis) | ops.all(rows == -1, axis))


def _in_order(first: Any, second: Any) -> tuple[Any, Any]:
    is_swapped = first > second
    return ops.where(is_swapped, second, first), ops.where(is_swapped, first, second)


def _area(sides: Any) -> Any:
    return sides[..., :1] * sides[..., 1:]


def _squared_length(x: Any) -> Any:
    return ops.sum(x * x, axis=-1, keepdims=True)


def _angle(sides: Any) -> Any:
    """That of the diagonal. A point counts as a square, which keeps its gradient finite."""
    sides = sides + ops.cast(_squared_length(sides) < 1e-30, sides.dtype)
    return ops.arctan2(sides[..., :1], sides[..., 1:])


box_iou_loss = extend.as_function(BoxIoULoss)
