"""Turns labels and scores into hard decisions, by threshold or argmax, for metrics and plots."""

import dataclasses
import math
from typing import Any, Self, TypeAlias

from kerasx.backend import Bounds, Tensor, ops
from kerasx.base import limits, parsers
from kerasx.base.arithmetic import constant
from kerasx.base.options import option
from kerasx.base.tensors import both, cast, dtype_of, flatten_positions, is_float
from kerasx.checks import Checks
from kerasx.inputs.batch import (
    Batch,
    Extremes,
    Labels,
    check_extremes,
    clean_batch,
    clean_ids,
    clean_truth,
    flat_labels,
    is_class,
)
from kerasx.inputs.labels import (
    DenseLabels,
    LabelOptions,
    as_batch,
    as_dense,
    label_layout,
    review_scores,
)
from kerasx.inputs.ranks import rank_classes
from kerasx.inputs.reader import Layout, Shape, read_pair
from kerasx.inputs.regions import as_regions

# The score above which a yes/no channel means yes: one for all channels, or one for each.
Cutoff: TypeAlias = float | tuple[float, ...]


class DecisionOptions(LabelOptions):
    """The options that say how a prediction becomes a decision. `read_decisions` follows them.

    Examples:
        >>> class MyScore(kerasx.extend.DecisionOptions, kerasx.extend.Metric): ...
        >>> MyScore(threshold=0.3).threshold
        0.3
    """

    threshold: Any = option(
        None,
        doc="A yes/no channel means yes if its probability is above this: one number, or one per "
        "channel. None is 0.5.",
        parser=parsers.optional(parsers.one_or_several(parsers.fraction)),
    )
    top_k: int | None = option(
        None,
        doc="With `multilabel`, the `top_k` highest scores mean yes, in place of a threshold. Of "
        "mutually exclusive classes, the true one counts as predicted if it is among them.",
        parser=parsers.optional(parsers.integer(1)),
    )
    sparse_y_pred: bool = option(
        False,
        doc="`y_pred` holds class ids, and not scores. It needs `num_classes`.",
        parser=parsers.flag,
    )
    num_classes: int | None = option(
        None,
        doc="The number of classes. By default, that of the channels of `y_pred`.",
        parser=parsers.optional(parsers.integer(1, limits.CLASSES)),
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.sparse_y_pred and (self.num_classes or 0) < 2:
            raise ValueError(
                f"{self._owner}: sparse_y_pred=True needs num_classes, of at least 2; got "
                f"{self.num_classes}."
            )
        if self.top_k and (self.sparse_y_pred or self.regions or self.threshold not in (None, 0.5)):
            raise ValueError(
                f"{self._owner}: top_k decides by the rank of the scores, so sparse_y_pred, "
                "regions and threshold do not apply."
            )
        if self.sparse_y_pred and (self.from_logits or self.multilabel):
            raise ValueError(
                f"{self._owner}: sparse_y_pred=True means that y_pred holds one class id per "
                "position, so neither from_logits nor multilabel can be set."
            )

    def _takes_any_scores(self, yes_no: bool) -> bool:
        return bool(self.top_k) or not yes_no

    def get_config(self) -> dict[str, Any]:
        """A threshold of 0.5 is saved as None, which decides alike."""
        threshold = None if self.threshold == 0.5 else self.threshold
        return {**super().get_config(), "threshold": threshold}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        # Earlier releases saved 0.5 for mutually exclusive classes too.
        return super().from_config(
            {k: x for k, x in config.items() if (k, x) != ("threshold", 0.5)}
        )


def read_batch_and_cutoff(
    options: DecisionOptions, y_true: Any, y_pred: Any, sample_weight: Any, checks: Checks
) -> tuple[Batch, Cutoff]:
    """The batch, and the cut-off above which a yes/no score, logit or not, means yes."""
    pair = read_pair(options, _layout, y_true, y_pred, sample_weight, checks)
    classes = options.num_classes if options.sparse_y_pred else None
    batch = as_batch(options, pair, classes or pair.prediction.shape[-1], checks)
    if not options.sparse_y_pred:
        review_scores(options, y_pred, batch, checks)
    if options.top_k:
        batch = _with_top_k_decided(batch, options.top_k)
    if options.regions:
        batch = as_regions(batch, options, checks, decides=True)
    return batch, cutoff_for(options.threshold, batch.classes, batch.from_logits, checks)


def cutoff_for(threshold: Any, channels: int, from_logits: bool, checks: Checks) -> Cutoff:
    """A threshold on probabilities, or one per channel, in the units of the scores."""
    threshold = 0.5 if threshold is None else threshold
    if not isinstance(threshold, tuple):
        return _logit(threshold) if from_logits else float(threshold)
    if len(threshold) != channels:
        raise checks.error(
            f"threshold has {len(threshold)} values, but there are {channels} channels. Give one "
            "number, or one for each channel, scored or not."
        )
    return tuple(map(_logit, threshold)) if from_logits else threshold


def is_above(scores: Tensor, cutoff: Cutoff) -> Tensor:
    return scores > (constant(cutoff, scores) if isinstance(cutoff, tuple) else cutoff)


def read_decided(
    options: DecisionOptions, y_true: Any, y_pred: Any, sample_weight: Any, checks: Checks
) -> Labels:
    """Checked decisions, for objects that need each position's and not only their counts."""
    return checked_decisions(
        *read_batch_and_cutoff(options, y_true, y_pred, sample_weight, checks), checks
    )


def checked_decisions(batch: Batch, cutoff: Cutoff, checks: Checks) -> Labels:
    labels, extremes = decide(batch, cutoff)
    check_extremes(extremes, batch, checks)
    return dataclasses.replace(labels, prediction=checks.enforce(labels.prediction))


def decide(batch: Batch, cutoff: Cutoff) -> tuple[Labels, Extremes]:
    """Flat labels whose truth and prediction are class ids or, if `yes_no`, booleans."""
    if batch.yes_no:
        labels, extremes = clean_batch(batch)
        truth, prediction = labels.truth > 0.5, is_above(labels.prediction, cutoff)
        return dataclasses.replace(labels, truth=truth, prediction=prediction), extremes
    truth, weighting, extremes = clean_truth(batch)
    active = None if weighting.active is None else flatten_positions(weighting.active)
    scores = batch.prediction if batch.predicts_ids else cast(batch.prediction, batch.dtype)
    labels = flat_labels(batch, truth, scores, weighting)
    truth, scores = labels.truth, labels.prediction
    if not batch.has_ids:
        truth, named = true_ids(truth, active, measure=batch.measure)
        extremes = extremes._replace(rows_name_a_class=named)
    if batch.predicts_ids:
        finite = ops.isfinite(scores[..., 0]) if is_float(scores) else None
        counted = both(None if active is None else active[..., 0], finite)
        prediction, found = clean_ids(scores[..., 0], batch.classes, counted, measure=batch.measure)
        extremes = extremes._replace(predicted_ids=found)
    else:
        prediction, finite = ops.top_class(scores)
    if finite is not None:
        worst = ops.where(_all_active(finite, active), 0.0, math.inf)
        extremes = extremes._replace(prediction=Bounds(worst, worst))
    return dataclasses.replace(labels, truth=truth, prediction=prediction), extremes


def _layout(options: DecisionOptions, true_shape: Shape, shape: Shape) -> Layout:
    of_ids = options.num_classes if options.sparse_y_pred else None
    layout = label_layout(options, true_shape, shape, of_ids)
    classes, error = of_ids or layout.prediction[-1], Checks(options._owner).error
    binary = classes == 1 and not options.multilabel
    if options.num_classes not in (None, classes, 2 if binary else None):
        raise error(
            f"num_classes is {options.num_classes}, but y_pred has {classes} channels. If y_pred "
            "holds class ids, pass sparse_y_pred=True."
        )
    if options.top_k and (options.top_k > classes or binary):
        raise error(f"top_k is {options.top_k}, but y_pred has {classes} channels.")
    if options.threshold is not None and classes > 1 and not options.multilabel:
        raise error(
            f"threshold={options.threshold} has no effect on {classes} mutually exclusive classes, "
            "of which the highest wins. Pass multilabel=True, or leave threshold out."
        )
    return layout


def _logit(probability: float) -> float:
    if probability in (0, 1):
        return math.inf if probability else -math.inf
    return math.log(probability / (1 - probability))


def _all_active(holds: Tensor, active: Tensor | None) -> Tensor:
    return ops.all(holds if active is None else holds | ~active[..., 0])


def true_ids(rows: Tensor, active: Tensor | None, *, measure: bool) -> tuple[Tensor, Tensor | None]:
    """The class of each one-hot or soft row and, with `measure`, whether every row has one."""
    ids, _ = ops.top_class(rows)
    return ids, _all_active(ops.pick(rows, ids) > 0, active) if measure else None


def _with_top_k_decided(batch: Batch, k: int) -> Batch:
    """The prediction becomes 0 and 1, or class ids. NaN and plus infinity show in it."""
    scores = ops.stop_gradient(cast(batch.prediction, batch.dtype))
    if batch.yes_no:
        is_score = scores < math.inf
        chosen = _among_highest(ops.where(is_score, scores, -math.inf), k)
        decisions = ops.where(is_score, cast(chosen, batch.dtype), scores)
        return batch._replace(prediction=decisions, from_logits=False)
    truth, weighting, _ = clean_truth(batch._replace(measure=False))
    labels = flat_labels(batch, truth, scores, weighting)
    truth = labels.truth if batch.has_ids else ops.top_class(labels.truth)[0]
    is_hit, highest, is_finite = rank_classes(truth, labels.prediction, k)
    ids = ops.where(is_hit, cast(truth, dtype_of(highest)), highest)
    ids = ops.where(is_finite, cast(ids, batch.dtype), math.nan)
    ids = ops.reshape(ids, (*tuple(ops.shape(scores))[:-1], 1))
    return batch._replace(prediction=ids, from_logits=False)


def _among_highest(scores: Tensor, k: int) -> Tensor:
    """True at `k` channels of each position. Of equal scores, the first ones win."""
    last = ops.top_k(scores, k)[0][..., -1:]
    above, tied = scores > last, scores == last
    room = k - ops.sum(cast(above, "int32"), -1, keepdims=True)
    return above | (tied & (ops.cumsum(cast(tied, "int32"), axis=-1) <= room))


def read_decisions(
    options: DecisionOptions, y_true: Any, y_pred: Any, sample_weight: Any, checks: Checks
) -> DenseLabels:
    """Like `read_labels`, but `truth` and `probabilities` hold only 0 and 1.

    Args:
        options: The metric itself, which derives from `DecisionOptions`.
        y_true: As for `read_labels`.
        y_pred: Likewise, or class ids with `sparse_y_pred`.
        sample_weight: Likewise.
        checks: The checks of this call.

    Returns:
        `DenseLabels`, of shape `(batch, ..., channels)`.

    Examples:
        >>> options, checks = kerasx.extend.DecisionOptions(), kerasx.extend.Checks("example")
        >>> labels = kerasx.extend.read_decisions(options, [[1]], [[[0.7, 0.3]]], None, checks)
        >>> keras.ops.convert_to_numpy(labels.probabilities).tolist()
        [[[1.0, 0.0]]]
    """
    if not isinstance(options, DecisionOptions):
        raise TypeError(
            f"{checks.owner}: read_decisions needs a class that derives from DecisionOptions."
        )
    labels = read_decided(options, y_true, y_pred, sample_weight, checks)
    truth, prediction = (
        cast(x if labels.yes_no else is_class(x, labels.classes), options._sum_dtype)
        for x in (labels.truth, labels.prediction)
    )
    return as_dense(labels, truth, prediction)
