"""Cleans a batch of labels with tensor operations, and measures what the checks need."""

import dataclasses
from collections.abc import Callable
from typing import Any

from kerasx.core.arithmetic import count_true, sum_classes
from kerasx.core.checks import Checks
from kerasx.core.convert import cast, dtype_of, keep, merge_axes
from kerasx.core.labels.batch import Batch
from kerasx.core.labels.extremes import Extremes, check_extremes
from kerasx.core.labels.ids import clean_ids, comparable, is_labelled
from kerasx.core.weights import GivenWeights, Weighting, join_weights
from kerasx.runtime import Tensor, execution, ops


@dataclasses.dataclass(frozen=True)
class Labels:
    """A batch as (samples, positions, classes). Class ids are (samples, positions).

    Truth and prediction are finite wherever they do not count.
    """

    truth: Tensor
    prediction: Tensor
    classes: int  # 1 for binary input
    yes_no: bool  # binary or multi-label, as against mutually exclusive classes
    from_logits: bool
    valid: Tensor | None  # (samples, positions, 1 or classes); None if all are
    weights: Tensor | None  # as `valid`, and 0 where that is false
    sample_weights: Tensor | None  # (samples,)
    position_shape: tuple[Any, ...]

    @property
    def has_ids(self) -> bool:
        return len(self.truth.shape) == 2

    @property
    def position_weights(self) -> Tensor | None:
        """`weights` as (samples, positions), for mutually exclusive classes."""
        return None if self.weights is None else self.weights[..., 0]

    def as_batch(self) -> Batch:
        """Converts back to a kernel's input, which needs no further check and keeps no mask."""
        return Batch(
            truth=self.truth[..., None] if self.has_ids else self.truth,
            prediction=self.prediction,
            classes=self.classes,
            yes_no=self.yes_no,
            from_logits=self.from_logits,
            weights=GivenWeights(by_position=self.weights),
            dtype=dtype_of(self.prediction),
        )

    def unflatten(self, x: Tensor) -> Tensor:
        """Gives a tensor of (samples, positions, ...) its position axes back."""
        if len(self.position_shape) < 2:
            return x
        return ops.reshape(x, (ops.shape(x)[0], *self.position_shape, *x.shape[2:]))

    def _reshaped(self, reshape: Callable[[Tensor], Tensor]) -> "Labels":
        tensors = {
            name: getattr(self, name) for name in ("truth", "prediction", "valid", "weights")
        }
        return dataclasses.replace(
            self, **{k: reshape(x) for k, x in tensors.items() if x is not None}
        )

    def pooled(self) -> "Labels":
        """Joins the samples into one, and folds the sample weights into the position weights."""
        weights = self.weights
        if self.sample_weights is not None:
            by_sample = self.sample_weights[:, None, None]
            shape = (*tuple(ops.shape(self.truth))[:2], 1)
            weights = ops.broadcast_to(by_sample, shape) if weights is None else weights * by_sample
        joined = dataclasses.replace(self, weights=weights, sample_weights=None, position_shape=())
        return joined._reshaped(lambda x: merge_axes(x, 0, 2)[None])


def checked_scores(batch: Batch, checks: Checks) -> Labels:
    labels, extremes = clean_batch(batch)
    check_extremes(extremes, batch, checks)
    return dataclasses.replace(labels, prediction=checks.enforce(labels.prediction))


def clean_batch(batch: Batch) -> tuple[Labels, Extremes]:
    """Flattens and casts the labels, and zeroes whatever does not count."""
    truth, weighting, extremes = clean_truth(batch)
    scores = keep(cast(batch.prediction, batch.dtype), weighting.active)
    bounds = ops.bounds(scores)
    are_checked = batch.measure and not batch.from_logits
    extremes = extremes._replace(
        prediction=bounds,
        probabilities=bounds if are_checked else None,
        predicted_rows=ops.bounds(sum_classes(scores)) if batch.rows_sum_to_one else None,
    )
    return flat_labels(batch, truth, scores, weighting), extremes


def flat_labels(batch: Batch, truth: Tensor, prediction: Tensor, weighting: Weighting) -> Labels:
    """Flattens the position axes. `truth` has no channel axis if it holds class ids."""
    stop = len(batch.prediction.shape) - 1

    def flat(x: Tensor | None) -> Tensor:
        return None if x is None else merge_axes(x, 1, stop)

    return Labels(
        truth=flat(truth),
        prediction=flat(prediction),
        classes=batch.classes,
        yes_no=batch.yes_no,
        from_logits=batch.from_logits,
        valid=flat(weighting.valid),
        weights=flat(weighting.by_position),
        sample_weights=weighting.by_sample,
        position_shape=batch.position_shape,
    )


def clean_truth(batch: Batch) -> tuple[Tensor, Weighting, Extremes]:
    """The truth, as ids without a channel axis or as floats, and which positions count."""
    truth, ignored, measure = batch.truth, batch.ignored, batch.measure
    if batch.has_ids:
        labelled = is_labelled(comparable(truth), ignored) if ignored else None
    elif batch.yes_no:
        truth = cast(truth, batch.dtype)
        labelled = is_labelled(truth, ignored)
    else:
        truth, labelled = _drop_ignored_channels(cast(truth, batch.dtype), ignored)
    weighting, weights = join_weights(batch.weights, labelled, truth, batch.dtype, measure=measure)
    if batch.has_ids:
        ids, id_extremes = clean_ids(truth, batch.classes, weighting.active, measure=measure)
        return ids[..., 0], weighting, Extremes(weights=weights, true_ids=id_extremes)
    truth = keep(truth, weighting.active)
    if not measure:
        return truth, weighting, Extremes()
    rows = None if batch.yes_no else ops.bounds(ops.sum(truth, axis=-1))
    extremes = Extremes(weights=weights, memberships=ops.bounds(truth), true_rows=rows)
    if execution.is_fused():
        # Here a failed check cannot raise, and the zero gradient that follows must not meet NaN.
        truth = keep(truth, abs(truth) <= 2)
    return truth, weighting, extremes


def _drop_ignored_channels(truth: Tensor, ignored: tuple[int, ...]) -> tuple[Tensor, Tensor | None]:
    """One-hot rows without the ignored classes, and which rows still hold something."""
    if not ignored:
        return truth, None
    classes = truth.shape[-1]
    channels = tuple(class_id for class_id in ignored if 0 <= class_id < classes)
    truth = keep(truth, is_labelled(ops.arange(classes, dtype="int32"), channels))
    return truth, ops.any(truth != 0, axis=-1, keepdims=True)


def count_valid(labels: Labels) -> Tensor | None:
    """Counts each sample's valid positions, as (samples, 1 or classes). None if all are valid."""
    if labels.valid is None:
        return None
    return cast(count_true(labels.valid), dtype_of(labels.weights))
