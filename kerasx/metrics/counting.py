"""The base of metrics that count decisions per class."""

import math
from collections.abc import Hashable
from typing import Any

from keras import ops

from kerasx import parsers
from kerasx.backend import Tensor
from kerasx.config import option
from kerasx.metrics.base import Statistics
from kerasx.metrics.classwise import ClasswiseMetric
from kerasx.ops import scores
from kerasx.ops.counts import Counts, count_decisions
from kerasx.ops.sums import constant, ratio
from kerasx.tensors.checks import Checks
from kerasx.tensors.convert import cast
from kerasx.tensors.decisions import DecisionOptions, read_decisions
from kerasx.tensors.labels import Labels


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
        mean = scores.average_classes(self._filled_scores, counts, selection, self.average, counted)
        any_counted = ops.any(counted & (constant(selection.weights, mean) > 0), axis=-1)
        return ops.where(any_counted, mean, self._score_of_nothing)

    def _method(self) -> Hashable | None:
        # A subclass's own way of measuring may depend on its own options.
        steps = ("_measure", "_read", "_measure_pooled")
        if self.per_sample or any(
            getattr(type(self), x) is not vars(CountMetric)[x] for x in steps
        ):
            return None
        return tuple(getattr(self, x.name) for x in DecisionOptions._options() if x.name != "name")

    def _measure(self, y_true: Any, y_pred: Any, sample_weight: Any, checks: Checks) -> Statistics:
        labels = self._read(y_true, y_pred, sample_weight, checks)
        weighted = sample_weight is not None
        if not self.per_sample:
            return self._measure_pooled(labels.pooled(), weighted)
        return self._sum_samples(*self._score_samples(labels, weighted), labels.classes)

    def _read(self, y_true: Any, y_pred: Any, sample_weight: Any, checks: Checks) -> Labels:
        labels = read_decisions(self, y_true, y_pred, sample_weight, checks)
        self._keys(labels.classes)  # to fail now, and not at the first result
        if self.per_sample and not labels.position_shape:
            raise checks.error(
                "per_sample=True scores each sample's positions, but y_pred has no position axes. "
                "Leave per_sample out."
            )
        return labels

    def _measure_pooled(self, labels: Labels, weighted: bool) -> Statistics:
        counts = count_decisions(labels, weighted=weighted)
        return {"counts": ops.concatenate(counts), "weight": ops.max(counts.total)}

    def _score_samples(self, labels: Labels, weighted: bool) -> tuple[Tensor, Tensor]:
        """Each sample's score, and its weight: 0 if none of its positions counts."""
        counts = count_decisions(labels, weighted=weighted).map(lambda x: cast(x, self.dtype))
        weights = cast(ops.any(counts.total > 0, axis=-1), self.dtype)
        if labels.sample_weights is not None:
            weights = weights * labels.sample_weights
        return self._score_counts(counts), weights

    def _score(self, totals: Statistics) -> Tensor:
        if self.per_sample:
            return ratio(totals["scores"], totals["scored"], math.nan)
        return self._score_counts(Counts(*ops.unstack(totals["counts"])))

    def _score_once(self, y_true: Any, y_pred: Any, sample_weight: Any) -> Tensor:
        if self.average or not self.per_sample:
            return super()._score_once(y_true, y_pred, sample_weight)
        checks = Checks(self._owner, self.check_values)
        labels = self._read(y_true, y_pred, sample_weight, checks)
        table, weights = self._score_samples(labels, sample_weight is not None)
        return checks.mark(ops.where(weights[:, None] > 0, table, math.nan))

    def _channels(self, totals: Statistics) -> int:
        return int(totals["channels" if self.per_sample else "counts"].shape[-1])
