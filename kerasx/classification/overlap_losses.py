"""Losses of the overlap between predicted and true classes."""

from typing import Any

from kerasx.backend import Tensor, ops
from kerasx.base import parsers
from kerasx.base.arithmetic import power
from kerasx.base.function_forms import as_function
from kerasx.base.loss import Loss, Term
from kerasx.base.options import in_place_of, option, register
from kerasx.checks import Checks
from kerasx.classwise import scores
from kerasx.classwise.averaging import (
    ClassOptions,
    Selection,
    pool_classes,
    refuse_class_choice,
    select_counts,
)
from kerasx.classwise.counts import Counts, map_counts
from kerasx.classwise.loss import (
    DEFAULT_SMOOTH,
    ClasswiseLoss,
    Overlap,
    checked_sums,
    per_sample_option,
    read_overlap_batch,
    smooth_option,
    soft_overlap,
)
from kerasx.classwise.scores import beta_option
from kerasx.kernels.softmax_sums import SumsRequest


@register
class DiceLoss(ClasswiseLoss):
    """One minus the soft Dice coefficient `(2 I + smooth) / (T + P + smooth)`.

    `I` is the overlap `sum(min(y_true, p))`, `T` and `P` are the sums of `y_true` and of the
    probabilities `p`. Each sample and class is scored alone, and the losses are averaged.

    Examples:
        >>> loss = kerasx.DiceLoss(smooth=0)
        >>> round(float(loss([1, 1, 0, 0], [1.0, 0.5, 0.5, 0.0])), 4)
        0.25

    References:
        Milletari, Navab and Ahmadi, "V-Net", 2016.
    """

    smooth: float = smooth_option(DEFAULT_SMOOTH)

    def formula(self, counts: Counts) -> Tensor:
        return 1 - scores.f_beta(counts, smooth=self.smooth)


@register
class JaccardLoss(ClasswiseLoss):
    """One minus the soft intersection over union, `(I + smooth) / (T + P - I + smooth)`.

    Examples:
        >>> round(float(kerasx.jaccard_loss([1, 1, 0, 0], [1.0, 0.5, 0.5, 0.0])), 4)
        0.4

    References:
        Rahman and Wang, "Optimizing intersection-over-union in deep neural networks", 2016.
    """

    smooth: float = smooth_option(DEFAULT_SMOOTH)

    def formula(self, counts: Counts) -> Tensor:
        return 1 - scores.jaccard(counts, self.smooth)


@register
class TverskyLoss(ClasswiseLoss):
    """`(1 - (TP + smooth) / (TP + alpha FP + beta FN + smooth)) ** gamma`, per class.

    TP is the overlap `sum(min(y_true, p))`, FP is `sum(p) - TP`, and FN is `sum(y_true) - TP`.

    Examples:
        >>> loss = kerasx.TverskyLoss(alpha=0.3, beta=0.7)
        >>> round(float(loss([1, 1, 1, 0], [1.0, 0.0, 0.0, 1.0])), 4)
        0.6296

    References:
        Salehi, Erdogmus and Gholipour, 2017; Abraham and Khan, 2019.
    """

    alpha: float = option(0.5, doc="The weight of false positives.", parser=parsers.factor)
    beta: float = option(
        0.5,
        doc="The weight of false negatives. Raise it to favour recall.",
        parser=parsers.factor,
    )
    gamma: float = option(
        1.0,
        doc="The exponent of the focal Tversky loss. Abraham and Khan write it as 1 / gamma, so "
        "their 4/3 is `gamma=0.75` here.",
        parser=parsers.positive,
    )
    smooth: float = smooth_option(DEFAULT_SMOOTH)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.alpha == self.beta == 0:
            raise ValueError(
                f"{self._owner}: alpha and beta are both 0, so no mistake would count."
            )

    def formula(self, counts: Counts) -> Tensor:
        return power(1 - scores.tversky(counts, self.alpha, self.beta, self.smooth), self.gamma)


@register
class GeneralizedDiceLoss(ClassOptions, Loss):
    """One Dice ratio over all classes, each weighted by one over its true volume squared.

    A class that is absent from the truth gets the weight of the smallest class that is present.
    `class_weights` multiply these weights.

    The weights are scaled to at most 1, so that `smooth` does not outweigh them on large images.

    Examples:
        >>> round(float(kerasx.generalized_dice_loss([[0, 0, 1]], [[[1, 0], [0, 1], [0, 1]]])), 4)
        0.3333

    References:
        Sudre, Li, Vercauteren, Ourselin and Cardoso, 2017.
    """

    per_sample: bool = per_sample_option(True)
    smooth: float = smooth_option(DEFAULT_SMOOTH)

    def terms(self, y_true: Any, y_pred: Any, sample_weight: Any, checks: Checks) -> list[Term]:
        batch = read_overlap_batch(self, y_true, y_pred, sample_weight, checks)
        sums, selection = checked_sums(batch, SumsRequest(), checks), self._select(batch.classes)
        overlap = soft_overlap(batch, sums, selection, pooled=not self.per_sample)
        counts = select_counts(overlap.counts, selection)
        weights = scores.inverse_square_volume(counts.support)
        pooled = pool_classes(map_counts(lambda count: count * weights, counts), selection)
        losses = 1 - scores.f_beta(pooled, smooth=self.smooth)[..., 0]
        return [Term(losses, overlap.shares, overlap.sample_weights)]


@register
class F1Loss(ClasswiseLoss):
    """One minus the soft F-beta score of the whole batch. Nothing is rounded.

    Examples:
        >>> round(float(kerasx.f1_loss([1, 1, 0, 0], [1.0, 0.5, 0.5, 0.0])), 4)
        0.25
    """

    per_sample: bool = option(False)
    beta: float = beta_option()
    smooth: float = smooth_option(DEFAULT_SMOOTH)

    def formula(self, counts: Counts) -> Tensor:
        return 1 - scores.f_beta(counts, self.beta, self.smooth)


@register
class MatthewsLoss(ClasswiseLoss):
    """One minus the soft Matthews correlation of the whole batch, from 0 to 2.

    Mutually exclusive classes have one correlation; multi-label channels have one each, which are
    averaged. Truth of a single class correlates with nothing: the loss is then 1, with no gradient
    (or 0, for a yes/no channel that is exactly empty in both truth and prediction).

    Examples:
        >>> round(float(kerasx.matthews_loss([1, 1, 0, 0], [1.0, 0.5, 0.5, 0.0])), 4)
        0.5

    References:
        Abhishek and Hamarneh, "Matthews correlation coefficient loss", 2021.
    """

    per_sample: bool = option(False)

    def formula(self, counts: Counts) -> Tensor:
        is_empty = counts.support + counts.fp == 0
        return ops.where(is_empty, 0.0, 1 - scores.matthews(scores.two_class_tables(counts)))

    @in_place_of("formula")
    def _sample_losses(self, overlap: Overlap, selection: Selection) -> Tensor:
        counts = overlap.counts
        if self._scores_labels or counts.tp.shape[-1] == 1:
            return super()._sample_losses(overlap, selection)
        refuse_class_choice(self, self.average, "They do with multilabel=True.")
        return ops.where(counts.total[..., 0] == 0, 0.0, 1 - scores.matthews(counts))


dice_loss = as_function(DiceLoss)
jaccard_loss = as_function(JaccardLoss)
tversky_loss = as_function(TverskyLoss)
generalized_dice_loss = as_function(GeneralizedDiceLoss)
f1_loss = as_function(F1Loss)
matthews_loss = as_function(MatthewsLoss)
