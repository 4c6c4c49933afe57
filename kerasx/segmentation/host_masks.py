"""Hands each sample's true and predicted masks to NumPy code, and collects its numbers."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from kerasx.backend import Tensor, ops
from kerasx.base.metric import on_host
from kerasx.base.tensors import both, cast, keep
from kerasx.checks import Checks
from kerasx.classwise.averaging import Selection, select_classes
from kerasx.inputs.batch import Labels
from kerasx.segmentation.surface_search import Array


class Masks(NamedTuple):
    """A batch of hard decisions. `spacing` is (samples, spatial axes)."""

    labels: Labels
    selection: Selection
    spacing: Tensor
    case_shape: tuple[int, ...] | None = None  # of one sample that came flat and padded

    @property
    def shape(self) -> tuple[Any, ...]:
        return self.case_shape or self.labels.position_shape

    @property
    def counted(self) -> Tensor | None:
        return None if self.labels.weights is None else self.labels.weights > 0

    @property
    def void(self) -> Tensor | None:
        """(samples, ..., 1 or scored classes): true at the positions that do not count."""
        if (counted := self.counted) is None:
            return None
        is_shared = counted.shape[-1] == 1
        return self.labels.unflatten(
            ~(counted if is_shared else select_classes(counted, self.selection))
        )


class RegionMaps(NamedTuple):
    """One sample's maps of region ids, with 0 for none, and the `ids` to score in them."""

    truth: Array
    prediction: Array
    ids: Sequence[int]
    spacing: Array
    void: Array | None
    first_class: int = 0  # the place of `ids[0]` among the scored classes


def table_on_host(
    rows_of: Callable[[RegionMaps], Iterable[Sequence[float]]],
    width: int,
    masks: Masks,
    checks: Checks,
) -> list[Tensor]:
    """`rows_of` yields `width` numbers per id. Each result is one, as (samples, scored classes)."""
    labels, selection, counted = masks.labels, masks.selection, masks.counted
    classes, case_shape = len(selection.ids), masks.case_shape
    # 0 stands for no region, so class 0 can keep its id only if it is not scored.
    shift = int(0 in selection.ids and not labels.yes_no)
    ids = None if labels.yes_no else [class_id + shift for class_id in selection.ids]

    def regions(x: Tensor) -> Tensor:
        if labels.yes_no:
            return labels.unflatten(select_classes(both(x, counted), selection))
        x = cast(x, "uint8") if labels.classes < 256 else x
        x = keep(x + shift if shift else x, None if counted is None else counted[..., 0])
        return labels.unflatten(x)

    def fill(spacing: Array, *maps: Array) -> Array:
        table = np.zeros((width, len(maps[0]), classes))
        if maps[0].shape != maps[1].shape or not (np.isfinite(spacing) & (spacing > 0)).all():
            return table  # A check has failed, which makes the result NaN.
        for sample, pixel in enumerate(spacing.astype(float)):
            own = [_in_shape(x[sample], case_shape) for x in maps]
            rows = [row for part in _parts(ids, pixel, *own) for row in rows_of(part)]
            table[:, sample] = np.transpose(rows)
        return table

    maps = [regions(labels.truth), regions(labels.prediction)]
    maps += [] if (void := masks.void) is None else [void]
    shape = (width, ops.shape(labels.truth)[0], classes)
    table = on_host(checks, fill, shape, "float32", masks.spacing, *maps)
    return [table[index] for index in range(width)]


def _in_shape(x: Array, shape: tuple[int, ...] | None) -> Array:
    return x if shape is None else x[: math.prod(shape)].reshape(*shape, *x.shape[1:])


def _parts(
    ids: list[int] | None,
    spacing: Array,
    truth: Array,
    prediction: Array,
    void: Array | None = None,
) -> Iterator[RegionMaps]:
    """Takes maps of region ids or, if `ids` is None, a boolean channel per class."""
    if ids is not None:
        yield RegionMaps(truth, prediction, ids, spacing, None if void is None else void[..., 0])
        return
    for channel in range(truth.shape[-1]):
        true, predicted = (
            np.ascontiguousarray(x[..., channel]).view("uint8") for x in (truth, prediction)
        )
        own_void = None if void is None else void[..., channel % void.shape[-1]]
        yield RegionMaps(true, predicted, [1], spacing, own_void, channel)
