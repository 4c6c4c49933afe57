"""What all losses share: the reduction, sums of losses, and the function twins."""

from typing import Any, NamedTuple, Self

import keras
from keras import ops

from kerasx import parsers
from kerasx.backend import Tensor, backend
from kerasx.config import Named, describe_twin, option, register
from kerasx.ops.sums import ratio
from kerasx.tensors.checks import Checks
from kerasx.tensors.convert import cast, dtype_of, keep, shape_text, to_tensor

_MEANS = ("sum_over_batch_size", "mean", "mean_with_sample_weight")
_UNREDUCED = (None, "none")


class Term(NamedTuple):
    """A loss before its reduction. Each tensor is (samples,), or (1,) for a pooled batch."""

    losses: Tensor  # each sample's own
    shares: Tensor  # its part in the mean: 1, or its valid positions; 0 if it has none
    sample_weights: Tensor | None
    weighted_shares: Tensor | None = None  # `shares` with the position weights, if they differ
    divide_by_weight: bool = False


class Addable(keras.losses.Loss):  # type: ignore[misc]
    """Gives a loss `+`, `*` by a number, and `sum()`."""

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

    def call(self, y_true: Any, y_pred: Any) -> Tensor:
        """The same as calling the loss, since reading, weighing and reducing are one step."""
        return self(y_true, y_pred)


class Loss(Named, Addable):
    """A loss whose subclass reads the batch and returns its terms."""

    reduction: str | None = option(_MEANS[0], parser=parsers.one_of(*_MEANS, "sum", *_UNREDUCED))

    def __post_init__(self) -> None:
        super().__post_init__()
        keras.losses.Loss.__init__(self, self.name, self.reduction, self.dtype)

    def _terms(self, y_true: Any, y_pred: Any, sample_weight: Any, checks: Checks) -> list[Term]:
        raise NotImplementedError

    def _refuse_unreduced(self, reason: str) -> None:
        if self.reduction in _UNREDUCED:
            raise ValueError(
                f"{self._owner}: reduction=None asks for a loss per sample, but {reason}, so the "
                "batch is pooled into one. Leave reduction at its default."
            )

    @backend.as_written
    def __call__(self, y_true: Any, y_pred: Any, sample_weight: Any = None) -> Tensor:
        checks = Checks(self._owner, self.check_values)
        first, *others = map(self._reduce, self._terms(y_true, y_pred, sample_weight, checks))
        return checks.mark(sum(others, first))

    def _reduce(self, term: Term) -> Tensor:
        weights = 1.0 if term.sample_weights is None else term.sample_weights
        losses = keep(term.losses, term.shares > 0) * weights
        if self.reduction not in _MEANS:
            return losses if self.reduction in _UNREDUCED else ops.sum(losses)
        divisor = term.shares
        if term.divide_by_weight or self.reduction == "mean_with_sample_weight":
            divisor = (divisor if term.weighted_shares is None else term.weighted_shares) * weights
        # The trainer adds up the replicas' losses.
        return ratio(ops.sum(losses * term.shares), ops.sum(divisor) * backend.replica_count())


@register
class WeightedSumLoss(Addable):
    """The weighted sum of several losses, as made by `+`, `*` and `sum()`.

    Each term reads the labels, checks them and reduces by its own options.

    Args:
        losses: kerasx losses, their function twins, or instances of `keras.losses.Loss`.
        weights: One number per loss; 1 each by default.
        name: The name in logs.

    >>> loss = kerasx.DiceLoss() + 0.5 * kerasx.FocalLoss()
    >>> loss.weights
    (1.0, 0.5)
    """

    def __init__(self, losses: Any, weights: Any = None, *, name: str | None = None) -> None:
        owner = type(self).__name__
        self.losses = parsers.parse(owner, "losses", losses, parsers.sequence(_loss_instance))
        weights = [1.0] * len(self.losses) if weights is None else weights
        self.weights = parsers.parse(owner, "weights", weights, parsers.sequence(parsers.finite))
        if len(self.weights) != len(self.losses):
            raise ValueError(
                f"{owner}: got {len(self.weights)} weights for {len(self.losses)} losses."
            )
        if len({loss.reduction in _UNREDUCED for loss in self.losses}) > 1:
            raise ValueError(f"{owner}: pass reduction=None to every term or to none.")
        super().__init__(name or "weighted_sum_loss", self.losses[0].reduction)

    def __call__(self, y_true: Any, y_pred: Any, sample_weight: Any = None) -> Tensor:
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
        first, *others = (cast(v, dtype) * w for v, w in zip(values, self.weights, strict=True))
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
    """Keras lines weights up from the right, so for its losses they need the losses' rank."""
    if sample_weight is None or isinstance(loss, Addable):
        return sample_weight
    checks = Checks(WeightedSumLoss.__name__)
    weights = to_tensor(sample_weight, "sample_weight", checks)
    first = [cast(to_tensor(y, "a label", checks)[:1], loss.dtype) for y in (y_true, y_pred)]
    if len(weights.shape) >= len(first[1].shape) - 1:
        return weights
    missing_axes = len(loss.call(*first).shape) - len(weights.shape)
    return weights[(..., *[None] * missing_axes)]


@register
class LossFunction(Addable):
    """The function twin of a loss class.

    It is a `Loss`, because Keras would wrap a plain function and drop its masks, position weights
    and single channel.
    """

    def __init__(self, loss_class: type[Loss], name: str) -> None:
        super().__init__(name)
        self.loss_class = loss_class
        summary = f"`{loss_class.__name__}(**options)(y_true, y_pred, sample_weight)`."
        describe_twin(self, loss_class, name, summary)

    @backend.as_written
    def __call__(
        self, y_true: Any, y_pred: Any, sample_weight: Any = None, **options: Any
    ) -> Tensor:
        return self.loss_class(**options)(y_true, y_pred, sample_weight)

    def __repr__(self) -> str:
        return f"<function kerasx.{self.name}>"

    def get_config(self) -> dict[str, Any]:
        return {"loss_class": keras.saving.get_registered_name(self.loss_class), "name": self.name}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        return cls(keras.saving.get_registered_object(config["loss_class"]), config["name"])
