"""Draws reliability diagrams."""

import os
from typing import TYPE_CHECKING, Any

import numpy as np

from kerasx.checks import Checks
from kerasx.classification.calibration import CalibrationError
from kerasx.plots.figures import MOST_CURVES, add_legend, finish, new_figure, read_metric

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MEASURES = {"l1": "Expected", "l2": "Root mean square", "max": "Maximum"}


def plot_calibration(
    y_true: Any,
    y_pred: Any = None,
    sample_weight: Any = None,
    *,
    path: str | os.PathLike[str] | None = None,
    **options: Any,
) -> "Figure":
    """Draws the observed frequency against the confidence, above the share of data in each bin.

    With `classwise` or `multilabel`, each scored class gets a curve, and up to 10 get a legend.

    Args:
        y_true: Labels, or a `CalibrationError` that has seen the data, with no other argument.
        y_pred: Their predictions, `(batch, ..., channels)`.
        sample_weight: As for the metric.
        path: Where to save the figure too. The extension picks the format.
        **options: Those of `CalibrationError`, such as `from_logits`, `num_bins` and `class_names`.

    Returns:
        A Matplotlib figure. It is not registered with pyplot, so it needs no closing.

    Examples:
        >>> kerasx.plot_calibration([1, 0], [0.9, 0.1]).axes[0].get_title()
        'Expected calibration error 0.100'
    """
    checks = Checks("plot_calibration")
    metric = read_metric(
        CalibrationError, CalibrationError, y_true, y_pred, sample_weight, options, checks
    )
    table = metric.reliability()
    figure = new_figure(4.5, 5.5, checks)
    curves, shares = figure.subplots(2, sharex=True, height_ratios=[4, 1])
    curves.plot([0, 1], [0, 1], color="grey", linestyle="--", linewidth=1)
    edges = np.linspace(0, 1, metric.num_bins + 1)
    entries = []
    for confidence, frequency, weight, name in zip(*table, strict=True):
        filled = weight > 0
        (line,) = curves.plot(confidence[filled], frequency[filled], marker="o", clip_on=False)
        shares.stairs(weight / (weight.sum() or 1), edges, color=line.get_color())
        entries.append((name, line.get_color()))
    curves.set(xlim=(0, 1), ylim=(0, 1), ylabel="Observed frequency")
    shares.set(xlabel="Confidence", ylabel="Share")
    if metric.average is not None:
        curves.set_title(f"{_MEASURES[metric.norm]} calibration error {float(metric.result()):.3f}")
    if 1 < len(entries) <= MOST_CURVES:
        add_legend(figure, entries)
    return finish(figure, path)
