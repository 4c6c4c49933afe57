"""What all losses share: the reduction and the function twins."""

from typing import Any, NamedTuple, Self

import keras

from kerasx.core import parsers
from kerasx.core.arithmetic import mean_of, ratio
from kerasx.core.checks import Checks
from kerasx.core.convert import keep
from kerasx.core.loss_sums import UNREDUCED, Addable
from kerasx.core.options import Named, describe_twin, option, register
from kerasx.runtime import Tensor, execution, failures, ops, trainer

_MEANS = ("sum_over_batch_size", "mean", "mean_with_sample_weight")


class Term(NamedTuple):
    """A loss before its reduction. Each tensor is (samples,), or (1,) for a pooled batch."""

    losses: Tensor  # each sample's own
    # Its part in the mean: 1, or its valid positions; 0 if it has none. None if all are alike.
    shares: Tensor | None
    sample_weights: Tensor | None
    weighted_shares: Tensor | None = None  # `shares` with the position weights, if they differ
    divide_by_weight: bool = False

    def scaled(self, factor: float) -> "Term":
        return self if factor == 1 else self._replace(losses=factor * self.losses)


class Loss(Named, Addable):
    """A loss whose subclass reads the batch and returns its terms."""

    reduction: str | None = option(_MEANS[0], parser=parsers.one_of(*_MEANS, "sum", *UNREDUCED))

    def __post_init__(self) -> None:
        super().__post_init__()
        keras.losses.Loss.__init__(self, self.name, self.reduction, self.dtype)

    def _terms(self, y_true: Any, y_pred: Any, sample_weight: Any, checks: Checks) -> list[Term]:
        raise NotImplementedError

    def _refuse_unreduced(self, reason: str) -> None:
        if self.reduction in UNREDUCED:
            raise ValueError(
                f"{self._owner}: reduction=None asks for a loss per sample, but {reason}, so the "
                "batch is pooled into one. Leave reduction at its default."
            )

    @execution.without_autograph
    def __call__(self, y_true: Any, y_pred: Any, sample_weight: Any = None) -> Tensor:
        # With no check to raise, the loss can stay in torch.compile's graph.
        evaluate = _checked_value if self.check_values else _value
        return evaluate(self, y_true, y_pred, sample_weight)

    def _reduce(self, term: Term) -> Tensor:
        losses, shares, weights = term[:3]
        losses = losses if shares is None else keep(losses, shares > 0)
        losses = losses if weights is None else losses * weights
        if self.reduction not in _MEANS:
            return losses if self.reduction in UNREDUCED else ops.sum(losses)
        divisor = shares
        if term.divide_by_weight or self.reduction == "mean_with_sample_weight":
            divisor = shares if term.weighted_shares is None else term.weighted_shares
            if weights is not None:
                divisor = weights if divisor is None else divisor * weights
        # The trainer adds up the replicas' losses.
        replicas = trainer.replica_count()
        if divisor is None and replicas == 1 and losses.shape[0]:
            return ops.mean(losses)
        total = ops.sum(losses if shares is None else losses * shares)
        if divisor is None:
            return mean_of(total, ops.shape(losses)[0] * replicas)
        return ratio(total, ops.sum(divisor) * replicas)


def _value(loss: Loss, y_true: Any, y_pred: Any, sample_weight: Any) -> Tensor:
    checks = Checks(loss._owner, loss.check_values)
    first, *others = map(loss._reduce, loss._terms(y_true, y_pred, sample_weight, checks))
    return checks.mark(sum(others, first))


_checked_value = failures.raised_at_end(_value)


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

    @execution.never_compile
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
