"""Errors and resampling between two grids, by the areas that their cells share."""

from collections.abc import Callable
from typing import Any

import numpy as np

from kerasx.core import parsers
from kerasx.core.arithmetic import magnitude, power, ratio, sum_positions
from kerasx.core.checks import Checks
from kerasx.core.convert import both, cast, dtype_of, merge_axes, to_tensor
from kerasx.core.options import option
from kerasx.core.pixels import Images, checked_images, clean_on_two_grids
from kerasx.core.weights import read_mask, read_weighting
from kerasx.images.cell_overlaps import Grid, overlaps
from kerasx.images.reader import (
    ImageOptions,
    read_image,
    read_image_pair,
    with_channel_axis,
)
from kerasx.runtime import Tensor, execution, ops

_MOST_PASSES = 12
lattice = parsers.one_of("square", "hexagonal")


def _refuse_two_hexagonal(owner: str, first: str, second: str) -> None:
    if first == second == "hexagonal":
        raise ValueError(
            f"{owner}: both grids are hexagonal, but a hexagonal grid is placed by the square one "
            "that it covers. Convert one with kerasx.area_resample."
        )


def _grid(lattice: str, sizes: Any, role: str, checks: Checks) -> Grid:
    sizes = tuple(sizes)
    if len(sizes) != 2 or None in sizes:
        raise checks.error(
            f"{role} has the spatial sizes {sizes}, but overlaps need two sizes that are static: "
            "known when the model is traced. Fix them in keras.Input and in the dataset."
        )
    if lattice == "hexagonal" and sizes[0] < 2:
        raise checks.error(f"{role} has 1 row, but a hexagonal grid needs at least two.")
    return Grid(lattice, *sizes)


def _to_cells(images: Tensor) -> Tensor:
    """As (cells, samples * channels), in which a gather moves whole rows."""
    return merge_axes(merge_axes(ops.transposed_copy(images, [1, 2, 0, 3]), 2, 4), 0, 2)


def _from_cells(cells: Tensor, grid: Grid, like: Tensor) -> Tensor:
    shape = (grid.rows, grid.columns, ops.shape(like)[0], like.shape[-1])
    return ops.transposed_copy(ops.reshape(cells, shape), [2, 0, 1, 3])


def _cell_areas(source: Grid, target: Grid) -> Any:
    """(1, rows, columns, 1): the share of the image that each target cell covers."""
    return overlaps(source, target).shares.sum(0).reshape(1, target.rows, target.columns, 1)


def _integrate(images: Tensor, source: Grid, target: Grid) -> Tensor:
    """Over each target cell."""
    return _from_cells(_sum_overlaps(images, source, target, lambda values: values), target, images)


@execution.remembered
def _passes(source: Grid, target: Grid) -> int:
    return min(len(overlaps(source, target).shares), _MOST_PASSES)


def _pass_of(table: str, source: Grid, target: Grid, part: int) -> Any:
    """The rows of a table of `overlaps` that one pass takes; a single row without its axis."""
    rows = np.array_split(getattr(overlaps(source, target), table), _passes(source, target))[part]
    return rows if len(rows) > 1 else rows[0]


def _table(make: Callable[..., Any], *arguments: Any, like: Tensor) -> Tensor:
    return ops.constant(make, *arguments, like=like, dtype=dtype_of(like))


def _sum_overlaps(
    images: Tensor, source: Grid, target: Grid, integrand: Callable[[Tensor], Tensor]
) -> Tensor:
    """For each target cell, the sum of area times `integrand` of the source cells that it meets."""
    cells, total = _to_cells(images), None
    # In several passes, so that what is gathered stays about the size of the images.
    for part in range(_passes(source, target)):
        sources = ops.constant(_pass_of, "sources", source, target, part, like=cells, dtype="int32")
        shares = _table(_pass_of, "shares", source, target, part, like=cells)
        values = integrand(ops.gather_rows(cells, sources)) * shares[..., None]
        values = ops.sum(values, axis=0) if len(shares.shape) > 1 else values
        if total is None:
            total = values
        else:
            total += values
    return total


def _is_inside(source: Grid, target: Grid) -> Any:
    return _cell_areas(source, target) > 0


@execution.remembered
def _all_inside(source: Grid, target: Grid) -> bool:
    return bool(_is_inside(source, target).all())


def _within_image(source: Grid, target: Grid, like: Tensor) -> Tensor | None:
    """False for target cells that lie wholly outside; None if there are none."""
    if _all_inside(source, target):
        return None
    return ops.constant(_is_inside, source, target, like=like, dtype="bool")


class AreaOptions(ImageOptions):
    """The options of the loss and the metric between grids."""

    kind: str = option("mse", parser=parsers.one_of("mae", "mse", "rmse"))
    true_grid: str = option("square", parser=lattice)
    pred_grid: str = option("square", parser=lattice)

    def __post_init__(self) -> None:
        super().__post_init__()
        _refuse_two_hexagonal(self._owner, self.true_grid, self.pred_grid)

    def _read(self, y_true: Any, y_pred: Any, sample_weight: Any, checks: Checks) -> Images:
        mask = read_mask(y_pred)
        truth, prediction = read_image_pair(self, y_true, y_pred, checks, same_size=False)
        true_grid, pred_grid = self._grids(truth, prediction, checks)
        weighting = read_weighting(
            prediction, sample_weight, mask, None, self.channel_axis, checks, self._sum_dtype
        )
        active = weighting.active
        if weighting.by_position is not None:
            # A true cell counts if it meets a predicted cell that does.
            active = _integrate(cast(active, self._sum_dtype), pred_grid, true_grid) > 0
        raw = self._raw_images(truth, prediction, weighting)
        raw = raw if self.kind == "psnr" else raw._replace(max_val=None)
        cleaned = clean_on_two_grids(
            raw,
            both(active, _within_image(pred_grid, true_grid, truth)),
            both(weighting.active, _within_image(true_grid, pred_grid, truth)),
        )
        return checked_images(raw, *cleaned, checks)

    def _grids(self, truth: Tensor, prediction: Tensor, checks: Checks) -> tuple[Grid, Grid]:
        return (
            _grid(self.true_grid, truth.shape[1:-1], "y_true", checks),
            _grid(self.pred_grid, prediction.shape[1:-1], "y_pred", checks),
        )

    def _area_error(self, images: Images) -> tuple[Tensor, Tensor | None]:
        """Per image (for "psnr", the mean square), and whether any of its area counted."""
        truth, prediction = images.truth, images.prediction
        true_grid, pred_grid = self._grids(truth, prediction, Checks(self._owner))
        predicted = _to_cells(prediction)

        def penalty(true: Tensor) -> Tensor:
            true -= predicted  # in place on torch
            return magnitude(true) if self.kind == "mae" else true**2

        per_cell = _sum_overlaps(truth, true_grid, pred_grid, penalty)
        total = ops.mean(
            sum_positions(_from_cells(per_cell, pred_grid, prediction), images.weights), -1
        )
        counted = None
        if images.weights is not None:
            area = sum_positions(
                images.weights * _table(_cell_areas, true_grid, pred_grid, like=total)
            )[:, 0]
            total, counted = ratio(total, area), area > 0
        return power(total, 0.5) if self.kind == "rmse" else total, counted


def area_resample(
    images: Any,
    size: Any,
    *,
    source_grid: str = "square",
    target_grid: str = "square",
    fill_value: float = 0.0,
    channel_axis: int | None = -1,
) -> Tensor:
    """Gives each cell of a new grid the mean of the images over its area.

    The grids lie as for `AreaErrorLoss`. The result is float32, and differentiable.

    Args:
        images: A batch with two spatial axes of static size.
        size: The rows and columns of the new grid.
        source_grid: `"square"` or `"hexagonal"`.
        target_grid: Likewise. At most one of the two is hexagonal.
        fill_value: For hexagons that lie wholly outside the image. It may be NaN.
        channel_axis: `1` for channels first, or None if there is no such axis.

    >>> hexagons = kerasx.area_resample(np.ones((1, 8, 8, 3)), (6, 5), target_grid="hexagonal")
    >>> tuple(hexagons.shape)
    (1, 6, 5, 3)
    """
    checks = Checks("area_resample")
    size = parsers.parse(checks.owner, "size", size, parsers.sequence(parsers.integer(1)))
    source_grid = parsers.parse(checks.owner, "source_grid", source_grid, lattice)
    target_grid = parsers.parse(checks.owner, "target_grid", target_grid, lattice)
    channel_axis = parsers.parse(checks.owner, "channel_axis", channel_axis, parsers.channel_axis)
    if fill_value == fill_value:
        fill_value = parsers.parse(checks.owner, "fill_value", fill_value, parsers.finite)
    _refuse_two_hexagonal(checks.owner, source_grid, target_grid)
    options = ImageOptions(channel_axis=channel_axis, spatial_rank=2)
    x = read_image(to_tensor(images, "images", checks), "images", options, checks)
    source = _grid(source_grid, x.shape[1:-1], "images", checks)
    target = _grid(target_grid, size, "size", checks)
    x = cast(x, options._sum_dtype)
    areas = _table(_cell_areas, source, target, like=x)
    means = ratio(_integrate(x, source, target), areas, float(fill_value))
    return with_channel_axis(means, channel_axis)
