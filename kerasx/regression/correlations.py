"""R² and the correlations that follow from means and covariances."""

from collections.abc import Sequence
from typing import Any, ClassVar

import keras

from kerasx import extend
from kerasx.backend import ops
from kerasx.regression.channels import AVERAGE_DOC, ChannelOptions, read_table

_register = keras.saving.register_keras_serializable("kerasx")


class _OfMoments(ChannelOptions, extend.MomentsMetric):
    """Its variables are the truth, then the prediction or the error or both.

    A small error is lost in the moments of two large numbers, so it has moments of its own.
    """

    direction = "up"

    _keeps_prediction: ClassVar[bool] = True
    _keeps_error: ClassVar[bool] = True

    def observations(
        self, y_true: Any, y_pred: Any, sample_weight: Any, checks: extend.Checks
    ) -> extend.Observations:
        table = read_table(self, y_true, y_pred, sample_weight, checks)
        given = 1 + self._keeps_prediction
        errors = [table.errors()] if self._keeps_error else []
        values, remainders = _as_variables([*table[:given], *errors]), None
        if table.remainders:
            remainders = _as_variables([*table.remainders[:given], *map(ops.zeros_like, errors)])
        weights = table.weights
        if weights.shape[-1] != values.shape[1]:
            weights = ops.broadcast_to(weights, ops.shape(table.prediction))
        return extend.Observations(values, weights, remainders)

    def part_names(self, shape: tuple[int, ...]) -> Sequence[str]:
        return self._keys(shape[0])


def _as_variables(columns: list[Any]) -> Any:
    """Stacks on a last axis, but keeps the rows together in memory, where they are summed."""
    return ops.transpose(ops.stack([ops.transpose(x) for x in columns], 1), (2, 0, 1))


def _squared_bias(moments: extend.Moments) -> Any:
    """What the mean error adds to the sum of the squared errors."""
    return moments.count * moments.mean[:, -1] ** 2


@_register
class R2Score(_OfMoments):
    """1 minus the sum of squared errors over that of always predicting the targets' mean.

    It is 1 for a perfect fit, and has no lower limit. A constant target has no score.

    A model rounds its targets to float32, but a direct call keeps about 14 digits of float64.

    Examples:
        >>> float(kerasx.r2_score([1e9, 1e9 + 4], [1e9 + 1, 1e9 + 3]))
        0.75
    """

    average: str | None = extend.option(
        "macro",
        doc=f'{AVERAGE_DOC} `"variance_weighted"` weights each by its sum of squared deviations.',
        parser=extend.one_of("macro", "variance_weighted", None),
    )

    _keeps_prediction = False

    def score(self, moments: extend.Moments) -> Any:
        spread = moments.products[:, 0, 0]
        missed = moments.products[:, 1, 1] + _squared_bias(moments)
        if self.average == "variance_weighted":
            return 1 - ops.sum(ops.where(spread > 0, missed, 0.0)) / ops.sum(spread)
        return self._averaged(1 - missed / spread, spread > 0)


@_register
class PearsonCorrelation(_OfMoments):
    """How close targets and predictions lie to any straight line, from -1 to 1.

    A constant target has no score, and a constant prediction of any other scores 0.

    Examples:
        >>> round(float(kerasx.pearson_correlation([1.0, 2.0, 3.0], [10.0, 30.0, 20.0])), 4)
        0.5
    """

    _keeps_error = False

    def score(self, moments: extend.Moments) -> Any:
        true, predicted = (ops.sqrt(moments.products[:, at, at]) for at in (0, 1))
        scores = extend.ratio(moments.products[:, 0, 1], true * predicted)
        return self._averaged(ops.clip(scores, -1.0, 1.0), true > 0)


@_register
class ConcordanceCorrelation(_OfMoments):
    """How close targets and predictions lie to the line on which they are equal, from -1 to 1.

    It is twice the covariance over the sum of the two variances and the squared mean error, so a
    wrong offset or scale lowers it. A constant target has no score.

    Examples:
        >>> round(float(kerasx.concordance_correlation([0.0, 2.0], [1.0, 3.0])), 4)
        0.6667

    References:
        Lin, "A concordance correlation coefficient to evaluate reproducibility", 1989.
    """

    def score(self, moments: extend.Moments) -> Any:
        products = moments.products
        apart = products[:, 0, 0] + products[:, 1, 1] + _squared_bias(moments)
        scores = ops.clip(2 * products[:, 0, 1] / apart, -1.0, 1.0)
        return self._averaged(scores, products[:, 0, 0] > 0)


r2_score = extend.as_function(R2Score)
pearson_correlation = extend.as_function(PearsonCorrelation)
concordance_correlation = extend.as_function(ConcordanceCorrelation)
