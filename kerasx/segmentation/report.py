"""The scores of a study, and their statistics over the cases."""

import math
import os
from typing import TYPE_CHECKING, Any

import numpy as np

from kerasx.base import parsers
from kerasx.plots.report import plot_scores
from kerasx.reporting.intervals import Bootstrap
from kerasx.reporting.table import Table

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_RESAMPLES = 9999


class Report(Table):
    """What `score_cases` returns: a row per case and class, with a column per metric.

    A score that does not exist, as for a class that is in neither mask, is NaN.

    Args:
        rows: Dicts of `"case"`, `"class"` and the scores; if any case has failed, `"failure"` too.
        failures: For the id of each case that could not be scored, the reason.

    Examples:
        >>> rows = [{"case": n, "class": "liver", "dice": x} for n, x in enumerate([0.5, 1.0])]
        >>> print(kerasx.Report(rows).summary())
        class  metric  mean  median  low  high  cases  left_out
        liver  dice    0.75    0.75  0.5     1      2         0
    """

    def __init__(self, rows: list[dict[str, Any]], failures: dict[Any, str] | None = None) -> None:
        super().__init__(rows)
        self.failures = failures or {}

    def summary(
        self, confidence: float = 0.95, seed: int = 0, *, skip_failures: bool = False
    ) -> Table:
        """For each class and metric: `mean`, `median`, and the mean's interval, `low` to `high`.

        `cases` have a score. `left_out` have none, or have failed.

        Args:
            confidence: Of the percentile bootstrap interval, which resamples the cases.
            seed: The same seed gives the same interval.
            skip_failures: Leave out the cases that have failed. By default they are an error.
        """
        if not self._metrics:
            reasons = "".join(f" Case {x}: {y}" for x, y in list(self.failures.items())[:1])
            raise ValueError(f"Report.summary: no case was scored.{reasons}")
        rows, total, found = [], len(self._case_ids()), self._scores()
        self._refuse_failures("summary", skip_failures)
        of_classes = {metric for name, metric in found if name != "all"}
        of_whole_case = {metric for _, metric in found} - of_classes
        for name, metric in self._keys():
            if (name, metric) not in found and (name == "all" or metric in of_whole_case):
                continue
            values = np.array(list(found.get((name, metric), {}).values()))
            known = values if len(values) else [math.nan]
            centre = {"mean": float(np.mean(known)), "median": float(np.median(known))}
            rows.append(
                {"class": name, "metric": metric, **centre, **_interval(values, confidence, seed)}
                | {"cases": len(values), "left_out": total - len(values)}
            )
        return Table(rows)

    def compare(
        self,
        other: "Report",
        confidence: float = 0.95,
        seed: int = 0,
        *,
        skip_failures: bool = False,
    ) -> Table:
        """For each class and metric: the mean `difference`, this report minus `other`, by case id.

        `low` and `high` are its bootstrap interval. `p_value` is that of Wilcoxon's two-sided
        signed-rank test, and is not corrected for the number of rows. `left_out` cases lack a score
        in either report.

        Args:
            other: A report on the same cases, in any order.
            confidence: As for `summary`.
            seed: Likewise.
            skip_failures: Likewise.
        """
        from scipy import stats

        if not isinstance(other, Report):
            raise TypeError(f"Report.compare: other must be a Report; got {type(other).__name__}.")
        for report in self, other:
            report._refuse_failures("compare", skip_failures)
        rows, theirs = [], other._scores()
        total = len(self._case_ids() | other._case_ids())
        for (name, metric), ours in self._scores().items():
            partner = theirs.get((name, metric), {})
            gaps = np.array([x - partner[case] for case, x in ours.items() if case in partner])
            if len(gaps):
                rows.append(
                    {"class": name, "metric": metric, "difference": float(gaps.mean())}
                    | _interval(gaps, confidence, seed)
                    | {"p_value": float(stats.wilcoxon(gaps).pvalue) if gaps.any() else 1.0}
                    | {"cases": len(gaps), "left_out": total - len(gaps)}
                )
        if not rows:
            raise ValueError(
                "Report.compare: the reports share no score. They need the same case ids, class "
                "names and metric names."
            )
        return Table(rows)

    def plot(
        self,
        other: "Report | None" = None,
        *,
        names: tuple[str, str] = ("this", "other"),
        path: str | os.PathLike[str] | None = None,
    ) -> "Figure":
        """Draws a panel per metric, with a box per class and a dot per case.

        Args:
            other: A second report, to draw beside this one.
            names: The two reports' names in the legend.
            path: Where to save the figure too. The extension picks the format.
        """
        reports = [self] if other is None else [self, other]
        return plot_scores([report._scores() for report in reports], names, path)

    def _refuse_failures(self, method: str, skip: bool) -> None:
        if self.failures and not parsers.parse("Report", "skip_failures", skip, parsers.flag):
            case, reason = next(iter(self.failures.items()))
            raise ValueError(
                f"Report.{method}: {len(self.failures)} of the cases failed, and statistics "
                "without them may flatter. Mend them, or pass skip_failures=True. "
                f"Case {case}: {reason}"
            )

    def _case_ids(self) -> set[Any]:
        return {row["case"] for row in self.rows} | set(self.failures)

    @property
    def _metrics(self) -> list[str]:
        return [name for name in self._columns if name not in ("case", "class", "failure")]

    def _keys(self) -> list[tuple[Any, str]]:
        classes = dict.fromkeys(row["class"] for row in self.rows if not row.get("failure"))
        return [(name, metric) for name in classes for metric in self._metrics]

    def _scores(self) -> dict[tuple[Any, str], dict[Any, float]]:
        """By class and metric, the scores that exist, in the order of the cases' ids."""
        scores: dict[tuple[Any, str], dict[Any, float]] = {key: {} for key in self._keys()}
        for row in sorted(self.rows, key=lambda row: str(row["case"])):
            for metric in self._metrics:
                if not math.isnan(row[metric]):
                    scores[row["class"], metric][row["case"]] = row[metric]
        return {key: found for key, found in scores.items() if found}


def _interval(values: Any, confidence: float, seed: int) -> dict[str, float]:
    resampling, count = Bootstrap("Report", confidence, _RESAMPLES, seed), len(values)
    return resampling.intervals(lambda counts: counts @ values / max(count, 1), count, count)[0]
