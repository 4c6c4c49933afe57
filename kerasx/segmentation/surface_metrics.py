"""Metrics of the distances between the edges of true and predicted masks."""

import math
from typing import Any, Self

import numpy as np

from kerasx.classification.averaging import select_classes
from kerasx.classification.classwise_metric import ClasswiseMetric
from kerasx.core import parsers
from kerasx.core.arithmetic import constant, ratio
from kerasx.core.checks import Checks, warn_of_ambiguity
from kerasx.core.convert import both, cast, keep, shape_text, sizes_agree, to_tensor
from kerasx.core.function_forms import as_function
from kerasx.core.labels.cleaning import Labels
from kerasx.core.labels.decisions import DecisionOptions, read_decisions
from kerasx.core.labels.selection import Selection
from kerasx.core.metric import Statistics, ignore_empty_option
from kerasx.core.options import option, register
from kerasx.core.weights import has_valid_position
from kerasx.runtime import Tensor, ops
from kerasx.segmentation.spacing import spacing_option, spacing_per_axis, spatial_rank
from kerasx.segmentation.surface_summary import Summary, SummaryOptions, summarise


def _only_true(value: Any) -> bool:
    if not parsers.flag(value):
        raise ValueError("True, since the surfaces of different samples cannot be pooled")
    return True


def _rank(x: Any) -> int:
    return len(x.shape) if hasattr(x, "shape") else np.asarray(x, object).ndim


class SurfaceMetric(ClasswiseMetric, DecisionOptions):
    """A score per sample and class, from a summary of its distances. A subclass is one formula."""

    spacing: Any = spacing_option(
        doc="A pixel's size: one number, or one per spatial axis. The function also takes one per "
        "sample, as `(batch, axes)`."
    )
    average: str | None = option(
        "macro",
        doc='`"macro"` is the mean over each sample\'s classes. None reports each class.',
        parser=parsers.one_of("macro", None),
    )
    per_sample: bool = option(
        True,
        doc="Always True, since the surfaces of different samples cannot be pooled.",
        parser=_only_true,
    )

    ignore_empty: bool = ignore_empty_option()

    # The score when every class of every sample is empty in both truth and prediction.
    _score_if_all_empty = 0.0
    _scores_background = False
    _spacing_by_sample = None

    def _summary_options(self, selection: Selection, channels: int) -> SummaryOptions:
        return SummaryOptions()

    def _formula(self, summary: Summary) -> Tensor:
        raise NotImplementedError

    def _score_if_missed(self, diagonal: Tensor) -> Tensor:
        raise NotImplementedError

    @classmethod
    def _for_function(cls, options: dict[str, Any]) -> Self:
        spacing: Any = options.get("spacing")
        if _rank(spacing) < 2:
            return cls(**options)
        metric = cls(**{name: x for name, x in options.items() if name != "spacing"})
        metric._spacing_by_sample = to_tensor(spacing, "spacing", Checks(metric._owner))
        return metric

    def _read_spacing(self, labels: Labels, checks: Checks) -> Tensor:
        rank, given = spatial_rank(labels.position_shape, checks), self._spacing_by_sample
        if rank == 1 and self.channel_axis is not None:
            raise checks.error(
                "y_pred has one spatial axis, or is one image without a batch axis. Pass "
                "mask[None] for one sample, or channel_axis=None if there is no channel axis."
            )
        if given is None:
            spacing = constant(
                spacing_per_axis(self.spacing, rank, checks), labels.truth, "float32"
            )
            return ops.broadcast_to(spacing, (ops.shape(labels.truth)[0], rank))
        if not sizes_agree(given.shape, (labels.truth.shape[0], rank)):
            raise checks.error(
                f"spacing has shape {shape_text(given)}, but one per sample and spatial axis has "
                f"{(labels.truth.shape[0], rank)}."
            )
        bounds = ops.bounds(spacing := cast(given, "float32"))
        message = "spacing holds {}, but must be finite and above 0."
        checks.require(bounds.finite & (bounds.low > 0), message, bounds.low)
        return spacing

    def _warn_of_one_volume(self, labels: Labels, y_pred: Any, checks: Checks) -> None:
        names_axes = isinstance(self.spacing, tuple) or self._spacing_by_sample is not None
        if len(labels.position_shape) == 2 and not names_axes and _rank(y_pred) == 3:
            warn_of_ambiguity(
                checks.owner,
                "y_pred has three axes, and is read as a batch of images. For one volume, pass "
                "volume[None]. For images, pass a spacing per axis, such as spacing=(1, 1), or "
                "add a channel axis.",
            )

    def _table(
        self, y_true: Any, y_pred: Any, sample_weight: Any, checks: Checks
    ) -> tuple[Tensor, Tensor, int]:
        """Returns the scores, the sample weights and the number of channels.

        The scores are (samples, scored classes), and NaN where a class has none.
        """
        labels = read_decisions(self, y_true, y_pred, sample_weight, checks)
        self._scored_names(labels.classes)  # Bad options raise now, not in `result`.
        if checks.enabled and sample_weight is not None and labels.weights is not None:
            checks.require(
                ops.all((labels.weights == 0) | (labels.weights == 1)),
                "sample_weight holds weights per position other than 0 and 1, but an edge is "
                "either there or not. Pass a mask, or one weight per sample.",
            )
        spacing = checks.enforce(self._read_spacing(labels, checks))
        self._warn_of_one_volume(labels, y_pred, checks)
        selection = self._select(labels.classes)
        summary = summarise(
            labels, selection, spacing, self._summary_options(selection, labels.classes)
        )
        extent = spacing * ops.stack([ops.cast(n, "float32") for n in labels.position_shape])
        missed = self._score_if_missed(ops.sqrt(ops.sum(extent * extent, -1, keepdims=True)))
        in_truth, in_prediction = summary.true_edges > 0, summary.pred_edges > 0
        table = ops.where(in_truth & in_prediction, self._formula(summary), missed)
        empty = math.nan if self.empty_score is None else self.empty_score
        table = cast(ops.where(in_truth | in_prediction, table, empty), self._sum_dtype)
        counted = None if labels.weights is None else labels.weights > 0
        scored = in_truth if self.ignore_empty else None
        if counted is not None:
            labelled = ops.any(counted, axis=1)
            by_class = labelled if labelled.shape[-1] == 1 else select_classes(labelled, selection)
            scored = both(scored, by_class)
        if scored is not None:
            table = ops.where(scored, table, math.nan)
        weights = has_valid_position(scored, table[:, 0])
        if labels.sample_weights is not None:
            weights = weights * labels.sample_weights
        return table, weights, labels.classes

    def measure(self, y_true: Any, y_pred: Any, sample_weight: Any, checks: Checks) -> Statistics:
        values, weights, channels = self._table(y_true, y_pred, sample_weight, checks)
        if self.average:
            shares = keep(constant(self._select(channels).weights, values), ~ops.isnan(values))
            total = ops.sum(keep(values, shares > 0) * shares, -1)
            values = ratio(total, ops.sum(shares, -1), math.nan)
        return self._sum_samples(values, weights, channels)

    def score(self, totals: Statistics) -> Tensor:
        nothing = self._score_if_all_empty if self.average else math.nan
        return ratio(totals["scores"], totals["scored"], nothing)

    def _score_batch(self, y_true: Any, y_pred: Any, sample_weight: Any) -> Tensor:
        if self.average:
            return super()._score_batch(y_true, y_pred, sample_weight)
        checks = Checks(self._owner, self.check_values)
        table, weights, _ = self._table(y_true, y_pred, sample_weight, checks)
        return checks.mark(ops.where(weights[:, None] > 0, table, math.nan))


class SurfaceDistance(SurfaceMetric):
    """A distance, in the units of `spacing`."""

    missing_distance: float | None = option(
        None,
        doc="The score of an object that is missed or invented. By default, the image's diagonal.",
        parser=parsers.optional(parsers.non_negative),
    )

    direction = "down"

    def _score_if_missed(self, diagonal: Tensor) -> Tensor:
        return diagonal if self.missing_distance is None else self.missing_distance


@register
class HausdorffDistance(SurfaceDistance):
    """The greatest distance from an edge pixel of either mask to the other's edge, or a percentile.

    Each sample and class is scored alone. Of mutually exclusive classes, class 0 is left out
    unless `target_class_ids` names it.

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
        parser=parsers.optional(
            parsers.number("above 1 and at most 100, as 95 for HD95", lambda x: 1 < x <= 100)
        ),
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

    It counts pixels, as MONAI does by default, and does not weigh them by surface area. A missed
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
