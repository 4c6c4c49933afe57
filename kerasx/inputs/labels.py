"""The way in for every loss and metric that compares classes: its options and its shape rule."""

import functools
from typing import Any, ClassVar, NamedTuple

from kerasx.backend import Tensor, ops, private
from kerasx.base import limits, parsers
from kerasx.base.channel_axes import ChannelAxis, axis_at_rank, channel_axis_option
from kerasx.base.options import CommonOptions, option
from kerasx.base.tensors import dtype_of, sizes_agree, with_position_axes
from kerasx.checks import Checks, PassCheck
from kerasx.checks.call import review_reading
from kerasx.inputs.batch import (
    FAINT_TRUTH,
    Batch,
    Labels,
    checked_scores,
    dense_probabilities,
    dense_truth,
    ids_remedy,
)
from kerasx.inputs.reader import (
    Layout,
    Pair,
    Shape,
    channels_last,
    deep_supervision_hint,
    line_up,
    read_pair,
    sizes_at_run_time,
)
from kerasx.inputs.regions import as_regions

ignored_ids = parsers.optional(parsers.one_or_several(parsers.integer()))
ignore_class_option = functools.partial(
    option,
    None,
    doc="One id or several in `y_true`, such as 255, that mark positions to leave out.",
    parser=ignored_ids,
)


def named_regions(value: Any) -> tuple[tuple[str, tuple[int, ...]], ...]:
    """Returns pairs of name and ids, since a saved dict could lose its order."""
    ids = parsers.one_or_several(parsers.integer(0, limits.CLASSES - 1))
    try:
        regions = tuple((parsers.text(k), parsers.as_tuple(ids(x))) for k, x in dict(value).items())
    except (TypeError, ValueError):
        regions = ()
    if not regions:
        raise ValueError('a dict of names to class ids, such as {"core": (1, 3)}')
    return regions


class LabelOptions(CommonOptions):
    """The options that say what labels and predictions mean. `read_labels` follows them.

    Name it before `Loss` or `Metric` among the bases of a class.

    Examples:
        >>> class MyLoss(kerasx.extend.LabelOptions, kerasx.extend.Loss): ...
        >>> MyLoss(ignore_class=255).ignore_class
        255
    """

    from_logits: bool = option(
        False,
        doc="`y_pred` holds logits, for a sigmoid (one channel or `multilabel`) or else a softmax.",
        parser=parsers.flag,
    )
    multilabel: bool = option(
        False,
        doc="The channels are independent yes/no labels, and not mutually exclusive classes.",
        parser=parsers.flag,
    )
    channel_axis: ChannelAxis = channel_axis_option()
    ignore_class: Any = ignore_class_option()
    regions: Any = option(
        None,
        doc='Sets of class ids by name, such as `{"whole": (1, 2, 3), "core": (1, 3)}`. Each is '
        "scored as a yes/no label, in this order. `y_true` holds ids, and `y_pred` class scores "
        "or, with `multilabel`, a channel per region.",
        parser=parsers.optional(named_regions),
    )

    _inputs_doc: ClassVar[str] = """
    Call arguments:
        y_true: Class ids or a binary mask, `(batch, ...)` or `(batch, ..., 1)`; or one-hot, soft
            or multi-label rows in the shape of `y_pred`.
        y_pred: `(batch, ..., channels)`, with any number of position axes. One channel is binary.
        sample_weight: None, one weight per sample, `(batch,)`, or per position, `(batch, ...)`.
            With `multilabel`, also one per label, in the shape of `y_pred`.
    """

    _pass_checks: ClassVar[tuple[PassCheck, ...]] = (FAINT_TRUTH,)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.multilabel and not self.regions:
            _check_ignored_yes_no(self)

    @property
    def _scores_labels(self) -> bool:
        """Whether independent yes/no labels are scored: the channels themselves, or regions."""
        return bool(self.multilabel or self.regions)

    def _takes_any_scores(self, yes_no: bool) -> bool:
        """Whether the result is the same for logits and for their probabilities."""
        return False


def class_layout(
    options: Any, true_shape: Shape, shape: Shape, classes_of_ids: int | None = None
) -> Layout:
    """The truth has the prediction's positions, and ids or a channel per class.

    `classes_of_ids` is the number of classes if the prediction holds ids too.
    """
    axis, error = options.channel_axis, Checks(options._owner).error
    if classes_of_ids is not None and len(true_shape) > len(shape):
        axis = None
    layout = line_up(options, true_shape, shape, axis)
    if classes_of_ids is not None and layout.prediction[-1] != 1:
        layout = line_up(options, true_shape, shape, None)
    channels, positions = classes_of_ids or layout.prediction[-1], layout.prediction[:-1]
    if not channels:
        raise error(
            f"y_pred has shape {shape}, but the number of its channels must be known and above 0. "
            "If it has no channel axis, pass channel_axis=None."
        )
    if not sizes_agree(layout.truth[:-1], positions) or layout.truth[-1] not in (1, channels, None):
        as_ids = ids_remedy(options) if len(shape) < len(true_shape) else ""
        used = axis_at_rank(options.channel_axis, len(shape))
        raise error(
            f"{layout.shapes}.{as_ids} With channel_axis={used}, y_true must have "
            f"shape {positions}, with or without a channel axis of 1"
            f"{f' or {channels}' if channels > 1 else ''}. Pass channel_axis=1 for channels first, "
            "or channel_axis=None if y_pred has no channel axis. The order of the arguments is "
            "y_true, y_pred." + deep_supervision_hint(layout.truth[1:-1], positions[1:])
        )
    if layout.truth[-1] is None and classes_of_ids is not None:
        raise error("y_true's channel axis is of unknown size. Set its shape.")
    return layout


def label_layout(
    options: LabelOptions, true_shape: Shape, shape: Shape, classes_of_ids: int | None = None
) -> Layout:
    layout = class_layout(options, true_shape, shape, classes_of_ids)
    classes = classes_of_ids or layout.prediction[-1]
    if options.regions or not (options.multilabel or classes == 1):
        return layout
    _check_ignored_yes_no(options)
    if layout.truth[-1] not in (classes, None):
        raise ValueError(
            f"{options._owner}: y_true has no channel for each of the {classes} yes/no labels in "
            "y_pred. If it holds class ids, convert them with kerasx.one_hot, or use a loss or "
            "metric for mutually exclusive classes (multilabel=False)."
        )
    return layout._replace(weights_per_channel=True)


def read_batch(
    options: LabelOptions,
    y_true: Any,
    y_pred: Any,
    sample_weight: Any,
    checks: Checks,
    *,
    normalized: bool = False,
) -> Batch:
    """Truth and scores as a kernel takes them.

    Set `normalized` if predicted rows must sum to 1. A loss that reads only the true class's
    probability needs that, since it would otherwise be lowest for a prediction of all ones.
    """
    pair = read_pair(options, label_layout, y_true, y_pred, sample_weight, checks)
    batch = as_batch(options, pair, pair.prediction.shape[-1], checks)
    review_scores(options, y_pred, batch, checks)
    if sample_weight is not None and checks.enabled:
        _refuse_class_weight(y_true, batch, checks)
    if normalized and not batch.from_logits:
        axis = axis_at_rank(options.channel_axis, len(pair.prediction.shape))
        # A saturated probability has lost its logarithm, and with it the gradient.
        if (logits := ops.logits_behind(y_pred, None if batch.yes_no else axis)) is not None:
            logits = channels_last(logits, "y_pred", axis, checks)
            batch = batch._replace(prediction=logits, from_logits=True)
        else:
            batch = batch._replace(rows_sum_to_one=checks.enabled and not batch.yes_no)
    return as_regions(batch, options, checks, decides=False) if options.regions else batch


def review_scores(options: LabelOptions, y_pred: Any, batch: Batch, checks: Checks) -> None:
    """In a model, holds the options to the output's activation, where that changes the result."""
    axis = None if batch.yes_no else axis_at_rank(options.channel_axis, len(batch.prediction.shape))
    from_logits = None if options._takes_any_scores(batch.yes_no) else batch.from_logits
    review_reading(checks, y_pred, from_logits, axis)


def _refuse_class_weight(y_true: Any, batch: Batch, checks: Checks) -> None:
    """Keras makes sample weights of `class_weight` by an argmax over the last axis of `y_true`."""
    shape: Shape = getattr(y_true, "shape", ())
    has_rows = not (batch.yes_no or batch.has_ids) and len(shape) > 1 and shape[-1] == batch.classes
    if len(shape) > 1 and shape[-1] != 1 and not has_rows and private.fit_has_class_weight():
        raise checks.error(
            "Keras's class_weight takes the last axis of y_true for one-hot classes, but here it "
            "holds positions or labels. Leave it out, and give the loss class_weights."
        )


def as_batch(options: LabelOptions, pair: Pair, classes: int, checks: Checks) -> Batch:
    truth, ignored = pair.truth, options.ignore_class
    return Batch(
        truth=_as_rows(truth, classes, checks) if truth.shape[-1] is None else truth,
        prediction=pair.prediction,
        classes=classes,
        yes_no=options.multilabel or classes == 1,
        from_logits=options.from_logits,
        weights=pair.weights,
        dtype=options._sum_dtype,
        ignored=() if ignored is None else parsers.as_tuple(ignored),
        measure=checks.enabled,
    )


def _as_rows(truth: Tensor, classes: int, checks: Checks) -> Tensor:
    """With an unknown number of channels, ids cannot be told from rows, so only rows are taken."""
    checks.require(
        ops.equal(sizes_at_run_time(truth)[-1], classes),
        f"y_true's channel axis is of unknown size, so it must be {classes}. For class ids, drop "
        "that axis or declare its size as 1.",
    )
    # Pad or crop the axis, or the reshape would fail before the check can report the cause.
    missing = ops.maximum(classes - ops.shape(truth)[-1], 0)
    fitted = ops.pad(truth, [*[[0, 0]] * (len(truth.shape) - 1), [0, missing]])[..., :classes]
    return ops.reshape(fitted, (*tuple(ops.shape(truth))[:-1], classes))


def read_scores(
    options: LabelOptions,
    y_true: Any,
    y_pred: Any,
    sample_weight: Any,
    checks: Checks,
    *,
    normalized: bool = False,
) -> Labels:
    """Reads, cleans and checks labels and their scores, for objects that have no kernel."""
    batch = read_batch(options, y_true, y_pred, sample_weight, checks, normalized=normalized)
    return checked_scores(batch, checks)


def _check_ignored_yes_no(options: LabelOptions) -> None:
    if {0, 1} & set(parsers.as_tuple(options.ignore_class)):
        raise ValueError(
            f"{options._owner}: ignore_class={options.ignore_class} would drop every 'no' or every "
            "'yes' of binary or multi-label truth. Mark unlabelled entries with another value, "
            "such as 255 or -1. To leave out a channel, pass target_class_ids."
        )


class DenseLabels(NamedTuple):
    """Checked labels as float tensors with the channels last, whatever form they came in.

    There is at least one position axis. Where the weight is 0, values are finite but meaningless.

    Args:
        truth: `(samples, ..., channels)`: one-hot, soft or yes/no. Binary input has one channel.
        probabilities: In the same shape, after any softmax or sigmoid.
        weights: Each position's weight, `(samples, ..., 1)`, and 0 where it is masked or ignored.
            If single multi-label entries can be ignored, there is one per channel.
        sample_weights: `(samples,)`. They are not included in `weights`.

    Examples:
        >>> options, checks = kerasx.extend.LabelOptions(), kerasx.extend.Checks("example")
        >>> labels = kerasx.extend.read_labels(options, [[1]], [[[0.5, 0.5]]], [3.0], checks)
        >>> float(labels.weights[0, 0, 0]), float(labels.total_weights[0, 0, 0])
        (1.0, 3.0)
    """

    truth: Tensor
    probabilities: Tensor
    weights: Tensor
    sample_weights: Tensor

    @property
    def total_weights(self) -> Tensor:
        """`weights` times `sample_weights`, for sums over the whole batch."""
        return self.weights * with_position_axes(self.sample_weights[:, None], self.weights)


def read_labels(
    options: LabelOptions, y_true: Any, y_pred: Any, sample_weight: Any, checks: Checks
) -> DenseLabels:
    """Reads labels in any form, with their weights and Keras mask, and checks them.

    Args:
        options: The loss or metric itself, which derives from `LabelOptions`.
        y_true: Ids or a mask, `(batch, ...)`, or rows in the shape of `y_pred`.
        y_pred: `(batch, ..., channels)`, exactly as it came, since any operation drops its mask.
        sample_weight: None, `(batch,)` or `(batch, ...)`.
        checks: The checks of this call.

    Returns:
        `DenseLabels`, of shape `(batch, ..., channels)`.

    Examples:
        >>> options, checks = kerasx.extend.LabelOptions(), kerasx.extend.Checks("example")
        >>> labels = kerasx.extend.read_labels(options, [[1]], [[[0.5, 0.5]]], None, checks)
        >>> keras.ops.convert_to_numpy(labels.truth).tolist()
        [[[0.0, 1.0]]]
    """
    if not isinstance(options, LabelOptions):
        raise TypeError(
            f"{checks.owner}: read_labels needs a class that derives from LabelOptions."
        )
    labels = read_scores(options, y_true, y_pred, sample_weight, checks)
    return as_dense(labels, dense_truth(labels), dense_probabilities(labels))


def as_dense(labels: Labels, truth: Tensor, probabilities: Tensor) -> DenseLabels:
    """Takes both as (samples, positions, channels), and the weights from `labels`."""
    weights, by_sample = labels.weights, labels.sample_weights
    if weights is None:
        weights = ops.ones_like(truth[..., :1])
    if by_sample is None:
        by_sample = ops.ones((ops.shape(truth)[0],), dtype_of(truth))
    truth, probabilities, weights = map(labels.unflatten, (truth, probabilities, weights))
    return DenseLabels(truth, probabilities, weights, by_sample)
