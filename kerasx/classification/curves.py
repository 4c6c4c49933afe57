"""Curves and best thresholds, in NumPy, from the weight of each outcome at each score."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from kerasx.backend import ops
from kerasx.base import parsers
from kerasx.base.tensors import to_numpy
from kerasx.checks import Checks
from kerasx.classwise.scores import beta_parser
from kerasx.inputs.batch import dense_probabilities, dense_truth
from kerasx.inputs.decisions import cutoff_for
from kerasx.inputs.labels import LabelOptions, read_scores

Array = NDArray[np.float64]


class RocCurve(NamedTuple):
    """A point per threshold, from the highest. A score above a threshold counts as a yes."""

    false_positive_rate: Array
    true_positive_rate: Array
    thresholds: Array


class PrecisionRecallCurve(NamedTuple):
    """A point per threshold, from the highest. Where nothing is a yes, the precision is 1."""

    precision: Array
    recall: Array
    thresholds: Array


class Sweep(NamedTuple):
    """For each threshold, from one above all scores downwards, the weight that lies above it."""

    false_positives: Array
    true_positives: Array
    thresholds: Array

    @classmethod
    def of(cls, negatives: Array, positives: Array, edges: Array) -> "Sweep":
        """Takes weights by ascending bin, and the bins' edges, of which there is one more."""
        filled = np.flatnonzero(negatives + positives)[::-1]
        # Each threshold lies halfway through the gap between two bins that hold something.
        between = (edges[filled[:-1]] + edges[filled[1:] + 1]) / 2
        thresholds = np.concatenate([edges[-1:], between, edges[:1]])[: len(filled) + 1]
        above = (np.append(0, np.cumsum(x[filled])) for x in (negatives, positives))
        return cls(next(above), next(above), thresholds)

    def roc(self) -> RocCurve:
        return RocCurve(_share(self.false_positives), _share(self.true_positives), self.thresholds)

    def precision_recall(self) -> PrecisionRecallCurve:
        yeses = self.true_positives + self.false_positives
        precision = np.divide(self.true_positives, yeses, out=np.ones_like(yeses), where=yeses > 0)
        return PrecisionRecallCurve(precision, _share(self.true_positives), self.thresholds)

    def best_threshold(self, beta: float) -> float:
        """The highest of those with the best F-score. Without positives, nothing is a yes."""
        sizes = beta**2 * self.true_positives[-1] + self.true_positives + self.false_positives
        return float(self.thresholds[np.argmax(self.true_positives / np.where(sizes, sizes, 1))])


def _share(totals: Array) -> Array:
    return np.asarray(totals / totals[-1]) if totals[-1] else np.full_like(totals, np.nan)


class _ThresholdOptions(LabelOptions):
    _owner = "best_threshold"


def best_threshold(
    y_true: Any, y_pred: Any, beta: float = 1.0, *, sample_weight: Any = None, **options: Any
) -> float | Array:
    """The threshold on each channel's probability that gives its best F-score, found by sorting.

    It lies halfway between two scores, and can be passed as any metric's `threshold`.

    Args:
        y_true: Labels in any form.
        y_pred: Their scores, `(batch, ..., channels)`.
        beta: How many times as much recall matters as precision.
        sample_weight: None, one weight per sample, or one per position.
        **options: `from_logits`, `multilabel`, `channel_axis`, `ignore_class` and `regions`.

    Returns:
        A float for binary input, and otherwise an array with one probability per channel. A channel
        without positives gets 1, above which nothing lies.

    Examples:
        >>> kerasx.best_threshold([0, 0, 1, 1], [0.125, 0.25, 0.375, 0.5])
        0.3125
    """
    checks, settings = Checks("best_threshold"), _ThresholdOptions(**options)
    beta = parsers.parse(checks.owner, "beta", beta, beta_parser)
    labels = read_scores(settings, y_true, y_pred, sample_weight, checks).pooled()
    if np.isnan(to_numpy(checks.mark(ops.zeros(())))):
        raise checks.error("y_pred holds NaN or infinity.")
    are_logits = labels.from_logits and labels.yes_no
    scores = to_numpy(labels.prediction if are_logits else dense_probabilities(labels))[0]
    truth = to_numpy(dense_truth(labels))[0] > 0.5
    weights = np.broadcast_to(
        1.0 if labels.weights is None else to_numpy(labels.weights)[0], scores.shape
    )
    best = best_probabilities(scores, truth, weights, are_logits, beta, checks)
    return float(best[0]) if len(best) == 1 and not settings._scores_labels else best


def best_probabilities(
    scores: Array, truth: Any, weights: Array, are_logits: bool, beta: float, checks: Checks
) -> Array:
    """Each channel's best threshold. The arrays are (positions, channels)."""
    scores = scores.astype("float32")
    channels = zip(scores.T, truth.T, weights.T, strict=True)
    cutoffs = np.array([_exact_sweep(*channel).best_threshold(beta) for channel in channels])
    best = as_probability(cutoffs) if are_logits else cutoffs.clip(0, 1)
    applied = cutoff_for(tuple(best), len(best), are_logits, checks)
    if ((scores > np.array(applied, scores.dtype)) != (scores > cutoffs))[weights > 0].any():
        raise checks.error(
            "no probability gives the best decisions, since scores that must be told apart have a "
            "probability of 0 or 1. Pass logits with from_logits=True, and divide large ones by a "
            "constant."
        )
    return np.asarray(best)


def _exact_sweep(scores: Any, truth: Any, weights: Any) -> Sweep:
    counted = weights > 0
    distinct, groups = np.unique(scores[counted], return_inverse=True)
    sums: Any = (
        np.bincount(groups, (weights * (truth == x))[counted], len(distinct)) for x in (0, 1)
    )
    # A metric compares in float32, where a halfway point could round up to the higher score.
    halfway = (distinct[:-1].astype(float) + distinct[1:]) / 2
    halfway = np.where(halfway.astype(distinct.dtype) < distinct[1:], halfway, distinct[:-1])
    return Sweep.of(next(sums), next(sums), np.concatenate([[-np.inf], halfway, [np.inf]]))


def as_probability(logits: Array) -> Array:
    from scipy.special import expit

    return np.asarray(expit(logits))
