"""Which classes are scored, and with what weight."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from kerasx import parsers
from kerasx.config import option
from kerasx.tensors.labels import LabelOptions


class Selection(NamedTuple):
    """The scored classes. For binary input, channel 0 holds class 1."""

    ids: tuple[int, ...]
    channels: tuple[int, ...]
    weights: NDArray[np.float64]


def weight_per_class(owner: str, given: Any, count: int) -> NDArray[np.float64]:
    """`class_weights` as a vector. A class that a dict leaves out has weight 1."""
    if isinstance(given, tuple):
        if len(given) != count:
            raise ValueError(
                f"{owner}: class_weights has {len(given)} values, but there are {count} classes. "
                "Give one per class id, scored or not (for binary input: negative, positive)."
            )
        return np.array(given)
    weights = np.ones(count)
    if given:
        _check_in_range(owner, "class_weights", tuple(given), count)
        weights[list(given)] = list(given.values())
    return weights


def _check_in_range(owner: str, name: str, ids: tuple[int, ...], count: int) -> None:
    if max(ids) >= count:
        raise ValueError(
            f"{owner}: {name} names class {max(ids)}, but the {count} classes have ids "
            f"0..{count - 1}."
        )


class ClassOptions(LabelOptions):
    """The options of objects that score each class and then combine the scores."""

    target_class_ids: Any = option(
        None, parser=parsers.optional(parsers.sequence(parsers.integer(0), distinct=True))
    )
    class_weights: Any = option(None, parser=parsers.class_weights)

    # Whether class 0 of mutually exclusive classes is scored by default.
    _scores_background = True

    def __post_init__(self) -> None:
        super().__post_init__()
        clash = set(self.target_class_ids or ()) & set(parsers.as_tuple(self.ignore_class))
        if clash and not self.multilabel:
            raise ValueError(
                f"{self._owner}: class {min(clash)} is in both target_class_ids and ignore_class. "
                "Remove it from one."
            )

    def _is_binary(self, channels: int) -> bool:
        return channels == 1 and not self.multilabel

    def _select(self, channels: int) -> Selection:
        if self._is_binary(channels):
            if self.target_class_ids not in (None, (1,)):
                raise ValueError(
                    f"{self._owner}: target_class_ids is {self.target_class_ids}, but with one "
                    "channel only class 1 is scored. To score class 0, predict two channels."
                )
            weight_per_class(self._owner, self.class_weights, 2)
            return Selection((1,), (0,), np.ones(1))
        ignored = () if self.multilabel else parsers.as_tuple(self.ignore_class)
        first = 0 if self.multilabel or self._scores_background else 1
        ids = self.target_class_ids or tuple(i for i in range(first, channels) if i not in ignored)
        weights = weight_per_class(self._owner, self.class_weights, channels)
        _check_in_range(self._owner, "target_class_ids", (0, *ids), channels)
        if not weights[list(ids)].any():
            raise ValueError(
                f"{self._owner}: ignore_class, target_class_ids and class_weights leave none of "
                f"the {channels} classes to score."
            )
        return Selection(ids, ids, weights[list(ids)])

    def _refuse_class_choice(self, average: str | None) -> None:
        """For scores that mutually exclusive classes have only as a whole."""
        if average != "macro" or self.target_class_ids or self.class_weights:
            raise ValueError(
                f"{self._owner}: mutually exclusive classes have one score together, so average, "
                "target_class_ids and class_weights do not apply. They do with multilabel=True."
            )
