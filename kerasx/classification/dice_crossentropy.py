"""Dice and cross-entropy from one pass over the scores."""

from typing import Any

from kerasx.classification import scores
from kerasx.classification.classwise_loss import (
    DEFAULT_SMOOTH,
    average_option,
    per_sample_option,
    smooth_option,
)
from kerasx.classification.counts import Counts
from kerasx.classification.crossentropy import (
    crossentropy_term,
    entropy_options,
    label_smoothing_option,
    normalize_option,
)
from kerasx.classification.terms import averaged, checked_sums, must_pool, overlap_term
from kerasx.core import parsers
from kerasx.core.checks import Checks
from kerasx.core.function_forms import as_function
from kerasx.core.labels.reading import read_batch
from kerasx.core.labels.selection import ClassOptions
from kerasx.core.loss import Loss, Term, scaled
from kerasx.core.options import option, register
from kerasx.kernels.softmax_sums import Request
from kerasx.runtime import Tensor


@register
class DiceCrossentropyLoss(ClassOptions, Loss):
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

    per_sample: bool = per_sample_option(True)
    average: str = average_option()
    smooth: float = smooth_option(DEFAULT_SMOOTH)
    normalize: str = normalize_option()
    label_smoothing: float = label_smoothing_option()
    dice_weight: float = option(1.0, doc="The factor on the Dice loss.", parser=parsers.factor)
    crossentropy_weight: float = option(
        1.0, doc="The factor on the cross-entropy.", parser=parsers.factor
    )

    def terms(self, y_true: Any, y_pred: Any, sample_weight: Any, checks: Checks) -> list[Term]:
        batch = read_batch(self, y_true, y_pred, sample_weight, checks, normalized=True)
        request = Request(overlap=True, entropy=entropy_options(self, batch.classes, batch.yes_no))
        sums = checked_sums(batch, request, checks)
        pooled = must_pool(self, self.per_sample, len(batch.prediction.shape) > 2)
        selection = self._select(batch.classes)
        dice = averaged(self._dice_loss, selection, self.average)
        return [
            scaled(overlap_term(batch, sums, dice, selection, pooled=pooled), self.dice_weight),
            scaled(crossentropy_term(batch, sums, self.normalize), self.crossentropy_weight),
        ]

    def _dice_loss(self, counts: Counts) -> Tensor:
        return 1 - scores.f_beta(counts, smooth=self.smooth)


dice_crossentropy_loss = as_function(DiceCrossentropyLoss)
