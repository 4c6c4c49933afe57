"""Lays out figures that have a row of pictures for each sample."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from numpy.typing import NDArray

from kerasx.core import parsers
from kerasx.core.checks import Checks
from kerasx.core.convert import read_array
from kerasx.core.figures import new_figure

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_PANEL_INCHES = 2.8


def first_samples(max_samples: int | None, checks: Checks, **batches: Any) -> list[NDArray[Any]]:
    limit = parsers.parse(
        checks.owner, "max_samples", max_samples, parsers.optional(parsers.integer(1))
    )
    arrays = {role: read_array(batch, role, checks) for role, batch in batches.items()}
    lengths = {len(array) if array.size and array.ndim > 2 else 0 for array in arrays.values()}
    if len(lengths) > 1 or 0 in lengths:
        shapes = ", ".join(f"{role} {array.shape}" for role, array in arrays.items())
        raise checks.error(
            f"expected batches of equally many images, and at least one; got the shapes {shapes}. "
            "For a single image, pass image[None], and its labels likewise."
        )
    return [array[:limit] for array in arrays.values()]


def panel_grid(
    rows: int, titles: Sequence[str], height_by_width: float, checks: Checks
) -> tuple["Figure", Any]:
    """A figure, and its array of axes without ticks, with a title above each column."""
    row_inches = _PANEL_INCHES * min(max(height_by_width, 0.25), 2)
    figure = new_figure(len(titles) * _PANEL_INCHES, rows * row_inches + 0.3, checks)
    grid = figure.subplots(
        rows, len(titles), squeeze=False, subplot_kw={"xticks": [], "yticks": []}
    )
    for axes, title in zip(grid[0], titles, strict=True):
        axes.set_title(title)
    return figure, grid
