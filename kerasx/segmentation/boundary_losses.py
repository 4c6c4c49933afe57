"""Losses that weigh each position by its distance from a boundary."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from kerasx.backend import Tensor, ops
from kerasx.base import limits, parsers
from kerasx.base.arithmetic import constant, power, ratio, sum_positions
from kerasx.base.function_forms import as_function
from kerasx.base.loss import Loss, Term
from kerasx.base.options import option, register
from kerasx.base.tensors import cast, keep
from kerasx.checks import Checks
from kerasx.classwise.averaging import ClassOptions
from kerasx.classwise.class_maps import as_channels, as_probabilities
from kerasx.inputs.labels import read_scores
from kerasx.inputs.weights import has_valid_position
from kerasx.segmentation.distance_maps import distance_across, signed_distances
from kerasx.segmentation.spacing import spacing_option, spacing_per_axis, spatial_rank


class _Geometry(NamedTuple):
    """Which positions count, which axes are spatial, and a pixel's size along those."""

    valid: Tensor | None
    axes: Sequence[int]
    spacing: Sequence[float]


class DistanceLoss(ClassOptions, Loss):
    """The mean of a cost per position and scored class. A subclass is one formula."""

    spacing: Any = spacing_option()

    def _formula(self, truth: Tensor, probability: Tensor, geometry: _Geometry) -> Tensor:
        raise NotImplementedError

    def terms(self, y_true: Any, y_pred: Any, sample_weight: Any, checks: Checks) -> list[Term]:
        labels = read_scores(self, y_true, y_pred, sample_weight, checks)
        rank, selection = spatial_rank(labels.position_shape, checks), self._select(labels.classes)
        scored = as_channels(as_probabilities(labels), selection)
        weights = ops.ones_like(scored.truth[..., :1]) if scored.weights is None else scored.weights
        truth, probability, weights = map(
            labels.unflatten, (scored.truth, scored.prediction, weights)
        )
        valid = None if labels.weights is None else weights > 0
        geometry = _Geometry(
            valid, range(1, rank + 1), spacing_per_axis(self.spacing, rank, checks)
        )
        totals = sum_positions(weights)
        by_class = ratio(
            sum_positions(self._formula(truth, probability, geometry), weights), totals
        )
        shares = keep(constant(selection.weights, by_class), totals > 0)
        losses = ratio(ops.sum(by_class * shares, -1), ops.sum(shares, -1))
        return [Term(losses, has_valid_position(scored.valid, losses), labels.sample_weights)]


@register
class BoundaryLoss(DistanceLoss):
    """The mean of each probability times the true class's `signed_distance_map`.

    It takes ordinary labels, thresholded at 0.5, and makes the maps itself. It can be negative, and
    is meant to be added to a region loss. An absent class, or one that fills the image, adds 0.

    Ignored positions are on neither side of a boundary, here and in `HausdorffLoss`.

    Examples:
        >>> round(float(kerasx.boundary_loss([[0, 0, 1, 1]], [[1, 0, 1, 1]], channel_axis=None)), 4)
        0.25

    References:
        Kervadec et al., "Boundary loss for highly unbalanced segmentation", 2019.
    """

    def _formula(self, truth: Tensor, probability: Tensor, geometry: _Geometry) -> Tensor:
        return probability * cast(signed_distances(truth > 0.5, *geometry), self._sum_dtype)


@register
class HausdorffLoss(DistanceLoss):
    """The mean of `(p - y_true) ** 2 * (d_true ** alpha + d_pred ** alpha)`.

    Each `d` is the distance to the nearest pixel across the boundary of that mask, thresholded
    at 0.5, and 0 if the mask is empty or full. No gradient passes through the distances.

    Examples:
        >>> float(kerasx.hausdorff_loss([[0, 0, 1, 1]], [[0, 1, 1, 1]], channel_axis=None))
        0.5

    References:
        Karimi and Salcudean, "Reducing the Hausdorff distance in medical image segmentation", 2019.
    """

    alpha: float = option(
        2.0,
        doc="The exponent of the distances. A higher one makes distant errors cost more.",
        parser=parsers.up_to(limits.EXPONENT, parsers.positive),
    )

    def _formula(self, truth: Tensor, probability: Tensor, geometry: _Geometry) -> Tensor:
        true, predicted = (
            power(distance_across(x > 0.5, *geometry), self.alpha) for x in (truth, probability)
        )
        return ops.square(probability - truth) * cast(true + predicted, self._sum_dtype)


boundary_loss = as_function(BoundaryLoss)
hausdorff_loss = as_function(HausdorffLoss)
