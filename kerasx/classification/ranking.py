"""How well scores put positives before negatives, at any threshold."""

from typing import Any

import numpy as np

from kerasx.classification.binned_metric import BinnedMetric
from kerasx.classification.histograms import area_under_roc, log_odds, logit_bins, mean_precision
from kerasx.core import parsers
from kerasx.core.checks import Checks
from kerasx.core.function_forms import as_function
from kerasx.core.metric import Statistics
from kerasx.core.nested import is_tensor
from kerasx.core.options import option, register
from kerasx.runtime import Tensor


class RankingMetric(BinnedMetric):
    """Bins the scores by their logits, so that those near 0 and 1 stay apart."""

    num_bins: int = option(
        8192,
        doc="Scores in the same bin count as tied. The bins are spaced in logits.",
        parser=parsers.integer(2, 1 << 22),
    )
    empty_score: float | None = option(
        None, doc="The score of a class that has none by the formula. By default it is left out."
    )

    direction = "up"

    def measure(self, y_true: Any, y_pred: Any, sample_weight: Any, checks: Checks) -> Statistics:
        labels = self._read(y_true, y_pred, sample_weight, checks, normalized=False)
        complement = None
        if not self.from_logits and not is_tensor(y_pred):
            # Rounding to float32 ties probabilities near 1, but not their distances from it.
            rest = 1 - np.asarray(y_pred, "float64")
            complement = self._read(
                y_true, rest, sample_weight, checks, normalized=False
            ).prediction
        ids = logit_bins(log_odds(labels, complement), self.num_bins)
        return self._count(labels, ids, self.num_bins, sample_weight is not None)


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


auroc = as_function(AUROC)
average_precision = as_function(AveragePrecision)
