"""Turns a batch of true and predicted boxes into rows, on the host or in a compiled step.

A row is a box, since batches may differ in their number of slots. A row of zeros starts each image,
so that no image needs a number, which appending and merging would have to change.
"""

import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kerasx.backend import Tensor, backend, ops
from kerasx.base.row_store import Rows
from kerasx.base.tensors import cast, keep, merge_axes, read_array, to_numpy, to_tensor
from kerasx.checks import Checks, InvalidValuesError
from kerasx.detection import box_formats
from kerasx.inputs.weights import align_weights, checked_weighting

# The columns after the box. A prediction has its score where the truth has its crowd flag.
CLASS, SCORE, CROWD, AREA, KIND = 4, 5, 5, 6, 7
START, TRUE, PREDICTED = 0, 1, 2

_ROLES = {TRUE: "y_true", PREDICTED: "y_pred"}
_WIDTHS = {TRUE: (5, 6, 7), PREDICTED: (6,)}
_LAYOUTS = {
    TRUE: "(batch, boxes, 5): box, class, and optionally crowd and area",
    PREDICTED: "(batch, boxes, 6): box, class, score",
}
# From the crowd flag on. A negative area stands for the box's own.
_DEFAULTS = 0.0, -1.0
# The names that keras-hub and torchmetrics give to each column after the box.
_KEYS = {
    TRUE: (("labels", "classes"), ("iscrowd",), ("area",)),
    PREDICTED: (("labels", "classes"), ("confidence", "scores")),
}


def rows_on_host(
    y_true: Any, y_pred: Any, sample_weight: Any, box_format: str, classes: int, checks: Checks
) -> Rows:
    """The rows that count, in float64. `classes` is their number, or 0 if that is not known."""
    truth, prediction = _images(y_true, TRUE, checks), _images(y_pred, PREDICTED, checks)
    _require_same_batch(len(truth), len(prediction), checks)
    sizes = np.array([[1, len(a), len(b)] for a, b in zip(truth, prediction, strict=True)], int)
    sizes = sizes.reshape(-1, 3)
    rows = np.zeros((sizes.sum(), KIND + 1))
    rows[:, KIND] = np.repeat(np.tile([START, TRUE, PREDICTED], len(sizes)), sizes.ravel())
    rows[:, AREA] = _DEFAULTS[1]
    for start, *images in zip(sizes.cumsum()[::3], truth, prediction, strict=True):
        for boxes in images:
            rows[start : start + len(boxes), : boxes.shape[1]] = boxes
            start += len(boxes)
    weights = np.ones(len(sizes))
    if sample_weight is not None:
        weights = to_numpy(_image_weights(len(sizes), sample_weight, checks)).astype(float)
    weights = np.repeat(weights, sizes.sum(1))
    counts = (weights > 0) & ~_is_padding(rows)
    if not counts.all():
        rows, weights = rows[counts], weights[counts]
    with np.errstate(invalid="ignore"):
        for is_wrong, message in _faults(rows, box_format, classes) if checks.enabled else ():
            if is_wrong.any():
                raise InvalidValuesError(f"{checks.owner}: {message}")
    return Rows((rows,), weights)


def rows_in_step(
    y_true: Any, y_pred: Any, sample_weight: Any, box_format: str, classes: int, checks: Checks
) -> Rows:
    """A row for every slot, as tensors. Padding has the weight 0."""
    truth, prediction = _slots(y_true, TRUE, checks), _slots(y_pred, PREDICTED, checks)
    _require_same_batch(truth.shape[0], prediction.shape[0], checks)
    rows = ops.pad(ops.concatenate([truth, prediction], 1), [(0, 0), (1, 0), (0, 0)])
    weights = cast(~_is_padding(rows), "float32")
    if sample_weight is not None:
        weights = weights * _image_weights(ops.shape(rows)[0], sample_weight, checks)[:, None]
    rows, weights = merge_axes(rows, 0, 2), merge_axes(weights, 0, 2)
    rows = keep(rows, weights[:, None] > 0)
    for is_wrong, message in _faults(rows, box_format, classes) if checks.enabled else ():
        checks.require(~ops.any(is_wrong), message)
    return Rows((rows,), weights)


def _is_padding(rows: Any) -> Any:
    is_true, is_predicted = rows[..., KIND] == TRUE, rows[..., KIND] == PREDICTED
    may_be_blank = is_true | (is_predicted & (rows[..., SCORE] <= 0))
    return (rows[..., CLASS] == -1) | (may_be_blank & box_formats.is_placeholder(rows))


def _faults(rows: Any, box_format: str, classes: int) -> Iterator[tuple[Any, str]]:
    """For each mistake, the rows that show it. `rows` is an array or a tensor."""
    is_true, ids, crowd = rows[:, KIND] == TRUE, rows[:, CLASS], rows[:, CROWD]
    yield (
        is_true & ~(sum(abs(rows[:, at]) for at in range(KIND)) < math.inf),
        "y_true holds NaN or infinity. Mend that box, or give it the class -1.",
    )
    is_no_id = (ids < 0) | (ids % 1 > 0)
    for kind, role in _ROLES.items():
        yield (
            is_no_id & (rows[:, KIND] == kind),
            f"{role} holds a class that is neither a whole number from 0 nor the -1 of padding. "
            f"Put its columns in the order {_LAYOUTS[kind]}.",
        )
    if classes:
        yield (
            is_true & (ids >= classes),
            f"y_true holds a class above {classes - 1}. Let num_classes or class_names cover every "
            "id from 0 to the highest.",
        )
    yield (
        is_true & (crowd != 0) & (crowd != 1),
        "the sixth column of y_true marks crowds, but holds more than 0 and 1. If it holds scores, "
        "swap the arguments: y_true comes first.",
    )
    yield (
        is_true & box_formats.is_inverted(rows, box_format),
        box_formats.inverted_message("y_true", box_format),
    )
    if box_formats.is_relative(box_format):
        # A box may reach beyond its image, but not this far.
        yield (
            is_true & ((rows[:, 2] > 4) | (rows[:, 3] > 4)),
            f"y_true holds pixels, but box_format={box_format!r} takes shares of the image. Pass "
            f"{box_format.removeprefix('rel_')!r}.",
        )


def _image_weights(images: Any, sample_weight: Any, checks: Checks) -> Tensor:
    like = ops.zeros((images, 1), "float32")
    given = align_weights(like, sample_weight, None, -1, checks, "float32")
    return checked_weighting(given, like, "float32", checks).by_sample


def _require_same_batch(true: int | None, predicted: int | None, checks: Checks) -> None:
    if None not in (true, predicted) and true != predicted:
        raise checks.error(
            f"y_true has {true} images and y_pred {predicted}. Give an image without boxes an "
            "empty list, or rows of class -1."
        )


def _layout_error(kind: int, found: str, checks: Checks) -> ValueError:
    return checks.error(
        f"{_ROLES[kind]} must be {_LAYOUTS[kind]}; got {found}. For one image, pass [boxes]. For a "
        "model that decodes its boxes only in predict(), use kerasx.ScorePredictions."
    )


def _slots(boxes: Any, kind: int, checks: Checks) -> Tensor:
    if isinstance(boxes, Mapping):
        raise _layout_error(kind, "a dict, which only a direct call takes", checks)
    if isinstance(boxes, backend.ragged_types):
        boxes = ops.padded(boxes)[0]  # Rows of 0 are padding.
    boxes = cast(to_tensor(boxes, _ROLES[kind], checks), "float32")
    if len(boxes.shape) != 3 or boxes.shape[-1] not in _WIDTHS[kind]:
        raise _layout_error(kind, f"the shape {tuple(boxes.shape)}", checks)
    ones, missing = ops.ones_like(boxes[..., :1]), (*_DEFAULTS, kind)[boxes.shape[-1] - CROWD :]
    return ops.concatenate([boxes, *(ones * value for value in missing)], -1)


def _per_image(batch: Any, role: str, checks: Checks) -> list[Any]:
    if hasattr(batch, "to_list"):  # a ragged tensor or a pandas column
        batch = batch.to_list()
    if isinstance(batch, list | tuple) or getattr(batch, "dtype", None) is np.dtype(object):
        return list(batch)
    return list(np.atleast_1d(read_array(batch, role, checks)))


def _images(batch: Any, kind: int, checks: Checks) -> list[NDArray[Any]]:
    role = _ROLES[kind]
    if not isinstance(batch, Mapping):
        return [_image(boxes, kind, checks) for boxes in _per_image(batch, role, checks)]
    known = {"boxes", "num_detections", *(key for keys in _KEYS[kind] for key in keys)}
    fields = {k: _per_image(x, f"{role}[{k!r}]", checks) for k, x in batch.items() if k in known}
    if len({len(x) for x in fields.values()}) != 1:
        sizes = {key: len(x) for key, x in fields.items()} or list(batch)
        raise checks.error(f"{role} needs boxes and labels for equally many images; got {sizes}.")
    images = (dict(zip(fields, x, strict=True)) for x in zip(*fields.values(), strict=True))
    return [_image(image, kind, checks) for image in images]


def _image(boxes: Any, kind: int, checks: Checks) -> NDArray[Any]:
    if isinstance(boxes, Mapping):
        return _joined(boxes, kind, checks)
    array = read_array(boxes, f"each image of {_ROLES[kind]}", checks)
    if array.ndim and not len(array):
        return np.zeros((0, KIND))
    if array.ndim != 2 or array.shape[1] not in _WIDTHS[kind]:
        raise _layout_error(kind, f"an image of shape {array.shape}", checks)
    return array


def _joined(image: Mapping[str, Any], kind: int, checks: Checks) -> NDArray[Any]:
    role = _ROLES[kind]
    columns: list[NDArray[Any]] = []
    for at, keys in enumerate([("boxes",), *_KEYS[kind]]):
        key = next((key for key in keys if key in image), None)
        if key is not None:
            column = read_array(image[key], f"{role}[{key!r}]", checks)
        elif kind == TRUE and at > 1:
            column = np.full(len(columns[0]), _DEFAULTS[at - 2])
        else:
            raise checks.error(f"{role} needs the key {' or '.join(map(repr, keys))}.")
        fits = column.size == len(columns[0]) if at else column.shape[1:] == (4,) or not column.size
        if not fits:
            raise checks.error(
                f"{role}[{key!r}] has the shape {column.shape} in one image. Give each image boxes "
                "of shape (boxes, 4), and one value per box under the other keys."
            )
        columns.append(column.reshape(-1, 1 if at else 4))
    count = int(to_numpy(image["num_detections"]).item()) if "num_detections" in image else None
    return np.concatenate(columns, 1, dtype=float)[:count]
