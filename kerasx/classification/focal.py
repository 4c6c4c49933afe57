"""The focal loss."""

from typing import Any

from kerasx.backend import Tensor, ops
from kerasx.base import parsers
from kerasx.base.arithmetic import constant
from kerasx.base.function_forms import as_function
from kerasx.base.options import in_place_of, option, register
from kerasx.classwise.position_loss import (
    PositionLoss,
    channel_weights,
    log_probability_for,
    positive_weight_option,
)
from kerasx.inputs.batch import Labels
from kerasx.kernels.softmax_sums import entropy


@register
class FocalLoss(PositionLoss):
    """`-w (1 - p) ** gamma * log(p)` times `y_true`, summed over classes.

    A yes/no channel has two classes, with `p` and `1 - p`. Multi-label channels are summed.
    `w` is `class_weights`: for one channel, the paper's `alpha=0.25` is `[0.75, 0.25]`. For any
    number of channels it is `0.75 * FocalLoss(positive_weight=1 / 3, multilabel=True)`.

    Examples:
        >>> round(float(kerasx.focal_loss([1], [0.5])), 4)
        0.1733

    References:
        Lin, Goyal, Girshick, He and Dollar, "Focal loss for dense object detection", 2017.
    """

    gamma: float = option(
        2.0,
        doc="How strongly easy positions are down-weighted. 0 gives cross-entropy.",
        parser=parsers.non_negative,
    )
    positive_weight: Any = positive_weight_option()

    def formula(self, truth: Tensor, probabilities: Tensor) -> Tensor:
        weights = truth * (1 - probabilities) ** self.gamma
        return -ops.sum(weights * ops.log(probabilities), axis=-1)

    @in_place_of("formula")
    def _weighted_losses(self, labels: Labels) -> Tensor:
        """This form takes exact logarithms of logits, and avoids one-hot rows."""
        of_yes, of_no = channel_weights(self, labels.classes, labels.yes_no)
        weights = constant(of_yes, labels.prediction)
        if not labels.yes_no:
            log_probability = log_probability_for(labels)
            return entropy.categorical_focal(labels, log_probability, weights, self.gamma)[
                ..., None
            ]
        if_no, if_yes = entropy.binary_terms(labels, labels.truth, self.gamma)
        if_no = if_no * constant(of_no, weights)
        return (1 - labels.truth) * if_no + labels.truth * weights * if_yes


focal_loss = as_function(FocalLoss)
