"""Draws scans beside their true and predicted masks."""

import colorsys
import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import numpy as np
from keras import ops

from kerasx.core import parsers
from kerasx.core.checks import Checks
from kerasx.core.convert import read_array, to_numpy
from kerasx.core.figures import add_legend, finish, new_figure
from kerasx.core.labels.decisions import DecisionOptions, read_decisions
from kerasx.core.options import DEFAULT_CHANNEL_AXIS, DEFAULT_THRESHOLD
from kerasx.plots.class_names import Array, read_names

if TYPE_CHECKING:
    from matplotlib.figure import Figure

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


def plot_segmentation(
    images: Any,
    y_true: Any,
    y_pred: Any,
    *,
    class_names: Sequence[str] | None = None,
    ignore_class: int | Sequence[int] | None = None,
    from_logits: bool = False,
    multilabel: bool = False,
    threshold: float = DEFAULT_THRESHOLD,
    channel_axis: int | None = DEFAULT_CHANNEL_AXIS,
    sparse_y_pred: bool = False,
    num_classes: int | None = None,
    max_samples: int | None = 4,
    path: str | os.PathLike[str] | None = None,
) -> "Figure":
    """Draws a row for each sample: the scan, the truth, the prediction and the errors.

    With `multilabel`, each combination of labels gets its own colour.

    Args:
        images: `(B, H, W)`, or with a channel axis, in any range. Three channels are drawn as
            RGB, and any other number as their mean.
        y_true: Ids or a mask, `(B, H, W)`, or rows in the shape of `y_pred`.
        y_pred: `(B, H, W, channels)`.
        class_names: One per class id; for binary input, the negative and the positive class.
        ignore_class: One id or several, which are drawn in grey.
        from_logits: As for `DiceScore`.
        multilabel: Likewise.
        threshold: Likewise.
        channel_axis: Likewise, for the images too.
        sparse_y_pred: Likewise.
        num_classes: Likewise.
        max_samples: How many of the first samples to draw, or None for all.
        path: Where to save the figure too. The extension picks the format.

    Returns:
        A Matplotlib figure. It is not registered with pyplot, so it needs no closing.

    Examples:
        >>> scans = np.linspace(0, 1, 64).reshape(1, 8, 8, 1)
        >>> [axes.get_title() for axes in kerasx.plot_segmentation(scans, scans > 0.4, scans).axes]
        ['Scan', 'Truth', 'Prediction', 'Errors']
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
    figure = new_figure(len(columns) * _PANEL_INCHES, samples * row_inches + 0.3, checks)
    grid = figure.subplots(samples, len(columns), squeeze=False)
    for column, (title, pictures) in zip(grid.T, columns.items(), strict=True):
        column[0].set_title(title)
        for axes, picture in zip(column, pictures, strict=True):
            axes.imshow(picture)
            axes.set(xticks=[], yticks=[])
    add_legend(figure, legend)
    return finish(figure, path)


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
    arrays = {role: read_array(batch, role, checks) for role, batch in batches.items()}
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
        names = read_names(class_names, labels.classes, checks)
        # The empty combination comes first even if no pixel has it, to take the dark colour.
        rows = np.insert(both.reshape(-1, labels.classes), 0, False, axis=0)
        combinations, ids = np.unique(rows, axis=0, return_inverse=True)
        names = [" + ".join(np.compress(row, names)) or "none" for row in combinations]
        both = ids.ravel()[1:]
    else:
        names = read_names(class_names, max(labels.classes, 2), checks)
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
