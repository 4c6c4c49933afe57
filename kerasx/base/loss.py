"""The base class of losses, which runs the checks and applies the reduction."""

from typing import Any, ClassVar, NamedTuple

import keras

from kerasx.backend import Tensor, backend, ops
from kerasx.base import parsers
from kerasx.base.arithmetic import mean_of, ratio
from kerasx.base.loss_sums import UNREDUCED, Addable
from kerasx.base.options import CommonOptions, option
from kerasx.base.tensors import keep
from kerasx.checks import Checks

_MEANS = ("sum_over_batch_size", "mean", "mean_with_sample_weight")


class Term(NamedTuple):
    """A loss before its reduction. Each tensor is (samples,), or (1,) for a pooled batch.

    Args:
        losses: Each sample's loss.
        shares: How much each sample counts in the mean: 1, or its number of valid positions, and 0
            if it has none. None counts all alike.
        sample_weights: The factor on each loss, or None.
        weighted_shares: The shares with position and class weights, if they differ. The reduction
            `"mean_with_sample_weight"` divides by these.
        divide_by_weight: Makes every mean divide as `"mean_with_sample_weight"` does.

    Examples:
        >>> kerasx.extend.Term(keras.ops.ones(3)).shares is None
        True
    """

    losses: Tensor
    shares: Tensor | None = None
    sample_weights: Tensor | None = None
    weighted_shares: Tensor | None = None
    divide_by_weight: bool = False


def scaled(term: Term, factor: float) -> Term:
    return term if factor == 1 else term._replace(losses=factor * term.losses)


class Loss(CommonOptions, Addable):
    """The base of any loss. A subclass defines `terms`.

    It brings options, saving, checks, Keras's reductions, replicas, and `+` and `*`.

    Examples:
        >>> class LargestError(kerasx.extend.LabelOptions, kerasx.extend.Loss):
        ...     def terms(self, y_true, y_pred, sample_weight, checks):
        ...         labels = kerasx.extend.read_labels(self, y_true, y_pred, sample_weight, checks)
        ...         errors = labels.weights * keras.ops.abs(labels.truth - labels.probabilities)
        ...         largest = keras.ops.max(errors, axis=list(range(1, len(errors.shape))))
        ...         return [kerasx.extend.Term(largest, sample_weights=labels.sample_weights)]
        >>> float(LargestError()([[0, 1]], [[[1.0, 0.0], [0.25, 0.75]]]))
        0.25
    """

    reduction: str | None = option(
        _MEANS[0],
        doc='`"sum_over_batch_size"` or `"mean"` for the mean, `"mean_with_sample_weight"` for the '
        'weighted mean, `"sum"`, or None for one loss per sample.',
        parser=parsers.one_of(*_MEANS, "sum", *UNREDUCED),
    )

    _result_doc: ClassVar[str] = """
    Returns:
        A scalar tensor, or `(batch,)` with `reduction=None`.
    """

    def __post_init__(self) -> None:
        super().__post_init__()
        keras.losses.Loss.__init__(self, self.name, self.reduction, self.dtype)
        if not getattr(self, "per_sample", True):
            refuse_unreduced(self, "per_sample is False")

    def terms(self, y_true: Any, y_pred: Any, sample_weight: Any, checks: Checks) -> list[Term]:
        """Returns the parts of the loss, which are reduced one by one and then added.

        Args:
            y_true: As the caller passed it: a tensor, an array or a list.
            y_pred: Likewise.
            sample_weight: Likewise, or None.
            checks: The checks of this call.
        """
        raise NotImplementedError(f"{self._owner} must define terms().")

    @backend.without_autograph
    def __call__(self, y_true: Any, y_pred: Any, sample_weight: Any = None) -> Tensor:
        # With no check to raise, the loss can stay in torch.compile's graph.
        evaluate = _checked_value if self.check_values else _value
        return evaluate(self, y_true, y_pred, sample_weight)


def refuse_unreduced(loss: Loss, reason: str) -> None:
    """Raises for `reduction=None`. Call it when `reason` makes the loss pool the batch."""
    if loss.reduction in UNREDUCED:
        raise ValueError(
            f"{loss._owner}: reduction=None asks for a loss per sample, but {reason}, so the "
            "batch is pooled into one. Leave reduction at its default."
        )


def _reduce(term: Term, reduction: str | None, checks: Checks) -> Tensor:
    if not isinstance(term, Term) or len(term.losses.shape) != 1:
        raise checks.error("terms() must return a list of Term, each with one loss per sample.")
    losses, shares, weights = term[:3]
    losses = losses if shares is None else keep(losses, shares > 0)
    losses = losses if weights is None else losses * weights
    if reduction not in _MEANS:
        return losses if reduction in UNREDUCED else ops.sum(losses)
    divisor = shares
    if term.divide_by_weight or reduction == "mean_with_sample_weight":
        divisor = shares if term.weighted_shares is None else term.weighted_shares
        if weights is not None:
            divisor = weights if divisor is None else divisor * weights
    # The trainer adds up the replicas' losses.
    replicas = backend.replica_count
    if divisor is None and replicas == 1 and losses.shape[0]:
        return ops.mean(losses)
    total = ops.sum(losses if shares is None else losses * shares)
    if divisor is None:
        return mean_of(total, ops.shape(losses)[0] * replicas)
    return ratio(total, ops.sum(divisor) * replicas)


def _value(loss: Loss, y_true: Any, y_pred: Any, sample_weight: Any) -> Tensor:
    with Checks(loss._owner, loss.check_values) as checks:
        terms = loss.terms(y_true, y_pred, sample_weight, checks)
        first, *others = [_reduce(term, loss.reduction, checks) for term in terms]
        value = checks.enforce(sum(others, first))
    return checks.mark(value, is_loss=True)


_checked_value = backend.never_compile(_value)
