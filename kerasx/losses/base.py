"""What all losses share: the reduction and the function twins."""

from typing import Any, NamedTuple, Self

import keras
from keras import ops

from kerasx import parsers
from kerasx.backend import Tensor, backend
from kerasx.config import Named, describe_twin, option, register
from kerasx.losses.sums import UNREDUCED, Addable
from kerasx.ops.sums import ratio
from kerasx.tensors.checks import Checks
from kerasx.tensors.convert import keep

_MEANS = ("sum_over_batch_size", "mean", "mean_with_sample_weight")


class Term(NamedTuple):
    """A loss before its reduction. Each tensor is (samples,), or (1,) for a pooled batch."""

    losses: Tensor  # each sample's own
    shares: Tensor  # its part in the mean: 1, or its valid positions; 0 if it has none
    sample_weights: Tensor | None
    weighted_shares: Tensor | None = None  # `shares` with the position weights, if they differ
    divide_by_weight: bool = False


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

    @backend.as_written
    def __call__(self, y_true: Any, y_pred: Any, sample_weight: Any = None) -> Tensor:
        checks = Checks(self._owner, self.check_values)
        first, *others = map(self._reduce, self._terms(y_true, y_pred, sample_weight, checks))
        return checks.mark(sum(others, first))

    def _reduce(self, term: Term) -> Tensor:
        weights = 1.0 if term.sample_weights is None else term.sample_weights
        losses = keep(term.losses, term.shares > 0) * weights
        if self.reduction not in _MEANS:
            return losses if self.reduction in UNREDUCED else ops.sum(losses)
        divisor = term.shares
        if term.divide_by_weight or self.reduction == "mean_with_sample_weight":
            divisor = (divisor if term.weighted_shares is None else term.weighted_shares) * weights
        # The trainer adds up the replicas' losses.
        return ratio(ops.sum(losses * term.shares), ops.sum(divisor) * backend.replica_count())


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
