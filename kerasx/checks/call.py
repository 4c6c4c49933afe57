"""Collects the checks of one call, and raises for the first that fails, wherever it can."""

import itertools
import math
import threading
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Self, TypeAlias

import numpy as np

from kerasx.backend import Bounds, Tensor, backend, ops, private
from kerasx.checks import compiled
from kerasx.checks.pairings import Reading
from kerasx.checks.passes import InvalidValuesError, PassCheck, given_pass

# The tolerance for rounding. It is above bfloat16's step at 1, so that no rounded value fails.
ROUNDING = 0.01
_MEND = "Mend those values, or give their positions a sample_weight of 0."


class Condition(NamedTuple):
    """A check that a boolean scalar is true. A second scalar fills the `{}` in the message."""

    message: str
    scalars: tuple[Tensor, ...]

    def passes(self, passed: Tensor, value: Tensor = None) -> Tensor:
        return passed

    def by_cause(self) -> list["Condition"]:
        return [self]

    def shown(self) -> Tensor | None:
        return self.scalars[1] if len(self.scalars) > 1 else None


Cause: TypeAlias = tuple[Callable[[Tensor, Tensor], Tensor], str]


class Range(NamedTuple):
    """A check that finite values lie within `limits` or, without limits, that all are finite."""

    message: str
    scalars: Bounds
    limits: tuple[float, float] | None = None
    # Tests of the two scalars, each with a message that takes the place of `message` if it is true.
    causes: Sequence[Cause] = ()
    only_if: Callable[[Tensor, Tensor], Tensor] | None = None

    def by_cause(self) -> list["Range"]:
        """Checks of which the first that fails has the likeliest message."""
        return [*(self._replace(message=text, only_if=test) for test, text in self.causes), self]

    def passes(self, low: Tensor, high: Tensor) -> Tensor:
        """It works on NumPy numbers too, so an eager call spends no operation on a comparison."""
        finite = (low > -math.inf) & (high < math.inf)
        if self.limits is None:
            return finite
        passed = ~finite | ((low >= self.limits[0]) & (high <= self.limits[1]))
        return passed if self.only_if is None else passed | ~self.only_if(low, high)

    def shown(self) -> Tensor | None:
        low, high = self.scalars
        return self.limits and ops.where(high > self.limits[1], high, low)


Finding: TypeAlias = Condition | Range


class _LogitBounds(Bounds):
    """Only the high one matters, since a logit of minus infinity just rules its class out."""


class _Call(threading.local):
    """The checks that wait for the end of the running call. None outside of `with checks:`."""

    findings: list[Finding] | None = None


_call = _Call()


class Checks:
    """The checks of one call. A loss's `terms` and a metric's `measure` are given one.

    Args:
        owner: The name that starts each message.
        enabled: The object's `check_values`. Add checks of values only `if checks.enabled`.

    Examples:
        >>> checks, x = kerasx.extend.Checks("MyLoss"), keras.ops.array([4.0, -1.0])
        >>> checks.require(keras.ops.min(x) >= 0, "x holds {}. Shift it.", keras.ops.min(x))
        >>> checks.enforce(x)  # doctest: +IGNORE_EXCEPTION_DETAIL
        Traceback (most recent call last):
        InvalidValuesError: MyLoss: x holds -1. Shift it.
    """

    def __init__(self, owner: str, enabled: bool = True) -> None:
        self.owner = owner
        self.enabled = enabled
        self._findings: list[Finding] = []
        self._predictions: list[Bounds] = []
        # Of the checks that could not raise: whether they passed, and their first failure.
        self._passed: list[Tensor] = []
        self._failure: Tensor | None = None
        self._is_outermost = False
        self._options: Any = None  # the object whose input is being read
        # A metric keeps the signs of its own checks of a pass, which are the keys.
        self._signs: dict[PassCheck, Tensor | None] = {}
        self._need: tuple[Tensor, str | None] | None = None

    def __enter__(self) -> Self:
        """Makes an eager call, with all calls inside it, wait for the device once: when it ends.

        The code after `enforce` then runs on bad values too, as it does in any compiled step.
        """
        self._is_outermost = self.enabled and _call.findings is None
        if self._is_outermost:
            _call.findings = []
        return self

    def __exit__(self, *_: object) -> None:
        # It raises after another exception too, of which a failed check is the likely cause.
        if self._is_outermost:
            findings, _call.findings = _call.findings, None
            if findings:
                self._predictions = _raise_first_failure(findings, self._predictions)

    def error(self, message: str) -> ValueError:
        """Returns the exception to raise for a mistake in shapes or options.

        Args:
            message: The cause and the remedy.
        """
        return ValueError(f"{self.owner}: {message}")

    def require(self, passed: Tensor, message: str, value: Tensor | None = None) -> None:
        """Adds a check of values. A loss or metric enforces it when the call ends, at the latest.

        Args:
            passed: A boolean scalar tensor, true if the input is good.
            message: The cause and the remedy.
            value: A scalar tensor that takes the place of `{}` in the message.
        """
        scalars = (passed,) if value is None else (passed, value)
        self._findings.append(Condition(f"{self.owner}: {message}", scalars))

    def require_often(self, held: Tensor, message: str | None = None) -> None:
        """Says whether a loss's batch holds what it needs to mean anything, such as a triplet.

        A training pass of at least 20 batches raises if under 5% did. An evaluation leaves the
        batches that did not out of this loss's mean.

        Args:
            held: A boolean scalar tensor, which should depend on the labels alone.
            message: The cause and the remedy, or None if training may meet such batches rarely.
        """
        self._need = held, message

    def enforce(self, guarded: Any) -> Any:
        """Raises for a failed check where the backend can, and stops the gradient elsewhere.

        Args:
            guarded: A tensor or a tuple of tensors. Go on with the returned ones, through which no
                gradient passes after a failure.
        """
        if not self._findings:
            return guarded
        findings, self._findings = self._findings, []
        tensors: Sequence[Tensor] = guarded if isinstance(guarded, tuple) else (guarded,)
        if backend.can_raise(tensors[0]):
            if _call.findings is None:
                _raise_outside_graph(findings)
            else:
                _call.findings += findings
            return guarded
        tensors, passed, failure = compiled.defer(findings, tensors)
        if passed is not None:
            self._passed.append(passed)
        if failure is not None:
            self._failure = compiled.earlier(self._failure, failure)
        return tuple(tensors) if isinstance(guarded, tuple) else tensors[0]

    def _guard(self, x: Tensor) -> Tensor:
        """Stops the gradient of `x` if a check that was enforced earlier has failed."""
        for passed in self._passed:
            x = ops.where(passed, x, ops.stop_gradient(x))
        return x

    def mark(self, result: Tensor, *, is_loss: bool = False) -> Tensor:
        """Makes the result NaN after a failure that could not raise. Losses and metrics call this.

        Args:
            result: A float tensor. It also becomes NaN if the prediction was not finite.
            is_loss: True makes a failure infinite, which no callback keeps as the best loss.
        """
        for bounds in self._predictions:
            if isinstance(bounds, _LogitBounds):
                bounds = Bounds(*[ops.maximum(bounds.high, 0)] * 2)
            result = backend.nan_unless_finite(result, bounds)
        for passed in self._passed:
            # Unlike a sum, `where` makes a TensorFlow graph's gradient wait for the assertions too.
            result = ops.where(passed, result, math.inf if is_loss else math.nan)
        return result


def _raise_first_failure(
    findings: Sequence[Finding], predictions: Sequence[Bounds] = ()
) -> list[Bounds]:
    """Fetches all scalars at once. Returns those of `predictions` that are not finite."""
    groups = [*(finding.scalars for finding in findings), *predictions]
    numbers = iter(np.array(backend.fetch([*itertools.chain(*groups)]), float))
    for finding in findings:
        values = [*itertools.islice(numbers, len(finding.scalars))]
        # Keras finds shapes by a run on made-up values.
        if not finding.passes(*values) and not private.in_symbolic_scope():
            failed = next(x for x in finding.by_cause() if not x.passes(*values))
            raise InvalidValuesError(compiled.message_of_finding(failed))
    return [x for x in predictions if not math.isfinite(abs(next(numbers)) + abs(next(numbers)))]


# A layer's checks may come from inside torch.compile, which cannot trace an exception.
_raise_outside_graph = backend.never_compile(_raise_first_failure)


def raise_waiting_failures() -> None:
    """Call this before work on the host, which waits anyway and must not meet bad values."""
    if findings := _call.findings:
        _call.findings = []
        _raise_first_failure(findings)


def require_within(
    checks: Checks,
    bounds: Bounds,
    low: float,
    high: float,
    message: str,
    causes: Sequence[Cause] = (),
) -> None:
    """Requires finite values to lie from `low` to `high`. `{}` shows one that does not."""
    causes = causes and [(test, f"{checks.owner}: {text}") for test, text in causes]
    checks._findings.append(Range(f"{checks.owner}: {message}", bounds, (low, high), causes))


def require_finite(checks: Checks, bounds: Bounds, role: str, remedy: str = _MEND) -> Bounds:
    """Refuses NaN and infinity in the argument named `role`, and returns `bounds`."""
    message = f"{checks.owner}: {role} holds NaN or infinity. {remedy}"
    checks._findings.append(Range(message, bounds))
    return bounds


def nan_unless_finite(checks: Checks, bounds: Bounds, *, are_logits: bool = False) -> None:
    """Makes the result NaN, without an exception, unless a prediction's bounds are finite."""
    checks._predictions.append(_LogitBounds(*bounds) if are_logits else bounds)


def offer(checks: Checks, option: str, remedy: str) -> str:
    """A sentence to append to a message, if the object has the option that it names."""
    return f" {remedy}" if hasattr(checks._options, option) else ""


def tally(checks: Checks, check: PassCheck, signs: Callable[[], tuple[Tensor, Tensor]]) -> None:
    """Adds to a check of the whole pass. `signs` runs only if there is a pass to judge."""
    if not checks.enabled:
        return
    if check in checks._signs and given_pass() is None:
        pair, earlier = as_signs(*signs()), checks._signs[check]
        checks._signs[check] = pair if earlier is None else earlier + pair
        return
    running, method = compiled.running_pass()
    is_wanted = method == "fit" or not check.in_training_only
    if running is not None and is_wanted and not private.in_symbolic_scope():
        running.add_up((check, checks.owner), as_signs(*signs()))


def as_signs(first: Tensor, second: Tensor) -> Tensor:
    return ops.stop_gradient(ops.stack([ops.cast(x, "float32") for x in (first, second)]))


def review_reading(
    checks: Checks, y_pred: Any, from_logits: bool | None, axis: int | None = None
) -> None:
    """In a model, raises if the output is not what it is read as. `axis` is that of a softmax."""
    running = compiled.running_pass()[0] if checks.enabled else None
    if running is not None and running.pairings is not None:
        shape = tuple(getattr(y_pred, "shape", ()))
        from_end = axis % len(shape) - len(shape) if axis and shape else None
        reading = Reading(
            checks.owner, from_logits, from_end, hasattr(checks._options, "from_logits")
        )
        running.pairings.review(checks._options, shape, reading)
