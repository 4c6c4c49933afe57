"""The one reader of labels, for every loss and metric that compares classes."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from keras import ops

from kerasx import parsers
from kerasx.backend import Tensor, backend
from kerasx.config import Named, option
from kerasx.tensors.checks import ROUNDING, Checks
from kerasx.tensors.convert import cast, dtype_of, keep, merge_axes, to_tensor
from kerasx.tensors.forms import pair_up
from kerasx.tensors.ids import comparable, is_labelled, read_ids
from kerasx.tensors.weights import read_mask, read_weighting

ignored_ids = parsers.optional(parsers.one_or_several(parsers.integer()))
VOID_REMEDY = "If {} marks unlabelled pixels, pass ignore_class={}."


class LabelOptions(Named):
    """The options that say what labels and predictions mean."""

    from_logits: bool = option(False, parser=parsers.flag)
    multilabel: bool = option(False, parser=parsers.flag)
    channel_axis: int | None = option(-1, parser=parsers.channel_axis)
    ignore_class: Any = option(None, parser=ignored_ids)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.multilabel:
            _check_ignored_yes_no(self, Checks(self._owner))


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

    def flattened(self) -> "Labels":
        """With one position axis, however many there were."""
        return self._reshaped(lambda x: merge_axes(x, 1, 1 + len(self.position_shape)))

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
        """The batch as one sample, with the sample weights among the position weights."""
        weights = self.weights
        if self.sample_weights is not None:
            by_sample = self.sample_weights[:, None, None]
            shape = (*tuple(ops.shape(self.truth))[:2], 1)
            weights = ops.broadcast_to(by_sample, shape) if weights is None else weights * by_sample
        joined = dataclasses.replace(self, weights=weights, sample_weights=None, position_shape=())
        return joined._reshaped(lambda x: merge_axes(x, 0, 2)[None])


def read_scores(
    options: LabelOptions,
    y_true: Any,
    y_pred: Any,
    sample_weight: Any,
    checks: Checks,
    *,
    under_log: bool = False,
) -> Labels:
    """Checked labels, with the probabilities or logits that a loss needs.

    A loss that takes only the true class's logarithm (`under_log`) would be least for all ones.
    """
    labels, active = read_labels(options, y_true, y_pred, sample_weight, checks)
    prediction = checked_scores(labels, active, checks)
    if under_log and checks.enabled and not (labels.yes_no or labels.from_logits):
        checks.require_within(
            backend.bounds(backend.sum_classes(prediction)),
            -math.inf,
            1 + 5 * ROUNDING,
            "a row of y_pred sums to {}, but the probabilities of mutually exclusive classes sum "
            "to 1. End the model in a softmax over the channel axis, or pass multilabel=True.",
        )
    return dataclasses.replace(labels, prediction=checks.enforce(prediction)).flattened()


def checked_scores(labels: Labels, active: Tensor | None, checks: Checks) -> Tensor:
    scores = keep(labels.prediction, active)
    bounds = backend.bounds(scores)
    checks.nan_unless(bounds.finite)
    if checks.enabled and not labels.from_logits:
        checks.require_within(
            bounds,
            -ROUNDING,
            1 + ROUNDING,
            "y_pred holds {}, but probabilities lie in [0, 1]. If the model returns logits, pass "
            "from_logits=True.",
        )
    return scores


def read_labels(
    options: LabelOptions,
    y_true: Any,
    y_pred: Any,
    sample_weight: Any,
    checks: Checks,
    classes_of_ids: int | None = None,
) -> tuple[Labels, Tensor | None]:
    """Labels that are not yet flat, and the positions where their raw prediction counts."""
    mask, dtype = read_mask(y_pred), options.dtype
    truth, prediction = pair_up(
        to_tensor(y_true, "y_true", checks, dtype),
        to_tensor(y_pred, "y_pred", checks, dtype),
        options.channel_axis,
        classes_of_ids,
        checks,
    )
    classes = classes_of_ids or prediction.shape[-1]
    yes_no = options.multilabel or classes == 1
    has_ids = truth.shape[-1] != classes
    ignored = parsers.as_tuple(options.ignore_class)
    if yes_no:
        _check_ignored_yes_no(options, checks)
        if has_ids:
            raise checks.error(
                f"y_true has no channel for each of the {classes} yes/no labels in y_pred. If it "
                "holds class ids, convert them with kerasx.one_hot, or use a loss or metric for "
                "mutually exclusive classes (multilabel=False)."
            )

    if has_ids:
        labelled = is_labelled(comparable(truth), ignored) if ignored else None
    elif yes_no:
        truth = cast(truth, dtype)
        labelled = is_labelled(truth, ignored)
    else:
        truth, labelled = _drop_ignored_channels(cast(truth, dtype), ignored)
    weighting = read_weighting(
        prediction, sample_weight, mask, labelled, options.channel_axis, checks, dtype
    )
    if has_ids:
        truth = read_ids(truth, "y_true", classes, weighting.active, VOID_REMEDY, checks)
    else:
        truth = keep(truth, weighting.active)
        if checks.enabled:
            _check_memberships(truth, yes_no, checks)

    labels = Labels(
        truth=truth[..., 0] if has_ids else truth,
        prediction=prediction if classes_of_ids else cast(prediction, dtype),
        classes=classes,
        yes_no=yes_no,
        from_logits=options.from_logits,
        valid=weighting.valid,
        weights=weighting.by_position,
        sample_weights=weighting.by_sample,
        position_shape=tuple(ops.shape(prediction))[1:-1],
    )
    return labels, weighting.active


def _check_ignored_yes_no(options: LabelOptions, checks: Checks) -> None:
    if {0, 1} & set(parsers.as_tuple(options.ignore_class)):
        raise checks.error(
            f"ignore_class={options.ignore_class} would drop every 'no' or every 'yes' of binary "
            "or multi-label truth. Mark unlabelled entries with another value, such as 255 or "
            "-1. To leave out a channel, pass target_class_ids."
        )


def _drop_ignored_channels(truth: Tensor, ignored: tuple[int, ...]) -> tuple[Tensor, Tensor | None]:
    """One-hot rows without the ignored classes, and which rows still hold something."""
    if not ignored:
        return truth, None
    kept = ~np.isin(np.arange(truth.shape[-1]), ignored)
    if not kept.all():
        truth = keep(truth, ops.convert_to_tensor(kept))
    return truth, ops.any(ops.not_equal(truth, 0), axis=-1, keepdims=True)


def _check_memberships(truth: Tensor, yes_no: bool, checks: Checks) -> None:
    if yes_no:
        remedy = (
            f"Divide a 0/255 mask by 255. {VOID_REMEDY} If y_pred holds class ids too, a metric "
            "needs sparse_y_pred=True and num_classes."
        )
    else:
        remedy = (
            "Divide 0/255 masks by 255. If y_true holds class ids, y_pred needs a channel per "
            "class (or, for a metric, sparse_y_pred=True)."
        )
    checks.require_within(
        checks.finite_bounds(truth, "y_true"),
        -ROUNDING,
        1 + ROUNDING,
        f"y_true holds {{}}, but a mask, one-hot or soft label lies in [0, 1]. {remedy}",
    )
    if not yes_no:
        checks.require_within(
            backend.bounds(ops.sum(truth, axis=-1)),
            -math.inf,
            1 + ROUNDING,
            "a row of y_true sums to {}, but the classes are taken to exclude each other. Pass "
            "multilabel=True if they do not, channel_axis=1 if the channels come first, or "
            "channel_axis=None if there is no channel axis.",
        )


def count_valid(labels: Labels, *, entries: bool = False) -> Tensor:
    """Per sample, the number of valid positions; with `entries`, ignored channels count off."""
    dtype = dtype_of(labels.prediction)
    if labels.valid is None:
        samples, positions = tuple(ops.shape(labels.truth))[:2]
        return ops.ones((samples,), dtype) * ops.cast(positions, dtype)
    valid = labels.valid if entries else ops.any(labels.valid, axis=-1, keepdims=True)
    return cast(ops.sum(cast(valid, "int32"), axis=(1, 2)), dtype) / valid.shape[-1]
