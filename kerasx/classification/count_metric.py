"""The base of metrics that count decisions per class."""

import math
import operator
from collections.abc import Hashable
from typing import Any

from kerasx.classification import scores
from kerasx.classification.classwise_metric import ClasswiseMetric
from kerasx.classification.counts import Counts, checked_counts
from kerasx.core import parsers
from kerasx.core.arithmetic import constant, ratio
from kerasx.core.checks import Checks
from kerasx.core.convert import cast, keep
from kerasx.core.labels.batch import Batch
from kerasx.core.labels.decisions import DecisionOptions, read_undecided
from kerasx.core.metric import Statistics
from kerasx.core.options import option
from kerasx.kernels.confusion import Request
from kerasx.runtime import Tensor, execution, ops


def count_statistics(counts: Tensor) -> Statistics:
    """From the kernel's counts of a pooled batch."""
    counts = ops.reshape(counts, (4, counts.shape[-1]))
    return {"counts": counts, "weight": ops.highest(ops.sum(counts, 0))}


class CountMetric(ClasswiseMetric, DecisionOptions):
    """A score per class, from its four counts. A subclass is one formula."""

    per_sample: bool = option(False, parser=parsers.flag)

    # The score when every class is empty in both truth and prediction.
    _score_of_nothing = 0.0

    def _formula(self, counts: Counts) -> Tensor:
        raise NotImplementedError

    def _occurs(self, counts: Counts) -> Tensor:
        """Whether each class has a part in the average."""
        return counts.support + counts.fp > 0

    def _class_scores(self, counts: Counts) -> Tensor:
        """NaN for a class without a score."""
        return ops.where(self._has_score(counts), self._filled_scores(counts), math.nan)

    def _has_score(self, counts: Counts) -> Tensor:
        return self._occurs(counts) if self.empty_score is None else counts.total > 0

    def _filled_scores(self, counts: Counts) -> Tensor:
        empty = self._score_of_nothing if self.empty_score is None else self.empty_score
        return ops.where(self._occurs(counts), self._formula(counts), empty)

    def _score_counts(self, counts: Counts) -> Tensor:
        """One score, or one per selected class if `average` is None."""
        selection = self._select(counts.tp.shape[-1])
        counts = counts.map(lambda count: scores.select(count, selection))
        if self.average is None:
            return self._class_scores(counts)
        counted = self._has_score(counts)
        if self.average == "macro" and selection.is_uniform:
            # The usual case, in half the operations.
            values = (
                self._formula(counts) if self.empty_score is None else self._filled_scores(counts)
            )
            total, classes = ops.sum(keep(values, counted), -1), ops.sum(counted, -1)
            return ops.where(
                classes > 0, total / cast(classes, self._sum_dtype), self._score_of_nothing
            )
        mean = scores.average_classes(self._filled_scores, counts, selection, self.average, counted)
        any_counted = ops.any(counted & (constant(selection.weights, mean) > 0), axis=-1)
        return ops.where(any_counted, mean, self._score_of_nothing)

    def _method(self) -> Hashable | None:
        # A subclass's own way of measuring may depend on its own options.
        return None if self.per_sample or _measures_itself(type(self)) else _decision_options(self)

    def _measure(self, y_true: Any, y_pred: Any, sample_weight: Any, checks: Checks) -> Statistics:
        batch, cutoff = self._read(y_true, y_pred, sample_weight, checks)
        if not self.per_sample:
            return self._measure_pooled(batch, cutoff, checks)
        return self._sum_samples(*self._score_samples(batch, cutoff, checks), batch.classes)

    def _read(
        self, y_true: Any, y_pred: Any, sample_weight: Any, checks: Checks
    ) -> tuple[Batch, float]:
        batch, cutoff = read_undecided(self, y_true, y_pred, sample_weight, checks)
        self._scored_names(batch.classes)  # to fail now, and not at the first result
        if self.per_sample and len(batch.prediction.shape) == 2:
            raise checks.error(
                "per_sample=True scores each sample's positions, but y_pred has no position axes. "
                "Leave per_sample out."
            )
        return batch, cutoff

    def _measure_pooled(self, batch: Batch, cutoff: float, checks: Checks) -> Statistics:
        return count_statistics(checked_counts(batch, Request(cutoff), checks))

    def _score_samples(self, batch: Batch, cutoff: float, checks: Checks) -> tuple[Tensor, Tensor]:
        """Each sample's score, and its weight: 0 if none of its positions counts."""
        stacked = checked_counts(batch, Request(cutoff, pooled=False), checks)
        counts = Counts(*ops.unstack(cast(stacked, self._sum_dtype)))
        counted, weights = ops.any(counts.total > 0, axis=-1), batch.weights.by_sample
        weights = cast(counted, self._sum_dtype) if weights is None else keep(weights, counted)
        return self._score_counts(counts), weights

    def _score(self, totals: Statistics) -> Tensor:
        if self.per_sample:
            return ratio(totals["scores"], totals["scored"], math.nan)
        return self._score_counts(Counts(*ops.unstack(totals["counts"])))

    def _score_once(self, y_true: Any, y_pred: Any, sample_weight: Any) -> Tensor:
        if self.average or not self.per_sample:
            return super()._score_once(y_true, y_pred, sample_weight)
        checks = Checks(self._owner, self.check_values)
        table, weights = self._score_samples(
            *self._read(y_true, y_pred, sample_weight, checks), checks
        )
        return checks.mark(ops.where(weights[:, None] > 0, table, math.nan))

    def _channels(self, totals: Statistics) -> int:
        return int(totals["channels" if self.per_sample else "counts"].shape[-1])


_decision_options = operator.attrgetter(
    *(x.name for x in DecisionOptions._options() if x.name != "name")
)


@execution.remembered
def _measures_itself(cls: type) -> bool:
    steps = ("_measure", "_read", "_measure_pooled")
    return any(getattr(cls, step) is not vars(CountMetric)[step] for step in steps)
