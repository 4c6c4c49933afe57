"""Makes, labels and saves figures. Matplotlib is imported only when one is drawn."""

import functools
import io
import math
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar

from numpy.typing import NDArray

from kerasx.base import parsers
from kerasx.base.files import write_whole
from kerasx.base.metric import Metric
from kerasx.base.tensors import read_array
from kerasx.checks import Checks

Kind = TypeVar("Kind", bound=Metric)

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

# Text properties under which "$" and TeX's special characters stand for themselves.
PLAIN: dict[str, Any] = {"parse_math": False, "usetex": False}
# Past this number of curves their colours repeat, and a legend would mislead.
MOST_CURVES = 10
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


Array: TypeAlias = NDArray[Any]


def read_names(class_names: Any, classes: int, checks: Checks) -> list[str]:
    if class_names is None:
        return [str(class_id) for class_id in range(classes)]
    names = parsers.parse(checks.owner, "class_names", class_names, parsers.sequence(parsers.text))
    if len(names) != classes:
        raise checks.error(
            f"class_names has {len(names)} names, but there are {classes} classes. Name every "
            "class, the background too."
        )
    return list(names)


def read_metric(
    kind: type[Kind],
    make: Callable[..., Kind],
    y_true: Any,
    y_pred: Any,
    sample_weight: Any,
    options: dict[str, Any],
    checks: Checks,
) -> Kind:
    """`y_true` itself if it is of this `kind`, and otherwise `make(**options)` after one update."""
    if isinstance(y_true, kind):
        if y_pred is not None or sample_weight is not None or options:
            raise checks.error(
                f"a {type(y_true).__name__} has its own data and options, so pass nothing else "
                "but path."
            )
        return y_true
    if y_pred is None:
        raise TypeError(
            f"{checks.owner}: pass a kerasx.{make.__name__}, or both y_true and y_pred; got only "
            f"a {type(y_true).__name__}."
        )
    metric = make(**options)
    metric.update_state(y_true, y_pred, sample_weight)
    return metric
