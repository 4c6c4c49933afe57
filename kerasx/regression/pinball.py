"""The loss whose minimum is a quantile."""

from typing import Any

import keras

from kerasx import extend
from kerasx.backend import ops

_quantile = extend.number("from 0 to 1, or a list of such numbers", lambda x: 0 <= x <= 1)


def _quantiles(value: Any) -> Any:
    value = value.tolist() if hasattr(value, "tolist") else value
    return (
        tuple(map(_quantile, value))
        if isinstance(value, list | tuple) and value
        else _quantile(value)
    )


@keras.saving.register_keras_serializable("kerasx")
class PinballLoss(extend.ValueOptions, extend.Loss):
    """The mean of `max(q * error, (q - 1) * error)`, where the error is `y_true - y_pred`.

    It is lowest where the share `q` of the targets lies below the prediction.

    Call arguments:
        y_true: In the shape of `y_pred`. With several quantiles, it may lack their axis.
        y_pred: `(batch, ..., channels)` or `(batch,)`. With several quantiles, a channel for each.
        sample_weight: None, one weight per sample, or one per position.

    Examples:
        >>> float(kerasx.pinball_loss([4.0], [[2.0, 5.0]], quantile=[0.25, 0.75]))
        0.375

    References:
        Koenker and Bassett, "Regression quantiles", 1978.
    """

    quantile: Any = extend.option(
        0.5, doc="`q`: one number, or one per channel.", parser=_quantiles, kw_only=False
    )

    _takes_only_errors = True

    def terms(
        self, y_true: Any, y_pred: Any, sample_weight: Any, checks: extend.Checks
    ) -> list[extend.Term]:
        values = extend.read_values(self, y_true, y_pred, sample_weight, checks)
        targets, channels = values.truth.shape[-1], values.prediction.shape[-1]
        are_several = isinstance(self.quantile, tuple)
        fits = targets in (None, channels) or (are_several and targets == 1)
        if not fits or (are_several and len(self.quantile) != channels):
            raise checks.error(
                f"y_true has {targets} channels and y_pred {channels}, with quantile="
                f"{self.quantile}. Give y_pred a channel per target, or one per quantile."
            )
        errors = values.truth - values.prediction
        if not are_several:
            return [values.term(self.quantile * errors + ops.relu(-errors))]
        scaled = ops.stack([q * errors[..., at] for at, q in enumerate(self.quantile)], axis=-1)
        return [values.term(scaled + ops.relu(-errors))]


pinball_loss = extend.as_function(PinballLoss)
