"""The share of samples in which every decision is right."""

from typing import Any

import keras

from kerasx import extend
from kerasx.backend import ops


@keras.saving.register_keras_serializable("kerasx")
class ExactMatch(extend.DecisionOptions, extend.Metric):
    """The share of rows whose yes/no labels are all right, which is also called subset accuracy.

    Each position is a row. With `multilabel=False`, it is the share of samples whose positions are
    all right, such as whole sequences of tags. What is ignored need not be right.

    Examples:
        >>> float(kerasx.exact_match([[1, 0], [1, 1]], [[0.9, 0.2], [0.1, 0.7]]))
        0.5
    """

    multilabel: bool = extend.option(True)

    direction = "up"

    def measure(
        self, y_true: Any, y_pred: Any, sample_weight: Any, checks: extend.Checks
    ) -> dict[str, Any]:
        labels = extend.read_decisions(self, y_true, y_pred, sample_weight, checks)
        weights, rank = labels.total_weights, len(labels.truth.shape)
        axes = [rank - 1] if self.multilabel or self.regions else list(range(1, rank))
        counts = ops.cast(weights > 0, weights.dtype)
        mistakes = ops.sum(abs(labels.truth - labels.probabilities) * counts, axes)
        weights = extend.ratio(ops.sum(weights, axes), ops.sum(counts, axes))
        right = weights * ops.cast(mistakes == 0, weights.dtype)
        return {"right": ops.sum(right), "weight": ops.sum(weights)}

    def score(self, totals: dict[str, Any]) -> Any:
        return totals["right"] / totals["weight"]


exact_match = extend.as_function(ExactMatch)
