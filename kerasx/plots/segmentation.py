"""Draws scans beside their true and predicted masks."""

import colorsys
import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from kerasx.base import parsers
from kerasx.base.channel_axes import axis_at_rank
from kerasx.checks import Checks
from kerasx.plots.figures import Array, add_legend, finish, first_samples, panel_grid
from kerasx.plots.segmentation_input import SegmentationOptions, read_maps, read_scans, take_slices

if TYPE_CHECKING:
    from matplotlib.axes import Axes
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
_ERROR_COLOURS: dict[str, Colour] = {
    "false positive": (1.0, 0.15, 0.15),
    "missed": (0.25, 0.3, 1.0),
    "wrong class": (1.0, 0.2, 1.0),
}
_IGNORED_COLOUR: Colour = (0.85, 0.85, 0.85)


def plot_segmentation(
    images: Any,
    y_true: Any,
    y_pred: Any,
    *,
    class_names: Sequence[str] | None = None,
    ignore_class: int | Sequence[int] | None = None,
    from_logits: bool = False,
    multilabel: bool = False,
    threshold: Any = None,
    channel_axis: int | str | None = "auto",
    sparse_y_pred: bool = False,
    num_classes: int | None = None,
    contours: bool = False,
    window: tuple[float, float] = (1, 99),
    spacing: Any = None,
    slices: int | Sequence[int] | None = None,
    slice_axis: int = 0,
    max_samples: int | None = 4,
    path: str | os.PathLike[str] | None = None,
) -> "Figure":
    """Draws a row for each sample: the scan, the truth, the prediction and the errors.

    An error is a false positive on the background, a miss, or a wrong class. With `multilabel`,
    each combination of labels gets its own colour. Otherwise a class id has the same colour in
    every picture.

    The samples that are drawn get the checks of a metric, but a prediction that is not finite is
    drawn, and its title says so.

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
        contours: Draw each class's outline over the scan, and not its area.
        window: The percentiles of each picture that are drawn black and white.
        spacing: A pixel's size along each spatial axis, so that pictures keep their proportions.
        slices: For batches of volumes, the index of one slice or several. Each gets a row.
        slice_axis: The spatial axis that `slices` index: 0, 1 or 2.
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
    options = SegmentationOptions(
        ignore_class=ignore_class,
        from_logits=from_logits,
        multilabel=multilabel,
        threshold=threshold,
        channel_axis=channel_axis,
        sparse_y_pred=sparse_y_pred,
        num_classes=num_classes,
    )
    batches = first_samples(max_samples, checks, images=images, y_true=y_true, y_pred=y_pred)
    row_names: list[str] = []
    axis = axis_at_rank(options.channel_axis)
    if slices is not None:
        batches, row_names = take_slices(batches, slices, slice_axis, axis, checks)
    maps = read_maps(options, batches[1], batches[2], class_names, checks)
    scans = read_scans(batches[0], maps.truth.shape, axis, window, checks)
    contours = parsers.parse(checks.owner, "contours", contours, parsers.flag)
    aspect = _aspect(spacing, None if slices is None else slice_axis, checks)

    colours = np.array([_class_colour(class_id) for class_id in range(len(maps.names))])
    shown = np.union1d(maps.truth[~maps.ignored], maps.prediction[~maps.ignored])
    legend = [(maps.names[x], colours[x]) for x in shown if x or not contours]
    errors = 0.6 * scans
    kinds = maps.false & ~maps.missed, maps.missed & ~maps.false, maps.false & maps.missed
    for (name, colour), where in zip(_ERROR_COLOURS.items(), kinds, strict=True):
        errors[where] = colour
        legend += [(name, colour)] * bool((where & ~maps.ignored).any())
    legend += [("ignored", _IGNORED_COLOUR)] * bool(maps.ignored.any())
    masks = [0.6 * scans if contours else colours[x] for x in (maps.truth, maps.prediction)]
    for pictures in *masks, errors:
        pictures[maps.ignored] = _IGNORED_COLOUR

    samples, height, width = maps.truth.shape
    titles = ("Scan", "Truth", "Prediction" + " (holds NaN or inf)" * (not maps.finite), "Errors")
    figure, grid = panel_grid(samples, titles, aspect * height / width, checks)
    for at, row in enumerate(grid):
        for axes, pictures in zip(row, (scans, *masks, errors), strict=True):
            axes.imshow(pictures[at], aspect=aspect)
        if contours:
            _draw_contours(row[1], maps.truth[at], maps.ignored[at], colours)
            _draw_contours(row[2], maps.prediction[at], maps.ignored[at], colours)
        if row_names:
            row[0].set_ylabel(row_names[at])
    if legend:
        add_legend(figure, legend)
    return finish(figure, path)


def _aspect(spacing: Any, slice_axis: int | None, checks: Checks) -> float:
    """A pixel's height over its width. `slice_axis` is None for images."""
    sizes = parsers.optional(parsers.one_or_several(parsers.positive))
    spacing = parsers.parse(checks.owner, "spacing", spacing, sizes)
    if not isinstance(spacing, tuple):
        return 1.0
    if len(spacing) != (rank := 2 if slice_axis is None else 3):
        raise checks.error(f"spacing has {len(spacing)} values, but there are {rank} spatial axes.")
    height, width = (size for axis, size in enumerate(spacing) if axis != slice_axis)
    return float(height / width)


def _draw_contours(axes: "Axes", ids: Array, ignored: Array, colours: Array) -> None:
    rows, columns = (np.arange(-1, size + 1) for size in ids.shape)
    limits = {"xlim": axes.get_xlim(), "ylim": axes.get_ylim()}
    for class_id in np.setdiff1d(ids[~ignored], [0]):
        # The margin closes an outline that meets the border.
        inside = np.pad((ids == class_id) & ~ignored, 1).astype(float)
        axes.contour(columns, rows, inside, [0.5], colors=[colours[class_id]], linewidths=1.5)
    axes.set(**limits)


def _class_colour(class_id: int) -> Colour:
    if class_id < len(_CLASS_COLOURS):
        return _CLASS_COLOURS[class_id]
    # Golden-ratio steps never repeat a hue, and the range leaves out the red of errors.
    hue = 0.08 + 0.8 * (class_id * 0.618034 % 1)
    return colorsys.hsv_to_rgb(hue, (0.35, 0.9)[class_id % 2], (0.55, 1.0, 0.78)[class_id % 3])
