"""Losses for spots on a grid of cells, each with a presence and an offset per axis."""

from typing import Any

from kerasx.backend import Tensor, ops
from kerasx.base import parsers
from kerasx.base.arithmetic import power, ratio, sum_positions
from kerasx.base.function_forms import as_function
from kerasx.base.loss import Loss, Term
from kerasx.base.options import option, register
from kerasx.base.tensors import cast, keep
from kerasx.checks import Checks
from kerasx.classwise.averaging import BINARY
from kerasx.classwise.loss import DEFAULT_SMOOTH, entropy_term, soft_overlap
from kerasx.classwise.scores import f_beta
from kerasx.detection.spot_reader import SpotGridOptions, holds_spot, read_spot_grids
from kerasx.inputs.batch import Batch
from kerasx.inputs.reader import WeightedPair, channels_last
from kerasx.inputs.weights import GivenWeights, has_valid_position
from kerasx.kernels.softmax_sums import Entropy, SumsRequest, softmax_sums


class SpotGridLoss(SpotGridOptions, Loss):
    """A loss that includes the error of the offsets."""

    per_sample: bool = option(
        False,
        doc="True scores each grid alone and averages the losses. False pools the offsets, and a "
        'presence of `"f1"`, over the batch.',
        parser=parsers.flag,
    )

    def _offset_term(self, grids: WeightedPair, factor: float = 1.0) -> Term:
        truth, prediction, weighting = grids
        spots = holds_spot(truth)
        offsets = ops.sigmoid(prediction[..., 1:]) if self.from_logits else prediction[..., 1:]
        errors = ops.sum(ops.square(keep(offsets - truth[..., 1:], spots)), -1, keepdims=True)
        squares, counts = (
            sum_positions(x, weighting.by_position)[:, 0]
            for x in (errors, cast(spots, self._sum_dtype))
        )
        shares, weights = has_valid_position(weighting.valid, counts), weighting.by_sample
        if not self.per_sample:
            squares, counts = (
                ops.sum(x if weights is None else x * weights)[None] for x in (squares, counts)
            )
            shares, weights = ops.ones_like(counts), None
        return Term(factor * power(ratio(squares, counts), 0.5), shares, weights)


@register
class SpotOffsetLoss(SpotGridLoss):
    """`sqrt(summed squared offset error / number of true spots)`, in cells; 0 without a spot.

    Only cells that hold a true spot count.

    Examples:
        >>> y_true, y_pred = [[[1, 0, 0], [0, 0, 0]]], [[[1, 0.3, 0.4], [0, 1, 1]]]
        >>> round(float(kerasx.spot_rmse(y_true, y_pred)), 4)
        0.5
    """

    _default_name = "spot_rmse"

    def terms(self, y_true: Any, y_pred: Any, sample_weight: Any, checks: Checks) -> list[Term]:
        return [self._offset_term(read_spot_grids(self, y_true, y_pred, sample_weight, checks))]


@register
class SpotLoss(SpotGridLoss):
    """A loss of the presence channel, plus `offset_weight` times `SpotOffsetLoss`.

    Examples:
        >>> round(float(kerasx.spot_loss([[[1, 0, 0]]], [[[0.5, 0.3, 0.4]]])), 4)
        1.6931

    References:
        Eichenberger et al., "deepBlink", 2021.
    """

    presence: str = option(
        "bce",
        doc='`"bce"` for binary cross-entropy, `"dice"` for `DiceLoss`, which scores each grid, '
        'or `"f1"` for `F1Loss`.',
        parser=parsers.one_of("bce", "dice", "f1"),
        kw_only=False,
    )
    offset_weight: float = option(
        2.0, doc="The factor on the offsets' error.", parser=parsers.factor, kw_only=False
    )

    def terms(self, y_true: Any, y_pred: Any, sample_weight: Any, checks: Checks) -> list[Term]:
        grids = read_spot_grids(self, y_true, y_pred, sample_weight, checks)
        scores, from_logits = grids.prediction, self.from_logits
        # A saturated probability has lost its logarithm, and with it the gradient.
        if not from_logits and (logits := ops.logits_behind(y_pred, None)) is not None:
            logits = cast(
                channels_last(logits, "y_pred", self.channel_axis, checks), self._sum_dtype
            )
            logits = keep(ops.reshape(logits, ops.shape(scores)), grids.weighting.active)
            # After a failed check, `scores` has no gradient, and neither may these.
            scores, from_logits = checks._guard(logits), True
        presence = self._presence_term(grids, scores[..., :1], from_logits)
        return [presence, self._offset_term(grids, self.offset_weight)]

    def _presence_term(self, grids: WeightedPair, scores: Tensor, from_logits: bool) -> Term:
        valid, by_position, by_sample, _ = grids.weighting
        batch = Batch(
            truth=grids.truth[..., :1],
            prediction=scores,
            classes=1,
            yes_no=True,
            from_logits=from_logits,
            weights=GivenWeights(valid, by_position if by_sample is None else None, by_sample),
            dtype=self._sum_dtype,
        )
        if self.presence == "bce":
            sums, _ = softmax_sums(batch, SumsRequest(overlap=False, entropy=Entropy()))
            return entropy_term(sums, batch.positions, by_sample, "positions")
        sums, _ = softmax_sums(batch, SumsRequest())
        pooled = self.presence == "f1" and not self.per_sample
        overlap = soft_overlap(batch, sums, BINARY, pooled=pooled)
        losses = 1 - f_beta(overlap.counts, smooth=DEFAULT_SMOOTH)[..., 0]
        return Term(losses, overlap.shares, overlap.sample_weights)


# A loss function is saved as the name of its class, so each of these functions needs a class.


@register
class BCESpotLoss(SpotLoss):
    """`SpotLoss` with `presence="bce"`.

    Examples:
        >>> round(float(kerasx.combined_bce_rmse([[[1, 0, 0]]], [[[0.5, 0.3, 0.4]]])), 4)
        1.6931
    """

    presence: str = option(
        "bce", doc='Always `"bce"`.', parser=parsers.one_of("bce"), kw_only=False
    )

    _default_name = "combined_bce_rmse"


@register
class DiceSpotLoss(SpotLoss):
    """`SpotLoss` with `presence="dice"`.

    Examples:
        >>> round(float(kerasx.combined_dice_rmse([[[1, 0, 0]]], [[[0.5, 0.3, 0.4]]])), 4)
        1.3333
    """

    presence: str = option(
        "dice", doc='Always `"dice"`.', parser=parsers.one_of("dice"), kw_only=False
    )

    _default_name = "combined_dice_rmse"


@register
class F1SpotLoss(SpotLoss):
    """`SpotLoss` with `presence="f1"`.

    Examples:
        >>> round(float(kerasx.combined_f1_rmse([[[1, 0, 0]]], [[[0.5, 0.3, 0.4]]])), 4)
        1.3333
    """

    presence: str = option("f1", doc='Always `"f1"`.', parser=parsers.one_of("f1"), kw_only=False)

    _default_name = "combined_f1_rmse"


spot_rmse = as_function(SpotOffsetLoss)
spot_loss = as_function(SpotLoss)
combined_bce_rmse = as_function(BCESpotLoss)
combined_dice_rmse = as_function(DiceSpotLoss)
combined_f1_rmse = as_function(F1SpotLoss)
