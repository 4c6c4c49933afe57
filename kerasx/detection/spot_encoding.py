"""Converts between lists of spots and grids of spots."""

import warnings
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kerasx.base import limits, parsers
from kerasx.checks import ROUNDING, Checks
from kerasx.detection.point_matching import read_finite_array, read_points
from kerasx.detection.spot_reader import NOT_A_PROBABILITY, cell_sizes, is_single_grid, per_axis


def _cell_size(value: Any, axes: int, checks: Checks) -> NDArray[np.float64]:
    sizes = parsers.parse(checks.owner, "cell_size", value, cell_sizes)
    return per_axis(sizes, "cell_size", axes, checks)


def encode_spots(points: Any, image_shape: Any, cell_size: Any) -> NDArray[np.float32]:
    """One image's spots as a grid, whose last axis is (presence, row offset, column offset).

    Offsets are fractions of a cell, from its first corner. A cell holds one spot: of several, the
    first is kept, with a warning.

    Args:
        points: A (row, column) in pixels per spot; in a volume, (plane, row, column).
        image_shape: The image's size along these axes. A last cell may stick out of it.
        cell_size: A cell's side in pixels, which is the model's stride; or one per axis.

    Returns:
        A float32 array of `(rows, columns, 3)` cells, or `(planes, rows, columns, 4)`.

    Examples:
        >>> kerasx.encode_spots([(1, 6)], (4, 8), 4).tolist()
        [[[0.0, 0.0, 0.0], [1.0, 0.25, 0.5]]]
    """
    checks = Checks("encode_spots")
    sides = parsers.sequence(parsers.integer(1))
    shape = parsers.parse(checks.owner, "image_shape", image_shape, sides)
    spots, axes = read_points(points, "points", checks), len(shape)
    if axes not in (2, 3) or spots.shape[1:] not in ((), (axes,)):
        raise checks.error(
            f"points has shape {spots.shape} and image_shape is {shape}, but both need 2 axes, or "
            "both 3. Leave the batch and channel axes out of image_shape."
        )
    spots, cell = spots.reshape(-1, axes), _cell_size(cell_size, axes, checks)
    outside = spots[((spots < 0) | (spots >= shape)).any(axis=1)]
    if len(outside):
        raise checks.error(
            f"the point {tuple(outside[0].tolist())} lies outside an image of shape {shape}. "
            "Points are (row, column), not (x, y), from 0 up to, but not, the image's size."
        )
    counts = np.ceil(shape / cell).astype(int)
    if counts.prod(dtype=float) > limits.CELLS:
        raise checks.error(
            f"image_shape={shape} has more than {limits.CELLS} cells. Encode it a tile at a time."
        )
    cells = np.minimum(spots / cell, counts - 1).astype(int)
    _, first = np.unique(cells, axis=0, return_index=True)
    if len(first) < len(spots):
        warnings.warn(
            f"encode_spots: {len(spots) - len(first)} of {len(spots)} spots share a cell with an "
            "earlier one and are left out. Use a smaller cell_size.",
            stacklevel=2,
        )
    grid = np.zeros((*counts, 1 + axes), np.float32)
    grid[tuple(cells[first].T)] = np.insert((spots / cell - cells)[first], 0, 1, axis=1)
    return grid


def decode_spots(
    grid: Any, cell_size: Any, *, threshold: float = 0.5, from_logits: bool = False
) -> NDArray[np.float64] | list[NDArray[np.float64]]:
    """The points, in pixels, of the cells whose presence is above `threshold`.

    Args:
        grid: `(rows, columns, 3)` or `(planes, rows, columns, 4)`, or a batch of such grids.
        cell_size: As given to `encode_spots`.
        threshold: A probability from 0 to 1.
        from_logits: Presence and offsets all pass through a sigmoid first.

    Returns:
        A NumPy array of shape `(spots, axes)`, or a list of them for a batch.

    Examples:
        >>> kerasx.decode_spots([[[0.1, 0.5, 0.5], [0.9, 0.25, 0.5]]], 4).tolist()
        [[1.0, 6.0]]
    """
    checks = Checks("decode_spots")
    threshold = parsers.parse(checks.owner, "threshold", threshold, parsers.fraction)
    grids = read_finite_array(grid, "grid", checks)
    single = is_single_grid(grids.shape, "grid", checks)
    cell = _cell_size(cell_size, grids.shape[-1] - 1, checks)
    if parsers.parse(checks.owner, "from_logits", from_logits, parsers.flag):
        grids = probabilities(grids)
    improbable = grids[..., 0][abs(grids[..., 0] - 0.5) > 0.5 + ROUNDING]
    if len(improbable):
        raise checks.error("grid " + NOT_A_PROBABILITY.format(f"{improbable[0]:.7g}"))
    points = [
        locate(one, is_present(one, threshold), cell) for one in (grids[None] if single else grids)
    ]
    return points[0] if single else points


def probabilities(logits: NDArray[Any]) -> NDArray[np.float64]:
    from scipy.special import expit

    return np.asarray(expit(logits.astype(np.float64)))


def is_present(grid: NDArray[Any], threshold: float) -> NDArray[np.bool_]:
    """Compares in float32, in which a model's 0.3 is not above a threshold of 0.3."""
    return grid[..., 0].astype(np.float32) > np.float32(threshold)


def locate(
    grid: NDArray[Any], chosen: NDArray[np.bool_], cell: NDArray[np.float64]
) -> NDArray[np.float64]:
    """The points of one grid's chosen cells, in their order."""
    points: NDArray[np.float64] = (np.argwhere(chosen) + grid[chosen][:, 1:]) * cell
    return points
