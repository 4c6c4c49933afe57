"""From a batch of labels to the kernel's checked sums, and from those to the terms of a loss."""

from typing import Any

from kerasx.core.arithmetic import mean_of, ratio
from kerasx.core.checks import Checks
from kerasx.core.convert import cast, dtype_of, keep
from kerasx.core.labels.batch import Batch
from kerasx.core.labels.extremes import check_extremes
from kerasx.core.loss import Term
from kerasx.kernels.softmax_sums import Request, Sums, softmax_sums
from kerasx.runtime import Tensor, ops


def checked_sums(batch: Batch, request: Request, checks: Checks) -> Sums:
    """Runs the kernel, and then the checks of the values that it has read."""
    sums, extremes = softmax_sums(batch, request)
    check_extremes(extremes, batch, checks)
    present = {name: x for name, x in zip(Sums._fields, sums, strict=True) if x is not None}
    return sums._replace(**dict(zip(present, checks.enforce(tuple(present.values())), strict=True)))


def sample_weights(batch: Batch, valid: Tensor | None) -> Tensor | None:
    """Those of the batch, but 0 where a sample has no `valid` position, even if they are NaN."""
    weights = batch.weights.by_sample
    if weights is None or valid is None:
        return weights
    return keep(weights, ops.any(valid > 0, axis=-1))


def has_valid(valid: Tensor | None) -> Tensor | None:
    """Per sample, 1 if its counts of `valid` positions are not all 0, and else 0."""
    return None if valid is None else cast(ops.any(valid > 0, axis=-1), dtype_of(valid))


def mean_term(sums: Sums, positions: Any, weights: Tensor | None, *, by_weight: bool) -> Term:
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
