"""Builds the terms of a loss from the sums of the softmax kernel."""

from collections.abc import Callable
from typing import Any, TypeAlias

from kerasx.classification.averaging import average_formula, select_classes, select_counts
from kerasx.classification.counts import Counts, pool_samples, soft_counts
from kerasx.core.arithmetic import mean_of, ratio
from kerasx.core.checks import Checks
from kerasx.core.convert import cast, dtype_of, keep
from kerasx.core.labels.batch import Batch
from kerasx.core.labels.extremes import check_extremes
from kerasx.core.labels.selection import Selection
from kerasx.core.loss import Loss, Term, refuse_unreduced
from kerasx.kernels.softmax_sums import Request, Sums, softmax_sums
from kerasx.runtime import Tensor, ops

# Takes the counts of all classes and of their valid positions, and returns each sample's loss.
SampleLosses: TypeAlias = Callable[[Counts, Tensor | None], Tensor]


def checked_sums(batch: Batch, request: Request, checks: Checks) -> Sums:
    """Runs the kernel, and then the checks of the values that it has read."""
    sums, extremes = softmax_sums(batch, request)
    check_extremes(extremes, batch, checks)
    present = {name: x for name, x in zip(Sums._fields, sums, strict=True) if x is not None}
    return sums._replace(**dict(zip(present, checks.enforce(tuple(present.values())), strict=True)))


def valid_sample_weights(batch: Batch, valid: Tensor | None) -> Tensor | None:
    """The sample weights, but 0 for a sample with no `valid` position, even if it had NaN."""
    weights = batch.weights.by_sample
    if weights is None or valid is None:
        return weights
    return keep(weights, ops.any(valid > 0, axis=-1))


def entropy_term(sums: Sums, positions: Any, weights: Tensor | None, *, by_weight: bool) -> Term:
    """The mean of `sums.entropy` over the valid positions or, `by_weight`, over their weights."""
    total = sums.entropy
    weighted_shares = sums.entropy_weight if by_weight else None
    if weighted_shares is None and sums.weight is not None:
        weighted_shares = ops.mean(sums.weight, axis=-1)
    if weighted_shares is None:
        return Term(mean_of(total, positions), None, weights, None, by_weight)
    if by_weight:
        shares = weighted_shares
    elif sums.valid is None:
        shares = ops.ones_like(total) * ops.cast(positions, dtype_of(total))
    else:
        shares = ops.mean(sums.valid, axis=-1)
    return Term(ratio(total, shares), shares, weights, weighted_shares, by_weight)


def overlap_term(
    batch: Batch, sums: Sums, sample_losses: SampleLosses, selection: Selection, *, pooled: bool
) -> Term:
    """Applies `sample_losses` to each sample's soft counts or, if `pooled`, to their sum."""
    counts, valid = soft_counts(sums, batch.positions), sums.valid
    weights = valid_sample_weights(batch, valid)
    by_channel = valid is not None and valid.shape[-1] > 1
    if by_channel:
        valid = keep(valid, cast(sums.weight, batch.dtype) > 0)
    if pooled:
        if by_channel and weights is not None:
            valid = keep(valid, weights[:, None] > 0)
        counts, weights = pool_samples(counts, weights), None
        valid = None if valid is None else ops.sum(valid, 0, keepdims=True)
    shares = None
    if valid is not None:
        scored = select_classes(valid, selection) if by_channel else valid
        shares = cast(ops.any(scored > 0, axis=-1), dtype_of(valid))
    return Term(sample_losses(counts, valid), shares, weights)


def averaged(
    formula: Callable[[Counts], Tensor], selection: Selection, average: str
) -> SampleLosses:
    """Turns a loss per class into a loss per sample. A wholly ignored channel is left out."""

    def sample_losses(counts: Counts, valid: Tensor | None) -> Tensor:
        labelled = None
        if valid is not None and valid.shape[-1] > 1:
            labelled = select_classes(valid > 0, selection)
        counts = select_counts(counts, selection)
        return average_formula(formula, counts, selection, average, labelled)

    return sample_losses


def must_pool(loss: Loss, per_sample: bool, has_positions: bool) -> bool:
    """Whether the batch is scored as one sample. If so, it refuses `reduction=None`."""
    if per_sample and has_positions:
        return False
    refuse_unreduced(loss, "y_pred has no position axes" if per_sample else "per_sample is False")
    return True
