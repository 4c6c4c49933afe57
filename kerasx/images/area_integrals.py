"""Integrates images over the cells of another tiling, by the areas that the cells share."""

from collections.abc import Callable
from typing import Any

import numpy as np

from kerasx.backend import Tensor, backend, ops
from kerasx.base.tensors import dtype_of, merge_axes
from kerasx.images.cell_overlaps import Tiling, overlaps

_MOST_PASSES = 12


def to_cells(images: Tensor) -> Tensor:
    """Reshapes to (cells, samples * channels), in which a gather moves whole rows."""
    return merge_axes(merge_axes(ops.transposed_copy(images, [1, 2, 0, 3]), 2, 4), 0, 2)


def from_cells(cells: Tensor, tiling: Tiling, like: Tensor) -> Tensor:
    shape = (tiling.rows, tiling.columns, ops.shape(like)[0], like.shape[-1])
    return ops.transposed_copy(ops.reshape(cells, shape), [2, 0, 1, 3])


def _cell_areas(source: Tiling, target: Tiling) -> Any:
    """(1, rows, columns, 1): the share of the image that each target cell covers."""
    return overlaps(source, target).shares.sum(0).reshape(1, target.rows, target.columns, 1)


def integrate(images: Tensor, source: Tiling, target: Tiling) -> Tensor:
    """The integral of the images over each target cell."""
    return from_cells(sum_overlaps(images, source, target, lambda values: values), target, images)


@backend.memoized
def _passes(source: Tiling, target: Tiling) -> int:
    return min(len(overlaps(source, target).shares), _MOST_PASSES)


def _pass_of(table: str, source: Tiling, target: Tiling, part: int) -> Any:
    """The rows of a table of `overlaps` that one pass takes; a single row without its axis."""
    rows = np.array_split(getattr(overlaps(source, target), table), _passes(source, target))[part]
    return rows if len(rows) > 1 else rows[0]


def cell_areas(source: Tiling, target: Tiling, like: Tensor) -> Tensor:
    """`_cell_areas` as a tensor with the dtype and device of `like`."""
    return ops.constant(_cell_areas, source, target, like=like, dtype=dtype_of(like))


def sum_overlaps(
    images: Tensor, source: Tiling, target: Tiling, integrand: Callable[[Tensor], Tensor]
) -> Tensor:
    """For each target cell, the sum of area times `integrand` of the source cells that it meets."""
    cells, total = to_cells(images), None
    # Several passes keep each gathered tensor at about the size of the images.
    for part in range(_passes(source, target)):
        sources = ops.constant(_pass_of, "sources", source, target, part, like=cells, dtype="int32")
        shares = ops.constant(
            _pass_of, "shares", source, target, part, like=cells, dtype=dtype_of(cells)
        )
        values = integrand(ops.gather_rows(cells, sources)) * shares[..., None]
        values = ops.sum(values, axis=0) if len(shares.shape) > 1 else values
        if total is None:
            total = values
        else:
            total += values
    return total


def _is_inside(source: Tiling, target: Tiling) -> Any:
    return _cell_areas(source, target) > 0


@backend.memoized
def _all_inside(source: Tiling, target: Tiling) -> bool:
    return bool(_is_inside(source, target).all())


def within_image(source: Tiling, target: Tiling, like: Tensor) -> Tensor | None:
    """False for target cells that lie wholly outside; None if there are none."""
    if _all_inside(source, target):
        return None
    return ops.constant(_is_inside, source, target, like=like, dtype="bool")
