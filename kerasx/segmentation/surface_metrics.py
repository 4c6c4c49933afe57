"""Metrics of the distances between the edges of true and predicted masks."""

from typing import Any

from kerasx.backend import Tensor, ops
from kerasx.base import parsers
from kerasx.base.arithmetic import ratio
from kerasx.base.function_forms import as_function
from kerasx.base.options import option, register
from kerasx.checks import Checks
from kerasx.classwise.averaging import Selection
from kerasx.segmentation.case_metric import CaseMetric, ClassScores
from kerasx.segmentation.host_masks import Masks
from kerasx.segmentation.surface_summary import (
    Summary,
    SummaryOptions,
    percentile_parser,
    summarise,
    surface_option,
)


class SurfaceMetric(CaseMetric):
    """A score from a summary of the distances. A subclass is one formula."""

    surface: str = surface_option("pixels")

    def _summary_options(self, selection: Selection, channels: int) -> SummaryOptions:
        return SummaryOptions()

    def _formula(self, summary: Summary) -> Tensor:
        raise NotImplementedError

    def _score_if_missed(self, diagonal: Tensor) -> Tensor:
        raise NotImplementedError

    def _class_scores(self, masks: Masks, checks: Checks) -> ClassScores:
        options = self._summary_options(masks.selection, masks.labels.classes)
        summary = summarise(masks, options._replace(surface=self.surface), checks)
        extent = masks.spacing * ops.stack([ops.cast(n, "float32") for n in masks.shape])
        missed = self._score_if_missed(ops.sqrt(ops.sum(extent * extent, -1, keepdims=True)))
        in_truth, in_prediction = summary.true_edges > 0, summary.pred_edges > 0
        scores = ops.where(in_truth & in_prediction, self._formula(summary), missed)
        return ClassScores(scores, in_truth, in_prediction)


class SurfaceDistance(SurfaceMetric):
    """A distance, in the units of `spacing`."""

    missing_distance: float | None = option(
        None,
        doc="The score of an object that is missed or invented. By default, the image's diagonal.",
        parser=parsers.optional(parsers.factor),
    )

    direction = "down"

    def _score_if_missed(self, diagonal: Tensor) -> Tensor:
        return diagonal if self.missing_distance is None else self.missing_distance


@register
class HausdorffDistance(SurfaceDistance):
    """The greatest distance from an edge pixel of either mask to the other's edge, or a percentile.

    Each sample and class is scored alone. Of mutually exclusive classes, class 0 is left out
    unless `target_class_ids` names it.

    If no sample has a scored class, a distance is 0 and `SurfaceDice` is 1. Weights per position
    must be 0 or 1.

    In all surface metrics, a face towards ignored or masked positions (void) is no surface, unless
    the void is an outline: up to 7 pixels along an axis, with another label beyond it. A class is
    taken as drawn with outlines if either mask has at least as many faces towards outlines as
    visible ones, or if void hides over 90% of one mask's surface and under 10% of the other's. Then
    all faces towards void count, except at thin cracks within a mask.

    Examples:
        >>> truth, prediction = np.zeros((2, 1, 6, 6, 1))
        >>> truth[0, 1, 1] = prediction[0, 4, 5] = 1
        >>> float(kerasx.hausdorff_distance(truth, prediction, spacing=2))
        10.0

    References:
        Huttenlocher et al., "Comparing images using the Hausdorff distance", 1993.
    """

    percentile: float | None = option(
        None,
        doc="95 for HD95: the larger of the two directions' interpolated percentiles. None takes "
        "the maximum.",
        parser=percentile_parser,
        kw_only=False,
    )
    pooled: bool = option(
        False,
        doc="Take one percentile of both directions together, as MedPy does.",
        parser=parsers.flag,
        kw_only=False,
    )

    def _summary_options(self, selection: Selection, channels: int) -> SummaryOptions:
        return SummaryOptions(self.percentile or 100.0, self.pooled)

    def _formula(self, summary: Summary) -> Tensor:
        return summary.percentile


@register
class AverageSurfaceDistance(SurfaceDistance):
    """The mean distance to the other mask's edge, over the edge pixels of both masks together.

    Each sample and class is scored alone, and class 0 is left out as in `HausdorffDistance`.

    Examples:
        >>> truth, prediction = np.zeros((2, 1, 6, 6, 1))
        >>> truth[0, 1, 1] = prediction[0, 1, 3] = prediction[0, 1, 1] = 1
        >>> round(float(kerasx.average_surface_distance(truth, prediction)), 4)
        0.6667
    """

    def _formula(self, summary: Summary) -> Tensor:
        return ratio(summary.total, summary.true_edges + summary.pred_edges)


@register
class SurfaceDice(SurfaceMetric):
    """The share of both masks' edge pixels that lie within `tolerance` of the other's edge.

    By default it counts pixels, as MONAI does; the paper's definition is `surface="area"`. A missed
    or invented object scores 0. Class 0 is left out as in `HausdorffDistance`.

    Examples:
        >>> truth, prediction = np.zeros((2, 1, 6, 6, 1))
        >>> truth[0, 1, 1] = prediction[0, 1, 4] = prediction[0, 1, 2] = 1
        >>> round(float(kerasx.surface_dice(truth, prediction, tolerance=1)), 4)
        0.6667

    References:
        Nikolov et al., "Clinically applicable segmentation of head and neck anatomy", 2021.
    """

    tolerance: Any = option(
        doc="In the units of `spacing`, inclusive: one number, one per scored class, or one per "
        "class id.",
        parser=parsers.one_or_several(parsers.non_negative),
        kw_only=False,
    )

    direction = "up"
    _score_if_all_empty = 1.0

    def _summary_options(self, selection: Selection, channels: int) -> SummaryOptions:
        if not isinstance(self.tolerance, tuple):
            return SummaryOptions(tolerances=(self.tolerance,))
        return SummaryOptions(
            tolerances=self._per_scored_class("tolerance", self.tolerance, channels)
        )

    def _formula(self, summary: Summary) -> Tensor:
        return ratio(summary.within, summary.true_edges + summary.pred_edges)

    def _score_if_missed(self, diagonal: Tensor) -> Tensor:
        return 0.0


hausdorff_distance = as_function(HausdorffDistance)
average_surface_distance = as_function(AverageSurfaceDistance)
surface_dice = as_function(SurfaceDice)
