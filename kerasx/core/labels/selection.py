"""Which classes are scored, and with what weight."""

from typing import Any, NamedTuple

from kerasx.core import parsers
from kerasx.core.labels.batch import LabelOptions
from kerasx.core.options import option
from kerasx.runtime import execution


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


@execution.memoized
def _selection(
    owner: str,
    candidates: range,
    ignored: tuple[int, ...],
    targets: tuple[int, ...],
    by_class: tuple[float, ...] | None,
) -> Selection:
    channels = candidates.stop
    _check_in_range(owner, "target_class_ids", (0, *targets), channels)
    ids = targets or tuple(class_id for class_id in candidates if class_id not in ignored)
    weights = (1.0,) * len(ids) if by_class is None else tuple(by_class[i] for i in ids)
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
        if self._is_binary(channels):
            if self.target_class_ids not in (None, (1,)):
                raise ValueError(
                    f"{self._owner}: target_class_ids is {self.target_class_ids}, but with one "
                    "channel only class 1 is scored. To score class 0, predict two channels."
                )
            weight_per_class(self._owner, self.class_weights, 2)
            return BINARY
        weights = None
        if self.class_weights is not None:
            weights = weight_per_class(self._owner, self.class_weights, channels)
        ignored = () if self._scores_labels else parsers.as_tuple(self.ignore_class)
        first = 0 if self._scores_labels or self._scores_background else 1
        targets = tuple(self.target_class_ids or ())
        return _selection(self._owner, range(first, channels), ignored, targets, weights)


def refuse_class_choice(options: ClassOptions, average: str | None) -> None:
    """Raises for options per class. Call it when exclusive classes have a single joint score."""
    if average != "macro" or options.target_class_ids or options.class_weights:
        raise ValueError(
            f"{options._owner}: mutually exclusive classes have one score together, so average, "
            "target_class_ids and class_weights do not apply. They do with multilabel=True."
        )
