"""Losses of the overlap between predicted and true classes."""

from typing import Any

from kerasx.classification import scores
from kerasx.classification.counts import Counts, soft_counts
from kerasx.classification.terms import checked_sums, has_valid, sample_weights
from kerasx.core import parsers
from kerasx.core.arithmetic import power
from kerasx.core.checks import Checks
from kerasx.core.labels.batch import Batch, read_batch
from kerasx.core.labels.cleaning import Labels
from kerasx.core.labels.selection import ClassOptions, Selection
from kerasx.core.loss import Loss, LossFunction, Term
from kerasx.core.options import option, register
from kerasx.kernels.softmax_sums import Request, Sums
from kerasx.runtime import Tensor, ops


class SoftCountLoss(ClassOptions, Loss):
    """A loss of soft true and false positives and negatives."""

    per_sample: bool = option(True, parser=parsers.flag)

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.per_sample:
            self._refuse_unreduced("per_sample is False")

    def _combine(self, counts: Counts, valid: Tensor | None, selection: Selection) -> Tensor:
        """Each sample's loss, from the counts of all classes, and of their `valid` positions."""
        raise NotImplementedError

    def _terms(self, y_true: Any, y_pred: Any, sample_weight: Any, checks: Checks) -> list[Term]:
        batch = read_batch(self, y_true, y_pred, sample_weight, checks)
        if len(batch.prediction.shape) == 2:
            # Otherwise the sums per sample would be as large as the batch.
            self._refuse_unreduced("y_pred has no position axes")
            batch = batch.as_one_sample()
        return [self._overlap_term(batch, checked_sums(batch, Request(), checks))]

    def _pool(self, labels: Labels) -> Labels:
        """For a subclass that needs each position, and so has no use for the kernel's sums."""
        if self.per_sample and labels.position_shape:
            return labels
        self._refuse_unreduced("y_pred has no position axes")
        return labels.pooled()

    def _overlap_term(self, batch: Batch, sums: Sums) -> Term:
        counts, valid = soft_counts(sums, batch.positions), sums.valid
        weights = sample_weights(batch, valid)
        if not self.per_sample or len(batch.prediction.shape) == 2:
            self._refuse_unreduced("y_pred has no position axes")
            counts, weights = counts.pooled(weights), None
            valid = None if valid is None else ops.sum(valid, 0, keepdims=True)
        losses = self._combine(counts, valid, self._select(batch.classes))
        return Term(losses, has_valid(valid), weights)


class ClasswiseLoss(SoftCountLoss):
    """A loss per class, averaged. A subclass is one formula."""

    average: str = option("macro", parser=parsers.one_of("macro", "micro", "weighted"))

    def _formula(self, counts: Counts) -> Tensor:
        raise NotImplementedError

    def _combine(self, counts: Counts, valid: Tensor | None, selection: Selection) -> Tensor:
        labelled = None
        if valid is not None and valid.shape[-1] > 1:
            labelled = scores.select(valid > 0, selection)
        counts = counts.map(lambda count: scores.select(count, selection))
        return scores.average_classes(self._formula, counts, selection, self.average, labelled)


@register
class DiceLoss(ClasswiseLoss):
    """One minus the soft Dice coefficient `(2 I + smooth) / (T + P + smooth)`.

    `I` is the overlap `sum(min(y_true, p))`, `T` and `P` are the sums of `y_true` and of the
    probabilities `p`. Each sample and class is scored alone, and the losses are averaged.

    >>> loss = kerasx.DiceLoss(smooth=0)
    >>> round(float(loss([1, 1, 0, 0], [1.0, 0.5, 0.5, 0.0])), 4)
    0.25

    Milletari, Navab and Ahmadi, "V-Net", 2016.
    """

    smooth: float = option(1e-5, parser=parsers.non_negative)

    def _formula(self, counts: Counts) -> Tensor:
        return 1 - scores.f_beta(counts, smooth=self.smooth)


@register
class JaccardLoss(ClasswiseLoss):
    """One minus the soft intersection over union, `(I + smooth) / (T + P - I + smooth)`.

    >>> round(float(kerasx.jaccard_loss([1, 1, 0, 0], [1.0, 0.5, 0.5, 0.0])), 4)
    0.4
    """

    smooth: float = option(1e-5, parser=parsers.non_negative)

    def _formula(self, counts: Counts) -> Tensor:
        return 1 - scores.jaccard(counts, self.smooth)


@register
class TverskyLoss(ClasswiseLoss):
    """`(1 - (TP + smooth) / (TP + alpha FP + beta FN + smooth)) ** gamma`, per class.

    Args:
        alpha: The weight of false positives.
        beta: The weight of false negatives. Raise it to favour recall.
        gamma: The exponent of the focal Tversky loss. Abraham and Khan write it as 1 / gamma, so
            their 4/3 is `gamma=0.75` here.

    >>> loss = kerasx.TverskyLoss(alpha=0.3, beta=0.7)
    >>> round(float(loss([1, 1, 1, 0], [1.0, 0.0, 0.0, 1.0])), 4)
    0.6296

    Salehi, Erdogmus and Gholipour, 2017; Abraham and Khan, 2019.
    """

    alpha: float = option(0.5, parser=parsers.non_negative)
    beta: float = option(0.5, parser=parsers.non_negative)
    gamma: float = option(1.0, parser=parsers.positive)
    smooth: float = option(1e-5, parser=parsers.non_negative)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.alpha == self.beta == 0:
            raise ValueError(
                f"{self._owner}: alpha and beta are both 0, so no mistake would count."
            )

    def _formula(self, counts: Counts) -> Tensor:
        return power(1 - scores.tversky(counts, self.alpha, self.beta, self.smooth), self.gamma)


@register
class GeneralizedDiceLoss(SoftCountLoss):
    """One Dice ratio over all classes, each weighted by one over its true volume squared.

    A class that is absent from the truth gets the weight of the smallest class that is present.
    `class_weights` multiply these weights.

    >>> round(float(kerasx.generalized_dice_loss([[0, 0, 1]], [[[1, 0], [0, 1], [0, 1]]])), 4)
    0.3333

    Sudre, Li, Vercauteren, Ourselin and Cardoso, 2017.
    """

    smooth: float = option(1e-5, parser=parsers.non_negative)

    def _combine(self, counts: Counts, valid: Tensor | None, selection: Selection) -> Tensor:
        counts = counts.map(lambda count: scores.select(count, selection))
        weights = scores.inverse_square_volume(counts.support)
        return scores.average_classes(
            lambda pooled: 1 - scores.f_beta(pooled, smooth=self.smooth),
            counts.map(lambda count: count * weights),
            selection,
            "micro",
        )


@register
class F1Loss(ClasswiseLoss):
    """One minus the soft F-beta score of the whole batch. Nothing is rounded.

    Args:
        beta: How many times as much recall matters as precision.

    >>> round(float(kerasx.f1_loss([1, 1, 0, 0], [1.0, 0.5, 0.5, 0.0])), 4)
    0.25
    """

    per_sample: bool = option(False, parser=parsers.flag)
    beta: float = option(1.0, parser=parsers.positive)
    smooth: float = option(1e-5, parser=parsers.non_negative)

    def _formula(self, counts: Counts) -> Tensor:
        return 1 - scores.f_beta(counts, self.beta, self.smooth)


@register
class MatthewsLoss(ClasswiseLoss):
    """One minus the soft Matthews correlation of the whole batch, from 0 to 2.

    Mutually exclusive classes have one correlation; multi-label channels have one each, which are
    averaged. Truth of a single class correlates with nothing: the loss is then 1, with no gradient
    (or 0, for a yes/no channel that is exactly empty in both truth and prediction).

    >>> round(float(kerasx.matthews_loss([1, 1, 0, 0], [1.0, 0.5, 0.5, 0.0])), 4)
    0.5
    """

    per_sample: bool = option(False, parser=parsers.flag)

    def _formula(self, counts: Counts) -> Tensor:
        is_empty = counts.support + counts.fp == 0
        return ops.where(is_empty, 0.0, 1 - scores.matthews(scores.two_class_tables(counts)))

    def _combine(self, counts: Counts, valid: Tensor | None, selection: Selection) -> Tensor:
        if self.multilabel or counts.tp.shape[-1] == 1:
            return super()._combine(counts, valid, selection)
        self._refuse_class_choice(self.average)
        return ops.where(counts.total[..., 0] == 0, 0.0, 1 - scores.matthews(counts))


dice_loss = LossFunction(DiceLoss, "dice_loss")
jaccard_loss = LossFunction(JaccardLoss, "jaccard_loss")
tversky_loss = LossFunction(TverskyLoss, "tversky_loss")
generalized_dice_loss = LossFunction(GeneralizedDiceLoss, "generalized_dice_loss")
f1_loss = LossFunction(F1Loss, "f1_loss")
matthews_loss = LossFunction(MatthewsLoss, "matthews_loss")
