"""Cross-entropy losses, alone and with Dice."""

import dataclasses
from typing import Any

from kerasx.classification.overlap_losses import DiceLoss
from kerasx.classification.sorting import descending_order, reorder
from kerasx.classification.terms import checked_sums, mean_term, sample_weights
from kerasx.core import parsers
from kerasx.core.arithmetic import constant, ratio, sum_positions
from kerasx.core.checks import Checks
from kerasx.core.convert import cast, keep, merge_axes
from kerasx.core.labels.batch import Batch, LabelOptions, read_batch
from kerasx.core.labels.cleaning import Labels, count_valid, read_scores
from kerasx.core.labels.selection import weight_per_class
from kerasx.core.loss import Loss, LossFunction, Term
from kerasx.core.options import option, register
from kerasx.kernels.softmax_sums import Entropy, Request, Sums, entropy, true_log_probability
from kerasx.runtime import Tensor, ops


class ClassWeightedLoss(LabelOptions, Loss):
    """A loss per position, weighted by class."""

    class_weights: Any = option(None, parser=parsers.class_weights)

    def _class_weights(self, classes: int, yes_no: bool) -> tuple[Any, Any]:
        """Per channel, the weight of its class or of a yes; and that of a no, if there are noes."""
        if classes == 1:
            no, yes = weight_per_class(self._owner, self.class_weights, 2)
            return (yes,), (no,)
        weights = weight_per_class(self._owner, self.class_weights, classes)
        return weights, weights if yes_no else None


class Crossentropy(ClassWeightedLoss):
    """Categorical or binary cross-entropy, as the labels call for."""

    normalize: str = option("positions", parser=parsers.one_of("positions", "weights"))
    label_smoothing: float = option(0.0, parser=parsers.fraction)

    def _entropy(self, classes: int, yes_no: bool) -> Entropy:
        if self.class_weights is None:
            return Entropy(self.label_smoothing)
        return Entropy(self.label_smoothing, *self._class_weights(classes, yes_no))

    def _entropy_term(self, batch: Batch, sums: Sums) -> Term:
        weights = sample_weights(batch, sums.valid)
        return mean_term(sums, batch.positions, weights, by_weight=self.normalize == "weights")

    def _terms(self, y_true: Any, y_pred: Any, sample_weight: Any, checks: Checks) -> list[Term]:
        batch = read_batch(self, y_true, y_pred, sample_weight, checks, under_log=True)
        request = Request(overlap=False, entropy=self._entropy(batch.classes, batch.yes_no))
        return [self._entropy_term(batch, checked_sums(batch, request, checks))]


def _log_probability(labels: Labels) -> Tensor | None:
    """Per position, of the true class for ids and else of every class. None for yes/no labels."""
    if labels.yes_no:
        return None
    return true_log_probability(labels) if labels.has_ids else entropy.log_probabilities(labels)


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

    def _entropy(self, classes: int, yes_no: bool) -> Entropy:
        checks = Checks(self._owner)
        if not yes_no:
            raise checks.error(
                f"with multilabel=False, y_pred must have one channel, but has {classes}. "
                "For mutually exclusive classes, use WeightedCategoricalCrossentropy."
            )
        if self.positive_weight is None:
            return super()._entropy(classes, yes_no)
        factors = parsers.as_tuple(self.positive_weight)
        if len(factors) not in (1, classes):
            raise checks.error(
                f"positive_weight has {len(factors)} values, but y_pred has {classes} channels."
            )
        of_yes, of_no = self._class_weights(classes, yes_no)
        pairs = zip(of_yes, factors * (classes // len(factors)), strict=True)
        return Entropy(self.label_smoothing, tuple(weight * by for weight, by in pairs), of_no)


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
        options = self._entropy(labels.classes, labels.yes_no)
        by_position = entropy.entropy_by_position(labels, _log_probability(labels), options)
        return [self._hardest_term(labels, *by_position)]

    def _hardest_term(self, labels: Labels, losses: Tensor, weights: Tensor | None) -> Term:
        channels = losses.shape[-1]
        factors = ops.ones_like(losses)
        for factor in weights, labels.weights:
            factors = factors if factor is None else factors * factor
        weighted = losses * factors
        hardness = weighted if labels.valid is None else ops.where(labels.valid, weighted, -1.0)
        order = descending_order(merge_axes(hardness, 1, 3))
        if labels.valid is None:
            positions = ops.ones((ops.shape(losses)[0],), self._sum_dtype) * ops.cast(
                ops.shape(losses)[1], self._sum_dtype
            )
        else:
            positions = ops.mean(count_valid(labels), axis=-1)
        taken = self.fraction * channels * positions
        ranks = cast(ops.arange(ops.shape(order)[1], dtype=ops.id_dtype()), self._sum_dtype)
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
        of_yes, of_no = self._class_weights(labels.classes, labels.yes_no)
        weights = constant(of_yes, labels.prediction)
        if labels.yes_no:
            if_no, if_yes = entropy.binary_terms(labels, self.gamma)
            losses = (1 - labels.truth) * constant(of_no, weights) * if_no
            losses = losses + labels.truth * weights * if_yes
            if labels.valid is not None and labels.valid.shape[-1] > 1:
                # Ignored entries drop out of the sum, and the position still counts once.
                losses, valid = keep(losses, labels.valid), ops.any(labels.valid, -1, keepdims=True)
                by_position = ops.highest(labels.weights)[..., None]
                labels = dataclasses.replace(labels, valid=valid, weights=by_position)
            losses = ops.sum(losses, axis=-1)
        else:
            losses = entropy.categorical_focal(
                labels, _log_probability(labels), weights, self.gamma
            )
        sums = entropy.position_sums(labels)._replace(
            entropy=entropy.sum_entries(losses[..., None], labels)
        )
        return [mean_term(sums, ops.shape(losses)[1], labels.sample_weights, by_weight=False)]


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
        batch = read_batch(self, y_true, y_pred, sample_weight, checks, under_log=True)
        sums = checked_sums(
            batch, Request(True, self._entropy(batch.classes, batch.yes_no)), checks
        )
        return [
            self._overlap_term(batch, sums).scaled(self.dice_weight),
            self._entropy_term(batch, sums).scaled(self.crossentropy_weight),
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
