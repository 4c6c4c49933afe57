"""Carries a failed check out of code that cannot raise, and raises it when Python runs again.

A *failure* is a float32 tensor of two numbers: that of its message, which is 0 if all checks
passed, and the value that the message shows. In a model's run it goes to the model's `Watch`. A
metric also keeps its own in a `Record`, for a user's compiled function.
"""

import contextlib
import functools
import operator
import zlib
from collections.abc import Callable, Hashable, Mapping, Sequence
from importlib import import_module
from typing import TYPE_CHECKING, Any, TypeAlias

import keras

from kerasx.backend import BACKEND, Tensor, backend, ops, private
from kerasx.checks.pairings import Pairings
from kerasx.checks.passes import InvalidValuesError, ModelPass, Pass, given_pass, stand_in

if TYPE_CHECKING:
    from kerasx.checks.call import Finding

# The guarded tensors; whether all checks passed, or None if that is certain; and the failure.
Deferred: TypeAlias = tuple[Sequence[Tensor], Tensor | None, Tensor | None]

RECORD_NAME = "kerasx_first_failure"
# A compiled step keeps the sums of a pass in a table, whose size is fixed before it is traced.
SUM_ROWS = 32
_WATCH_NAME = "_kerasx_watch"
# float32 holds every whole number up to here.
_LAST_NUMBER = 2**24 - 1
_UNKNOWN = "kerasx: a check of the input failed in another process. kerasx.preflight finds it."
_messages: dict[int, str] = {}


def defer(findings: Sequence["Finding"], guarded: Sequence[Tensor]) -> Deferred:
    """Enforces checks that cannot simply raise. No gradient passes `guarded` after a failure."""
    if backend.defers_failures:
        deferred: Deferred = _of_backend().defer(findings, guarded)
        return deferred
    # On torch. An exported graph holds no exception, and under `vmap` no value can be read.
    if backend.is_traced(guarded[0]):
        return guarded, None, None
    if not backend.is_exported():
        with contextlib.suppress(RuntimeError):
            raise_first_failure(findings)
            return guarded, None, None
    passed = all_passed(findings)
    return stopped_unless(passed, guarded), passed, None


def _of_backend() -> Any:
    """`jax_compiled` or `tensorflow_compiled`, which build on this module."""
    return import_module(f"{__package__}.{BACKEND}_compiled")


def all_passed(findings: Sequence["Finding"]) -> Tensor:
    return functools.reduce(operator.and_, (x.passes(*x.scalars) for x in findings))


def stopped_unless(passed: Tensor, tensors: Sequence[Tensor]) -> list[Tensor]:
    return [ops.where(passed, x, ops.stop_gradient(x)) for x in tensors]


def by_cause(findings: Sequence["Finding"]) -> list["Finding"]:
    return [x for finding in findings for x in finding.by_cause()]


def raise_first_failure(findings: Sequence["Finding"]) -> None:
    for finding in by_cause(findings):
        if not finding.passes(*finding.scalars):
            raise InvalidValuesError(message_of_finding(finding))


def message_of_finding(finding: "Finding") -> str:
    value = finding.shown()
    return finding.message if value is None else _filled(finding.message, *backend.fetch([value]))


def _filled(message: str, value: float) -> str:
    return message.replace("{}", f"{value:.7g}")


def _number_of(message: str) -> int:
    """A hash, so that the compiled code is the same in every process, and can be cached."""
    number = zlib.crc32(message.encode()) % _LAST_NUMBER + 1
    while _messages.setdefault(number, message) != message:
        number = number % _LAST_NUMBER + 1
    return number


def first_failure(findings: Sequence["Finding"]) -> Tensor:
    number = shown = ops.zeros((), "float32")
    for finding in reversed(by_cause(findings)):
        passed, value = finding.passes(*finding.scalars), finding.shown()
        number = ops.where(passed, number, float(_number_of(finding.message)))
        if value is not None:
            shown = ops.where(passed, shown, ops.cast(value, "float32"))
    return ops.stop_gradient(ops.stack([number, shown]))


def earlier(first: Tensor | None, second: Tensor) -> Tensor:
    """The first of two failures that is one."""
    return second if first is None else ops.where(first[..., :1] > 0, first, second)


def message_of(failures: Any) -> str | None:
    """The message of the first failure in a NumPy array of them. None if all checks passed."""
    for number, value in failures.reshape(-1, 2):
        if number:
            return _filled(_messages.get(int(number), _UNKNOWN), value)
    return None


def is_in_step() -> bool:
    return backend.is_tracing() or private.in_stateless_scope()


class Record:
    """Keeps a first failure in a variable. It has a row per replica, since these are added up."""

    def __init__(self, new_variable: Callable[[tuple[int, int]], Any]) -> None:
        self.variable = new_variable((backend.replica_count, 2))

    def add(self, failure: Tensor) -> None:
        rows = ops.arange(self.variable.shape[0], dtype="int32")[:, None]
        own_row = ops.where(rows == backend.replica_index(), failure, 0.0)
        self.variable.assign(earlier(ops.convert_to_tensor(self.variable), own_row))

    def message(self) -> str | None:
        return message_of(self.variable.numpy())


class Watch(ModelPass):
    """The one record of the checks that fail in a model's steps. A backend's subclass fills it.

    It raises when a pass ends, before any callback sees the result. It also looks after 1, 2, 4,
    ... steps, which finds a mistake in every batch at once, and almost never waits for the device.
    """

    def __init__(self, model: keras.Model) -> None:
        super().__init__(model)
        self.steps, self.hears_predictions = 0, False
        self._rows: dict[Hashable, int] = {}
        stand_in(model, "get_metrics_result", self._end_step_or_pass)
        for kind in ("train", "test"):
            stand_in(model, f"make_{kind}_function", functools.partial(self._make, kind))
            # The model may have been found inside this very function.
            self._wrap(kind, self._run)

    def look(self) -> None:
        """Waits for the device, and raises if a check has failed in this pass."""
        if message := self._message():
            raise InvalidValuesError(message)

    def restart(self) -> None:
        """Forgets the last pass, unless a callback has only interrupted it."""
        if private.is_between_batches():
            self.look()
        super().restart()
        self._clear()

    def _clear(self) -> None:
        self.steps = 0

    def _message(self) -> str | None:
        raise NotImplementedError

    def add_up(self, key: Hashable, pair: Tensor) -> Tensor | None:
        if len(self._rows) < SUM_ROWS:
            self._rows.setdefault(key, len(self._rows))
        return self._add_to_row(self._rows[key], pair) if key in self._rows else None

    def _add_to_row(self, row: int, pair: Tensor) -> Tensor | None:
        raise NotImplementedError

    def _on_host(self) -> Mapping[Hashable, Any]:
        return dict(zip(self._rows, self._table(), strict=False)) if self._rows else {}

    def _table(self) -> Any:
        """The sums of the pass, as a NumPy array of a row per key."""
        raise NotImplementedError

    def _end_step(self) -> None:
        """Runs inside a step, once its metrics are updated."""

    def _end_step_or_pass(self, get_metrics_result: Callable[[], Any]) -> Any:
        self._end_step() if is_in_step() else self.look()
        return get_metrics_result()

    def _make(self, kind: str, make: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
        before = getattr(self.model, f"{kind}_function")
        result = make(*arguments, **options)
        if getattr(self.model, f"{kind}_function") is not before:
            self._wrap(kind, self._run)
        return result

    def _wrap(self, kind: str, run: Callable[..., Any]) -> None:
        if (function := getattr(self.model, f"{kind}_function")) is not None:
            setattr(self.model, f"{kind}_function", functools.partial(run, function))

    def _run(self, function: Callable[..., Any], *arguments: Any) -> Any:
        result = function(*arguments)
        self._count_step()
        return result

    def _count_step(self) -> None:
        self.steps += 1
        if self.steps.bit_count() == 1:
            self.look()


def pass_of(model: keras.Model) -> ModelPass:
    """It is made on first use, and is a `Watch` on the backends that defer failures."""
    if _WATCH_NAME not in vars(model):
        kind = _of_backend().ModelWatch if backend.defers_failures else ModelPass
        vars(model)[_WATCH_NAME] = kind(model)
    found: ModelPass = vars(model)[_WATCH_NAME]
    return found


def watch(model: keras.Model) -> Watch | None:
    """The model's watch. None on a backend whose checks raise at once."""
    return found if isinstance(found := pass_of(model), Watch) else None


def running_pass() -> tuple[Pass | None, str]:
    """The pass that the caller is a part of, and the method of the trainer that runs it, if any."""
    if (given := given_pass()) is not None:
        return given, ""
    model, method = private.running_model()
    if model is None or method == "predict":
        return None, ""
    found = pass_of(model)
    # After a new `compile()`, Keras builds the model before the last pass is forgotten.
    if found.pairings is None or found.pairings.arguments is not private.compile_arguments(model):
        found.pairings = Pairings(model)
    return found, method


def running_watch() -> tuple[Any, bool]:
    """The watch of the model that runs the caller, or None; and whether the model predicts."""
    model, method = private.running_model()
    if method != "predict":
        return None if model is None else watch(model), False
    found = vars(model).get(_WATCH_NAME)
    return found if found and found.hears_predictions else None, True
