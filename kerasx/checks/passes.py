"""Checks of a whole pass, which judge what no single batch can, such as "no batch held a triplet".

Each batch gives a check two *signs*: how much speaks against the data, and how much for it. They
are added up, in a metric's own state or in the running `Pass`, and judged when the pass ends.
"""

import contextlib
import functools
import threading
from collections.abc import Callable, Hashable, Iterator, Mapping
from typing import Any, NamedTuple

import keras

from kerasx.backend import Tensor, backend, ops, private
from kerasx.checks.pairings import Pairings


class InvalidValuesError(ValueError):
    """A tensor has a usable shape, but holds values that would give a wrong result."""


def is_never_cleared(against: float, in_favour: float) -> bool:
    return against > 0 and not in_favour


class PassCheck(NamedTuple):
    message: str
    fails: Callable[[float, float], bool] = is_never_cleared
    # Validation data is never shuffled, and may well lack a class.
    in_training_only: bool = False

    def judge(self, owner: str, signs: Any) -> None:
        if self.fails(*signs):
            raise InvalidValuesError(f"{owner}: {self.message}")


class Pass:
    """Pairs of sums by key, over the batches of an epoch, an evaluation or a report.

    The key of a check's signs is `(check, owner)`.
    """

    def __init__(self) -> None:
        self.pairings: Pairings | None = None
        self._sums: dict[Hashable, Tensor] = {}

    def add_up(self, key: Hashable, pair: Tensor) -> Tensor | None:
        """Returns the sums from before, or None if none can be kept where the code runs."""
        before = self._sums.get(key, pair * 0)
        self._sums[key] = before + pair
        return before

    def judge(self) -> None:
        for key, signs in self._on_host().items():
            if isinstance(key, tuple) and isinstance(key[0], PassCheck):
                key[0].judge(key[1], signs)

    def _on_host(self) -> Mapping[Hashable, Any]:
        return {key: ops.convert_to_numpy(x) for key, x in self._sums.items()}

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        """Inside it, this is the pass of every loss and metric."""
        before, _given.current = _given.current, self
        try:
            yield
        finally:
            _given.current = before


class _Given(threading.local):
    current: Pass | None = None


_given = _Given()


def given_pass() -> Pass | None:
    return _given.current


class ModelPass(Pass):
    """The running pass of a model, for which it stands in for some methods of that one model."""

    def __init__(self, model: keras.Model) -> None:
        super().__init__()
        self.model = model
        stand_in(model, "reset_metrics", self._start_pass)
        if hasattr(model, private.END_OF_PASS):
            stand_in(model, private.END_OF_PASS, self._end_pass)

    def restart(self) -> None:
        """Forgets the last pass."""
        self.pairings, self._sums = None, {}

    def _start_pass(self, reset_metrics: Callable[[], None]) -> None:
        self.restart()
        reset_metrics()

    def _end_pass(self, get_results: Callable[..., Any], *arguments: Any) -> Any:
        results = get_results(*arguments)
        self.judge()
        return results


def stand_in(owner: Any, name: str, method: Callable[..., Any]) -> None:
    """Replaces a method of one object, unseen by Keras's tracking. `method` gets the original."""
    vars(owner)[name] = backend.without_autograph(functools.partial(method, getattr(owner, name)))
