"""Draws ROC and precision-recall curves."""

import os
from typing import TYPE_CHECKING, Any

import numpy as np

from kerasx.checks import Checks
from kerasx.classification.ranking import AUROC, AveragePrecision, RankingMetric
from kerasx.plots.figures import MOST_CURVES, add_legend, finish, new_figure, read_metric

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


def plot_roc(
    y_true: Any,
    y_pred: Any = None,
    sample_weight: Any = None,
    *,
    path: str | os.PathLike[str] | None = None,
    **options: Any,
) -> "Figure":
    """Draws each class's true positive rate against its false positive rate.

    Args:
        y_true: Labels, or an `AUROC` or `AveragePrecision` that has seen the data, with no other
            argument.
        y_pred: Their predictions, `(batch, ..., channels)`.
        sample_weight: As for the metric.
        path: Where to save the figure too. The extension picks the format.
        **options: Those of `AUROC`, such as `from_logits` and `class_names`.

    Returns:
        A Matplotlib figure. It is not registered with pyplot, so it needs no closing.

    Examples:
        >>> figure = kerasx.plot_roc([0, 0, 1, 1], [0.1, 0.4, 0.35, 0.8])
        >>> figure.legends[0].get_texts()[0].get_text()
        '1 (AUROC 0.750)'
    """
    checks = Checks("plot_roc")
    metric = read_metric(RankingMetric, AUROC, y_true, y_pred, sample_weight, options, checks)
    figure, axes = _unit_square("False positive rate", "True positive rate", checks)
    axes.plot([0, 1], [0, 1], color="grey", linestyle="--", linewidth=1)
    entries = []
    for name, (false, true, _) in metric.roc_curve().items():
        (line,) = axes.plot(false, true, clip_on=False)
        area = np.sum(np.diff(false) * (true[1:] + true[:-1]) / 2)
        entries.append((f"{name} (AUROC {area:.3f})", line.get_color()))
    return _with_legend(figure, entries, path)


def plot_precision_recall(
    y_true: Any,
    y_pred: Any = None,
    sample_weight: Any = None,
    *,
    path: str | os.PathLike[str] | None = None,
    **options: Any,
) -> "Figure":
    """Draws each class's precision against its recall, in steps, as average precision sums them.

    Args:
        y_true: Labels, or an `AUROC` or `AveragePrecision` that has seen the data, with no other
            argument.
        y_pred: Their predictions, `(batch, ..., channels)`.
        sample_weight: As for the metric.
        path: Where to save the figure too. The extension picks the format.
        **options: Those of `AveragePrecision`, such as `from_logits` and `class_names`.

    Returns:
        A Matplotlib figure. It is not registered with pyplot, so it needs no closing.

    Examples:
        >>> figure = kerasx.plot_precision_recall([0, 0, 1, 1], [0.1, 0.4, 0.35, 0.8])
        >>> figure.legends[0].get_texts()[0].get_text()
        '1 (AP 0.833)'
    """
    checks = Checks("plot_precision_recall")
    metric = read_metric(
        RankingMetric, AveragePrecision, y_true, y_pred, sample_weight, options, checks
    )
    figure, axes = _unit_square("Recall", "Precision", checks)
    entries = []
    for name, (precision, recall, _) in metric.precision_recall_curve().items():
        (line,) = axes.plot(recall, precision, drawstyle="steps-pre", clip_on=False)
        entries.append((f"{name} (AP {np.diff(recall) @ precision[1:]:.3f})", line.get_color()))
    return _with_legend(figure, entries, path)


def _unit_square(across: str, up: str, checks: Checks) -> tuple["Figure", "Axes"]:
    figure = new_figure(5, 4.8, checks)
    axes = figure.subplots()
    axes.set(xlim=(0, 1), ylim=(0, 1), xlabel=across, ylabel=up)
    return figure, axes


def _with_legend(figure: "Figure", entries: list[tuple[str, Any]], path: Any) -> "Figure":
    if len(entries) <= MOST_CURVES:
        add_legend(figure, entries)
    return finish(figure, path)
