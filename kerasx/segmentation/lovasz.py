"""The Lovász surrogates of the Jaccard loss."""

from typing import Any

from kerasx.backend import Tensor, ops
from kerasx.base import parsers
from kerasx.base.arithmetic import (
    constant,
    descending_order,
    magnitude,
    ratio,
    reorder,
    sum_positions,
)
from kerasx.base.function_forms import as_function
from kerasx.base.loss import Loss, Term
from kerasx.base.options import option, register
from kerasx.base.tensors import both, cast, dtype_of, keep, merge_axes
from kerasx.checks import Checks
from kerasx.classwise.averaging import ClassOptions, Selection, mean_over_classes
from kerasx.classwise.class_maps import as_channels, as_probabilities, labelled_channels
from kerasx.classwise.loss import average_option, must_pool, per_sample_option
from kerasx.inputs.batch import Labels
from kerasx.inputs.labels import read_scores
from kerasx.inputs.weights import has_valid_position


@register
class LovaszLoss(ClassOptions, Loss):
    """The convex extension of one minus Jaccard, which it equals for hard predictions.

    It sorts each class's errors, and weighs each by what it adds to one minus Jaccard. The hinge
    form rounds soft truth at 0.5, and gives twice that value for logits of 1 and -1.

    Examples:
        >>> round(float(kerasx.lovasz_loss([1, 1, 0, 0], [1.0, 0.0, 1.0, 0.0])), 4)
        0.6667

    References:
        Berman, Rannen Triki and Blaschko, "The Lovász-Softmax loss", 2018.
    """

    per_sample: bool = per_sample_option(True)
    average: str = average_option()
    form: str = option(
        "softmax",
        doc='`"softmax"` ranks the errors `|y_true - p|` of probabilities, for any kind of label. '
        '`"hinge"` ranks `max(1 - sign * logit, 0)`, for binary or multi-label logits.',
        parser=parsers.one_of("softmax", "hinge"),
    )
    present_only: bool = option(
        False,
        doc="Leave out the classes that the truth lacks, as the authors' code does for the softmax "
        "form. Otherwise such a class costs its largest error.",
        parser=parsers.flag,
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.form == "hinge" and not self.from_logits:
            raise ValueError(
                f"{self._owner}: form='hinge' measures the margins of logits. End the model "
                "without an activation and pass from_logits=True, or use form='softmax'."
            )

    def terms(self, y_true: Any, y_pred: Any, sample_weight: Any, checks: Checks) -> list[Term]:
        labels = read_scores(self, y_true, y_pred, sample_weight, checks)
        if must_pool(self, self.per_sample, bool(labels.position_shape)):
            labels = labels.pooled()
        if self.form == "softmax":
            labels = as_probabilities(labels)
        elif not labels.yes_no:
            raise checks.error(
                f"form='hinge' needs yes/no labels, but y_pred has {labels.classes} mutually "
                "exclusive classes. Use form='softmax', or pass multilabel=True."
            )
        selection = self._select(labels.classes)
        labels = as_channels(labels, selection)
        losses = self._sample_losses(labels, selection)
        return [Term(losses, has_valid_position(labels.valid, losses), labels.sample_weights)]

    def _sample_losses(self, labels: Labels, selection: Selection) -> Tensor:
        truth, weights = labels.truth, labels.weights
        if self.form == "hinge":
            truth = cast(truth > 0.5, self._sum_dtype)
            errors = ops.relu(1 - labels.prediction * (2 * truth - 1))
        else:
            errors = magnitude(truth - labels.prediction)
        support = sum_positions(truth, weights)
        present = support > 0 if self.present_only else None

        def rows(x: Tensor) -> Tensor:
            """(samples, classes, positions). A micro average ranks all classes in one row."""
            x = ops.transpose(x, (0, 2, 1))
            return merge_axes(x, 1, 3)[:, None] if self.average == "micro" else x

        if self.average == "micro":
            by_class = keep(ops.ones_like(support) * constant(selection.weights, truth), present)
            weights = by_class[:, None] if weights is None else by_class[:, None] * weights
        if weights is not None:
            weights = rows(weights * ops.ones_like(truth))
        losses = lovasz_extension(rows(errors), rows(truth), weights)
        if self.average == "micro":
            return losses[:, 0]
        return mean_over_classes(
            keep(losses, present),
            selection,
            support if self.average == "weighted" else None,
            both(labelled_channels(labels), present),
        )


lovasz_loss = as_function(LovaszLoss)


def lovasz_extension(errors: Tensor, truth: Tensor, weights: Tensor | None) -> Tensor:
    """Along the last axis: each error, times what it adds to the Jaccard loss of all larger ones.

    Only `errors` get a gradient.
    """
    order = descending_order(errors)
    missed = reorder(ops.stop_gradient(truth), order)
    false_alarms = 1 - missed
    if weights is not None:
        weights = reorder(weights, order)
        missed, false_alarms = missed * weights, false_alarms * weights
    return ops.sum(reorder(errors, order) * _jaccard_steps(missed, false_alarms), axis=-1)


def _jaccard_steps(missed: Tensor, false_alarms: Tensor) -> Tensor:
    """How far `intersection / union` falls with each further mistake.

    It uses a closed form, since on a large image the ratio's differences are mostly rounding error.
    """
    support = ops.sum(missed, axis=-1, keepdims=True)
    intersection = ops.maximum(support - ops.cumsum(missed, axis=-1), 0)
    unions = ops.cumsum(ops.concatenate([support, false_alarms], axis=-1), axis=-1)
    before, after = unions[..., :-1], unions[..., 1:]
    # With nothing true, the first false alarm takes the ratio from 1 to 0.
    first_alarm = cast(false_alarms > 0, dtype_of(false_alarms))
    return ratio(missed + false_alarms * ratio(intersection, after), before, first_alarm)
