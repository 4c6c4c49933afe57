"""Dice and cross-entropy from one pass over the scores."""

from typing import Any

from kerasx.backend import Tensor
from kerasx.base import parsers
from kerasx.base.function_forms import as_function
from kerasx.base.loss import Term, scaled
from kerasx.base.options import option, register
from kerasx.checks import Checks
from kerasx.classification.crossentropy import (
    crossentropy_term,
    entropy_options,
    label_smoothing_option,
    normalize_option,
)
from kerasx.classwise import scores
from kerasx.classwise.counts import Counts
from kerasx.classwise.loss import (
    DEFAULT_SMOOTH,
    ClasswiseLoss,
    checked_sums,
    must_pool,
    smooth_option,
    soft_overlap,
)
from kerasx.inputs.labels import read_batch
from kerasx.kernels.softmax_sums import SumsRequest


@register
class DiceCrossentropyLoss(ClasswiseLoss):
    """`dice_weight * DiceLoss + crossentropy_weight * cross-entropy`, from one softmax.

    `class_weights` apply to both parts, as in `DiceLoss` and `WeightedCategoricalCrossentropy`.
    `target_class_ids`, `per_sample` and `average` apply to Dice alone. Binary and multi-label input
    get binary cross-entropy.

    Examples:
        >>> round(float(kerasx.dice_crossentropy_loss([1, 0], [0.5, 0.5])), 4)
        1.1931

    References:
        Isensee et al., "nnU-Net", 2021.
    """

    smooth: float = smooth_option(DEFAULT_SMOOTH)
    normalize: str | None = normalize_option()
    label_smoothing: float = label_smoothing_option()
    dice_weight: float = option(1.0, doc="The factor on the Dice loss.", parser=parsers.factor)
    crossentropy_weight: float = option(
        1.0, doc="The factor on the cross-entropy.", parser=parsers.factor
    )

    def terms(self, y_true: Any, y_pred: Any, sample_weight: Any, checks: Checks) -> list[Term]:
        batch = read_batch(self, y_true, y_pred, sample_weight, checks, normalized=True)
        request = SumsRequest(
            overlap=True, entropy=entropy_options(self, batch.classes, batch.yes_no)
        )
        sums = checked_sums(batch, request, checks)
        pooled = must_pool(self, self.per_sample, len(batch.prediction.shape) > 2)
        selection = self._select(batch.classes)
        overlap = soft_overlap(batch, sums, selection, pooled=pooled)
        dice = Term(self._sample_losses(overlap, selection), overlap.shares, overlap.sample_weights)
        entropy = crossentropy_term(batch, sums, self.normalize)
        return [scaled(dice, self.dice_weight), scaled(entropy, self.crossentropy_weight)]

    def formula(self, counts: Counts) -> Tensor:
        return 1 - scores.f_beta(counts, smooth=self.smooth)


dice_crossentropy_loss = as_function(DiceCrossentropyLoss)
