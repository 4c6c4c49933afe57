"""Collects the checks of one call, and reports a failure in the way that the backend allows."""

import math
import warnings
from collections.abc import Callable
from typing import Any

from kerasx.runtime import Tensor, failures, ops
from kerasx.runtime.findings import Bounds, Finding

# The tolerance for rounding. It is above bfloat16's step at 1, so that no rounded value fails.
ROUNDING = 0.01


class AmbiguousInputWarning(UserWarning):
    """The call works, but may not mean what its author meant. `preflight` makes it an error."""


def warn_of_ambiguity(owner: str, message: str) -> None:
    warnings.warn(f"{owner}: {message}", AmbiguousInputWarning, stacklevel=3)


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
        self._passed: list[Tensor] = []
        self._predictions: list[Bounds] = []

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
        self._findings.append(Finding(lambda x: x, (passed,), f"{self.owner}: {message}", value))

    def enforce(self, guarded: Any) -> Any:
        """Raises for a failed check where the backend can, and stops the gradient elsewhere.

        Args:
            guarded: A tensor or a tuple of tensors. Go on with the returned ones, through which no
                gradient passes after a failure.
        """
        if not self._findings:
            return guarded
        several = isinstance(guarded, tuple)
        tensors, passed = failures.enforce(self._findings, guarded if several else (guarded,))
        self._findings = []
        if passed is not None:
            self._passed.append(passed)
        return tuple(tensors) if several else tensors[0]

    def _guard(self, x: Tensor) -> Tensor:
        """Stops the gradient of `x` if a check that was enforced earlier has failed."""
        for passed in self._passed:
            x = ops.where(passed, x, ops.stop_gradient(x))
        return x

    @property
    def _could_not_raise(self) -> bool:
        return bool(self._passed)

    def mark(self, result: Tensor) -> Tensor:
        """Makes the result NaN after a failure that could not raise. Losses and metrics call this.

        Args:
            result: A float tensor. It also becomes NaN if the prediction was not finite.
        """
        for passed in self._passed:
            # Unlike a sum, `where` makes a TensorFlow graph's gradient wait for the assertions too.
            result = ops.where(passed, result, math.nan)
        for bounds in self._predictions:
            result = failures.nan_unless_finite(result, bounds)
        return result


def require_of_bounds(
    checks: Checks,
    bounds: Bounds,
    test: Callable[[Bounds], Tensor],
    message: str,
    value: Tensor = None,
) -> None:
    """Like `checks.require(test(bounds), ...)`, but faster on torch, where the host runs `test`."""
    message = f"{checks.owner}: {message}"
    checks._findings.append(Finding(lambda *ends: test(Bounds(*ends)), bounds, message, value))


def require_within(checks: Checks, bounds: Bounds, low: float, high: float, message: str) -> None:
    """Requires finite values to lie from `low` to `high`. `{}` shows one that does not."""
    if high < math.inf:
        require_of_bounds(
            checks, bounds, lambda x: ~x.finite | (x.high <= high), message, bounds.high
        )
    if low > -math.inf:
        require_of_bounds(checks, bounds, lambda x: ~x.finite | (x.low >= low), message, bounds.low)


def require_finite(checks: Checks, bounds: Bounds, role: str) -> Bounds:
    """Refuses NaN and infinity in the argument named `role`, and returns `bounds`."""
    require_of_bounds(
        checks,
        bounds,
        lambda x: x.finite,
        f"{role} holds NaN or infinity. Mend those values, or give their positions a "
        "sample_weight of 0.",
    )
    return bounds


def nan_unless_finite(checks: Checks, bounds: Bounds) -> None:
    """Makes the result NaN, without an exception, unless a prediction's bounds are finite."""
    checks._predictions.append(bounds)


def with_same_sizes(checks: Checks, x: Tensor, other: Tensor, axes: int, message: str) -> Tensor:
    """Checks that the first `axes` sizes agree, where they are known only at run time.

    Go on with the returned `x`. Otherwise, in a graph, an operation on it may fail first.
    """
    unknown = [a for a in range(axes) if x.shape[a] is None or other.shape[a] is None]
    for axis in set(range(axes)).difference(unknown):
        # JAX exports each input with symbols of its own, and joins no axes of different symbols.
        if (ours := x.shape[axis]) != (theirs := other.shape[axis]):
            checks.require(ops.convert_to_tensor(ours - theirs) == 0, message)
            x = ops.take(x, ops.arange(theirs), axis)
    if not unknown:
        return x
    ours, theirs = sizes_at_run_time(x), sizes_at_run_time(other)
    checks.require(ops.all([ops.equal(ours[a], theirs[a]) for a in unknown]), message)
    # The check also stays in the list, so that a later `enforce` guards the gradient with it.
    return failures.enforce(checks._findings[-1:], (x,))[0][0]


def sizes_at_run_time(x: Tensor) -> tuple[Any, ...]:
    """The shape of `x`, for a check, read from an empty slice.

    TensorFlow's optimizer infers the sizes of `x` itself from the operations that use it later, and
    would drop the check as always true.
    """
    return tuple(ops.shape(ops.expand_dims(x, -1)[..., :0]))[:-1]
