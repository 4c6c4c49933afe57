"""Makes, labels and saves figures. Matplotlib is imported only when one is drawn."""

import functools
import io
import math
import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from kerasx.core.checks import Checks
from kerasx.core.files import write_whole

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

# Text properties under which "$" and TeX's special characters stand for themselves.
PLAIN: dict[str, Any] = {"parse_math": False, "usetex": False}
# Past this number of rows or columns their names would overlap.
_MOST_WITH_NAMES = 60


def new_figure(width: float, height: float, checks: Checks) -> "Figure":
    """A figure of that size in inches, made without pyplot: no window, nothing to close."""
    try:
        from matplotlib.backends.backend_agg import FigureCanvasAgg
        from matplotlib.figure import Figure
    except ImportError as error:
        raise ImportError(
            f"{checks.owner} needs Matplotlib. Install it with: pip install 'kerasx[plots]'"
        ) from error
    figure = Figure(figsize=(width, height), layout="compressed")
    FigureCanvasAgg(figure)
    # Until pyplot has been used, a notebook shows a figure only if it has this method.
    vars(figure)["_repr_png_"] = functools.partial(_render, figure, "png")
    return figure


def label_table(axes: "Axes", rows: list[str], columns: list[str], rotation: int) -> None:
    """Names the rows and columns, or some if they are many. Long column names are turned."""
    for axis, names in ((axes.yaxis, rows), (axes.xaxis, columns)):
        ticks = range(0, len(names), math.ceil(len(names) / _MOST_WITH_NAMES))
        axis.set_ticks(ticks, [names[tick] for tick in ticks], **PLAIN)
    # Tight columns, which are the ones to turn upright, have room for two letters only.
    is_upright = rotation == 90
    if max(map(len, columns)) > (2 if is_upright else 3):
        for label in axes.get_xticklabels():
            label.set(rotation=rotation)
            if not is_upright:
                label.set(ha="right", rotation_mode="anchor")


def add_legend(figure: "Figure", entries: Sequence[tuple[str, Any]]) -> None:
    """Puts names and their colours under the panels, and makes room for them."""
    from matplotlib.patches import Patch

    width, height = figure.get_size_inches()
    entry_inches = 0.8 + 0.09 * max(len(name) for name, _ in entries)
    across = max(int(width / entry_inches), 1)
    figure.set_size_inches(width, height + 0.2 + 0.22 * math.ceil(len(entries) / across))
    # Names are filled in afterwards, because `legend` may drop one that starts with "_".
    patches = [Patch(facecolor=colour, edgecolor="black") for _, colour in entries]
    legend = figure.legend(
        patches, ["name"] * len(entries), loc="outside lower center", ncols=across, frameon=False
    )
    for text, (name, _) in zip(legend.get_texts(), entries, strict=True):
        text.set(text=name, **PLAIN)


def _render(figure: "Figure", file_format: str) -> bytes:
    buffer = io.BytesIO()
    figure.savefig(buffer, format=file_format, bbox_inches="tight")
    return buffer.getvalue()


def finish(figure: "Figure", path: str | os.PathLike[str] | None) -> "Figure":
    """Saves the figure if asked to."""
    if path is not None:
        write_whole(path, _render(figure, Path(path).suffix[1:].lower() or "png"))
    return figure
