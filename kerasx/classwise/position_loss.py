"""The base of losses that score each position alone, and the class weights that they take."""

import functools
import itertools
from typing import Any

from kerasx.backend import Tensor, ops
from kerasx.base import parsers
from kerasx.base.arithmetic import constant, ratio
from kerasx.base.loss import Loss, Term
from kerasx.base.options import option
from kerasx.base.tensors import keep, shape_text, sizes_agree
from kerasx.checks import Checks
from kerasx.classwise.averaging import weight_per_class
from kerasx.classwise.loss import entropy_term
from kerasx.inputs.batch import Labels, dense_probabilities, dense_truth
from kerasx.inputs.labels import LabelOptions, read_scores
from kerasx.kernels.softmax_sums import entropy
from kerasx.kernels.softmax_sums.contract import LEAST_PROBABILITY
from kerasx.kernels.softmax_sums.indexed import true_log_probability

# From logits, a small probability is exact, so a confident mistake keeps its gradient.
_LEAST_FROM_LOGITS = 1e-30

class_weights_option = functools.partial(
    option,
    None,
    doc="A factor on each position's loss, by its true class: one per class id, or a dict of id to "
    "weight, in which a missing class has 1. Binary input has two classes, and multi-label input "
    "takes one weight per channel.",
    parser=parsers.class_weights,
)

positive_weight_option = functools.partial(
    option,
    None,
    doc="A further factor for yes/no entries whose label is 1: one number, or one per channel.",
    parser=parsers.optional(parsers.one_or_several(parsers.factor)),
)


def channel_weights(loss: Any, classes: int, yes_no: bool) -> tuple[Any, Any]:
    """Returns a loss's `class_weights` per channel, twice: those of a yes, and those of a no.

    Mutually exclusive classes have only the first, and the second is None. Any
    `positive_weight` is part of the first.
    """
    weights = weight_per_class(loss._owner, loss.class_weights, max(classes, 2))
    of_yes, of_no = (weights[1:], weights[:1]) if classes == 1 else (weights, weights)
    factors = parsers.as_tuple(getattr(loss, "positive_weight", None))
    if factors and not yes_no:
        raise Checks(loss._owner).error(
            "positive_weight is for yes/no labels. Pass multilabel=True, or use class_weights."
        )
    if len(factors) not in (0, 1, classes):
        raise Checks(loss._owner).error(
            f"positive_weight has {len(factors)} values, but y_pred has {classes} channels."
        )
    if factors:
        of_yes = tuple(x * by for x, by in zip(of_yes, itertools.cycle(factors)))
    return of_yes, of_no if yes_no else None


def log_probability_for(labels: Labels) -> Tensor | None:
    """Log-probabilities of the true class for ids, of all classes for rows, and None for yes/no."""
    if labels.yes_no:
        return None
    return true_log_probability(labels) if labels.has_ids else entropy.log_probabilities(labels)


class PositionLoss(LabelOptions, Loss):
    """The base of losses per position. A subclass defines `formula`.

    The loss is the mean over the valid positions. Multi-label channels are added up.

    Examples:
        >>> class BrierLoss(kerasx.extend.PositionLoss):
        ...     def formula(self, truth, probabilities):
        ...         return keras.ops.sum((truth - probabilities) ** 2, axis=-1)
        >>> round(float(BrierLoss()([2], [[0.25, 0.25, 0.5]])), 4)
        0.375
    """

    class_weights: Any = class_weights_option()

    def formula(self, truth: Tensor, probabilities: Tensor) -> Tensor:
        """Returns one loss per row: the shape of `truth` without its last axis.

        The last axis always holds mutually exclusive classes. A binary or multi-label channel comes
        as a row of two, (no, yes), so that one formula serves every label form.

        Args:
            truth: One-hot or soft rows, `(..., classes)`.
            probabilities: In the same shape. They stay 1e-7 away from 0 and 1; from logits, they
                go down to 1e-30. Beyond these limits they have no gradient.
        """
        raise NotImplementedError(f"{self._owner} must define formula().")

    def terms(self, y_true: Any, y_pred: Any, sample_weight: Any, checks: Checks) -> list[Term]:
        labels = read_scores(self, y_true, y_pred, sample_weight, checks, normalized=True)
        losses = self._weighted_losses(labels)
        if labels.valid is not None and labels.valid.shape[-1] > 1:
            # Ignored entries drop out of the sum, and the position still counts once.
            entries, labels = labels, entropy.whole_positions(labels)
            losses = keep(losses, entries.valid) * ratio(entries.weights, labels.weights)
        if losses.shape[-1] > 1:
            losses = ops.sum(losses, axis=-1, keepdims=True)
        sums = entropy.position_sums(labels)._replace(entropy=entropy.sum_entries(losses, labels))
        return [entropy_term(sums, ops.shape(losses)[1], labels.sample_weights, "positions")]

    def _weighted_losses(self, labels: Labels) -> Tensor:
        """(samples, positions, 1 or yes/no channels), with the class weights applied."""
        truth, probabilities = _as_rows(labels)
        least = _LEAST_FROM_LOGITS if labels.from_logits else LEAST_PROBABILITY
        probabilities = ops.clip(probabilities, least, 1 - LEAST_PROBABILITY)
        losses = self.formula(truth, probabilities)
        if not sizes_agree(losses.shape, truth.shape[:-1]):
            raise Checks(self._owner).error(
                f"formula() must return one loss per row, {tuple(truth.shape[:-1])}; got shape "
                f"{shape_text(losses)}. Reduce over the last axis only."
            )
        if self.class_weights is not None or getattr(self, "positive_weight", None) is not None:
            of_yes, of_no = channel_weights(self, labels.classes, labels.yes_no)
            by_class = tuple(zip(of_no, of_yes, strict=True)) if labels.yes_no else of_yes
            losses = losses * ops.sum(truth * constant(by_class, truth), axis=-1)
        # The formula may give NaN for the zeros that stand in where nothing counts.
        if labels.weights is not None:
            losses = keep(losses, labels.weights > 0)
        if labels.sample_weights is not None:
            losses = keep(losses, labels.sample_weights[:, None, None] > 0)
        return losses


def _as_rows(labels: Labels) -> tuple[Tensor, Tensor]:
    """Truth and probabilities as (samples, positions, 1 or yes/no channels, classes)."""
    truth, probabilities = dense_truth(labels), dense_probabilities(labels)
    if not labels.yes_no:
        return truth[:, :, None], probabilities[:, :, None]
    of_no = ops.sigmoid(-labels.prediction) if labels.from_logits else 1 - probabilities
    return ops.stack([1 - truth, truth], -1), ops.stack([of_no, probabilities], -1)
