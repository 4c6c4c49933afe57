"""Losses for spots on a grid of cells, each with a presence and an offset per axis."""

from typing import Any

from kerasx.classification.overlap_losses import DiceLoss, F1Loss
from kerasx.classification.terms import mean_term
from kerasx.core import parsers
from kerasx.core.arithmetic import power, ratio, sum_positions
from kerasx.core.checks import Checks
from kerasx.core.convert import cast, keep
from kerasx.core.labels.batch import Batch
from kerasx.core.loss import Loss, LossFunction, Term
from kerasx.core.options import option, register
from kerasx.core.weights import GivenWeights, has_valid_position
from kerasx.detection.spot_reader import GridOptions, Grids, holds_spot, read_grids
from kerasx.kernels.softmax_sums import Entropy, Request, softmax_sums
from kerasx.runtime import ops

# Made once, since torch.compile cannot trace the making of a loss.
_DICE = DiceLoss()
_F1 = {per_sample: F1Loss(per_sample=per_sample) for per_sample in (False, True)}


class GridLoss(GridOptions, Loss):
    """A loss that includes the error of the offsets."""

    per_sample: bool = option(False, parser=parsers.flag)

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.per_sample:
            self._refuse_unreduced("per_sample is False")

    def _offset_term(self, grids: Grids, factor: float = 1.0) -> Term:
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
class SpotOffsetLoss(GridLoss):
    """`sqrt(summed squared offset error / number of true spots)`, in cells; 0 without a spot.

    Only cells that hold a true spot count. It takes a batch of grids, or one grid.

    Args:
        from_logits: Presence and offsets in `y_pred` are all logits.
        per_sample: Take each grid's root and average, instead of pooling the spots of the batch.

    >>> round(float(kerasx.spot_rmse([[[1, 0, 0], [0, 0, 0]]], [[[1, 0.3, 0.4], [0, 1, 1]]])), 4)
    0.5
    """

    def _terms(self, y_true: Any, y_pred: Any, sample_weight: Any, checks: Checks) -> list[Term]:
        return [self._offset_term(read_grids(self, y_true, y_pred, sample_weight, checks))]


@register
class SpotLoss(GridLoss):
    """A loss of the presence channel, plus `offset_weight` times `SpotOffsetLoss`.

    It takes a batch of grids, or one grid.

    Args:
        presence: `"bce"` for binary cross-entropy, `"dice"` for `DiceLoss`, which scores each grid,
            or `"f1"` for `F1Loss`, which pools the batch.
        offset_weight: The weight of the offsets' error.
        from_logits: Presence and offsets in `y_pred` are all logits.
        per_sample: Pool neither the offsets nor `"f1"` over the batch.

    >>> round(float(kerasx.spot_loss([[[1, 0, 0]]], [[[0.5, 0.3, 0.4]]])), 4)
    1.6931
    """

    presence: str = option("bce", parser=parsers.one_of("bce", "dice", "f1"), kw_only=False)
    offset_weight: float = option(2.0, parser=parsers.non_negative, kw_only=False)

    def _terms(self, y_true: Any, y_pred: Any, sample_weight: Any, checks: Checks) -> list[Term]:
        grids = read_grids(self, y_true, y_pred, sample_weight, checks)
        return [self._presence_term(grids), self._offset_term(grids, self.offset_weight)]

    def _presence_term(self, grids: Grids) -> Term:
        valid, by_position, by_sample, _ = grids.weighting
        batch = Batch(
            truth=grids.truth[..., :1],
            prediction=grids.prediction[..., :1],
            classes=1,
            yes_no=True,
            from_logits=self.from_logits,
            weights=GivenWeights(valid, by_position if by_sample is None else None, by_sample),
            dtype=self._sum_dtype,
        )
        if self.presence == "bce":
            sums, _ = softmax_sums(batch, Request(overlap=False, entropy=Entropy()))
            return mean_term(sums, batch.positions, by_sample, by_weight=False)
        overlap = _DICE if self.presence == "dice" else _F1[self.per_sample]
        return overlap._overlap_term(batch, softmax_sums(batch, Request())[0])


# A twin is saved as the name of its class, so each ready one has a class.


@register
class BCESpotLoss(SpotLoss):
    """`SpotLoss` with `presence="bce"`."""

    presence: str = option("bce", parser=parsers.one_of("bce"), kw_only=False)


@register
class DiceSpotLoss(SpotLoss):
    """`SpotLoss` with `presence="dice"`."""

    presence: str = option("dice", parser=parsers.one_of("dice"), kw_only=False)


@register
class F1SpotLoss(SpotLoss):
    """`SpotLoss` with `presence="f1"`."""

    presence: str = option("f1", parser=parsers.one_of("f1"), kw_only=False)


spot_rmse = LossFunction(SpotOffsetLoss, "spot_rmse")
spot_loss = LossFunction(SpotLoss, "spot_loss")
combined_bce_rmse = LossFunction(BCESpotLoss, "combined_bce_rmse")
combined_dice_rmse = LossFunction(DiceSpotLoss, "combined_dice_rmse")
combined_f1_rmse = LossFunction(F1SpotLoss, "combined_f1_rmse")
