"""Pictures of a model's results. Matplotlib is imported only when one is drawn."""

import colorsys
import functools
import io
import math
import os
import uuid
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import numpy as np
from keras import ops
from numpy.typing import NDArray

from kerasx import parsers
from kerasx.tensors.checks import Checks
from kerasx.tensors.convert import to_numpy
from kerasx.tensors.decisions import DecisionOptions, read_decisions

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

Array: TypeAlias = NDArray[Any]
Colour: TypeAlias = tuple[float, float, float]

# Okabe and Ito's colours, which stay apart for colour-blind readers; their red is left to errors.
_CLASS_COLOURS: tuple[Colour, ...] = (
    (0.12, 0.12, 0.12),
    (0.34, 0.71, 0.91),
    (0.94, 0.89, 0.26),
    (0.00, 0.62, 0.45),
    (0.90, 0.62, 0.00),
    (0.00, 0.45, 0.70),
    (0.80, 0.47, 0.65),
)
_ERROR_COLOUR: Colour = (1.0, 0.15, 0.15)
_IGNORED_COLOUR: Colour = (0.85, 0.85, 0.85)
_PANEL_INCHES = 2.8
# Text properties under which "$" and TeX's special characters stand for themselves.
_PLAIN: dict[str, Any] = {"parse_math": False, "usetex": False}

_SUMMED_AXES: dict[str, Any] = {"true": -1, "pred": -2, "all": (-2, -1)}
_SHARE_OF = {"true": "the true class", "pred": "the predicted class", "all": "the total"}
# Past these numbers of classes the text would overlap.
_MOST_WITH_NUMBERS = 20
_MOST_WITH_NAMES = 60


def plot_segmentation(
    images: Any,
    y_true: Any,
    y_pred: Any,
    *,
    class_names: Sequence[str] | None = None,
    ignore_class: int | Sequence[int] | None = None,
    from_logits: bool = False,
    multilabel: bool = False,
    threshold: float = 0.5,
    channel_axis: int | None = -1,
    sparse_y_pred: bool = False,
    num_classes: int | None = None,
    max_samples: int | None = 4,
    path: str | os.PathLike[str] | None = None,
) -> "Figure":
    """Draws a row for each sample: the scan, the truth, the prediction and the errors.

    `y_true`, `y_pred` and their options mean what they mean to `DiceScore`, with two position
    axes. With `multilabel`, each combination of labels gets its own colour.

    Args:
        images: `(B, H, W)`, or with a channel axis, in any range. Three channels are drawn as
            RGB, and any other number as their mean.
        class_names: One per class id; for binary input, the negative and the positive class.
        max_samples: How many of the first samples to draw, or None for all.
        path: Where to save the figure too. The extension picks the format.

    Returns:
        A Matplotlib figure, of which pyplot knows nothing.
    """
    checks = Checks("plot_segmentation")
    options = _SegmentationOptions(
        ignore_class=ignore_class,
        from_logits=from_logits,
        multilabel=multilabel,
        threshold=threshold,
        channel_axis=channel_axis,
        sparse_y_pred=sparse_y_pred,
        num_classes=num_classes,
    )
    images, y_true, y_pred = _first_samples(
        max_samples, checks, images=images, y_true=y_true, y_pred=y_pred
    )
    maps = _read_maps(options, y_true, y_pred, class_names, checks)
    scans = _read_scans(images, maps.truth.shape, options.channel_axis, checks)
    wrong = (maps.truth != maps.prediction) & ~maps.ignored
    colours = np.array([_class_colour(class_id) for class_id in range(len(maps.names))])
    columns = {
        "Scan": scans,
        "Truth": colours[maps.truth],
        "Prediction" if maps.finite else "Prediction (holds NaN or inf)": colours[maps.prediction],
        "Errors": np.where(wrong[..., None], _ERROR_COLOUR, 0.6 * scans),
    }
    for pictures in list(columns.values())[1:]:
        pictures[maps.ignored] = _IGNORED_COLOUR
    shown = np.union1d(maps.truth[~maps.ignored], maps.prediction[~maps.ignored])
    legend = [(maps.names[class_id], colours[class_id]) for class_id in shown]
    legend.append(("error", _ERROR_COLOUR))
    if maps.ignored.any():
        legend.append(("ignored", _IGNORED_COLOUR))

    samples, height, width = maps.truth.shape
    row_inches = _PANEL_INCHES * min(max(height / width, 0.25), 2)
    figure = _new_figure(len(columns) * _PANEL_INCHES, samples * row_inches + 0.3, checks)
    grid = figure.subplots(samples, len(columns), squeeze=False)
    for column, (title, pictures) in zip(grid.T, columns.items(), strict=True):
        column[0].set_title(title)
        for axes, picture in zip(column, pictures, strict=True):
            axes.imshow(picture)
            axes.set(xticks=[], yticks=[])
    _add_legend(figure, legend)
    return _finish(figure, path)


def plot_confusion_matrix(
    matrix: Any,
    *,
    class_names: Sequence[str] | None = None,
    normalize: str | None = None,
    path: str | os.PathLike[str] | None = None,
) -> "Figure":
    """Draws a confusion matrix, with a row for each true class.

    Args:
        matrix: A `ConfusionMatrix`, whose counts are drawn, or an array or tensor: `(C, C)`, or
            `(C, 2, 2)` for multi-label input, which gets a panel for each label.
        class_names: One per class.
        normalize: `"true"` makes each row sum to 1, `"pred"` each column, `"all"` the table.
        path: Where to save the figure too. The extension picks the format.

    Returns:
        A Matplotlib figure, of which pyplot knows nothing.
    """
    checks = Checks("plot_confusion_matrix")
    parsers.parse(checks.owner, "normalize", normalize, parsers.one_of(None, *_SUMMED_AXES))
    cells = _read_cells(matrix, checks)
    names = _read_names(class_names, len(cells), checks)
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
    figure = _new_figure(across * panel_inches + 1, down * panel_inches, checks)
    for index, table in enumerate(tables):
        axes = figure.add_subplot(down, across, index + 1)
        shading = axes.imshow(table, cmap="Blues", vmin=0, vmax=top)
        _label_table(axes, ticks)
        if multilabel:
            axes.set_title(names[index], **_PLAIN)
        if len(table) <= _MOST_WITH_NUMBERS:
            for (row, column), value in np.ndenumerate(table):
                ink = "white" if value > 0.6 * top else "black"
                axes.text(column, row, write(value), ha="center", va="center", color=ink)
    meaning = f"Share of {_SHARE_OF[normalize]}" if normalize else "Count"
    figure.colorbar(shading, ax=figure.axes, label=meaning, shrink=0.8)
    return _finish(figure, path)


# Segmentation


class _SegmentationOptions(DecisionOptions):
    @property
    def _owner(self) -> str:
        return "plot_segmentation"


class _Maps(NamedTuple):
    """Arrays of shape (samples, height, width). Truth and prediction index `names`."""

    truth: Array
    prediction: Array
    ignored: Array
    names: list[str]
    finite: bool


def _first_samples(max_samples: int | None, checks: Checks, **batches: Any) -> list[Array]:
    limit = parsers.parse(
        checks.owner, "max_samples", max_samples, parsers.optional(parsers.integer(1))
    )
    arrays = {role: _read_array(batch, role, checks) for role, batch in batches.items()}
    lengths = {len(array) if array.size and array.ndim > 2 else 0 for array in arrays.values()}
    if len(lengths) > 1 or 0 in lengths:
        shapes = ", ".join(f"{role} {array.shape}" for role, array in arrays.items())
        raise checks.error(
            f"expected batches of equally many images, and at least one; got the shapes {shapes}. "
            "For a single image, pass image[None], and its labels likewise."
        )
    return [array[:limit] for array in arrays.values()]


def _read_maps(
    options: DecisionOptions, y_true: Array, y_pred: Array, class_names: Any, checks: Checks
) -> _Maps:
    labels = read_decisions(options, y_true, y_pred, None, checks)
    if len(labels.position_shape) != 2:
        raise checks.error(
            f"y_pred must have a height and a width, but with channel_axis={options.channel_axis} "
            f"a sample's positions have shape {labels.position_shape}. Take slices of a volume, "
            "pass image[None] for a single image, or pass channel_axis=None if y_pred has no "
            "channel axis."
        )
    shape = (len(y_pred), *labels.position_shape)
    both = np.stack([to_numpy(labels.truth), to_numpy(labels.prediction)])
    if options.multilabel:
        names = _read_names(class_names, labels.classes, checks)
        # The empty combination comes first even if no pixel has it, to take the dark colour.
        rows = np.insert(both.reshape(-1, labels.classes), 0, False, axis=0)
        combinations, ids = np.unique(rows, axis=0, return_inverse=True)
        names = [" + ".join(np.compress(row, names)) or "none" for row in combinations]
        both = ids.ravel()[1:]
    else:
        names = _read_names(class_names, max(labels.classes, 2), checks)
    truth, prediction = both.astype(int).reshape(2, *shape)
    valid = np.ones(shape, bool) if labels.valid is None else to_numpy(labels.valid).all(axis=-1)
    finite = not np.isnan(to_numpy(checks.mark(ops.zeros(()))))
    return _Maps(truth, prediction, ~valid.reshape(shape), names, finite)


def _read_scans(
    images: Array, shape: tuple[int, ...], channel_axis: int | None, checks: Checks
) -> Array:
    """RGB pictures, each stretched to [0, 1], with black for what is not finite."""
    scans = images[..., None] if images.ndim == 3 else np.moveaxis(images, channel_axis or -1, -1)
    if scans.shape[:-1] != shape:
        raise checks.error(
            f"images must have the labels' height and width, {shape[1:]}, with or without a "
            f"channel axis at {channel_axis or -1}; got samples of shape {images.shape[1:]}."
        )
    scans = np.where(np.isfinite(scans), scans.astype(np.float64), np.nan)
    if scans.shape[-1] != 3:
        scans = scans.mean(axis=-1, keepdims=True).repeat(3, axis=-1)
    for scan in scans:
        known = scan[~np.isnan(scan)]
        if known.size:
            scan[:] = (scan - known.min()) / (np.ptp(known) or 1)
    return np.nan_to_num(scans)


def _class_colour(class_id: int) -> Colour:
    if class_id < len(_CLASS_COLOURS):
        return _CLASS_COLOURS[class_id]
    # Golden-ratio steps never repeat a hue, and the range leaves out the red of errors.
    hue = 0.08 + 0.8 * (class_id * 0.618034 % 1)
    return colorsys.hsv_to_rgb(hue, (0.35, 0.9)[class_id % 2], (0.55, 1.0, 0.78)[class_id % 3])


# Confusion matrices


def _read_cells(matrix: Any, checks: Checks) -> Array:
    counts = matrix.counts() if callable(getattr(matrix, "counts", None)) else matrix
    cells = _read_array(counts, "matrix", checks).astype(np.float64)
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


def _label_table(axes: "Axes", names: list[str]) -> None:
    ticks = range(0, len(names), math.ceil(len(names) / _MOST_WITH_NAMES))
    labels = [names[tick] for tick in ticks]
    slant: dict[str, Any] = {"rotation": 45, "ha": "right", "rotation_mode": "anchor"}
    axes.set_xticks(ticks, labels, **_PLAIN, **(slant if max(map(len, labels)) > 3 else {}))
    axes.set_yticks(ticks, labels, **_PLAIN)
    axes.set(xlabel="Prediction", ylabel="Truth")


# Shared by all plots


def _read_array(x: Any, role: str, checks: Checks) -> Array:
    try:
        array: Array = to_numpy(x)
        # bfloat16 and object columns are numbers too, but NumPy's own functions refuse them.
        return array if array.dtype.kind in "biuf" else array.astype(np.float64)
    except (TypeError, ValueError):
        raise TypeError(
            f"{checks.owner}: {role} must be one rectangular array of numbers; got a "
            f"{type(x).__name__} that is not."
        ) from None


def _read_names(class_names: Any, classes: int, checks: Checks) -> list[str]:
    if class_names is None:
        return [str(class_id) for class_id in range(classes)]
    names = parsers.parse(checks.owner, "class_names", class_names, parsers.sequence(parsers.text))
    if len(names) != classes:
        raise checks.error(
            f"class_names has {len(names)} names, but there are {classes} classes. Name every "
            "class, the background too."
        )
    return list(names)


def _new_figure(width: float, height: float, checks: Checks) -> "Figure":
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


def _add_legend(figure: "Figure", entries: Sequence[tuple[str, Any]]) -> None:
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
        text.set(text=name, **_PLAIN)


def _render(figure: "Figure", file_format: str) -> bytes:
    buffer = io.BytesIO()
    figure.savefig(buffer, format=file_format, bbox_inches="tight")
    return buffer.getvalue()


def _finish(figure: "Figure", path: str | os.PathLike[str] | None) -> "Figure":
    """Saves the figure if asked to, by a rename, so that `path` is never half written."""
    if path is None:
        return figure
    content = _render(figure, Path(path).suffix[1:].lower() or "png")
    target = Path(path).resolve()
    draft = target.parent / f".{uuid.uuid4().hex}.tmp"
    try:
        try:
            draft.write_bytes(content)
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        # The caller knows nothing of the draft's name.
        raise OSError(error.errno, error.strerror, os.fspath(path)) from error
    return figure
