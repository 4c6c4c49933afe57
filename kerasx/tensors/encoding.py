"""Public helpers that prepare labels."""

from collections.abc import Iterator
from typing import Any

import keras
import numpy as np
from keras import ops
from numpy.typing import NDArray

from kerasx import parsers
from kerasx.backend import Tensor
from kerasx.tensors.checks import Checks
from kerasx.tensors.convert import to_numpy, to_tensor
from kerasx.tensors.ids import comparable, is_labelled, read_ids
from kerasx.tensors.labels import VOID_REMEDY, ignored_ids

_MOST_INFERRED_CLASSES = 1 << 24


def one_hot(labels: Any, num_classes: int, ignore_class: Any = None) -> Tensor:
    """Turns class ids into one-hot rows, and ignored ids into all-zero rows.

    Use it before MixUp or resizing, which would blend the ids themselves. Losses and metrics that
    have an `ignore_class` leave all-zero rows out.

    Args:
        labels: Class ids of any shape. An axis of size 1 is kept like any other.
        num_classes: The size of the new last axis.
        ignore_class: One id or several that mark unlabelled positions.

    Returns:
        A float32 tensor.

    >>> rows = kerasx.one_hot([1, 255], 2, ignore_class=255)
    >>> keras.ops.convert_to_numpy(rows).tolist()
    [[0.0, 1.0], [0.0, 0.0]]
    """
    checks = Checks("one_hot")
    num_classes = parsers.parse(checks.owner, "num_classes", num_classes, parsers.integer(1))
    ignored = _ignored(checks, ignore_class)
    given = to_tensor(labels, "labels", checks)
    labelled = is_labelled(comparable(given), ignored)
    ids = checks.enforce(read_ids(given, "labels", num_classes, labelled, VOID_REMEDY, checks))
    rows = ops.equal(ids[..., None], ops.arange(num_classes, dtype="int32"))
    return checks.mark(
        ops.cast(rows if labelled is None else rows & labelled[..., None], "float32")
    )


def balanced_class_weights(
    labels: Any, num_classes: int | None = None, *, ignore_class: Any = None, power: float = 1.0
) -> NDArray[np.float64]:
    """Weights that make every class count the same: `total / (classes * count)`.

    A class that never occurs gets weight 1 and is not among the `classes`. The weights average 1
    over the labelled positions, so that the loss keeps its scale.

    Args:
        labels: Class ids: an array, or an iterable or dataset of batches. Of a batch that is a
            tuple `(x, y)` or `(x, y, sample_weight)`, only `y` is read. Take the argmax of one-hot
            labels first.
        num_classes: The number of weights. By default, the highest id plus one, and at least 2.
        ignore_class: One id or several that are not counted.
        power: Weights are proportional to `count ** -power`; 0.5 is a gentler choice.

    >>> kerasx.balanced_class_weights([0, 0, 0, 1, 255], ignore_class=255).round(2).tolist()
    [0.67, 2.0]
    """
    checks = Checks("balanced_class_weights")
    whole = parsers.optional(parsers.integer(1))
    num_classes = parsers.parse(checks.owner, "num_classes", num_classes, whole)
    power = parsers.parse(checks.owner, "power", power, parsers.non_negative)
    ignored = _ignored(checks, ignore_class)
    counts = np.zeros(num_classes or 2, np.int64)
    for batch in _label_batches(labels, checks):
        given = ops.reshape(to_tensor(batch, "labels", checks), (-1,))
        labelled = is_labelled(comparable(given), ignored)
        limit = num_classes or _MOST_INFERRED_CLASSES
        ids = to_numpy(
            checks.enforce(read_ids(given, "labels", limit, labelled, VOID_REMEDY, checks))
        )
        found = np.bincount(ids if labelled is None else ids[to_numpy(labelled)], None, len(counts))
        found[: len(counts)] += counts
        counts = found
    present = counts > 0
    if not present.any():
        raise checks.error("labels holds no labelled position.")
    if num_classes is None and len(counts) == 256 and present.sum() < 128:
        raise checks.error(
            "labels holds 255, and few of the ids below it. Divide a 0/255 mask by 255, pass "
            "ignore_class=255 if it marks unlabelled pixels, or else pass num_classes=256."
        )
    weights = np.ones(len(counts))
    weights[present] = counts[present] ** -power
    weights[present] *= counts.sum() / (weights @ counts)
    return weights


def _ignored(checks: Checks, ignore_class: Any) -> tuple[int, ...]:
    return parsers.as_tuple(parsers.parse(checks.owner, "ignore_class", ignore_class, ignored_ids))


def _label_batches(labels: Any, checks: Checks) -> Iterator[Any]:
    is_flat_list = isinstance(labels, list | tuple) and all(map(np.isscalar, labels))
    if hasattr(labels, "shape") or is_flat_list:
        yield labels
        return
    if isinstance(labels, keras.utils.PyDataset):
        labels = map(labels.__getitem__, range(len(labels)))
    for batch in labels:
        # A torch DataLoader turns tuples into lists of tensors.
        is_collated = isinstance(batch, list) and any(hasattr(part, "numpy") for part in batch)
        is_record = isinstance(batch, tuple) and not all(map(np.isscalar, batch))
        if (is_collated or is_record) and len(batch) not in (2, 3):
            raise checks.error(
                f"a batch has {len(batch)} parts, but must be y or (x, y[, weights])."
            )
        yield batch[1] if is_collated or is_record else batch
