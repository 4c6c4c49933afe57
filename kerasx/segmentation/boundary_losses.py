"""Losses that weigh each position by its distance from a boundary."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from kerasx.classification.class_maps import as_channels, as_probabilities
from kerasx.core import parsers
from kerasx.core.arithmetic import constant, power, ratio, sum_positions
from kerasx.core.checks import Checks
from kerasx.core.convert import cast, keep
from kerasx.core.labels.cleaning import read_scores
from kerasx.core.labels.selection import ClassOptions
from kerasx.core.loss import Loss, LossFunction, Term
from kerasx.core.options import option, register
from kerasx.core.weights import has_valid_position
from kerasx.runtime import Tensor, ops
from kerasx.segmentation.distance_maps import distance_across, signed_distances
from kerasx.segmentation.spacing import spacing_option, spacing_per_axis, spatial_rank


class _Grid(NamedTuple):
    valid: Tensor | None
    axes: Sequence[int]
    spacing: Sequence[float]


class DistanceLoss(ClassOptions, Loss):
    """The mean of a cost per position and scored class. A subclass is one formula."""

    spacing: Any = option(None, parser=spacing_option)

    def _formula(self, truth: Tensor, probability: Tensor, grid: _Grid) -> Tensor:
        raise NotImplementedError

    def _terms(self, y_true: Any, y_pred: Any, sample_weight: Any, checks: Checks) -> list[Term]:
        labels = read_scores(self, y_true, y_pred, sample_weight, checks)
        rank, selection = spatial_rank(labels.position_shape, checks), self._select(labels.classes)
        scored = as_channels(as_probabilities(labels), selection)
        weights = ops.ones_like(scored.truth[..., :1]) if scored.weights is None else scored.weights
        truth, probability, weights = map(
            labels.unflatten, (scored.truth, scored.prediction, weights)
        )
        valid = None if labels.weights is None else weights > 0
        grid = _Grid(valid, range(1, rank + 1), spacing_per_axis(self.spacing, rank, checks))
        totals = sum_positions(weights)
        by_class = ratio(sum_positions(self._formula(truth, probability, grid), weights), totals)
        shares = keep(constant(selection.weights, by_class), totals > 0)
        losses = ratio(ops.sum(by_class * shares, -1), ops.sum(shares, -1))
        return [Term(losses, has_valid_position(labels.valid, losses), labels.sample_weights)]


@register
class BoundaryLoss(DistanceLoss):
    """The mean of each probability times the true class's `signed_distance_map`.

    It takes ordinary labels, hardened at 0.5, and makes the maps itself. It can be negative, and
    is meant to be added to a region loss. An absent class, or one that fills the image, adds 0.

    Args:
        spacing: A pixel's size: one number, or one per spatial axis.

    >>> round(float(kerasx.boundary_loss([[0, 0, 1, 1]], [[1, 0, 1, 1]], channel_axis=None)), 4)
    0.25

    Kervadec et al., "Boundary loss for highly unbalanced segmentation", 2019.
    """

    def _formula(self, truth: Tensor, probability: Tensor, grid: _Grid) -> Tensor:
        return probability * cast(signed_distances(truth > 0.5, *grid), self._sum_dtype)


@register
class HausdorffLoss(DistanceLoss):
    """The mean of `(p - y_true) ** 2 * (d_true ** alpha + d_pred ** alpha)`.

    Each `d` is the distance to the nearest pixel across the boundary of that mask, hardened at
    0.5, and 0 if the mask is empty or full. No gradient passes through the distances.

    Args:
        alpha: How much more a distant error costs.
        spacing: A pixel's size: one number, or one per spatial axis.

    >>> float(kerasx.hausdorff_loss([[0, 0, 1, 1]], [[0, 1, 1, 1]], channel_axis=None))
    0.5

    Karimi and Salcudean, "Reducing the Hausdorff distance in medical image segmentation", 2019.
    """

    alpha: float = option(2.0, parser=parsers.positive)

    def _formula(self, truth: Tensor, probability: Tensor, grid: _Grid) -> Tensor:
        true, predicted = (
            power(distance_across(x > 0.5, *grid), self.alpha) for x in (truth, probability)
        )
        return ops.square(probability - truth) * cast(true + predicted, self._sum_dtype)


boundary_loss = LossFunction(BoundaryLoss, "boundary_loss")
hausdorff_loss = LossFunction(HausdorffLoss, "hausdorff_loss")
