"""Draws confusion matrices."""

import math
import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from kerasx.base import parsers
from kerasx.base.tensors import read_array
from kerasx.checks import Checks
from kerasx.plots.figures import PLAIN, Array, finish, label_table, new_figure, read_names

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_SUMMED_AXES: dict[str, Any] = {"true": -1, "pred": -2, "all": (-2, -1)}
_SHARE_OF = {"true": "the true class", "pred": "the predicted class", "all": "the total"}
# Past this number of classes the text would overlap.
_MOST_WITH_NUMBERS = 20


def plot_confusion_matrix(
    matrix: Any,
    *,
    class_names: Sequence[str] | None = None,
    normalize: str | None = None,
    path: str | os.PathLike[str] | None = None,
) -> "Figure":
    """Draws a confusion matrix, with a row for each true class.

    Past 20 classes the cells have no numbers, and past 60 only some rows and columns are named.

    Args:
        matrix: A `ConfusionMatrix`, whose counts are drawn, or an array or tensor: `(C, C)`, or
            `(C, 2, 2)` for multi-label input, which gets a panel for each label.
        class_names: One per class.
        normalize: `"true"` makes each row sum to 1, `"pred"` each column, `"all"` the table.
        path: Where to save the figure too. The extension picks the format.

    Returns:
        A Matplotlib figure. It is not registered with pyplot, so it needs no closing.

    Examples:
        >>> figure = kerasx.plot_confusion_matrix([[3, 1], [0, 2]], class_names=["cat", "dog"])
        >>> figure.axes[0].get_ylabel()
        'Truth'
    """
    checks = Checks("plot_confusion_matrix")
    parsers.parse(checks.owner, "normalize", normalize, parsers.one_of(None, *_SUMMED_AXES))
    cells = _read_cells(matrix, checks)
    names = read_names(class_names, len(cells), checks)
    if normalize is not None:
        totals = cells.sum(axis=_SUMMED_AXES[normalize], keepdims=True)
        cells = cells / np.where(totals > 0, totals, 1)
    multilabel = cells.ndim == 3
    tables, ticks = (cells, ["no", "yes"]) if multilabel else (cells[None], names)
    top = 1 if normalize else cells.max() or 1
    is_whole = normalize is None and not (cells % 1).any()

    def write(value: float) -> str:
        return f"{value:,.0f}" if is_whole or value >= 100 else f"{value:.3f}"

    digits = max(len(write(0)), len(write(cells.max())))
    table_inches = min(max(len(ticks) * (0.2 + 0.09 * digits), 1.8 if multilabel else 3.5), 14)
    panel_inches = table_inches + 0.7 + 0.08 * max(map(len, ticks))
    across = math.ceil(math.sqrt(len(tables)))
    down = math.ceil(len(tables) / across)
    figure = new_figure(across * panel_inches + 1, down * panel_inches, checks)
    for index, table in enumerate(tables):
        axes = figure.add_subplot(down, across, index + 1)
        shading = axes.imshow(table, cmap="Blues", vmin=0, vmax=top)
        label_table(axes, ticks, ticks, rotation=45)
        axes.set(xlabel="Prediction", ylabel="Truth")
        if multilabel:
            axes.set_title(names[index], **PLAIN)
        if len(table) <= _MOST_WITH_NUMBERS:
            for (row, column), value in np.ndenumerate(table):
                ink = "white" if value > 0.6 * top else "black"
                axes.text(column, row, write(value), ha="center", va="center", color=ink)
    meaning = f"Share of {_SHARE_OF[normalize]}" if normalize else "Count"
    figure.colorbar(shading, ax=figure.axes, label=meaning, shrink=0.8)
    return finish(figure, path)


def _read_cells(matrix: Any, checks: Checks) -> Array:
    counts = matrix.counts() if callable(getattr(matrix, "counts", None)) else matrix
    cells = read_array(counts, "matrix", checks).astype(np.float64)
    classes = len(cells) if cells.ndim else 0
    if not classes or cells.shape not in ((classes, classes), (classes, 2, 2)):
        raise checks.error(
            f"matrix has shape {cells.shape}, but must be (C, C), or (C, 2, 2) for multi-label "
            "input. kerasx.confusion_matrix(y_true, y_pred) makes one."
        )
    mistakes = cells[~np.isfinite(cells) | (cells < 0)]
    if mistakes.size:
        raise checks.error(
            f"matrix holds {mistakes[0]:g}, but counts are finite and not negative. A metric "
            "turns NaN after bad input; kerasx.preflight finds the cause."
        )
    return cells
