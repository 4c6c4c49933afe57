"""The base class of losses, which runs the checks and applies the reduction."""

from typing import Any, ClassVar, NamedTuple

import keras

from kerasx.backend import Tensor, backend, ops
from kerasx.base import parsers
from kerasx.base.arithmetic import mean_of, ratio
from kerasx.base.loss_sums import UNREDUCED, Addable, Mean, sample_count
from kerasx.base.needs import in_its_pass
from kerasx.base.options import CommonOptions, in_place_of, option
from kerasx.base.tensors import cast, dtype_of, keep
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
        positions: Without `shares`, the number of positions of which each loss is the mean. It lets
            `MeanLoss` join batches of different lengths.

    Examples:
        >>> kerasx.extend.Term(keras.ops.ones(3)).shares is None
        True
    """

    losses: Tensor
    shares: Tensor | None = None
    sample_weights: Tensor | None = None
    weighted_shares: Tensor | None = None
    divide_by_weight: bool = False
    positions: Any = 1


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

    @in_place_of("__call__")
    def _means(self, y_true: Any, y_pred: Any, sample_weight: Any) -> list[Mean]:
        with Checks(self._owner, self.check_values) as checks:
            terms = self.terms(y_true, y_pred, sample_weight, checks)
            values = checks.enforce(tuple(_reduce(x, self.reduction, checks) for x in terms))
        samples = keep(sample_count(y_pred), checks._need and checks._need[0])
        return [
            Mean(checks.mark(value, is_loss=True), _count(term, self.reduction, samples))
            for value, term in zip(values, terms, strict=True)
        ]


def refuse_unreduced(loss: Loss, reason: str) -> None:
    """Raises for `reduction=None`. Call it when `reason` makes the loss pool the batch."""
    if loss.reduction in UNREDUCED:
        raise ValueError(
            f"{loss._owner}: reduction=None asks for a loss per sample, but {reason}, so the "
            "batch is pooled into one. Leave reduction at its default."
        )


def leaving_out_empty(loss: Loss, term: Term, checks: Checks) -> Term:
    """For labels that whole batches often lack. Keras's mean would count such a batch as 0."""
    if term.shares is not None and loss.reduction in _MEANS:
        held = ops.any(term.shares > 0)
        checks.require_often(held if checks._need is None else held | checks._need[0])
    return term


def _reduce(term: Term, reduction: str | None, checks: Checks) -> Tensor:
    if not isinstance(term, Term) or len(term.losses.shape) != 1:
        raise checks.error("terms() must return a list of Term, each with one loss per sample.")
    losses, shares, weights = term[:3]
    losses = losses if shares is None else keep(losses, shares > 0)
    losses = losses if weights is None else losses * weights
    if reduction not in _MEANS:
        return losses if reduction in UNREDUCED else ops.sum(losses)
    is_weighted = term.divide_by_weight or reduction == "mean_with_sample_weight"
    divisor = _weighted_shares(term) if is_weighted else shares
    # The trainer adds up the replicas' losses.
    replicas = backend.replica_count
    if divisor is None and replicas == 1 and losses.shape[0]:
        return ops.mean(losses)
    total = ops.sum(losses if shares is None else losses * shares)
    if divisor is None:
        return mean_of(total, ops.shape(losses)[0] * replicas)
    return ratio(total, ops.sum(divisor) * replicas)


def _weighted_shares(term: Term) -> Tensor | None:
    shares = term.shares if term.weighted_shares is None else term.weighted_shares
    if shares is None or term.sample_weights is None:
        return term.sample_weights if shares is None else shares
    return shares * term.sample_weights


def _count(term: Term, reduction: str | None, samples: Tensor) -> Tensor:
    """What the reduced term is a mean over. A pooled batch counts by its samples."""
    if reduction not in _MEANS:
        return samples
    is_weighted = term.divide_by_weight or reduction == "mean_with_sample_weight"
    shares = _weighted_shares(term) if is_weighted else term.shares
    count = samples if shares is None else cast(ops.mean(shares), dtype_of(samples)) * samples
    count = keep(count, samples > 0)
    return count * ops.cast(term.positions, dtype_of(count)) if term.shares is None else count


def _value(loss: Loss, y_true: Any, y_pred: Any, sample_weight: Any) -> Tensor:
    with Checks(loss._owner, loss.check_values) as checks:
        terms = loss.terms(y_true, y_pred, sample_weight, checks)
        first, *others = [_reduce(term, loss.reduction, checks) for term in terms]
        value = checks.enforce(sum(others, first))
    value = value if checks._need is None else in_its_pass(value, y_pred, checks)
    return checks.mark(value, is_loss=True)


_checked_value = backend.never_compile(_value)
