"""A loss for ordered grades."""

from typing import Any

import keras

from kerasx import extend
from kerasx.backend import ops

# It keeps the logarithm finite for perfect agreement, and is that of tensorflow-addons.
_EPSILON = 1e-6


@keras.saving.register_keras_serializable("kerasx")
class KappaLoss(extend.LabelOptions, extend.Loss):
    """1 minus Cohen's weighted kappa of the batch, with probabilities in place of decisions.

    Classes are grades in the order of their ids, so a far miss costs more than a near one. It is 0
    for perfect agreement and 1 for chance. The batch is pooled, and with only one grade no
    prediction beats chance. `evaluate()` leaves such batches out, and `fit()` raises if nearly all
    are.

    Examples:
        >>> round(float(kerasx.kappa_loss([0, 2], [[0.0, 1.0, 0.0], [0.0, 0.0, 1.0]])), 4)
        0.3333

    References:
        de la Torre, Puig and Valls, "Weighted kappa loss function for multi-class classification of
        ordinal data in deep learning", 2018.
    """

    weighting: str = extend.option(
        "quadratic",
        doc='How the cost grows with the distance between grades: `"linear"` or `"quadratic"`.',
        parser=extend.one_of("linear", "quadratic"),
        kw_only=False,
    )
    log: bool = extend.option(
        False, doc="Take the logarithm, as the paper and tensorflow-addons do.", parser=extend.flag
    )

    # This makes the base class refuse `reduction=None`.
    per_sample = False

    def terms(
        self, y_true: Any, y_pred: Any, sample_weight: Any, checks: extend.Checks
    ) -> list[extend.Term]:
        if self.multilabel or self.regions:
            raise checks.error("grades exclude each other, so multilabel and regions do not apply.")
        labels = extend.read_labels(self, y_true, y_pred, sample_weight, checks)
        truth, predicted = labels.truth, labels.probabilities
        if truth.shape[-1] == 1:
            truth, predicted = (ops.concatenate([1 - x, x], axis=-1) for x in (truth, predicted))
        count, weights = truth.shape[-1], labels.total_weights
        rows, positions = (-1, count), list(range(len(truth.shape) - 1))
        true_totals, predicted_totals = (
            ops.sum(x * weights, positions) for x in (truth, predicted)
        )
        checks.require_often(
            ops.sum(ops.cast(true_totals > 0, "int32")) > 1,
            "hardly any batch held two grades, and with one there is nothing to learn. Shuffle "
            "data that is sorted by grade, or use larger batches.",
        )
        grades = ops.cumsum(ops.ones_like(true_totals))
        costs = abs(grades[:, None] - grades) ** (1 if self.weighting == "linear" else 2)
        by_grade = ops.exact_matmul(ops.reshape(truth * weights, rows), costs)
        observed = ops.sum(by_grade * ops.reshape(predicted, rows))
        total = ops.sum(true_totals)
        by_chance = extend.ratio(ops.sum(true_totals[:, None] * costs * predicted_totals), total)
        loss = extend.ratio(observed, by_chance)
        loss = ops.log(loss + _EPSILON) if self.log else loss
        return [extend.Term(ops.reshape(loss, (1,)), ops.reshape(ops.sign(total), (1,)))]


kappa_loss = extend.as_function(KappaLoss)
