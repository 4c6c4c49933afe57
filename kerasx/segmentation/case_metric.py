"""The base of metrics that score each sample's masks as shapes, in physical units."""

import math
from typing import Any, NamedTuple, Self

import numpy as np

from kerasx.backend import Tensor, ops, private
from kerasx.base import parsers
from kerasx.base.arithmetic import constant, ratio
from kerasx.base.metric import Statistics, ignore_empty_option
from kerasx.base.options import option
from kerasx.base.tensors import both, cast, keep, shape_text, sizes_agree, to_tensor
from kerasx.checks import Checks
from kerasx.classwise.averaging import select_classes
from kerasx.classwise.metric import ClasswiseMetric
from kerasx.inputs.batch import Labels
from kerasx.inputs.decisions import DecisionOptions, read_decided
from kerasx.inputs.weights import has_valid_position
from kerasx.segmentation.host_masks import Masks
from kerasx.segmentation.spacing import spacing_option, spacing_per_axis, spatial_rank


def _rank(x: Any) -> int:
    return len(x.shape) if hasattr(x, "shape") else np.asarray(x, object).ndim


class ClassScores(NamedTuple):
    """Each is (samples, scored classes). A score means nothing if the class is in neither mask."""

    scores: Tensor
    in_truth: Tensor
    in_prediction: Tensor


class CaseMetric(ClasswiseMetric, DecisionOptions):
    """A score per sample and class. A subclass defines `_class_scores`."""

    spacing: Any = spacing_option(
        doc="A pixel's size: one number, or one per spatial axis. The function also takes one per "
        "sample, as `(batch, axes)`."
    )
    average: str | None = option(
        "macro",
        doc='`"macro"` is the mean over each sample\'s classes. None reports each class.',
        parser=parsers.one_of("macro", None),
    )

    ignore_empty: bool = ignore_empty_option()

    # The score when every class of every sample is empty in both truth and prediction.
    _score_if_all_empty = 0.0
    _scores_background = False
    _dropped_options = ("per_sample",)
    _spacing_by_sample = None
    # `score_cases` passes a case flat and padded, and puts its shape here.
    _case_shape = None

    def _class_scores(self, masks: Masks, checks: Checks) -> ClassScores:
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
        rank = spatial_rank(self._case_shape or labels.position_shape, checks)
        given = self._spacing_by_sample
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

    def _refuse_one_volume(self, labels: Labels, y_pred: Any, checks: Checks) -> None:
        names_axes = isinstance(self.spacing, tuple) or self._spacing_by_sample is not None
        is_open = len(labels.position_shape) == 2 and not names_axes and _rank(y_pred) == 3
        if is_open and not private.is_in_model():
            raise checks.error(
                "y_pred has three axes, so it may be images or a volume. For one volume, pass "
                "volume[None]. For images, pass a spacing per axis, such as spacing=(1, 1), or "
                "add a channel axis."
            )

    def _table(
        self, y_true: Any, y_pred: Any, sample_weight: Any, checks: Checks
    ) -> tuple[Tensor, Tensor, int]:
        """Returns the scores, the sample weights and the number of channels.

        The scores are (samples, scored classes), and NaN where a class has none.
        """
        labels = read_decided(self, y_true, y_pred, sample_weight, checks)
        self._scored_names(labels.classes)  # Bad options raise now, not in `result`.
        if checks.enabled and sample_weight is not None and labels.weights is not None:
            checks.require(
                ops.all((labels.weights == 0) | (labels.weights == 1)),
                "sample_weight holds weights per position other than 0 and 1, but an edge is "
                "either there or not. Pass a mask, or one weight per sample.",
            )
        spacing = checks.enforce(self._read_spacing(labels, checks))
        self._refuse_one_volume(labels, y_pred, checks)
        selection = self._select(labels.classes)
        masks = Masks(labels, selection, spacing, self._case_shape)
        table, in_truth, in_prediction = self._class_scores(masks, checks)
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
