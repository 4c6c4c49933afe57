"""Hardens labels and predictions into the decisions that metrics count and plots draw."""

import dataclasses
import math
from typing import Any

from keras import ops

from kerasx import parsers
from kerasx.backend import Tensor, backend
from kerasx.config import option
from kerasx.tensors.checks import Checks
from kerasx.tensors.convert import both, flatten_positions, is_float
from kerasx.tensors.ids import read_ids
from kerasx.tensors.labels import LabelOptions, Labels, checked_scores, read_labels


class DecisionOptions(LabelOptions):
    """The options that say how a prediction becomes a decision."""

    threshold: float = option(0.5, parser=parsers.fraction)
    sparse_y_pred: bool = option(False, parser=parsers.flag)
    num_classes: int | None = option(None, parser=parsers.optional(parsers.integer(1)))

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.sparse_y_pred and (self.num_classes or 0) < 2:
            raise ValueError(
                f"{self._owner}: sparse_y_pred=True needs num_classes, of at least 2; got "
                f"{self.num_classes}."
            )
        if self.sparse_y_pred and (self.from_logits or self.multilabel):
            raise ValueError(
                f"{self._owner}: sparse_y_pred=True means that y_pred holds one class id per "
                "position, so neither from_logits nor multilabel can be set."
            )


def read_decisions(
    options: DecisionOptions, y_true: Any, y_pred: Any, sample_weight: Any, checks: Checks
) -> Labels:
    """Checked labels whose truth and prediction are int32 ids or, if `yes_no`, booleans."""
    classes_of_ids = options.num_classes if options.sparse_y_pred else None
    labels, active = read_labels(options, y_true, y_pred, sample_weight, checks, classes_of_ids)
    _check_options_apply(options, labels, checks)
    labels, active = labels.flattened(), None if active is None else flatten_positions(active)
    if labels.yes_no:
        scores = checked_scores(labels, active, checks)
        cut = _logit(options.threshold) if options.from_logits else options.threshold
        truth, prediction = labels.truth > 0.5, scores > cut
    else:
        truth = labels.truth if labels.has_ids else true_ids(labels.truth, active, checks)
        if options.sparse_y_pred:
            prediction = _predicted_ids(labels, active, checks)
        else:
            prediction, finite = backend.argmax(labels.prediction)
            checks.nan_unless(_everywhere(finite, active))
    return dataclasses.replace(labels, truth=truth, prediction=checks.enforce(prediction))


def _check_options_apply(options: DecisionOptions, labels: Labels, checks: Checks) -> None:
    binary = labels.classes == 1 and not options.multilabel
    if options.num_classes not in (None, labels.classes, 2 if binary else None):
        raise checks.error(
            f"num_classes is {options.num_classes}, but y_pred has {labels.classes} channels. If "
            "y_pred holds class ids, pass sparse_y_pred=True."
        )
    if not labels.yes_no and options.threshold != 0.5:
        raise checks.error(
            f"threshold={options.threshold} has no effect on {labels.classes} mutually exclusive "
            "classes, of which the highest wins. Pass multilabel=True, or leave threshold out."
        )


def _logit(probability: float) -> float:
    if probability in (0, 1):
        return math.inf if probability else -math.inf
    return math.log(probability / (1 - probability))


def _everywhere(holds: Tensor, active: Tensor | None) -> Tensor:
    return ops.all(holds if active is None else holds | ~active[..., 0])


def true_ids(rows: Tensor, active: Tensor | None, checks: Checks) -> Tensor:
    ids, _ = backend.argmax(rows)
    if checks.enabled:
        checks.require(
            _everywhere(backend.pick(rows, ids) > 0, active),
            "a row of y_true is all zero, so it names no class. If such rows are unlabelled, pass "
            "ignore_class (any unused id, such as -1). If the channels are independent labels, "
            "pass multilabel=True; if there is no channel axis, channel_axis=None.",
        )
    return ids


def _predicted_ids(labels: Labels, active: Tensor | None, checks: Checks) -> Tensor:
    ids = labels.prediction
    finite = ops.isfinite(ids) if is_float(ids) else None
    if finite is not None:
        checks.nan_unless(_everywhere(finite[..., 0], active))
    remedy = "Raise num_classes, or drop sparse_y_pred if y_pred holds scores."
    return read_ids(ids, "y_pred", labels.classes, both(active, finite), remedy, checks)[..., 0]
