"""The extremes that a pass over a batch of labels finds, and the checks that judge them."""

import math
from typing import NamedTuple

from kerasx.core.checks import ROUNDING, Checks, nan_unless_finite, require_finite, require_within
from kerasx.core.labels.batch import Batch
from kerasx.core.labels.ids import IdExtremes, check_ids
from kerasx.core.weights import check_weights
from kerasx.runtime import Tensor
from kerasx.runtime.findings import Bounds

VOID_REMEDY = "If {} marks unlabelled pixels, pass ignore_class={}."


class Extremes(NamedTuple):
    """The extremes of the positions that count. A field is None if no check needs it.

    Other positions may enter as 0.
    """

    prediction: Bounds | None = None  # says only whether it is finite, even with the checks off
    weights: Bounds | None = None
    true_ids: IdExtremes | None = None
    memberships: Bounds | None = None  # of truth that has a channel per class
    true_rows: Bounds | None = None  # of its sums over mutually exclusive classes
    rows_name_a_class: Tensor | None = None  # whether each such row has an entry above 0
    probabilities: Bounds | None = None
    predicted_rows: Bounds | None = None  # of their sums over the classes
    predicted_ids: IdExtremes | None = None


def check_extremes(extremes: Extremes, batch: Batch, checks: Checks) -> None:
    """Adds every check of the batch's values to `checks`, which has yet to enforce them."""
    if extremes.prediction is not None:
        nan_unless_finite(checks, extremes.prediction)
    check_weights(extremes.weights, checks)
    check_ids(extremes.true_ids, "y_true", batch.classes, VOID_REMEDY, checks)
    if extremes.memberships is not None:
        _check_memberships(extremes.memberships, batch.yes_no, checks)
    if extremes.true_rows is not None:
        require_within(
            checks,
            extremes.true_rows,
            -math.inf,
            1 + ROUNDING,
            "a row of y_true sums to {}, but the classes are taken to exclude each other. Pass "
            "multilabel=True if they do not, channel_axis=1 if the channels come first, or "
            "channel_axis=None if there is no channel axis.",
        )
    if extremes.rows_name_a_class is not None:
        require_named_classes(extremes.rows_name_a_class, checks)
    if extremes.probabilities is not None:
        require_within(
            checks,
            extremes.probabilities,
            -ROUNDING,
            1 + ROUNDING,
            "y_pred holds {}, but probabilities lie in [0, 1]. If the model returns logits, pass "
            "from_logits=True.",
        )
    if extremes.predicted_rows is not None:
        require_within(
            checks,
            extremes.predicted_rows,
            -math.inf,
            1 + 5 * ROUNDING,
            "a row of y_pred sums to {}, but the probabilities of mutually exclusive classes sum "
            "to 1. End the model in a softmax over the channel axis, or pass multilabel=True.",
        )
    remedy = "Raise num_classes, or drop sparse_y_pred if y_pred holds scores."
    check_ids(extremes.predicted_ids, "y_pred", batch.classes, remedy, checks)


def require_named_classes(rows_name_a_class: Tensor, checks: Checks) -> None:
    checks.require(
        rows_name_a_class,
        "a row of y_true is all zero, so it names no class. If such rows are unlabelled, pass "
        "ignore_class (any unused id, such as -1). If the channels are independent labels, "
        "pass multilabel=True; if there is no channel axis, channel_axis=None.",
    )


def _check_memberships(bounds: Bounds, yes_no: bool, checks: Checks) -> None:
    if yes_no:
        remedy = (
            f"Divide a 0/255 mask by 255. {VOID_REMEDY} If y_pred holds class ids too, a metric "
            "needs sparse_y_pred=True and num_classes."
        )
    else:
        remedy = (
            "Divide 0/255 masks by 255. If y_true holds class ids, y_pred needs a channel per "
            "class (or, for a metric, sparse_y_pred=True)."
        )
    require_within(
        checks,
        require_finite(checks, bounds, "y_true"),
        -ROUNDING,
        1 + ROUNDING,
        f"y_true holds {{}}, but a mask, one-hot or soft label lies in [0, 1]. {remedy}",
    )
