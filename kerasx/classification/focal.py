"""The focal loss."""

from typing import Any

from kerasx.backend import Tensor, ops
from kerasx.base import parsers
from kerasx.base.function_forms import as_function
from kerasx.base.loss import Term
from kerasx.base.options import in_place_of, option, register
from kerasx.checks import Checks
from kerasx.classification.crossentropy import crossentropy_term
from kerasx.classwise.loss import checked_sums
from kerasx.classwise.position_loss import PositionLoss, channel_weights, positive_weight_option
from kerasx.inputs.labels import read_batch
from kerasx.kernels.softmax_sums import Entropy, SumsRequest


@register
class FocalLoss(PositionLoss):
    """`-w (1 - p) ** gamma * log(p)` times `y_true`, summed over classes.

    A yes/no channel has two classes, with `p` and `1 - p`. Multi-label channels are summed.
    `w` is `class_weights`: for one channel, the paper's `alpha=0.25` is `[0.75, 0.25]`. For any
    number of channels it is `0.75 * FocalLoss(positive_weight=1 / 3, multilabel=True)`.

    Since multi-label channels are summed and not averaged, an ignored entry adds 0.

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
    def terms(self, y_true: Any, y_pred: Any, sample_weight: Any, checks: Checks) -> list[Term]:
        """The kernel takes exact logarithms of logits, and avoids one-hot rows."""
        batch = read_batch(self, y_true, y_pred, sample_weight, checks, normalized=True)
        entropy = Entropy(gamma=self.gamma)
        if self.class_weights is not None or self.positive_weight is not None:
            entropy = Entropy(0.0, *channel_weights(self, batch.classes, batch.yes_no), self.gamma)
        sums = checked_sums(batch, SumsRequest(overlap=False, entropy=entropy), checks)
        if batch.yes_no and batch.classes > 1:
            mean_of_channels: Tensor = sums.entropy
            sums = sums._replace(entropy=mean_of_channels * batch.classes)
        return [crossentropy_term(batch, sums, "positions")]


focal_loss = as_function(FocalLoss)
