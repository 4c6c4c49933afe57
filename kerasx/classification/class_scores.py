"""Scores of each class against the rest."""

import math

from kerasx.classification import scores
from kerasx.classification.count_metric import CountMetric
from kerasx.classification.counts import Counts
from kerasx.core import parsers
from kerasx.core.arithmetic import ratio
from kerasx.core.metric import metric_function
from kerasx.core.options import option, register
from kerasx.runtime import Tensor, ops


@register
class DiceScore(CountMetric):
    """The Dice coefficient `2 TP / (2 TP + FP + FN)`, which is the F1 score.

    >>> round(float(kerasx.dice_score([1, 1, 0, 0], [0.9, 0.2, 0.1, 0.1])), 4)
    0.6667
    """

    _score_of_nothing = 1.0

    def _formula(self, counts: Counts) -> Tensor:
        return scores.f_beta(counts)


@register
class JaccardScore(CountMetric):
    """Intersection over union, `TP / (TP + FP + FN)`. Its macro average is the mean IoU.

    >>> float(kerasx.jaccard_score([1, 1, 0, 0], [0.9, 0.2, 0.1, 0.1]))
    0.5
    """

    _score_of_nothing = 1.0

    def _formula(self, counts: Counts) -> Tensor:
        return scores.jaccard(counts)


@register
class F1Score(CountMetric):
    """The F-beta score `(1 + beta^2) TP / ((1 + beta^2) TP + FP + beta^2 FN)`.

    Args:
        beta: How many times as much recall matters as precision.

    >>> float(kerasx.f1_score([0, 1], [[0.9, 0.1], [0.2, 0.8]]))
    1.0
    """

    beta: float = option(1.0, parser=parsers.positive)

    _score_of_nothing = 1.0

    def _formula(self, counts: Counts) -> Tensor:
        return scores.f_beta(counts, self.beta)


@register
class Precision(CountMetric):
    """`TP / (TP + FP)`; 0 for a class that occurs but is never predicted.

    >>> float(kerasx.precision([1, 0, 0, 0], [0.9, 0.8, 0.1, 0.1]))
    0.5
    """

    def _formula(self, counts: Counts) -> Tensor:
        return ratio(counts.tp, counts.tp + counts.fp)


@register
class Recall(CountMetric):
    """Sensitivity, `TP / (TP + FN)`; 0 for a class that is predicted but never occurs.

    >>> float(kerasx.recall([1, 1, 0, 0], [0.9, 0.2, 0.1, 0.1]))
    0.5
    """

    def _formula(self, counts: Counts) -> Tensor:
        return ratio(counts.tp, counts.support)


@register
class Specificity(CountMetric):
    """`TN / (TN + FP)`; 0 for a class that fills the truth.

    >>> float(kerasx.specificity([1, 1, 0, 0], [0.9, 0.2, 0.8, 0.1]))
    0.5
    """

    _score_of_nothing = 1.0

    def _formula(self, counts: Counts) -> Tensor:
        return ratio(counts.tn, counts.tn + counts.fp)

    def _class_scores(self, counts: Counts) -> Tensor:
        # A class that never occurs has a specificity all the same.
        return ops.where(counts.total > 0, self._filled_scores(counts), math.nan)


dice_score = metric_function(DiceScore, "dice_score")
jaccard_score = metric_function(JaccardScore, "jaccard_score")
f1_score = metric_function(F1Score, "f1_score")
precision = metric_function(Precision, "precision")
recall = metric_function(Recall, "recall")
specificity = metric_function(Specificity, "specificity")
