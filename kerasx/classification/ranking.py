"""How well scores put positives before negatives, at any threshold."""

import dataclasses
import warnings
from typing import Any

import keras
import numpy as np
from numpy.typing import NDArray

from kerasx.backend import Tensor, backend, ops
from kerasx.base import limits, parsers
from kerasx.base.arithmetic import constant
from kerasx.base.function_forms import as_function
from kerasx.base.metric import Statistics
from kerasx.base.options import option, register
from kerasx.base.tensors import cast, dtype_of, keep, merge_axes, to_numpy
from kerasx.checks import Checks
from kerasx.checks.compiled import is_in_step
from kerasx.classification.curves import PrecisionRecallCurve, RocCurve, Sweep, as_probability
from kerasx.classwise.averaging import select_classes
from kerasx.classwise.binned_metric import BinnedMetric
from kerasx.classwise.histograms import (
    area_under_roc,
    exact_histograms,
    hidden_area,
    hidden_precision,
    log_odds,
    logit_bins,
    logit_edges,
    mean_precision,
    range_bins,
)
from kerasx.classwise.scores import beta_parser
from kerasx.inputs.batch import Labels, dense_truth
from kerasx.inputs.labels import read_batch
from kerasx.structures.nested import is_tensor

# A metric warns if its bins could hide more than this.
_TOLERANCE = 1e-3
# A share of a bin's width that is above the rounding error of a score.
_BELOW_EDGE = 1e-3


class RankingMetric(BinnedMetric):
    """The class bins the scores, by default by their logits. The function sorts them instead."""

    num_bins: int = option(
        8192,
        doc="Scores in the same bin count as tied. The function is exact, and has no bins.",
        parser=parsers.integer(2, limits.BINS),
    )
    score_range: Any = option(
        None,
        doc="`(low, high)`: spread the bins evenly over these values of `y_pred`, which may then "
        "hold any scores. For logits of a softmax, they are each class's log-odds. By default the "
        "bins cover all logits, and are finest near 0.",
        parser=parsers.optional(parsers.interval),
    )
    empty_score: float | None = option(
        None, doc="The score of a class that has none by the formula. By default it is left out."
    )

    direction = "up"
    _not_for_function = ("num_bins",)
    _has_new_batch = False

    def _takes_any_scores(self, yes_no: bool) -> bool:
        return yes_no or (self.score_range is not None and not self.from_logits)

    def _hidden(self, negatives: Tensor, positives: Tensor) -> Tensor:
        """For each row, how far the order within the bins could move the score."""
        raise NotImplementedError

    def _unrounded(self, y_pred: Any) -> NDArray[Any] | None:
        """`y_pred` as an array, if it is ranked as it is and may be more exact than float32."""
        if self.regions and not self.multilabel:
            return None
        if is_tensor(y_pred):
            is_plain = not (backend.is_traced(y_pred) or isinstance(y_pred, backend.ragged_types))
            if (
                not (is_plain and dtype_of(y_pred) == "float64")
                or backend.mask_of(y_pred) is not None
            ):
                return None
        array: NDArray[Any] = to_numpy(y_pred)
        return None if array.dtype == np.float32 else array

    def _read_scores(self, y_true: Any, y_pred: Any, sample_weight: Any, checks: Checks) -> Labels:
        batch = read_batch(self, y_true, y_pred, sample_weight, checks)
        if self.score_range is None:
            return self._read(batch, checks)
        # Read as logits, the scores may lie anywhere.
        labels = self._read(batch._replace(from_logits=True), checks)
        return dataclasses.replace(labels, from_logits=self.from_logits)

    def measure(self, y_true: Any, y_pred: Any, sample_weight: Any, checks: Checks) -> Statistics:
        self._has_new_batch = True
        labels = self._read_scores(y_true, y_pred, sample_weight, checks)
        if self.score_range is not None:
            low, high = self.score_range
            ids = range_bins(_ranked_scores(labels), low, high, self.num_bins)
        else:
            complement = None
            if not self.from_logits and (exact := self._unrounded(y_pred)) is not None:
                # Rounding to float32 ties probabilities near 1, but not their distances from it.
                rest = 1 - exact.astype("float64")
                complement = self._read_scores(y_true, rest, sample_weight, checks).prediction
            ids = logit_bins(log_odds(labels, complement), self.num_bins)
        return self._count(labels, ids, self.num_bins, sample_weight is not None)

    @backend.never_compile
    def result(self) -> Any:
        """The score of everything since the last reset. It warns if the bins are too coarse."""
        result = super().result()
        # A model asks after every batch, and once more when the epoch ends.
        is_final = not (is_in_step() or (self._is_in_model and self._has_new_batch))
        self._has_new_batch = False
        has_values = self.variables and not backend.is_traced(keras.tree.flatten(result)[0])
        if is_final and has_values and self.check_values and self._hidden_score() > _TOLERANCE:
            warnings.warn(
                f"{self._owner}: so many scores share a bin that the result may be off by more "
                f"than {_TOLERANCE}, unless they are really equal. Pass score_range=(low, high) "
                f"around the scores, raise num_bins, or use the exact function.",
                stacklevel=2,
            )
        return result

    def roc_curve(self) -> dict[str, RocCurve]:
        """By class name or id: `false_positive_rate`, `true_positive_rate` and `thresholds`."""
        return {name: sweep.roc() for name, sweep in self._sweeps().items()}

    def precision_recall_curve(self) -> dict[str, PrecisionRecallCurve]:
        """By class name or id: the arrays `precision`, `recall` and `thresholds`."""
        return {name: sweep.precision_recall() for name, sweep in self._sweeps().items()}

    def best_threshold(self, beta: float = 1.0) -> float | NDArray[np.float64]:
        """Like `kerasx.best_threshold`, for every channel, but only to within a bin.

        Args:
            beta: How many times as much recall matters as precision.
        """
        beta = parsers.parse(self._owner, "beta", beta, beta_parser)
        best = np.array([sweep.best_threshold(beta) for sweep in self._channel_sweeps()])
        return float(best[0]) if self._is_binary(len(best)) else best

    def _sweeps(self) -> dict[str, Sweep]:
        sweeps = self._channel_sweeps()
        rows = zip(self._scored_names(len(sweeps)), self._select(len(sweeps)).channels, strict=True)
        return {str(name): sweeps[row] for name, row in rows}

    def _channel_sweeps(self) -> list[Sweep]:
        """The thresholds are probabilities, unless a `score_range` says that the scores are not."""
        self._require_usable_state()
        negatives, positives = self._exact_total("negatives"), self._exact_total("positives")
        if self.score_range is None:
            edges = logit_edges(self.num_bins)
        else:
            edges = np.linspace(self.score_range[0], self.score_range[1], self.num_bins + 1)
            edges[[0, -1]] = -np.inf, np.inf
        # A score on an edge is in the bin above it, and so must lie above the threshold.
        edges[1:-1] -= _BELOW_EDGE * np.minimum(np.diff(edges)[:-1], 1)
        if self.score_range is None or self.from_logits:
            edges = as_probability(edges)
        elif 0 <= self.score_range[0] < self.score_range[1] <= 1:
            edges = edges.clip(0, 1)
        return [Sweep.of(*rows, edges) for rows in zip(negatives, positives, strict=True)]

    def _hidden_score(self) -> float:
        totals = self._rounded_totals()
        tables = self._scored_tables(totals, self._select(self._channels(totals)))
        hidden = to_numpy(self._hidden(**tables))
        return float(
            hidden.max() if self.average is None else hidden.sum() / max((hidden > 0).sum(), 1)
        )

    def _score_batch(self, y_true: Any, y_pred: Any, sample_weight: Any) -> Tensor:
        with Checks(self._owner, self.check_values) as checks:
            labels = self._read_scores(y_true, y_pred, sample_weight, checks)
            scores, selection = _ranked_scores(labels), self._select(labels.classes)
            if scores is labels.prediction and (exact := self._unrounded(y_pred)) is not None:
                # Rounding to float32 may tie scores, but not their ranks.
                scores = self._read_scores(y_true, _ranks(exact), sample_weight, checks).prediction
            truth = dense_truth(labels)
            weights = (
                ops.ones_like(scores)
                if labels.weights is None
                else ops.ones_like(scores) * labels.weights
            )
            scores, truth, weights = (
                ops.transpose(select_classes(cast(x[0], self._sum_dtype), selection))
                for x in (scores, truth, weights)
            )
            if self.average == "micro":
                weights = weights * constant(selection.weights, weights)[:, None]
                scores, truth, weights = (
                    merge_axes(x, 0, 2)[None] for x in (scores, truth, weights)
                )
            # One more entry, of weight 0, keeps an empty batch from being a special case.
            rows = (
                ops.pad(x, [[0, 0], [0, 1]])
                for x in (scores, weights * (1 - truth), weights * truth)
            )
            tables = dict(zip(("negatives", "positives"), exact_histograms(*rows), strict=True))
            score = self._average(self._formula, tables, selection)
            result = checks.enforce(keep(score, ops.any(weights > 0)))
        return checks.mark(result)


def _ranked_scores(labels: Labels) -> Tensor:
    """A softmax changes the order of a class's logits. A sigmoid keeps it."""
    return log_odds(labels) if labels.from_logits and not labels.yes_no else labels.prediction


def _ranks(scores: Any) -> Any:
    """Numbers from 0 to 1 in the same order, which float32 keeps apart up to 2**24 of them."""
    distinct, ranks = np.unique(np.asarray(scores, "float64"), return_inverse=True)
    return ranks.reshape(np.shape(scores)) / 2 ** len(distinct).bit_length()


@register
class AUROC(RankingMetric):
    """The area under the ROC curve: the chance that a positive scores above a negative.

    Mutually exclusive classes are scored one against the rest. A class without positives, or
    without negatives, has no area and is left out of the average; if none is left, it is 0.

    Examples:
        >>> float(kerasx.auroc([0, 0, 1, 1], [0.9991, 0.9996, 0.9995, 0.9999]))
        0.75
    """

    def _formula(self, tables: Statistics) -> Tensor:
        return area_under_roc(tables["negatives"], tables["positives"])

    def _is_defined(self, negatives: Tensor, positives: Tensor) -> Tensor:
        return (negatives > 0) & (positives > 0)

    def _hidden(self, negatives: Tensor, positives: Tensor) -> Tensor:
        return hidden_area(negatives, positives)


@register
class AveragePrecision(RankingMetric):
    """The mean, over the positives, of the precision at their score. Nothing is interpolated.

    Mutually exclusive classes are scored one against the rest. A class without positives is left
    out of the average; if none is left, it is 0.

    Examples:
        >>> round(float(kerasx.average_precision([0, 0, 1, 1], [0.1, 0.4, 0.35, 0.8])), 4)
        0.8333
    """

    def _formula(self, tables: Statistics) -> Tensor:
        return mean_precision(tables["negatives"], tables["positives"])

    def _is_defined(self, negatives: Tensor, positives: Tensor) -> Tensor:
        return positives > 0

    def _hidden(self, negatives: Tensor, positives: Tensor) -> Tensor:
        return hidden_precision(negatives, positives)


auroc = as_function(AUROC)
average_precision = as_function(AveragePrecision)
