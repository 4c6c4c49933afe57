"""Draws the spread of a study's scores."""

import math
import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from kerasx.checks import Checks
from kerasx.plots.figures import PLAIN, add_legend, finish, new_figure

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_COLOURS = ("#0072b2", "#e69f00")
_PANELS_ACROSS = 3


def plot_scores(
    reports: Sequence[dict[tuple[Any, str], dict[Any, float]]],
    names: Sequence[str],
    path: str | os.PathLike[str] | None,
) -> "Figure":
    """Each report is its scores by class and metric, and then by case."""
    checks = Checks("Report.plot")
    keys = list(dict.fromkeys(key for report in reports for key in report))
    if not keys:
        raise checks.error("the report holds no score. See its failures.")
    metrics = list(dict.fromkeys(metric for _, metric in keys))
    across, down = min(len(metrics), _PANELS_ACROSS), math.ceil(len(metrics) / _PANELS_ACROSS)
    inches = max(3.2, 0.45 * len(reports) * len({name for name, _ in keys}))
    figure, width = new_figure(across * inches, down * 3.2, checks), 0.7 / len(reports)
    for panel, metric in enumerate(metrics, 1):
        axes = figure.add_subplot(down, across, panel)
        classes = [name for name, own in keys if own == metric]
        for side, (report, colour) in enumerate(zip(reports, _COLOURS, strict=False)):
            for place, name in enumerate(classes):
                if not (values := list(report.get((name, metric), {}).values())):
                    continue
                centre = place + (side - (len(reports) - 1) / 2) * width
                box: dict[str, Any] = {"widths": 0.85 * width, "medianprops": {"color": "black"}}
                axes.boxplot(values, positions=[centre], showfliers=False, **box)
                spread = np.linspace(-0.3, 0.3, len(values) + 2)[1:-1] * width
                axes.scatter(centre + spread, values, s=12, color=colour, alpha=0.8, zorder=3)
        tilt: dict[str, Any] = {"rotation": 30, "ha": "right"} if len(classes) > 2 else {}
        axes.set_xticks(range(len(classes)), list(map(str, classes)), **PLAIN, **tilt)
        axes.set_xlim(-0.5, len(classes) - 0.5)
        axes.set_title(metric, **PLAIN)
    if len(reports) > 1:
        add_legend(figure, list(zip(names, _COLOURS, strict=True)))
    return finish(figure, path)
