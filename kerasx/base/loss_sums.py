"""Weighted sums of losses, and the operators that make them."""

import contextlib
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Self

import keras
import numpy as np

from kerasx.backend import Tensor, backend, ops, private
from kerasx.base import parsers
from kerasx.base.arithmetic import ratio
from kerasx.base.options import register
from kerasx.base.tensors import cast, dtype_of, keep, shape_text, to_tensor, with_trailing_axes
from kerasx.checks import Checks
from kerasx.checks.compiled import is_in_step

UNREDUCED = (None, "none")


class Mean(NamedTuple):
    """A part of a batch's loss, and how much it counts beside the same part of other batches."""

    value: Tensor
    count: Tensor


class Addable(keras.losses.Loss):  # type: ignore[misc]
    """Gives a loss `+`, `*` and `/` by a number, and `sum()`."""

    # Makes a NumPy scalar on the left of `*` defer to `__rmul__`.
    __array_ufunc__ = None

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if "call" in vars(cls):
            raise TypeError(
                f"{cls.__name__}: its call() would never run, since a kerasx loss reads, weights "
                "and reduces in one step. Override terms() or formula(), as kerasx.extend "
                "describes; to scale a loss, multiply it by a number."
            )

    def __add__(self, other: Any) -> "WeightedSumLoss":
        return _combine((self, 1.0), (other, 1.0))

    def __radd__(self, other: Any) -> "WeightedSumLoss":
        if isinstance(other, int) and other == 0:
            return _combine((self, 1.0))
        return _combine((other, 1.0), (self, 1.0))

    def __mul__(self, factor: Any) -> "WeightedSumLoss":
        return _combine(
            (self, parsers.parse(type(self).__name__, "a factor", factor, parsers.signed_factor))
        )

    __rmul__ = __mul__

    def __truediv__(self, divisor: Any) -> "WeightedSumLoss":
        divisor = parsers.parse(type(self).__name__, "a divisor", divisor, parsers.positive)
        return _combine((self, 1 / divisor))

    def call(self, y_true: Any, y_pred: Any) -> Tensor:
        """The same as calling the loss, which reads, weights and reduces in one step."""
        return self(y_true, y_pred)

    def _is_real(self, y_true: Any) -> Tensor | None:
        """False at the positions that this loss knows for padding, which a sum's terms share."""
        return None

    def _means(self, y_true: Any, y_pred: Any, sample_weight: Any) -> list[Mean]:
        """The parts that add up to the loss, for `MeanLoss`."""
        return [Mean(self(y_true, y_pred, sample_weight), sample_count(y_pred))]


@register
class WeightedSumLoss(Addable):
    """The weighted sum of several losses, as made by `+`, `*` and `sum()`.

    Each term reads the labels, checks them and reduces by its own options.
    `LossWeightScheduler` changes the weights during training.

    A term from Keras leaves out positions of weight 0, as it would under a mask. Other weights
    multiply its values, as in Keras.

    Args:
        losses: Whatever `compile()` takes as a loss: objects, functions or Keras's names.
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
        self.losses = parsers.parse(owner, "losses", losses, parsers.sequence(as_loss))
        weights = [1.0] * len(self.losses) if weights is None else weights
        self._weights: tuple[float, ...] = parsers.parse(
            owner, "weights", weights, parsers.sequence(parsers.signed_factor)
        )
        self._variable: keras.Variable | None = None
        self._has_fixed_trace = False  # whether some compiled step holds the weights as constants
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

    @backend.never_compile
    def _checked_sum(self, y_true: Any, y_pred: Any, sample_weight: Any) -> Tensor:
        """All terms share one wait for the device."""
        with Checks(type(self).__name__):
            return self._sum(y_true, y_pred, sample_weight)

    def _sum(self, y_true: Any, y_pred: Any, sample_weight: Any) -> Tensor:
        values, passed = self._values(y_true, y_pred, sample_weight)
        if len({len(value.shape) for value in values}) > 1:
            raise ValueError(
                f"{type(self).__name__}: the terms have the shapes "
                f"{', '.join(map(shape_text, values))}, which cannot be added. Reduce them."
            )
        dtype = keras.backend.result_type("float32", *map(dtype_of, values))
        weights = self._weights_in_step(values[0], dtype)
        first, *others = (cast(v, dtype) * w for v, w in zip(values, weights, strict=True))
        total = sum(others, first)
        # A weight of 0 or less would turn a failed term's infinity into NaN, or into the best loss.
        return total if passed is None else ops.where(passed, total, math.inf)

    @property
    def _wrapped_losses(self) -> Sequence[Any]:
        return self.losses  # type: ignore[no-any-return]

    def _means(self, y_true: Any, y_pred: Any, sample_weight: Any) -> list[Mean]:
        sample_weight = self._without_padding(y_true, sample_weight)
        parts = [means_of(x, y_true, y_pred, sample_weight) for x in self.losses]
        weights = self._weights_in_step(parts[0][0].value, "float32")
        return [
            Mean(cast(value, "float32") * weight, count)
            for means, weight in zip(parts, weights, strict=True)
            for value, count in means
        ]

    def _without_padding(self, y_true: Any, sample_weight: Any) -> Any:
        masks = (x._is_real(y_true) for x in self.losses if isinstance(x, Addable))
        if (real := next((x for x in masks if x is not None), None)) is None:
            return sample_weight
        given = 1.0 if sample_weight is None else sample_weight
        weights = cast(to_tensor(given, "sample_weight", Checks(type(self).__name__)), "float32")
        rank = max(len(real.shape), len(weights.shape))
        return keep(with_trailing_axes(weights, rank), with_trailing_axes(real, rank))

    def _values(self, y_true: Any, y_pred: Any, sample_weight: Any) -> tuple[list[Tensor], Tensor]:
        """Each term's value, and whether all passed their checks: None if a failure has raised."""
        sample_weight = self._without_padding(y_true, sample_weight)
        own = {
            at: loss(y_true, y_pred, sample_weight)
            for at, loss in enumerate(self.losses)
            if isinstance(loss, Addable)
        }
        passed = None
        if own and backend.defers_failures and is_in_step():
            passed = ~ops.any(ops.stack([ops.any(x == math.inf) for x in own.values()]))
            # Labels that have failed a check would give Keras's losses a gradient of NaN.
            if len(own) < len(self.losses):
                y_true, sample_weight = (_zero_unless(passed, x) for x in (y_true, sample_weight))

        batch = y_true, y_pred, sample_weight
        values = [own[at] if at in own else value_of(x, *batch) for at, x in enumerate(self.losses)]
        return values, passed

    def _weights_in_step(self, like: Tensor, dtype: str) -> Sequence[Tensor]:
        if self._variable is None:
            if backend.is_traced(like) and not private.in_symbolic_scope():
                self._has_fixed_trace = True
            return self._weights
        weights = ops.convert_to_tensor(self._variable)
        if backend.is_traced(like) and backend.is_compiled_in(weights):
            # JAX would compile in a variable that is not among the model's own, as in a second
            # model that shares this loss. That one asks the host for the current weights.
            weights = backend.on_host(lambda _: self._weights, weights.shape, dtype, like)
        return list(ops.unstack(cast(weights, dtype)))

    def get_config(self) -> dict[str, Any]:
        losses = list(map(serialized_loss, self.losses))
        return {"losses": losses, "weights": self.weights, "name": self.name}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        losses = [keras.saving.deserialize_keras_object(loss) for loss in config["losses"]]
        return cls(**{**config, "losses": losses})


def _zero_unless(passed: Tensor, x: Any) -> Any:
    return keep(x, passed) if ops.is_tensor(x) and backend.is_traced(x) else x


class _FunctionTerm(keras.losses.Loss):  # type: ignore[misc]
    """A plain function of `(y_true, y_pred)`. Keras's own wrapper is not public."""

    def __init__(self, function: Callable[[Tensor, Tensor], Tensor]) -> None:
        super().__init__(getattr(function, "__name__", type(function).__name__))
        self.function = function

    def call(self, y_true: Tensor, y_pred: Tensor) -> Tensor:
        # Without this, a single channel would be broadcast against the other's last axis.
        if len(y_true.shape) + 1 == len(y_pred.shape) and y_pred.shape[-1] == 1:
            y_true = y_true[..., None]
        elif len(y_pred.shape) + 1 == len(y_true.shape) and y_true.shape[-1] == 1:
            y_pred = y_pred[..., None]
        return self.function(y_true, y_pred)


def as_loss(value: Any) -> Any:
    """The parser of an option that takes whatever `compile()` takes as a loss."""
    if isinstance(value, str):
        with contextlib.suppress(ValueError):
            value = keras.losses.get(value)
    if isinstance(value, keras.losses.Loss):
        return value
    is_metric = isinstance(value, keras.metrics.Metric) or hasattr(value, "metric_class")
    if is_metric or isinstance(value, type) or not callable(value):
        raise TypeError('a Loss instance, a loss function or its name, such as DiceLoss() or "mae"')
    return _FunctionTerm(value)


def serialized_loss(loss: keras.losses.Loss) -> Any:
    return keras.saving.serialize_keras_object(
        loss.function if isinstance(loss, _FunctionTerm) else loss
    )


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


def value_of(loss: Any, y_true: Any, y_pred: Any, sample_weight: Any) -> Tensor:
    """Calls any loss. One of Keras's gets its weights as a kerasx loss would read them."""
    if sample_weight is None or isinstance(loss, Addable):
        return loss(y_true, y_pred, sample_weight)
    checks = Checks(WeightedSumLoss.__name__)
    weights = cast(to_tensor(sample_weight, "sample_weight", checks, loss.dtype), loss.dtype)
    is_per_position = any(size != 1 for size in weights.shape[1:])
    truth, prediction = to_tensor(y_true, "y_true", checks), to_tensor(y_pred, "y_pred", checks)
    if is_per_position or len(weights.shape) < len(prediction.shape) - 1:
        # Labels of weight 0 may hold anything, so this trial gets zeros.
        trial = (cast(y[:1], loss.dtype) for y in (ops.zeros_like(truth), prediction))
        rank = len(loss.call(*trial).shape)
        if is_per_position and any(size != 1 for size in weights.shape[max(rank, 1) :]):
            raise checks.error(
                f"sample_weight has shape {shape_text(weights)}, but {loss.name} gives no loss per "
                "position. Let it reduce only the last axis, or use one of kerasx's losses."
            )
        # Keras broadcasts from the right.
        weights = with_trailing_axes(weights, rank)
    if not is_per_position:
        valid = with_trailing_axes(ops.reshape(weights != 0, (-1,)), len(truth.shape))
        return loss(keep(truth, valid), y_pred, weights)
    mask = backend.mask_of(y_pred)
    if mask is not None and len(mask.shape) <= len(weights.shape):
        weights = keep(weights, with_trailing_axes(cast(mask, "bool"), len(weights.shape)))
        y_pred = y_pred * 1  # It has no mask, for which Keras would scale the weights again.
    valid = weights != 0
    if loss.reduction in ("sum_over_batch_size", "mean"):
        weights = ratio(weights, ops.mean(cast(valid, loss.dtype)))
    if len(valid.shape) > len(truth.shape):
        valid = ops.any(valid, -1)
    elif len(valid.shape) < len(truth.shape):
        valid = ops.expand_dims(valid, getattr(loss, "axis", -1))
    return loss(keep(truth, with_trailing_axes(valid, len(truth.shape))), y_pred, weights)


def sample_count(y_pred: Any) -> Tensor:
    return ops.cast(ops.shape(y_pred)[0] if ops.is_tensor(y_pred) else len(y_pred), "float32")


def means_of(loss: Any, y_true: Any, y_pred: Any, sample_weight: Any) -> list[Mean]:
    """`Addable._means` of any loss. One of Keras's is a mean over the positions that count."""
    if isinstance(loss, Addable):
        return loss._means(y_true, y_pred, sample_weight)
    value, checks = value_of(loss, y_true, y_pred, sample_weight), Checks(type(loss).__name__)
    if loss.reduction == "sum" or isinstance(y_pred, backend.ragged_types):
        return [Mean(value, sample_count(y_pred))]
    prediction = to_tensor(y_pred, "y_pred", checks)
    counts = ops.ones(tuple(ops.shape(prediction))[: max(len(prediction.shape) - 1, 1)], "float32")
    factors = [backend.mask_of(y_pred)]
    if (ignored := loss.get_config().get("ignore_class")) is not None:
        factors.append(cast(to_tensor(y_true, "y_true", checks), "float32") != ignored)
    if sample_weight is not None:
        weights = cast(to_tensor(sample_weight, "sample_weight", checks), "float32")
        if loss.reduction == "mean_with_sample_weight":
            factors.append(weights)
        elif any(size != 1 for size in weights.shape[1:]):
            factors.append(weights != 0)
    for factor in factors:
        if factor is not None:
            factor = with_trailing_axes(cast(factor, "float32"), len(prediction.shape))
            counts *= factor if len(prediction.shape) == 1 else ops.mean(factor, -1)
    return [Mean(value, ops.sum(counts))]
