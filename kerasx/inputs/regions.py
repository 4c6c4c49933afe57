"""Turns class ids into a yes/no channel per region, which is a named set of classes."""

import functools
import math
from typing import Any

import numpy as np

from kerasx.backend import Tensor, ops
from kerasx.base.arithmetic import sum_classes
from kerasx.base.tensors import cast, keep
from kerasx.checks import Checks, PassCheck
from kerasx.checks.call import tally
from kerasx.inputs.batch import Batch, Extremes, check_extremes, clean_ids, clean_truth

# With a channel per region, nothing says how many classes there are. 255 is nearly always void.
_USUAL_CLASSES = 255
# The logit of a class that is left out of a sum. Being finite, it keeps the gradient finite.
_LEFT_OUT = -1e30
_OTHER_IDS = PassCheck(
    "y_true never held the highest id that regions names, but it held a higher one, which is in no "
    "region. Name the ids that the data uses, such as 4 in place of 3 for BraTS before 2023.",
    in_training_only=True,
)


def as_regions(batch: Batch, options: Any, checks: Checks, *, decides: bool) -> Batch:
    """With `decides`, a position belongs to the regions of its highest class. Otherwise a region's
    probability is the sum of its classes'."""
    classes = _class_count(batch, options, checks)
    by_class = batch._replace(classes=classes, yes_no=False)
    table = ops.constant(_membership, options.regions, classes, like=batch.truth, dtype=batch.dtype)
    truth, weighting, extremes = clean_truth(by_class)
    check_extremes(extremes, by_class, checks)
    tally(
        checks, _OTHER_IDS, functools.partial(_signs_of_other_ids, truth, by_class, options.regions)
    )
    truth = ops.take(table, truth, axis=0) if by_class.has_ids else _sum_in_regions(truth, table)
    prediction, from_logits = batch.prediction, batch.from_logits
    if not options.multilabel:
        prediction = _predicted_regions(batch, table, weighting.active, checks, decides=decides)
        from_logits = from_logits and not decides
    return batch._replace(
        truth=truth,
        prediction=prediction,
        classes=len(options.regions),
        yes_no=True,
        from_logits=from_logits,
        weights=batch.weights._replace(mask=weighting.valid),
        ignored=(),
        rows_sum_to_one=False,
    )


def _signs_of_other_ids(truth: Tensor, batch: Batch, regions: Any) -> tuple[Tensor, Tensor]:
    highest = max(max(ids) for _, ids in regions)
    if batch.has_ids:
        return ops.any(truth > highest), ops.any(truth == highest)
    return ops.any(truth[..., highest + 1 :] > 0.5), ops.any(truth[..., highest] > 0.5)


def _class_count(batch: Batch, options: Any, checks: Checks) -> int:
    count, highest = len(options.regions), max(max(ids) for _, ids in options.regions)
    if options.multilabel:
        if batch.classes != count or batch.truth.shape[-1] != 1:
            raise checks.error(
                f"with regions and multilabel=True, y_true must hold class ids, and y_pred a "
                f"channel for each of the {count} regions; they have {batch.truth.shape[-1]} and "
                f"{batch.classes} channels."
            )
        return int(max(highest + 1, _USUAL_CLASSES))
    if highest >= batch.classes or batch.classes == 1:
        raise checks.error(
            f"regions names class {highest}, but y_pred has {batch.classes} channels. If it has "
            "one per region, pass multilabel=True."
        )
    return batch.classes


def _membership(regions: Any, classes: int) -> Any:
    """(classes, regions): 1 where the class is in the region."""
    return np.stack([np.isin(np.arange(classes), ids) for _, ids in regions], axis=1).astype(float)


def _sum_in_regions(values: Tensor, table: Tensor) -> Tensor:
    return ops.stack([sum_classes(values, row[None]) for row in ops.unstack(table, axis=1)], -1)


def _predicted_regions(
    batch: Batch, table: Tensor, active: Tensor | None, checks: Checks, *, decides: bool
) -> Tensor:
    if batch.predicts_ids:
        ids, found = clean_ids(batch.prediction, batch.classes, active, measure=batch.measure)
        check_extremes(Extremes(predicted_ids=found), batch, checks)
        return ops.take(table, ids[..., 0], axis=0)
    scores = keep(cast(batch.prediction, batch.dtype), active)
    bounds = ops.bounds(scores)
    are_checked = batch.measure and not (decides or batch.from_logits)
    extremes = Extremes(bounds, probabilities=bounds if are_checked else None)
    check_extremes(extremes, batch._replace(from_logits=decides or batch.from_logits), checks)
    if batch.measure and not batch.from_logits and batch.classes == table.shape[1]:
        highest = ops.bounds(sum_classes(scores)).high
        checks.require(
            ~((highest > 1.05) & (bounds.low >= 0) & (bounds.high <= 1)),
            "a row of y_pred sums to {}, so its channels are not classes. If it has one per "
            "region, pass multilabel=True.",
            highest,
        )
    if decides:
        return ops.take(table, ops.argmax(scores, axis=-1), axis=0)
    if not batch.from_logits:
        return _sum_in_regions(scores, table)

    def log_total(members: Tensor) -> Tensor:
        return ops.logsumexp(ops.where(members & (scores != -math.inf), scores, _LEFT_OUT), axis=-1)

    rows = ops.unstack(table > 0, axis=1)
    return ops.stack([log_total(row) - log_total(~row) for row in rows], -1)
