"""Public helpers that prepare labels."""

from collections.abc import Iterator
from typing import Any

import keras
import numpy as np
from numpy.typing import NDArray

from kerasx.backend import Tensor, backend, ops, tf_data
from kerasx.base import limits, parsers
from kerasx.base.channel_axes import image_channel_axis
from kerasx.base.tensors import both, to_numpy, to_tensor
from kerasx.checks import ROUNDING, Checks
from kerasx.inputs.batch import VOID_REMEDY, comparable, is_class, is_labelled, read_ids
from kerasx.inputs.batches import batches_in, is_endless, is_record
from kerasx.inputs.labels import ignored_ids


def one_hot(
    labels: Any, num_classes: int, ignore_class: Any = None, *, channel_axis: int | str = "auto"
) -> Tensor:
    """Turns class ids into one-hot rows, and ignored ids into all-zero rows.

    Use it before MixUp or resizing, which would blend the ids themselves. Losses and metrics that
    have an `ignore_class` leave all-zero rows out.

    Args:
        labels: Class ids of any shape. An axis of 1 at `channel_axis` is replaced, or else a last
            axis of 1, as a decoded mask has.
        num_classes: The size of the new axis.
        ignore_class: One id or several that mark unlabelled positions.
        channel_axis: The result's axis of classes; 0 puts it first in a single sample. By default
            the last, but batches of images follow Keras's `image_data_format`. In `tf.data`, only
            labels of `(batch, 1, height, ...)` count as such a batch.

    Returns:
        A float32 tensor with `num_classes` entries along `channel_axis`.

    Examples:
        >>> rows = kerasx.one_hot([1, 255], 2, ignore_class=255)
        >>> keras.ops.convert_to_numpy(rows).tolist()
        [[0.0, 1.0], [0.0, 0.0]]
    """
    checks = Checks("one_hot")
    num_classes = parsers.parse(
        checks.owner, "num_classes", num_classes, parsers.integer(1, limits.CLASSES)
    )
    ignored = _ignored(checks, ignore_class)
    if tf_data.is_foreign_element(labels):
        axis, replaced = _class_axis(labels, channel_axis, checks)
        shape = [size for index, size in enumerate(labels.shape) if index != replaced]
        shape.insert(axis, num_classes)
        return tf_data.mapped(
            lambda x: _rows(x, num_classes, ignored, axis, replaced), labels, shape
        )
    labels, present = (
        ops.padded(labels) if isinstance(labels, backend.ragged_types) else (labels, None)
    )
    given = to_tensor(labels, "labels", checks)
    axis, replaced = _class_axis(
        given, channel_axis, checks, 0 if present is None else len(present.shape)
    )
    return _rows(given, num_classes, ignored, axis, replaced, present)


def _rows(
    labels: Any,
    num_classes: int,
    ignored: tuple[int, ...],
    axis: int,
    replaced: int | None,
    present: Tensor | None = None,
) -> Tensor:
    checks = Checks("one_hot")
    given = to_tensor(labels, "labels", checks)
    if replaced is not None:
        given = given[(*[slice(None)] * replaced, 0)]
    labelled = both(is_labelled(comparable(given), ignored), present)
    ids = checks.enforce(read_ids(given, "labels", num_classes, labelled, VOID_REMEDY, checks))
    rows = is_class(ids, num_classes)
    rows = ops.cast(rows if labelled is None else rows & labelled[..., None], "float32")
    return checks.mark(rows if axis == len(given.shape) else keras.ops.moveaxis(rows, -1, axis))


def _class_axis(
    labels: Tensor, given: Any, checks: Checks, ragged_rank: int = 0
) -> tuple[int, int | None]:
    """The result's axis of classes, and the labels' axis of 1 that it replaces, if any."""
    shape, rank = tuple(labels.shape), len(labels.shape)
    ones = [x for x in range(ragged_rank, rank) if rank > 1 and shape[x] == 1]
    if isinstance(given, str):
        axis = image_channel_axis(given, checks.owner, rank + 1)
        if axis == 1 and rank > 3 and 1 in ones:
            return 1, 1
        # In `tf.data`, a batch of images cannot be told from one volume.
        if axis == 1 and rank - 1 not in ones and not tf_data.is_element(labels):
            return 1, None
        given = -1
    axis = parsers.parse(checks.owner, "channel_axis", given, parsers.integer())
    named = axis + rank if axis < 0 else axis
    replaced = next((x for x in (named, rank - 1) if x in ones), None)
    axes = rank + (replaced is None)
    if not -axes <= axis < axes:
        raise checks.error(
            f"channel_axis={axis} is not among the {axes} axes that labels of shape {shape} give."
        )
    return axis % axes, replaced


def balanced_class_weights(
    labels: Any,
    num_classes: int | None = None,
    *,
    ignore_class: Any = None,
    power: float = 1.0,
    multilabel: bool | None = None,
    channel_axis: int | str = "auto",
) -> NDArray[np.float64]:
    """Weights that make every class count the same: `total / (classes * count)`.

    A class that never occurs gets weight 1 and is not among the `classes`. The weights average 1
    over the labelled positions, so that the loss keeps its scale.

    Args:
        labels: An array, or an iterable or dataset of batches. Of a batch that is a tuple `(x, y)`
            or `(x, y, sample_weight)`, only `y` is read. They are class ids or, if `num_classes`
            is given, one-hot or soft rows along the last axis.
        num_classes: The number of weights. By default, the highest id plus one, and at least 2.
        ignore_class: One id or several that are not counted.
        power: Weights are proportional to `count ** -power`; 0.5 is a gentler choice.
        multilabel: The last axis holds independent yes/no labels, and each is counted where it is
            a yes. False says that it does not, where the labels look as if it did.
        channel_axis: With `multilabel`, the axis of the labels if it is not the last. By default,
            batches of images follow Keras's `image_data_format`.

    Returns:
        A float64 array of shape `(classes,)`, for any `class_weights`.

    Examples:
        >>> kerasx.balanced_class_weights([0, 0, 0, 1, 255], ignore_class=255).round(2).tolist()
        [0.67, 2.0]
    """
    checks = Checks("balanced_class_weights")
    whole = parsers.optional(parsers.integer(1, limits.CLASSES))
    num_classes = parsers.parse(checks.owner, "num_classes", num_classes, whole)
    power = parsers.parse(checks.owner, "power", power, parsers.non_negative)
    ignored = _ignored(checks, ignore_class)
    multilabel = parsers.parse(
        checks.owner, "multilabel", multilabel, parsers.optional(parsers.flag)
    )
    counts = np.zeros(num_classes or (1 if multilabel else 2))
    # Whether every batch may have a last axis of labels, and whether any row has several ones.
    may_be_multi_hot, has_several = multilabel is None, False
    for batch in _label_batches(labels, checks):
        batch = to_tensor(
            batch.flat_values if isinstance(batch, backend.ragged_types) else batch,
            "labels",
            checks,
        )
        if multilabel:
            found = _count_yeses(
                _labels_last(to_numpy(batch), channel_axis, checks), num_classes, ignored, checks
            )
            num_classes = len(found)
        else:
            found = _count_classes(batch, num_classes, ignored, checks)
            is_table = len(batch.shape) == 2 and num_classes is None
            has_classes = len(batch.shape) > 1 and batch.shape[-1] == num_classes
            may_be_multi_hot &= is_table or has_classes
            has_several |= may_be_multi_hot and bool(((to_numpy(batch) == 1).sum(-1) > 1).any())
        size = max(len(counts), len(found))
        counts = np.pad(counts, (0, size - len(counts))) + np.pad(found, (0, size - len(found)))
    present = counts > 0
    if not present.any():
        raise checks.error("labels holds no labelled position. Check it against ignore_class.")
    if num_classes is None and len(counts) == 256 and present.sum() < 128:
        raise checks.error(
            "labels holds 255, and few of the ids below it. Divide a 0/255 mask by 255, pass "
            "ignore_class=255 if it marks unlabelled positions, or else pass num_classes=256."
        )
    if may_be_multi_hot and has_several and not present[2:].any():
        raise checks.error(
            "labels holds rows of 0 and 1, which may be yes/no labels or class ids. Pass "
            "multilabel=True for a weight per label, or multilabel=False for ids."
        )
    weights = np.ones(len(counts))
    weights[present] = counts[present] ** -power
    weights[present] *= counts.sum() / (weights @ counts)
    return weights


def _count_classes(
    labels: Tensor, num_classes: int | None, ignored: tuple[int, ...], checks: Checks
) -> Any:
    values = to_numpy(labels)
    if values.ndim > 1 and values.shape[-1] > 1 and values.size and values.min() >= 0:
        sums = values.sum(-1, dtype=np.float64)
        if values.shape[-1] == num_classes and 0 < sums.max() <= 1 + ROUNDING:
            counts = values.reshape(-1, num_classes).sum(0, dtype=np.float64)
            return np.where(np.isin(np.arange(len(counts)), ignored), 0, counts)
        if num_classes is None and sums.size > 1 and np.allclose(sums, 1, atol=ROUNDING):
            raise checks.error(
                f"labels looks like one-hot rows. If so, pass num_classes={values.shape[-1]}; if "
                "it holds class ids, pass their number."
            )
    labelled = is_labelled(comparable(labels), ignored)
    limit = num_classes or limits.CLASSES
    counted = values if labelled is None else values[to_numpy(labelled)]
    if num_classes is None and (counted < 0).any():
        lowest = f"{np.nanmin(counted):.7g}"
        raise checks.error(
            f"labels holds {lowest}, but class ids start at 0. If it marks unlabelled positions, "
            f"pass ignore_class={lowest}."
        )
    ids = to_numpy(checks.enforce(read_ids(labels, "labels", limit, labelled, VOID_REMEDY, checks)))
    return np.bincount(ids.ravel() if labelled is None else ids[to_numpy(labelled)])


def _labels_last(rows: NDArray[Any], channel_axis: Any, checks: Checks) -> NDArray[Any]:
    return np.moveaxis(rows, image_channel_axis(channel_axis, checks.owner, rows.ndim), -1)


def _count_yeses(
    rows: NDArray[Any], num_classes: int | None, ignored: tuple[int, ...], checks: Checks
) -> Any:
    if rows.ndim < 2 or num_classes not in (None, rows.shape[-1]):
        raise checks.error(
            f"with multilabel=True, labels must be rows of {num_classes or 'some number of'} "
            f"labels; got shape {rows.shape}."
        )
    rows = np.where(np.isin(rows, ignored), 0, rows).reshape(-1, rows.shape[-1])
    if (stray := rows[~((rows >= 0) & (rows <= 1))]).size:
        raise checks.error(
            f"labels holds {stray[0]:.7g}, but a yes/no label lies in [0, 1]. If it marks "
            "unlabelled entries, pass it as ignore_class."
        )
    return rows.sum(0, dtype=np.float64)


def _ignored(checks: Checks, ignore_class: Any) -> tuple[int, ...]:
    return parsers.as_tuple(parsers.parse(checks.owner, "ignore_class", ignore_class, ignored_ids))


def _label_batches(labels: Any, checks: Checks) -> Iterator[Any]:
    if is_endless(labels):
        raise checks.error("labels is an endless PyDataset. Pass some of its batches.")
    for batch in batches_in(labels):
        # A single batch may be a tuple of rows, which is no record.
        if batch is labels or not is_record(batch):
            yield batch
        elif len(batch) in (2, 3):
            yield batch[1]
        else:
            raise checks.error(
                f"a batch has {len(batch)} parts, but must be y or (x, y[, weights])."
            )
