"""Weighted sums of losses, and the operators that make them."""

from collections.abc import Sequence
from typing import Any, Self

import keras
import numpy as np
from keras import ops

from kerasx.core import parsers
from kerasx.core.checks import Checks
from kerasx.core.convert import cast, dtype_of, shape_text, to_tensor
from kerasx.core.options import register
from kerasx.runtime import Tensor, failures

UNREDUCED = (None, "none")


class Addable(keras.losses.Loss):  # type: ignore[misc]
    """Gives a loss `+`, `*` and `/` by a number, and `sum()`."""

    # Makes a NumPy scalar on the left of `*` defer to `__rmul__`.
    __array_ufunc__ = None

    def __add__(self, other: Any) -> "WeightedSumLoss":
        return _combine((self, 1.0), (other, 1.0))

    def __radd__(self, other: Any) -> "WeightedSumLoss":
        if isinstance(other, int) and other == 0:
            return _combine((self, 1.0))
        return _combine((other, 1.0), (self, 1.0))

    def __mul__(self, factor: Any) -> "WeightedSumLoss":
        return _combine(
            (self, parsers.parse(type(self).__name__, "a factor", factor, parsers.finite))
        )

    __rmul__ = __mul__

    def __truediv__(self, divisor: Any) -> "WeightedSumLoss":
        divisor = parsers.parse(type(self).__name__, "a divisor", divisor, parsers.positive)
        return _combine((self, 1 / divisor))

    def call(self, y_true: Any, y_pred: Any) -> Tensor:
        """The same as calling the loss, which reads, weights and reduces in one step."""
        return self(y_true, y_pred)


@register
class WeightedSumLoss(Addable):
    """The weighted sum of several losses, as made by `+`, `*` and `sum()`.

    Each term reads the labels, checks them and reduces by its own options.
    `LossWeightScheduler` changes the weights during training.

    Args:
        losses: kerasx losses, as objects or functions, or instances of `keras.losses.Loss`.
        weights: One number per loss; 1 each by default.
        name: The name in logs.

    Call arguments:
        y_true: In a shape that every term takes.
        y_pred: Likewise.
        sample_weight: Passed to every term.

    Returns:
        A scalar tensor, or `(batch,)` if every term has `reduction=None`.

    Examples:
        >>> loss = kerasx.DiceLoss() + 0.5 * kerasx.FocalLoss()
        >>> loss.weights
        (1.0, 0.5)
    """

    def __init__(self, losses: Any, weights: Any = None, *, name: str | None = None) -> None:
        owner = type(self).__name__
        self.losses = parsers.parse(owner, "losses", losses, parsers.sequence(_loss_instance))
        weights = [1.0] * len(self.losses) if weights is None else weights
        self._weights: tuple[float, ...] = parsers.parse(
            owner, "weights", weights, parsers.sequence(parsers.finite)
        )
        self._variable: keras.Variable | None = None
        if len(self.weights) != len(self.losses):
            raise ValueError(
                f"{owner}: got {len(self.weights)} weights for {len(self.losses)} losses."
            )
        if len({loss.reduction in UNREDUCED for loss in self.losses}) > 1:
            raise ValueError(f"{owner}: pass reduction=None to every term or to none.")
        super().__init__(name or "weighted_sum_loss", self.losses[0].reduction)

    @property
    def weights(self) -> tuple[float, ...]:
        """The current weight of each term."""
        return self._weights

    def _as_variable(self) -> keras.Variable:
        """Moves the weights into a variable, so that steps traced from now on see them change."""
        if self._variable is None:
            dtype = keras.backend.result_type("float32", *(loss.dtype for loss in self.losses))
            self._variable = keras.Variable(
                np.array(self._weights), dtype=dtype, trainable=False, autocast=False
            )
        return self._variable

    def _set_weights(self, weights: Sequence[float]) -> None:
        self._as_variable().assign(np.array(weights))
        self._weights = tuple(weights)

    def __call__(self, y_true: Any, y_pred: Any, sample_weight: Any = None) -> Tensor:
        # A loss's function form has no options of its own, and always checks.
        if any(getattr(x, "check_values", isinstance(x, Addable)) for x in self.losses):
            return self._checked_sum(y_true, y_pred, sample_weight)
        return self._sum(y_true, y_pred, sample_weight)

    @failures.raised_at_end
    def _checked_sum(self, y_true: Any, y_pred: Any, sample_weight: Any) -> Tensor:
        """All terms share one wait for the device."""
        return self._sum(y_true, y_pred, sample_weight)

    def _sum(self, y_true: Any, y_pred: Any, sample_weight: Any) -> Tensor:
        values = [
            loss(y_true, y_pred, _weights_for(loss, y_true, y_pred, sample_weight))
            for loss in self.losses
        ]
        if len({len(value.shape) for value in values}) > 1:
            raise ValueError(
                f"{type(self).__name__}: the terms have the shapes "
                f"{', '.join(map(shape_text, values))}, which cannot be added. Reduce them."
            )
        dtype = keras.backend.result_type("float32", *map(dtype_of, values))
        if self._variable is None:
            weights = self._weights
        else:
            weights = ops.unstack(cast(ops.convert_to_tensor(self._variable), dtype))
        first, *others = (cast(v, dtype) * w for v, w in zip(values, weights, strict=True))
        return sum(others, first)

    def get_config(self) -> dict[str, Any]:
        losses = [keras.saving.serialize_keras_object(loss) for loss in self.losses]
        return {"losses": losses, "weights": self.weights, "name": self.name}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        losses = [keras.saving.deserialize_keras_object(loss) for loss in config["losses"]]
        return cls(**{**config, "losses": losses})


def _loss_instance(value: Any) -> Any:
    if not isinstance(value, keras.losses.Loss):
        raise TypeError("a Loss instance, such as kerasx.DiceLoss() or keras.losses.Huber()")
    return value


def _combine(*parts: tuple[Any, float]) -> WeightedSumLoss:
    terms = []
    for loss, factor in parts:
        if isinstance(loss, WeightedSumLoss):
            terms += [
                (term, factor * weight)
                for term, weight in zip(loss.losses, loss.weights, strict=True)
            ]
        else:
            terms.append((loss, factor))
    return WeightedSumLoss(*zip(*terms, strict=True))


def _weights_for(loss: Any, y_true: Any, y_pred: Any, sample_weight: Any) -> Any:
    """Adds axes to the weights for one of Keras's losses, which broadcast from the right."""
    if sample_weight is None or isinstance(loss, Addable):
        return sample_weight
    checks = Checks(WeightedSumLoss.__name__)
    weights = to_tensor(sample_weight, "sample_weight", checks)
    first = [cast(to_tensor(y, "a label", checks)[:1], loss.dtype) for y in (y_true, y_pred)]
    if len(weights.shape) >= len(first[1].shape) - 1:
        return weights
    missing_axes = len(loss.call(*first).shape) - len(weights.shape)
    return weights[(..., *[None] * missing_axes)]
