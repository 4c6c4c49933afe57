"""The base of metrics that count decisions per class."""

import functools
import math
import operator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kerasx.backend import Tensor, backend, ops
from kerasx.base import parsers
from kerasx.base.arithmetic import constant, ratio
from kerasx.base.metric import Measured, Resampler, Statistics, ignore_empty_option
from kerasx.base.options import in_place_of, option
from kerasx.base.tensors import cast, keep, to_numpy
from kerasx.checks import Checks
from kerasx.classwise.averaging import (
    AVERAGE_DOC,
    AVERAGES,
    mean_over_classes,
    pool_classes,
    refuse_reduced,
    row_counts,
    select_classes,
    select_counts,
)
from kerasx.classwise.count_cache import cached_counts
from kerasx.classwise.counts import Counts, map_counts
from kerasx.classwise.metric import ClasswiseMetric
from kerasx.inputs.batch import Batch, Labels, check_extremes
from kerasx.inputs.decisions import (
    Cutoff,
    DecisionOptions,
    checked_decisions,
    read_batch_and_cutoff,
)
from kerasx.inputs.reader import recall
from kerasx.kernels.confusion import CountRequest, confusion


def count_statistics(counts: Tensor) -> Statistics:
    """Turns the kernel's counts of a pooled batch into a metric's statistics."""
    counts = ops.reshape(counts, (4, counts.shape[-1]))
    return {"counts": counts, "weight": ops.highest(ops.sum(counts, 0))}


class CountMetric(ClasswiseMetric, DecisionOptions):
    """The base of metrics that count decisions. A subclass defines `formula`.

    Set `direction` to `"up"` or `"down"`, so that Keras's callbacks know which way it improves.

    Examples:
        >>> class FalseOmissionRate(kerasx.extend.CountMetric):
        ...     direction = "down"
        ...
        ...     def formula(self, counts):
        ...         return counts.fn / (counts.fn + counts.tn)
        >>> float(FalseOmissionRate()([1, 1, 0], [0.9, 0.2, 0.1]))
        0.5
    """

    average: str | None = option(
        "macro",
        doc=f'{AVERAGE_DOC} With `multilabel`, `"samples"` scores each row across its labels, and '
        "takes the mean of the rows. None reports each class.",
        parser=parsers.one_of(*AVERAGES, "samples", None),
    )
    per_sample: bool = option(
        False,
        doc="True scores each sample alone and averages the scores. False pools all counts.",
        parser=parsers.flag,
    )

    ignore_empty: bool = ignore_empty_option()

    # The score when every class is empty in both truth and prediction.
    _score_if_all_empty = 0.0

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.average == "samples" and (self.per_sample or not self._scores_labels):
            raise ValueError(
                f'{self._owner}: average="samples" scores each row across its labels, so it needs '
                "multilabel=True, and no per_sample."
            )

    @property
    def _is_mean_of_classes(self) -> bool:
        return self.average != "samples"

    def formula(self, counts: Counts) -> Tensor:
        """Returns the score of each class, in the shape of the counts. NaN counts as 0.

        Args:
            counts: Counts of shape `(classes,)`, or `(samples, classes)` with `per_sample`.
        """
        raise NotImplementedError(f"{self._owner} must define formula().")

    def _defined_scores(self, counts: Counts) -> Tensor:
        scores = self.formula(counts)
        refuse_reduced(scores, counts, self._owner)
        return ops.where(ops.isnan(scores), 0.0, scores)

    def _occurs(self, counts: Counts) -> Tensor:
        """Whether each class has a part in the average."""
        return counts.support + counts.fp > 0

    def _class_scores(self, counts: Counts) -> Tensor:
        """The result for `average=None`, in which a class without a score is NaN."""
        return ops.where(self._has_score(counts), self._filled_scores(counts), math.nan)

    def _has_score(self, counts: Counts) -> Tensor:
        return self._occurs(counts) if self.empty_score is None else counts.total > 0

    def _filled_scores(self, counts: Counts) -> Tensor:
        """The scores, with the fixed one for each class that does not occur."""
        empty = self._score_if_all_empty if self.empty_score is None else self.empty_score
        return ops.where(self._occurs(counts), self._defined_scores(counts), empty)

    def _with_truth_only(self, counts: Counts) -> Counts:
        """For `ignore_empty`: a class with no counts at all is one that was wholly ignored."""
        has_truth = counts.support > 0
        return map_counts(lambda count: keep(count, has_truth), counts)

    def _score_what_counts(self, counts: Counts) -> tuple[Tensor, Tensor]:
        """The score, and whether any scored class has a position that counts."""
        if self.ignore_empty:
            counts = self._with_truth_only(counts)
        totals = select_classes(counts.total, self._select(counts.tp.shape[-1]))
        return self._score_counts(counts), ops.any(totals > 0, axis=-1)

    def _score_counts(self, counts: Counts) -> Tensor:
        """One score, or one per selected class if `average` is None."""
        selection = self._select(counts.tp.shape[-1])
        counts = select_counts(counts, selection)
        if self.average is None:
            return self._class_scores(counts)
        counted = self._has_score(counts)
        if self.average == "macro" and selection.is_uniform:
            # This is the usual case, and it needs only half the operations.
            values = (
                self._defined_scores(counts)
                if self.empty_score is None
                else self._filled_scores(counts)
            )
            total, classes = ops.sum(keep(values, counted), -1), ops.sum(counted, -1)
            return ops.where(
                classes > 0, total / cast(classes, self._sum_dtype), self._score_if_all_empty
            )
        counts = pool_classes(counts, selection) if self.average == "micro" else counts
        support = counts.support if self.average == "weighted" else None
        mean = mean_over_classes(self._filled_scores(counts), selection, support, counted)
        any_counted = ops.any(counted & (constant(selection.weights, mean) > 0), axis=-1)
        return ops.where(any_counted, mean, self._score_if_all_empty)

    # Another `measure` may depend on options that the cache's key lacks.
    @in_place_of("measure")
    def _statistics_to_add(self, y_true: Any, y_pred: Any, sample_weight: Any) -> Measured:
        # Between the updates that a user calls, a tensor can change without any trace.
        if not self._is_in_model or self._scores_one_by_one:
            return self._checked_statistics(y_true, y_pred, sample_weight)
        count = functools.partial(self._checked_statistics, y_true, y_pred, sample_weight)
        others = y_true, sample_weight, backend.mask_of(y_pred)
        return cached_counts(self, _cache_key(self), y_pred, others, count)

    def measure(self, y_true: Any, y_pred: Any, sample_weight: Any, checks: Checks) -> Statistics:
        batch, cutoff = self._read(y_true, y_pred, sample_weight, checks)
        if self.average == "samples":
            return self._sum_rows(checked_decisions(batch, cutoff, checks))
        if not self.per_sample:
            return count_statistics(checked_counts(batch, CountRequest(cutoff), checks))
        return self._sum_samples(*self._score_samples(batch, cutoff, checks), batch.classes)

    @property
    def _scores_one_by_one(self) -> bool:
        """Whether the state holds sums of scores, and not counts."""
        return self.per_sample or self.average == "samples"

    def _sum_rows(self, labels: Labels) -> Statistics:
        counts, weights = row_counts(labels, self._select(labels.classes), self._sum_dtype)
        counts = self._with_truth_only(counts) if self.ignore_empty else counts
        scores = ops.where(self._has_score(counts), self._filled_scores(counts), math.nan)
        return self._sum_samples(
            scores[:, 0], keep(weights, counts.total[:, 0] > 0), labels.classes
        )

    def _read(
        self, y_true: Any, y_pred: Any, sample_weight: Any, checks: Checks
    ) -> tuple[Batch, Cutoff]:
        batch, cutoff = read_batch_and_cutoff(self, y_true, y_pred, sample_weight, checks)
        # Bad options raise now, not in `result`.
        recall(self, type(self)._scored_names, batch.classes)
        if self.per_sample and len(batch.prediction.shape) == 2:
            raise checks.error(
                "per_sample=True scores each sample's positions, but y_pred has no position axes. "
                "Leave per_sample out."
            )
        return batch, cutoff

    def _score_samples(self, batch: Batch, cutoff: Cutoff, checks: Checks) -> tuple[Tensor, Tensor]:
        """Each sample's score, and its weight: 0 if none of its positions counts."""
        stacked = checked_counts(batch, CountRequest(cutoff, pooled=False), checks)
        scores, counted = self._score_what_counts(
            Counts(*ops.unstack(cast(stacked, self._sum_dtype)))
        )
        weights = batch.weights.by_sample
        weights = cast(counted, self._sum_dtype) if weights is None else keep(weights, counted)
        return scores, weights

    def score(self, totals: Statistics) -> Tensor:
        if self._scores_one_by_one:
            nothing = self._score_if_all_empty if self.average else math.nan
            return ratio(totals["scores"], totals["scored"], nothing)
        counts = Counts(*ops.unstack(totals["counts"]))
        if not (self.ignore_empty or (self._scores_labels and self.target_class_ids)):
            return self._score_counts(counts)
        scores, counted = self._score_what_counts(counts)
        return keep(scores, counted) if self.average else scores

    def _score_batch(self, y_true: Any, y_pred: Any, sample_weight: Any) -> Tensor:
        if self.average or not self.per_sample:
            return super()._score_batch(y_true, y_pred, sample_weight)
        checks = Checks(self._owner, self.check_values)
        table, weights = self._score_samples(
            *self._read(y_true, y_pred, sample_weight, checks), checks
        )
        return checks.mark(ops.where(weights[:, None] > 0, table, math.nan))

    @in_place_of("measure")
    def _resampler(self, y_true: Any, y_pred: Any) -> Resampler:
        if self._scores_one_by_one:
            return super()._resampler(y_true, y_pred)
        with Checks(self._owner, self.check_values) as checks:
            batch, cutoff = self._read(y_true, y_pred, None, checks)
            table = to_numpy(checked_counts(batch, CountRequest(cutoff, pooled=False), checks))
        table = table.astype("float64")

        def scores(counts: NDArray[Any]) -> NDArray[Any]:
            totals = ops.convert_to_tensor((counts @ table).astype(self._sum_dtype))
            values, counted = map(to_numpy, self._score_what_counts(Counts(*ops.unstack(totals))))
            return np.where(counted, values.T, np.nan).T

        return scores

    def _channels(self, totals: Statistics) -> int:
        return int(totals["channels" if self._scores_one_by_one else "counts"].shape[-1])


# Metrics with equal values of these options count a batch in the same way.
_cache_key = operator.attrgetter(
    "_pass_checks", *(x.name for x in DecisionOptions._options() if x.name != "name")
)


def checked_counts(batch: Batch, request: CountRequest, checks: Checks) -> Tensor:
    """Runs the confusion kernel, and then the checks of the values that it has read."""
    counts, extremes = confusion(batch, request)
    check_extremes(extremes, batch, checks)
    return checks.enforce(counts)
