"""Scores of each class against the rest."""

import math

from kerasx.backend import Tensor, ops
from kerasx.base.function_forms import as_function
from kerasx.base.options import register
from kerasx.classwise import scores
from kerasx.classwise.count_metric import CountMetric
from kerasx.classwise.counts import Counts
from kerasx.classwise.scores import beta_option


@register
class DiceScore(CountMetric):
    """The Dice coefficient `2 TP / (2 TP + FP + FN)`, which is the F1 score.

    Examples:
        >>> round(float(kerasx.dice_score([1, 1, 0, 0], [0.9, 0.2, 0.1, 0.1])), 4)
        0.6667

    References:
        Dice, "Measures of the amount of ecologic association between species", 1945.
    """

    direction = "up"
    _score_if_all_empty = 1.0

    def formula(self, counts: Counts) -> Tensor:
        return scores.f_beta(counts)


@register
class JaccardScore(CountMetric):
    """Intersection over union, `TP / (TP + FP + FN)`. Its macro average is the mean IoU.

    Examples:
        >>> float(kerasx.jaccard_score([1, 1, 0, 0], [0.9, 0.2, 0.1, 0.1]))
        0.5
    """

    direction = "up"
    _score_if_all_empty = 1.0

    def formula(self, counts: Counts) -> Tensor:
        return scores.jaccard(counts)


@register
class F1Score(CountMetric):
    """The F-beta score `(1 + beta^2) TP / ((1 + beta^2) TP + FP + beta^2 FN)`.

    With `average="samples"`, a row that is empty in both truth and prediction is left out.
    `empty_score=0` gives scikit-learn's number.

    Examples:
        >>> float(kerasx.f1_score([0, 1], [[0.9, 0.1], [0.2, 0.8]]))
        1.0
    """

    beta: float = beta_option()

    direction = "up"
    _score_if_all_empty = 1.0

    def formula(self, counts: Counts) -> Tensor:
        return scores.f_beta(counts, self.beta)


@register
class Precision(CountMetric):
    """`TP / (TP + FP)`; 0 for a class that occurs but is never predicted.

    Examples:
        >>> float(kerasx.precision([1, 0, 0, 0], [0.9, 0.8, 0.1, 0.1]))
        0.5
    """

    direction = "up"

    def formula(self, counts: Counts) -> Tensor:
        return counts.tp / (counts.tp + counts.fp)


@register
class Recall(CountMetric):
    """Sensitivity, `TP / (TP + FN)`; 0 for a class that is predicted but never occurs.

    Examples:
        >>> float(kerasx.recall([1, 1, 0, 0], [0.9, 0.2, 0.1, 0.1]))
        0.5
    """

    direction = "up"

    def formula(self, counts: Counts) -> Tensor:
        return counts.tp / counts.support


@register
class Specificity(CountMetric):
    """`TN / (TN + FP)`; 0 for a class that fills the truth.

    A class that is in neither truth nor prediction is left out of the average, but scores 1 with
    `average=None`.

    Examples:
        >>> float(kerasx.specificity([1, 1, 0, 0], [0.9, 0.2, 0.8, 0.1]))
        0.5
    """

    direction = "up"
    _score_if_all_empty = 1.0

    def formula(self, counts: Counts) -> Tensor:
        return counts.tn / (counts.tn + counts.fp)

    def _class_scores(self, counts: Counts) -> Tensor:
        # A class that never occurs still has a specificity.
        return ops.where(counts.total > 0, self._filled_scores(counts), math.nan)


dice_score = as_function(DiceScore)
jaccard_score = as_function(JaccardScore)
f1_score = as_function(F1Score)
precision = as_function(Precision)
recall = as_function(Recall)
specificity = as_function(Specificity)
