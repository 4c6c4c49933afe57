"""The first step of reading labels, which looks at shapes and options alone and copies nothing."""

import functools
import math
from typing import Any, ClassVar, NamedTuple

from kerasx.core import limits, parsers
from kerasx.core.arguments import read_arguments
from kerasx.core.checks import Checks
from kerasx.core.convert import to_tensor
from kerasx.core.labels.forms import channels_last, pair_up
from kerasx.core.options import CommonOptions, channel_axis_option, option
from kerasx.core.weights import GivenWeights, align_weights
from kerasx.runtime import Tensor, ops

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
    channel_axis: int | None = channel_axis_option()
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

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.multilabel and not self.regions:
            _check_ignored_yes_no(self, Checks(self._owner))

    @property
    def _scores_labels(self) -> bool:
        """Whether independent yes/no labels are scored: the channels themselves, or regions."""
        return bool(self.multilabel or self.regions)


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


def read_forms(
    options: LabelOptions,
    y_true: Any,
    y_pred: Any,
    sample_weight: Any,
    checks: Checks,
    *,
    classes_of_ids: int | None = None,
    normalized: bool = False,
) -> Batch:
    """Checks the shapes, and lines truth, prediction and weights up with the channels last.

    `classes_of_ids` is the number of classes if `y_pred` holds ids.

    Set `normalized` if predicted rows must sum to 1. A loss that reads only the true class's
    probability needs that, since it would otherwise be lowest for a prediction of all ones.
    """
    y_true, y_pred, sample_weight, mask = read_arguments(
        options, y_true, y_pred, sample_weight, checks
    )
    dtype, axis, from_logits = options._sum_dtype, options.channel_axis, options.from_logits
    truth, prediction = pair_up(
        to_tensor(y_true, "y_true", checks, dtype),
        to_tensor(y_pred, "y_pred", checks, dtype),
        axis,
        classes_of_ids,
        checks,
    )
    classes = classes_of_ids or prediction.shape[-1]
    yes_no = options.multilabel or classes == 1
    if yes_no and not options.regions:
        _check_ignored_yes_no(options, checks)
        if truth.shape[-1] != classes:
            raise checks.error(
                f"y_true has no channel for each of the {classes} yes/no labels in y_pred. If it "
                "holds class ids, convert them with kerasx.one_hot, or use a loss or metric for "
                "mutually exclusive classes (multilabel=False)."
            )
    # A saturated probability has lost its logarithm, and with it the gradient.
    wants_logits = normalized and not from_logits
    if wants_logits and (logits := ops.logits_behind(y_pred, None if yes_no else axis)) is not None:
        prediction, from_logits = channels_last(logits, "y_pred", axis, checks), True
    return Batch(
        truth=truth,
        prediction=prediction,
        classes=classes,
        yes_no=yes_no,
        from_logits=from_logits,
        weights=align_weights(
            prediction,
            sample_weight,
            mask,
            axis,
            checks,
            dtype,
            per_label=yes_no and not options.regions,
        ),
        dtype=dtype,
        ignored=parsers.as_tuple(options.ignore_class),
        measure=checks.enabled,
        rows_sum_to_one=normalized and checks.enabled and not (yes_no or from_logits),
    )


def _check_ignored_yes_no(options: LabelOptions, checks: Checks) -> None:
    if {0, 1} & set(parsers.as_tuple(options.ignore_class)):
        raise checks.error(
            f"ignore_class={options.ignore_class} would drop every 'no' or every 'yes' of binary "
            "or multi-label truth. Mark unlabelled entries with another value, such as 255 or "
            "-1. To leave out a channel, pass target_class_ids."
        )
