"""Collects the checks of one call, and raises for the first that fails, wherever it can."""

import itertools
import math
import threading
import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple, Self, TypeAlias

import numpy as np

from kerasx.backend import Bounds, Tensor, backend, ops, private
from kerasx.checks import compiled

# The tolerance for rounding. It is above bfloat16's step at 1, so that no rounded value fails.
ROUNDING = 0.01
_MEND = "Mend those values, or give their positions a sample_weight of 0."


class AmbiguousInputWarning(UserWarning):
    """The call works, but may not mean what its author meant. `preflight` makes it an error."""


def warn_of_ambiguity(owner: str, message: str) -> None:
    warnings.warn(f"{owner}: {message}", AmbiguousInputWarning, stacklevel=3)


class Condition(NamedTuple):
    """A check that a boolean scalar is true. A second scalar fills the `{}` in the message."""

    message: str
    scalars: tuple[Tensor, ...]

    def passes(self, passed: Tensor, value: Tensor = None) -> Tensor:
        return passed

    def shown(self) -> Tensor | None:
        return self.scalars[1] if len(self.scalars) > 1 else None


class Range(NamedTuple):
    """A check that finite values lie within `limits` or, without limits, that all are finite."""

    message: str
    scalars: Bounds
    limits: tuple[float, float] | None = None

    def passes(self, low: Tensor, high: Tensor) -> Tensor:
        """It works on NumPy numbers too, so an eager call spends no operation on a comparison."""
        finite = (low > -math.inf) & (high < math.inf)
        if self.limits is None:
            return finite
        return ~finite | ((low >= self.limits[0]) & (high <= self.limits[1]))

    def shown(self) -> Tensor | None:
        low, high = self.scalars
        return self.limits and ops.where(high > self.limits[1], high, low)


Finding: TypeAlias = Condition | Range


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
        passed = finding.passes(*itertools.islice(numbers, len(finding.scalars)))
        # Keras finds shapes by a run on made-up values.
        if not passed and not private.in_symbolic_scope():
            raise compiled.InvalidValuesError(compiled.message_of_finding(finding))
    return [x for x in predictions if not math.isfinite(abs(next(numbers)) + abs(next(numbers)))]


# A layer's checks may come from inside torch.compile, which cannot trace an exception.
_raise_outside_graph = backend.never_compile(_raise_first_failure)


def raise_waiting_failures() -> None:
    """Call this before work on the host, which waits anyway and must not meet bad values."""
    if findings := _call.findings:
        _call.findings = []
        _raise_first_failure(findings)


def require_within(checks: Checks, bounds: Bounds, low: float, high: float, message: str) -> None:
    """Requires finite values to lie from `low` to `high`. `{}` shows one that does not."""
    checks._findings.append(Range(f"{checks.owner}: {message}", bounds, (low, high)))


def require_finite(checks: Checks, bounds: Bounds, role: str, remedy: str = _MEND) -> Bounds:
    """Refuses NaN and infinity in the argument named `role`, and returns `bounds`."""
    message = f"{checks.owner}: {role} holds NaN or infinity. {remedy}"
    checks._findings.append(Range(message, bounds))
    return bounds


def nan_unless_finite(checks: Checks, bounds: Bounds) -> None:
    """Makes the result NaN, without an exception, unless a prediction's bounds are finite."""
    checks._predictions.append(bounds)
