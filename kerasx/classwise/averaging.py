"""Which classes are scored, and how their scores are averaged: macro, micro or weighted."""

from typing import Any, NamedTuple

from kerasx.backend import Tensor, ops
from kerasx.base import parsers
from kerasx.base.arithmetic import constant, ratio
from kerasx.base.options import option
from kerasx.base.tensors import cast, keep, merge_axes, shape_text, sizes_agree
from kerasx.classwise.counts import Counts, map_counts
from kerasx.inputs.batch import Labels
from kerasx.inputs.labels import LabelOptions
from kerasx.inputs.reader import recall

AVERAGES = ("macro", "micro", "weighted")
AVERAGE_DOC = (
    '`"macro"` is the mean over the classes, `"weighted"` weights them by their true count, and '
    '`"micro"` adds up their counts first.'
)


class Selection(NamedTuple):
    """The scored classes. For binary input, channel 0 holds class 1."""

    ids: tuple[int, ...]
    channels: tuple[int, ...]
    weights: tuple[float, ...]
    is_complete: bool  # every channel is scored, in order
    is_uniform: bool  # all weights are equal


BINARY = Selection((1,), (0,), (1.0,), is_complete=True, is_uniform=True)


def weight_per_class(owner: str, given: Any, count: int) -> tuple[float, ...]:
    """Expands `class_weights` to one value per class. A class that a dict leaves out gets 1."""
    if isinstance(given, tuple):
        if len(given) != count:
            raise ValueError(
                f"{owner}: class_weights has {len(given)} values, but there are {count} classes. "
                "Give one per class id, scored or not (for binary input: negative, positive)."
            )
        return given
    if not given:
        return (1.0,) * count
    _check_in_range(owner, "class_weights", tuple(given), count)
    return tuple(given.get(class_id, 1.0) for class_id in range(count))


def _check_in_range(owner: str, name: str, ids: tuple[int, ...], count: int) -> None:
    if max(ids) >= count:
        raise ValueError(
            f"{owner}: {name} names class {max(ids)}, but the {count} classes have ids "
            f"0..{count - 1}."
        )


def _selection(options: "ClassOptions", channels: int) -> Selection:
    owner, targets = options._owner, tuple(options.target_class_ids or ())
    by_class = weight_per_class(
        owner, options.class_weights, 2 if options._is_binary(channels) else channels
    )
    if options._is_binary(channels):
        if targets not in ((), (1,)):
            raise ValueError(
                f"{owner}: target_class_ids is {targets}, but with one channel only class 1 is "
                "scored. To score class 0, predict two channels."
            )
        return BINARY
    _check_in_range(owner, "target_class_ids", (0, *targets), channels)
    ignored = () if options._scores_labels else parsers.as_tuple(options.ignore_class)
    first = 0 if options._scores_labels or options._scores_background else 1
    ids = targets or tuple(x for x in range(first, channels) if x not in ignored)
    weights = tuple(by_class[class_id] for class_id in ids)
    if not any(weights):
        raise ValueError(
            f"{owner}: ignore_class, target_class_ids and class_weights leave none of "
            f"the {channels} classes to score."
        )
    return Selection(ids, ids, weights, ids == tuple(range(channels)), len(set(weights)) == 1)


class ClassOptions(LabelOptions):
    """The options of objects that score each class and then combine the scores."""

    target_class_ids: Any = option(
        None,
        doc="The classes to score, in this order. `[1, 2]` leaves out the background.",
        parser=parsers.optional(parsers.sequence(parsers.integer(0), distinct=True)),
    )
    class_weights: Any = option(
        None,
        doc="Each class's weight in the average: one per class id, or a dict of id to weight, in "
        "which a missing class has 1.",
        parser=parsers.class_weights,
    )

    # Whether class 0 of mutually exclusive classes is scored by default.
    _scores_background = True

    def __post_init__(self) -> None:
        super().__post_init__()
        clash = set(self.target_class_ids or ()) & set(parsers.as_tuple(self.ignore_class))
        if clash and not self._scores_labels:
            raise ValueError(
                f"{self._owner}: class {min(clash)} is in both target_class_ids and ignore_class. "
                "Remove it from one."
            )

    def _is_binary(self, channels: int) -> bool:
        return channels == 1 and not self._scores_labels

    def _select(self, channels: int) -> Selection:
        return recall(self, _selection, channels)


def refuse_class_choice(options: ClassOptions, average: str | None, remedy: str) -> None:
    """Raises for options per class. Call it when exclusive classes have a single joint score."""
    if average != "macro" or options.target_class_ids or options.class_weights:
        raise ValueError(
            f"{options._owner}: mutually exclusive classes have one score together, so average, "
            f"target_class_ids and class_weights do not apply to it. {remedy}"
        )


def select_classes(values: Tensor, selection: Selection) -> Tensor:
    """Takes the scored classes from the last axis."""
    if selection.is_complete:
        return values
    return ops.take(values, constant(selection.channels, values, "int32"), axis=-1)


def select_counts(counts: Counts, selection: Selection, average: str | None = None) -> Counts:
    """The counts of the scored classes, which the micro average adds up."""
    if not selection.is_complete:
        counts = map_counts(lambda count: select_classes(count, selection), counts)
    return pool_classes(counts, selection) if average == "micro" else counts


def pool_classes(counts: Counts, selection: Selection) -> Counts:
    """Adds the selected classes' weighted counts into a single class, for the micro average."""
    if counts.tp.shape[-1] == 1:
        return counts
    weights = constant(selection.weights, counts.tp)
    return map_counts(lambda count: ops.sum(count * weights, axis=-1, keepdims=True), counts)


def mean_over_classes(
    scores: Tensor, selection: Selection, support: Tensor | None, counted: Tensor | None
) -> Tensor:
    """The mean over the last axis, under the class weights and, if given, the true counts.

    Classes for which `counted` is false are left out.
    """
    if scores.shape[-1] == 1:
        return scores[..., 0]
    if selection.is_uniform and support is None and counted is None:
        return ops.mean(scores, axis=-1)
    weights = keep(constant(selection.weights, scores), counted)
    if support is not None:
        by_support = weights * ops.stop_gradient(support)
        # If no class occurs in the truth, false positives must still count.
        weights = ops.where(ops.any(by_support > 0, axis=-1, keepdims=True), by_support, weights)
    return ratio(ops.sum(scores * weights, axis=-1), ops.sum(weights, axis=-1))


def refuse_reduced(values: Tensor, counts: Counts, owner: str) -> None:
    """Raises if a subclass's `formula` has reduced the classes itself."""
    shape = tuple(getattr(values, "shape", ()))
    if shape != counts.tp.shape and not sizes_agree(shape, counts.tp.shape):
        raise ValueError(
            f"{owner}: formula() must return one value per class, in the shape of the counts, "
            f"{shape_text(counts.tp)}; got {shape}. Leave sums and means to the base class."
        )


def row_counts(labels: Labels, selection: Selection, dtype: str) -> tuple[Counts, Tensor]:
    """Each position's counts across its scored yes/no labels, as (rows, 1), and its weight."""
    weights = ops.ones_like(cast(labels.truth, dtype))
    if labels.weights is not None:
        weights = weights * labels.weights
    if labels.sample_weights is not None:
        weights = weights * labels.sample_weights[:, None, None]
    truth, prediction, weights = (
        merge_axes(select_classes(cast(x, dtype), selection), 0, 2)
        for x in (labels.truth, labels.prediction, weights)
    )
    by_row = ops.highest(weights)
    shares = ratio(weights, by_row[:, None]) * constant(selection.weights, weights)
    outcomes = [
        true * predicted
        for predicted in (prediction, 1 - prediction)
        for true in (truth, 1 - truth)
    ]
    return Counts(*(ops.sum(x * shares, -1, keepdims=True) for x in outcomes)), by_row
