"""Cross-entropy losses, alone and with Dice."""

import dataclasses
import math
from typing import Any

import numpy as np
from keras import ops

from kerasx import parsers
from kerasx.backend import Tensor, backend
from kerasx.config import option, register
from kerasx.losses.base import Loss, LossFunction, Term
from kerasx.losses.overlap import DiceLoss
from kerasx.ops import crossentropy
from kerasx.ops.soft_counts import evaluate_softmax, log_probabilities
from kerasx.ops.sorting import descending_order, reorder
from kerasx.ops.sums import constant, ratio, sum_positions
from kerasx.tensors.checks import Checks
from kerasx.tensors.classes import weight_per_class
from kerasx.tensors.convert import cast, keep, merge_axes
from kerasx.tensors.labels import LabelOptions, Labels, count_valid, read_scores


def _mean_over_positions(
    labels: Labels, losses: Tensor, weights: Tensor | None = None, *, by_weight: bool = False
) -> Term:
    """The mean of `losses * weights`, both (samples, positions, 1 or channels)."""

    def total(values: Tensor) -> Tensor:
        return ops.mean(sum_positions(values, labels.weights), axis=-1)

    shares = count_valid(labels, entries=losses.shape[-1] > 1)
    weighted_shares = None
    if by_weight and weights is not None:
        weighted_shares = total(ops.broadcast_to(weights, ops.shape(losses)))
    elif labels.weights is not None:
        weighted_shares = ops.mean(sum_positions(labels.weights), axis=-1)
    totals = total(losses if weights is None else losses * weights)
    if by_weight and weighted_shares is not None:
        shares = weighted_shares
    return Term(ratio(totals, shares), shares, labels.sample_weights, weighted_shares, by_weight)


class ClassWeightedLoss(LabelOptions, Loss):
    """A loss per position, weighted by class."""

    class_weights: Any = option(None, parser=parsers.class_weights)

    def _class_weights(self, labels: Labels, count: int) -> Tensor:
        return constant(weight_per_class(self._owner, self.class_weights, count), labels.prediction)

    def _yes_no_weights(self, labels: Labels) -> tuple[Tensor, Tensor]:
        """Per channel, the weight of a no and of a yes."""
        if labels.classes == 1:
            no, yes = ops.split(self._class_weights(labels, 2), 2)
            return no, yes
        weights = self._class_weights(labels, labels.classes)
        return weights, weights


class Crossentropy(ClassWeightedLoss):
    """The terms of categorical and binary cross-entropy."""

    normalize: str = option("positions", parser=parsers.one_of("positions", "weights"))
    label_smoothing: float = option(0.0, parser=parsers.fraction)

    def _mean(self, labels: Labels, losses: Tensor, weights: Tensor | None) -> Term:
        return _mean_over_positions(labels, losses, weights, by_weight=self.normalize == "weights")

    def _categorical_term(self, labels: Labels, log_probability: Tensor) -> Term:
        losses = crossentropy.categorical(labels, log_probability, self.label_smoothing)
        weights = None
        if self.class_weights is not None:
            by_class = self._class_weights(labels, labels.classes)
            weights = crossentropy.true_class_weight(labels, by_class)[..., None]
        return self._mean(labels, losses[..., None], weights)

    def _binary_term(self, labels: Labels, positive_weight: Tensor | None = None) -> Term:
        if_no, if_yes = crossentropy.binary_terms(labels)
        truth = labels.truth
        if self.label_smoothing:
            truth = truth * (1 - self.label_smoothing) + self.label_smoothing / 2
        weights = None
        if self.class_weights is not None or positive_weight is not None:
            no, yes = self._yes_no_weights(labels)
            yes = yes if positive_weight is None else yes * positive_weight
            weights = no + labels.truth * (yes - no)
        losses = (1 - truth) * if_no + truth * if_yes
        return self._mean(labels, losses, weights)


def _log_probability(labels: Labels) -> Tensor:
    if labels.has_ids:
        return evaluate_softmax(labels, with_log=True).log_probability
    return log_probabilities(labels)


@register
class WeightedCategoricalCrossentropy(Crossentropy):
    """Each position's cross-entropy, times the sum over classes of `y_true * class_weights`.

    Args:
        class_weights: A weight per class, or a dict of id to weight (1 for the others).
        normalize: Divide by the count of valid `"positions"`, or by their `"weights"` (class,
            position and sample weights together), as torch does.
        label_smoothing: The share of each true row that is spread over all classes. A position
            keeps the weight of its label.

    >>> loss = kerasx.WeightedCategoricalCrossentropy([1, 3])
    >>> round(float(loss([0, 1], [[0.5, 0.5], [0.5, 0.5]])), 4)
    1.3863
    """

    class_weights: Any = option(None, parser=parsers.class_weights, kw_only=False)

    def _terms(self, y_true: Any, y_pred: Any, sample_weight: Any, checks: Checks) -> list[Term]:
        labels = read_scores(self, y_true, y_pred, sample_weight, checks, under_log=True)
        if labels.yes_no:
            return [self._binary_term(labels)]
        return [self._categorical_term(labels, _log_probability(labels))]


@register
class WeightedBinaryCrossentropy(Crossentropy):
    """Cross-entropy of yes/no channels, each entry times the weight of its label.

    It is the mean over all valid entries. Several channels are always independent labels.

    Args:
        class_weights: For one channel, the weights of class 0 and class 1. For several, one
            weight per channel.
        positive_weight: A further factor for entries whose label is 1: one number, or one per
            channel.
        normalize: Divide by the count of valid `"positions"`, or by their `"weights"`.
        label_smoothing: The share by which labels move towards 0.5.

    >>> loss = kerasx.WeightedBinaryCrossentropy([1, 3])
    >>> round(float(loss([0, 1], [0.5, 0.5])), 4)
    1.3863
    """

    class_weights: Any = option(None, parser=parsers.class_weights, kw_only=False)
    multilabel: bool = option(True, parser=parsers.flag)
    positive_weight: Any = option(
        None, parser=parsers.optional(parsers.one_or_several(parsers.non_negative))
    )

    def _terms(self, y_true: Any, y_pred: Any, sample_weight: Any, checks: Checks) -> list[Term]:
        labels = read_scores(self, y_true, y_pred, sample_weight, checks, under_log=True)
        if not labels.yes_no:
            raise checks.error(
                f"with multilabel=False, y_pred must have one channel, but has {labels.classes}. "
                "For mutually exclusive classes, use WeightedCategoricalCrossentropy."
            )
        if self.positive_weight is None:
            return [self._binary_term(labels)]
        if np.size(self.positive_weight) not in (1, labels.classes):
            raise checks.error(
                f"positive_weight has {len(self.positive_weight)} values, but y_pred has "
                f"{labels.classes} channels."
            )
        return [self._binary_term(labels, constant(self.positive_weight, labels.prediction))]


@register
class TopKCrossentropy(Crossentropy):
    """The mean cross-entropy of the hardest share of the valid positions.

    Positions are ranked by their loss, class and position weights included. Multi-label entries
    are ranked one by one. It takes the options of `WeightedCategoricalCrossentropy`.

    Args:
        fraction: The share that counts. If that is no whole number of positions, the last one
            counts in part.
        per_sample: Take the hardest of each sample, or (`False`) of the whole batch.

    >>> loss = kerasx.TopKCrossentropy(fraction=0.25)
    >>> round(float(loss([1, 1, 0, 0], [0.5, 0.9, 0.1, 0.2])), 4)
    0.6931

    Wu, Shen and van den Hengel, "Bridging category-level and instance-level semantic image
    segmentation", 2016.
    """

    fraction: float = option(
        0.1, parser=parsers.number("a number above 0 and at most 1", lambda share: 0 < share <= 1)
    )
    per_sample: bool = option(True, parser=parsers.flag)

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.per_sample:
            self._refuse_unreduced("per_sample is False")

    def _terms(self, y_true: Any, y_pred: Any, sample_weight: Any, checks: Checks) -> list[Term]:
        labels = read_scores(self, y_true, y_pred, sample_weight, checks, under_log=True)
        if not (self.per_sample and labels.position_shape):
            self._refuse_unreduced("y_pred has no position axes")
            labels = labels.pooled()
        if labels.yes_no:
            return [self._binary_term(labels)]
        return [self._categorical_term(labels, _log_probability(labels))]

    def _mean(self, labels: Labels, losses: Tensor, weights: Tensor | None) -> Term:
        channels = losses.shape[-1]
        factors = math.prod(
            (x for x in (weights, labels.weights) if x is not None), start=ops.ones_like(losses)
        )
        weighted = losses * factors
        hardness = weighted if labels.valid is None else ops.where(labels.valid, weighted, -1.0)
        order = descending_order(merge_axes(hardness, 1, 3))
        positions = count_valid(labels, entries=channels > 1)
        taken = self.fraction * channels * positions
        ranks = cast(ops.arange(ops.shape(order)[1], dtype="int32"), self.dtype)
        parts = ops.clip(taken[:, None] - ranks, 0, 1)

        def mean_of_hardest(values: Tensor) -> Tensor:
            return ratio(ops.sum(reorder(merge_axes(values, 1, 3), order) * parts, axis=1), taken)

        mean = mean_of_hardest(weighted)
        if self.normalize == "weights":
            weight = mean_of_hardest(factors)
            shares = weight * positions
            return Term(ratio(mean, weight), shares, labels.sample_weights, None, True)
        by_position = None
        if labels.weights is not None:
            by_position = ops.mean(sum_positions(labels.weights), axis=-1)
        return Term(mean, positions, labels.sample_weights, by_position)


@register
class FocalLoss(ClassWeightedLoss):
    """`-w (1 - p) ** gamma * log(p)` times `y_true`, summed over classes.

    A yes/no channel has two classes, with `p` and `1 - p`. Multi-label channels are summed.

    Args:
        gamma: How strongly easy positions are played down; 0 gives cross-entropy.
        class_weights: `w`. For one channel, the weights of class 0 and class 1: the paper's
            `alpha=0.25` is `[0.75, 0.25]`. Otherwise one weight per channel.

    >>> round(float(kerasx.focal_loss([1], [0.5])), 4)
    0.1733

    Lin, Goyal, Girshick, He and Dollar, "Focal loss for dense object detection", 2017.
    """

    gamma: float = option(2.0, parser=parsers.non_negative)

    def _terms(self, y_true: Any, y_pred: Any, sample_weight: Any, checks: Checks) -> list[Term]:
        labels = read_scores(self, y_true, y_pred, sample_weight, checks, under_log=True)
        if not labels.yes_no:
            weights = self._class_weights(labels, labels.classes)
            log_probability = _log_probability(labels)
            losses = crossentropy.categorical_focal(labels, log_probability, weights, self.gamma)
            return [_mean_over_positions(labels, losses[..., None])]
        if_no, if_yes = crossentropy.binary_terms(labels, self.gamma)
        no, yes = self._yes_no_weights(labels)
        losses = (1 - labels.truth) * no * if_no + labels.truth * yes * if_yes
        if labels.weights is not None and labels.weights.shape[-1] > 1:
            # Ignored entries drop out of the sum, and the position still counts once.
            losses = keep(losses, labels.valid)
            labels = dataclasses.replace(labels, weights=backend.highest(labels.weights)[..., None])
        return [_mean_over_positions(labels, ops.sum(losses, axis=-1, keepdims=True))]


@register
class DiceCrossentropyLoss(Crossentropy, DiceLoss):
    """`dice_weight * DiceLoss + crossentropy_weight * cross-entropy`, from one softmax.

    It takes the options of `DiceLoss` and of `WeightedCategoricalCrossentropy`. `class_weights`
    apply to both parts, `target_class_ids` to Dice alone. Binary and multi-label input get binary
    cross-entropy.

    >>> round(float(kerasx.dice_crossentropy_loss([1, 0], [0.5, 0.5])), 4)
    1.1931
    """

    dice_weight: float = option(1.0, parser=parsers.non_negative)
    crossentropy_weight: float = option(1.0, parser=parsers.non_negative)

    def _terms(self, y_true: Any, y_pred: Any, sample_weight: Any, checks: Checks) -> list[Term]:
        labels = read_scores(self, y_true, y_pred, sample_weight, checks, under_log=True)
        dice_labels = self._pool(labels)
        softmax = evaluate_softmax(dice_labels, with_log=True)
        dice = self._overlap_term(dice_labels, softmax)
        if softmax.log_probability is None:
            entropy = self._binary_term(labels)
        else:
            log_probability = ops.reshape(softmax.log_probability, ops.shape(labels.truth))
            entropy = self._categorical_term(labels, log_probability)
        return [
            dice._replace(losses=self.dice_weight * dice.losses),
            entropy._replace(losses=self.crossentropy_weight * entropy.losses),
        ]


weighted_categorical_crossentropy = LossFunction(
    WeightedCategoricalCrossentropy, "weighted_categorical_crossentropy"
)
weighted_binary_crossentropy = LossFunction(
    WeightedBinaryCrossentropy, "weighted_binary_crossentropy"
)
top_k_crossentropy = LossFunction(TopKCrossentropy, "top_k_crossentropy")
focal_loss = LossFunction(FocalLoss, "focal_loss")
dice_crossentropy_loss = LossFunction(DiceCrossentropyLoss, "dice_crossentropy_loss")
