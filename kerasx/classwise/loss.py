"""The base of losses that are a formula of each class's soft counts, and the terms they share."""

import functools
from typing import Any, NamedTuple

from kerasx.backend import Tensor, ops
from kerasx.base import parsers
from kerasx.base.arithmetic import mean_of, ratio
from kerasx.base.loss import Loss, Term, refuse_unreduced
from kerasx.base.options import option
from kerasx.base.tensors import cast, dtype_of, keep
from kerasx.checks import Checks
from kerasx.classwise.averaging import (
    AVERAGE_DOC,
    AVERAGES,
    ClassOptions,
    Selection,
    mean_over_classes,
    refuse_reduced,
    select_classes,
    select_counts,
)
from kerasx.classwise.counts import Counts, pool_samples
from kerasx.inputs.batch import Batch, check_extremes
from kerasx.inputs.labels import read_batch
from kerasx.kernels.softmax_sums import SumsRequest, softmax_sums
from kerasx.kernels.softmax_sums.contract import Sums

DEFAULT_SMOOTH = 1e-5

per_sample_option = functools.partial(
    option,
    doc="True scores each sample alone and averages the losses. False pools the batch into one.",
    parser=parsers.flag,
)
average_option = functools.partial(
    option, "macro", doc=AVERAGE_DOC, parser=parsers.one_of(*AVERAGES)
)
smooth_option = functools.partial(
    option,
    doc="Added to the numerator and the denominator, so that an empty class has a loss of 0.",
    parser=parsers.factor,
)


def read_overlap_batch(
    loss: Any, y_true: Any, y_pred: Any, sample_weight: Any, checks: Checks
) -> Batch:
    """Reads a batch for a `Loss` with `LabelOptions`. Without position axes, it is one sample."""
    batch = read_batch(loss, y_true, y_pred, sample_weight, checks)
    if len(batch.prediction.shape) > 2:
        return batch
    refuse_unreduced(loss, "y_pred has no position axes")
    # Pooling after the kernel would make its sums per sample as large as the batch.
    return batch.as_one_sample()


def checked_sums(batch: Batch, request: SumsRequest, checks: Checks) -> Sums:
    """Runs the kernel, and then the checks of the values that it has read."""
    sums, extremes = softmax_sums(batch, request)
    check_extremes(extremes, batch, checks)
    guarded = iter(checks.enforce(tuple([x for x in sums if x is not None])))
    return Sums(*[None if x is None else next(guarded) for x in sums])


def soft_counts(sums: Sums, positions: Any) -> Counts:
    """Counts of shape (samples, classes), in which a probability counts as that much of a yes."""
    by_class: tuple[Tensor, ...] = sums[:3]
    tp, predicted, support = by_class
    total = sums.weight
    if total is None:
        total = positions if isinstance(positions, int) else ops.cast(positions, dtype_of(tp))
    fp = predicted - tp
    return Counts(tp, fp, support - tp, total - support - fp)


class Overlap(NamedTuple):
    """Each sample's soft counts of all classes, and what a `Term` needs besides its losses."""

    counts: Counts
    labelled: Tensor | None = None  # (samples, scored channels); false if one is wholly ignored
    shares: Tensor | None = None
    sample_weights: Tensor | None = None


def soft_overlap(batch: Batch, sums: Sums, selection: Selection, *, pooled: bool) -> Overlap:
    """If `pooled`, the samples are added up into one."""
    counts, valid, weights = soft_counts(sums, batch.positions), sums.valid, batch.weights.by_sample
    if valid is None:
        return (
            Overlap(pool_samples(counts, weights))
            if pooled
            else Overlap(counts, None, None, weights)
        )
    weights, by_channel = valid_sample_weights(batch, valid), valid.shape[-1] > 1
    if by_channel:
        valid = keep(valid, cast(sums.weight, batch.dtype) > 0)
    if pooled:
        if by_channel and weights is not None:
            valid = keep(valid, weights[:, None] > 0)
        counts, weights = pool_samples(counts, weights), None
        valid = ops.sum(valid, 0, keepdims=True)
    labelled = select_classes(valid > 0, selection) if by_channel else valid > 0
    shares = cast(ops.any(labelled, axis=-1), dtype_of(valid))
    return Overlap(counts, labelled if by_channel else None, shares, weights)


def valid_sample_weights(batch: Batch, valid: Tensor | None) -> Tensor | None:
    """The sample weights, but 0 for a sample with no `valid` position, even if it had NaN."""
    weights = batch.weights.by_sample
    if weights is None or valid is None:
        return weights
    return keep(weights, ops.any(valid > 0, axis=-1))


def entropy_term(sums: Sums, positions: Any, weights: Tensor | None, normalize: str | None) -> Term:
    """`sums.entropy` over the valid `"positions"`, over their `"weights"`, or as it is."""
    total, by_weight = sums.entropy, normalize == "weights"
    if normalize is None:
        counts = None if sums.valid is None else ops.any(sums.valid > 0, axis=-1)
        return Term(total, None if counts is None else cast(counts, dtype_of(total)), weights)
    weighted_shares = sums.entropy_weight if by_weight else None
    if weighted_shares is None and sums.weight is not None:
        weighted_shares = ops.mean(sums.weight, axis=-1)
    if weighted_shares is None:
        return Term(mean_of(total, positions), None, weights, None, by_weight, positions)
    if by_weight:
        shares = weighted_shares
    elif sums.valid is None:
        shares = ops.ones_like(total) * ops.cast(positions, dtype_of(total))
    else:
        shares = ops.mean(sums.valid, axis=-1)
    return Term(ratio(total, shares), shares, weights, weighted_shares, by_weight)


def must_pool(loss: Loss, per_sample: bool, has_positions: bool) -> bool:
    """Whether the batch is scored as one sample. If so, it refuses `reduction=None`."""
    if per_sample and has_positions:
        return False
    refuse_unreduced(loss, "y_pred has no position axes" if per_sample else "per_sample is False")
    return True


class ClasswiseLoss(ClassOptions, Loss):
    """The base of overlap losses. A subclass defines `formula`, which is averaged over classes.

    Examples:
        >>> class RecallLoss(kerasx.extend.ClasswiseLoss):
        ...     def formula(self, counts):
        ...         return kerasx.extend.ratio(counts.fn, counts.tp + counts.fn)
        >>> float(RecallLoss()([1, 1, 0], [1.0, 0.5, 0.9]))
        0.25
    """

    per_sample: bool = per_sample_option(True)
    average: str = average_option()

    def formula(self, counts: Counts) -> Tensor:
        """Returns the loss of each class, in the shape of the counts.

        Any count can be 0, so divide with `ratio` or add a smoothing term.

        Args:
            counts: Soft counts of shape `(samples, classes)`.
        """
        raise NotImplementedError(f"{self._owner} must define formula().")

    def terms(self, y_true: Any, y_pred: Any, sample_weight: Any, checks: Checks) -> list[Term]:
        batch = read_overlap_batch(self, y_true, y_pred, sample_weight, checks)
        sums, selection = checked_sums(batch, SumsRequest(), checks), self._select(batch.classes)
        overlap = soft_overlap(batch, sums, selection, pooled=not self.per_sample)
        return [
            Term(self._sample_losses(overlap, selection), overlap.shares, overlap.sample_weights)
        ]

    def _sample_losses(self, overlap: Overlap, selection: Selection) -> Tensor:
        counts = select_counts(overlap.counts, selection, self.average)
        losses = self.formula(counts)
        refuse_reduced(losses, counts, self._owner)
        support = counts.support if self.average == "weighted" else None
        return mean_over_classes(losses, selection, support, overlap.labelled)
