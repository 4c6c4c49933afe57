"""The usual losses of regression, for targets with holes."""

from typing import Any

import keras

from kerasx import extend
from kerasx.backend import ops
from kerasx.regression.channels import TargetOptions, read_targets

_register = keras.saving.register_keras_serializable("kerasx")


class _ErrorLoss(TargetOptions, extend.Loss):
    _takes_only_errors = True

    def _cost(self, errors: Any) -> Any:
        raise NotImplementedError

    def terms(
        self, y_true: Any, y_pred: Any, sample_weight: Any, checks: extend.Checks
    ) -> list[extend.Term]:
        values = read_targets(self, y_true, y_pred, sample_weight, checks)
        return [values.term(self._cost(values.prediction - values.truth))]


@_register
class MeanAbsoluteErrorLoss(_ErrorLoss):
    """The mean of `|y_pred - y_true|` over the known targets. It is lowest at their median.

    Examples:
        >>> float(kerasx.mean_absolute_error_loss([1, 0, 4], [2.0, 9.0, 1.0], ignore_value=0))
        2.0
    """

    def _cost(self, errors: Any) -> Any:
        # Unlike `abs`, this has a gradient of 0 at 0 on every backend.
        return errors * ops.stop_gradient(ops.sign(errors))


@_register
class MeanSquaredErrorLoss(_ErrorLoss):
    """The mean of `(y_pred - y_true) ** 2` over the known targets. It is lowest at their mean.

    Examples:
        >>> float(kerasx.mean_squared_error_loss([1, np.nan], [4.0, 9.0], ignore_value=np.nan))
        9.0
    """

    def _cost(self, errors: Any) -> Any:
        return errors * errors


@_register
class HuberLoss(_ErrorLoss):
    """The mean of `error ** 2 / 2` up to `delta`, and of `delta * (|error| - delta / 2)` beyond.

    Examples:
        >>> float(kerasx.huber_loss([0.0, 0.0], [1.0, 3.0]))
        1.5

    References:
        Huber, "Robust estimation of a location parameter", 1964.
    """

    delta: float = extend.option(
        1.0,
        doc="The size of error from which the loss grows linearly, in the targets' units.",
        parser=extend.number("a number from 1e-18 to 1e18", lambda x: 1e-18 <= x <= 1e18),
        kw_only=False,
    )

    def _cost(self, errors: Any) -> Any:
        slopes = ops.clip(errors, -self.delta, self.delta)
        return slopes * (errors - slopes / 2)


mean_absolute_error_loss = extend.as_function(MeanAbsoluteErrorLoss)
mean_squared_error_loss = extend.as_function(MeanSquaredErrorLoss)
huber_loss = extend.as_function(HuberLoss)
