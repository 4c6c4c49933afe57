"""A batch of labels: as it came, cleaned for a formula, and the checks of its extremes."""

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

from kerasx.backend import Bounds, Tensor, backend, ops
from kerasx.base.arithmetic import count_true, sum_classes
from kerasx.base.tensors import both, cast, dtype_of, is_float, keep, merge_axes
from kerasx.checks import (
    ROUNDING,
    Checks,
    PassCheck,
    nan_unless_finite,
    require_finite,
    require_within,
)
from kerasx.checks.call import offer, tally
from kerasx.inputs.weights import UNWEIGHTED, GivenWeights, Weighting, check_weights, join_weights

ID_ROUNDING = 1e-3
_FITS_INT32 = ("bool", "int8", "uint8", "int16", "uint16", "int32")
_ALL_ALIKE = Weighting(None, None, None, None)
VOID_REMEDY = "If {} marks unlabelled positions, pass ignore_class={}."
FAINT_TRUTH = PassCheck(
    "the highest value in all of y_true is 1/255, so nothing counts as true. A mask of 0 and 1 "
    "must not be divided by 255."
)


class Batch(NamedTuple):
    """Labels as they came, in their own dtypes, as views of shape (samples, ..., channels).

    No value has been looked at: ids may be out of range, and what does not count may be NaN.
    """

    truth: Tensor  # class ids have one channel
    prediction: Tensor  # likewise
    classes: int  # 1 for binary input
    yes_no: bool  # binary or multi-label, as opposed to mutually exclusive classes
    from_logits: bool
    weights: GivenWeights
    dtype: str  # the dtype of sums
    ignored: tuple[int, ...] = ()
    measure: bool = False  # whether the checks need the extremes of the values
    rows_sum_to_one: bool = False  # whether the checks need the sums of predicted rows too

    @property
    def has_ids(self) -> bool:
        return bool(self.truth.shape[-1] != self.classes)

    @property
    def predicts_ids(self) -> bool:
        return bool(self.prediction.shape[-1] != self.classes)

    @property
    def position_shape(self) -> tuple[Any, ...]:
        return tuple(ops.shape(self.prediction))[1:-1]

    @property
    def positions(self) -> Any:
        """The number of positions in a sample, as a tensor if it is known only at run time."""
        return math.prod(self.position_shape)

    def as_one_sample(self) -> "Batch":
        """Turns a batch without position axes into one sample, with a position per old sample."""
        mask, by_label, by_sample = self.weights
        by_position = by_label if by_sample is None else by_sample[:, None]
        weights = GivenWeights(*(None if x is None else x[None] for x in (mask, by_position)))
        return self._replace(
            truth=self.truth[None], prediction=self.prediction[None], weights=weights
        )


class IdExtremes(NamedTuple):
    """What the checks need to know about class ids."""

    rounded: Bounds
    fractional: Bounds | None  # of the magnitudes of ids that are no whole numbers; else 0


class Extremes(NamedTuple):
    """The extremes of the positions that count. A field is None if no check needs it.

    Other positions may enter as 0.
    """

    prediction: Bounds | None = None  # says only whether it is finite, even with the checks off
    weights: Bounds | None = None
    true_ids: IdExtremes | None = None
    memberships: Bounds | None = None  # of truth that has a channel per class
    true_rows: Bounds | None = None  # of its sums over mutually exclusive classes
    rows_name_a_class: Tensor | None = None  # whether each such row has an entry above 0
    probabilities: Bounds | None = None
    predicted_rows: Bounds | None = None  # of their sums over the classes
    predicted_ids: IdExtremes | None = None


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
    weighting, weights = _ALL_ALIKE, None
    if labelled is not None or batch.weights is not UNWEIGHTED:
        weighting, weights = join_weights(
            batch.weights, labelled, truth, batch.dtype, measure=measure
        )
    if batch.has_ids:
        ids, id_extremes = clean_ids(truth, batch.classes, weighting.active, measure=measure)
        return ids[..., 0], weighting, Extremes(weights=weights, true_ids=id_extremes)
    truth = keep(truth, weighting.active)
    if not measure:
        return truth, weighting, Extremes()
    rows = None if batch.yes_no else ops.bounds(ops.sum(truth, axis=-1))
    extremes = Extremes(weights=weights, memberships=ops.bounds(truth), true_rows=rows)
    if backend.is_fused():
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


def is_class(ids: Tensor, classes: int) -> Tensor:
    """One-hot rows of booleans, made by a comparison that XLA can fuse into its consumer."""
    return ids[..., None] == ops.arange(classes, dtype=dtype_of(ids))


def dense_truth(labels: Labels) -> Tensor:
    if not labels.has_ids:
        return labels.truth
    hits = is_class(labels.truth, labels.classes)
    return cast(hits, dtype_of(labels.prediction))


def dense_probabilities(labels: Labels) -> Tensor:
    if not labels.from_logits:
        return labels.prediction
    return ops.sigmoid(labels.prediction) if labels.yes_no else ops.softmax(labels.prediction, -1)


def count_valid(labels: Labels) -> Tensor | None:
    """Counts each sample's valid positions, as (samples, 1 or classes). None if all are valid."""
    if labels.valid is None:
        return None
    return cast(count_true(labels.valid), dtype_of(labels.weights))


def comparable(ids: Tensor) -> Tensor:
    """Casts ids to a dtype that can hold any class id, and in which a huge one does not wrap."""
    if dtype_of(ids) == "int64":
        return ids
    return cast(ids, backend.id_dtype if dtype_of(ids) in _FITS_INT32 else "float32")


def is_labelled(values: Tensor, ignored: tuple[int, ...]) -> Tensor | None:
    """False where `values` holds an ignored id."""
    labelled = None
    for class_id in ignored:
        if is_float(values):
            labelled = both(labelled, ~(abs(values - class_id) <= ID_ROUNDING))
        else:
            # On torch, Keras's op would compare only 32 bits.
            labelled = both(labelled, values != class_id)
    return labelled


def clean_ids(
    ids: Tensor, classes: int, active: Tensor | None, *, measure: bool
) -> tuple[Tensor, IdExtremes | None]:
    """Rounds and clips ids into range, and zeroes them where not `active`.

    With `measure`, it also returns the extremes from before that, for `check_ids`.
    """
    may_be_fractional, fractional = is_float(ids), None
    ids = keep(comparable(ids), active)
    if may_be_fractional:
        given, ids = ids, ops.round(ids)
        if measure:
            fractional = ops.bounds(keep(abs(given), abs(given - ids) > ID_ROUNDING))
    extremes = IdExtremes(ops.bounds(ids), fractional) if measure else None
    return ops.clip(cast(ids, backend.id_dtype), 0, classes - 1), extremes


def read_ids(
    ids: Tensor, role: str, classes: int, active: Tensor | None, remedy: str, checks: Checks
) -> Tensor:
    """Checked ids. They are in range even after a failed check, and 0 where not `active`."""
    ids, extremes = clean_ids(ids, classes, active, measure=checks.enabled)
    check_ids(extremes, role, classes, remedy, checks)
    return ids


def check_extremes(extremes: Extremes, batch: Batch, checks: Checks) -> None:
    """Adds every check of the batch's values to `checks`, which has yet to enforce them."""
    if extremes.prediction is not None:
        nan_unless_finite(checks, extremes.prediction, are_logits=batch.from_logits)
    if extremes.weights is not None:
        check_weights(extremes.weights, checks)
    check_ids(extremes.true_ids, "y_true", batch.classes, VOID_REMEDY, checks)
    if extremes.memberships is not None:
        _check_memberships(extremes.memberships, batch.yes_no, checks)
    # An argmax finds the class of a row of any size.
    highest = extremes.memberships if batch.yes_no else extremes.true_rows
    if highest is not None and extremes.rows_name_a_class is None:
        tally(checks, FAINT_TRUTH, functools.partial(_signs_of_faint_truth, highest.high))
    if extremes.true_rows is not None:
        require_within(
            checks,
            extremes.true_rows,
            -math.inf,
            1 + ROUNDING,
            "a row of y_true sums to {}, but the classes are taken to exclude each other. Pass "
            "multilabel=True if they do not, channel_axis=1 or channel_axis=-1 if the channels "
            "come first or last, or channel_axis=None if there is no channel axis.",
        )
    if extremes.rows_name_a_class is not None:
        require_named_classes(extremes.rows_name_a_class, checks)
    if extremes.probabilities is not None:
        _check_probabilities(extremes.probabilities, checks)
    if extremes.predicted_rows is not None:
        require_within(
            checks,
            extremes.predicted_rows,
            -math.inf,
            1 + 5 * ROUNDING,
            "a row of y_pred sums to {}, but the probabilities of mutually exclusive classes sum "
            "to 1. End the model in a softmax over the channel axis, or pass multilabel=True.",
        )
    remedy = "Raise num_classes, or drop sparse_y_pred if y_pred holds scores."
    check_ids(extremes.predicted_ids, "y_pred", batch.classes, remedy, checks)


def _signs_of_faint_truth(highest: Tensor) -> tuple[Tensor, Tensor]:
    excess = highest * 255 - 1
    return abs(excess) <= ROUNDING, excess > ROUNDING


def check_ids(
    extremes: IdExtremes | None, role: str, classes: int, remedy: str, checks: Checks
) -> None:
    if extremes is None:
        return
    if extremes.fractional is not None:
        require_within(
            checks,
            extremes.fractional,
            -math.inf,
            0,
            f"{role} holds {{}}, but class ids are whole numbers. Resize masks by nearest "
            "neighbour, or use kerasx.one_hot before mixing or interpolating them.",
        )
    bounds = require_finite(checks, extremes.rounded, role)
    fault = f"{role} holds {{}}, but the {classes} classes have ids 0..{classes - 1}."
    require_within(checks, bounds, 0, classes, f"{fault} {remedy}")
    # One past the last id is more often a class than a mark, as with one to five stars.
    require_within(
        checks, bounds, 0, classes - 1, f"{fault} If they count from 1, subtract 1. {remedy}"
    )


def require_named_classes(rows_name_a_class: Tensor, checks: Checks) -> None:
    checks.require(
        rows_name_a_class,
        "a row of y_true is all zero, so it names no class. If such rows are unlabelled, pass "
        "ignore_class (any unused id, such as -1). If the channels are independent labels, "
        "pass multilabel=True; if there is no channel axis, channel_axis=None.",
    )


def ids_remedy(options: Any) -> str:
    rules_out_ids = any(getattr(options, x, None) for x in ("top_k", "from_logits", "multilabel"))
    if hasattr(options, "sparse_y_pred") and not rules_out_ids:
        return " If y_pred holds class ids, pass sparse_y_pred=True and num_classes."
    return " If y_pred holds class ids, pass its scores instead, with a channel per class."


def _check_probabilities(bounds: Bounds, checks: Checks) -> None:
    """The value itself says which remedy is the likeliest."""
    fault, limits = "y_pred holds {}, but probabilities lie in [0, 1].", (-ROUNDING, 1 + ROUNDING)
    logits, ids = (
        " If the model returns logits, pass from_logits=True.",
        ids_remedy(checks._options),
    )
    cosines = offer(checks, "score_range", "For scores such as cosines, pass score_range=(-1, 1).")
    causes = [(_are_ids, fault + ids + logits)]
    causes += [(_are_cosines, fault + cosines + logits)] * bool(cosines)
    require_within(checks, bounds, *limits, fault + logits + cosines, causes)


def _check_memberships(bounds: Bounds, yes_no: bool, checks: Checks) -> None:
    fault = "y_true holds {}, but a mask, one-hot or soft label lies in [0, 1]."
    logits = (
        f" If it holds logits, as of a teacher, take their {'sigmoid' if yes_no else 'softmax'}."
    )
    void, ids = f" {VOID_REMEDY}" * yes_no, ids_remedy(checks._options)
    causes = [
        (_are_bytes, f"{fault} Divide a 0/255 mask by 255.{void}"),
        (_are_ids, fault + ids + void + logits),
    ]
    causes += [(_are_marks, fault + void + logits)] * yes_no
    require_finite(checks, bounds, "y_true")
    require_within(checks, bounds, -ROUNDING, 1 + ROUNDING, fault + logits + void, causes)


def _are_bytes(low: Tensor, high: Tensor) -> Tensor:
    return (low >= 0) & (high > 127)


def _are_ids(low: Tensor, high: Tensor) -> Tensor:
    return (low >= 0) & _are_marks(low, high)


def _are_marks(low: Tensor, high: Tensor) -> Tensor:
    return (low % 1 == 0) & (high % 1 == 0)


def _are_cosines(low: Tensor, high: Tensor) -> Tensor:
    return (low >= -1 - ROUNDING) & (high <= 1 + ROUNDING)
