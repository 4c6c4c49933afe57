"""Collects the checks of one call, and reports a failure in the way that the backend allows."""

import math
from collections.abc import Callable
from typing import Any

from kerasx.runtime import Tensor, failures, ops
from kerasx.runtime.findings import Bounds, Finding

# Above bfloat16's step at 1, so that nothing that was merely rounded fails.
ROUNDING = 0.01


def sizes_at_run_time(x: Tensor) -> tuple[Any, ...]:
    """The shape of `x`, for a check, read from an empty slice.

    TensorFlow's optimizer infers the sizes of `x` itself from the operations that use it later, and
    would drop the check as always true.
    """
    return tuple(ops.shape(ops.expand_dims(x, -1)[..., :0]))[:-1]


class Checks:
    """Checks for the object named `owner`. With `enabled` false, callers add none on values."""

    def __init__(self, owner: str, enabled: bool = True) -> None:
        self.owner = owner
        self.enabled = enabled
        self._findings: list[Finding] = []
        self._passed: list[Tensor] = []
        self._predictions: list[Bounds] = []

    def error(self, message: str) -> ValueError:
        """The exception for a mistake that is plain without looking at values."""
        return ValueError(f"{self.owner}: {message}")

    def require(self, passed: Tensor, message: str, value: Tensor | None = None) -> None:
        """Adds a check. The scalar `value` fills the `{}` in `message`."""
        self._findings.append(Finding(lambda x: x, (passed,), f"{self.owner}: {message}", value))

    def require_of(
        self, bounds: Bounds, test: Callable[[Bounds], Tensor], message: str, value: Tensor = None
    ) -> None:
        """As `require(test(bounds), ...)`, but torch runs `test` on the host, which is faster."""
        message = f"{self.owner}: {message}"
        self._findings.append(Finding(lambda *ends: test(Bounds(*ends)), bounds, message, value))

    def require_within(self, bounds: Bounds, low: float, high: float, message: str) -> None:
        """Finite values lie from `low` to `high`. The `{}` in `message` shows one that doesn't."""
        if high < math.inf:
            self.require_of(bounds, lambda x: ~x.finite | (x.high <= high), message, bounds.high)
        if low > -math.inf:
            self.require_of(bounds, lambda x: ~x.finite | (x.low >= low), message, bounds.low)

    def require_finite(self, bounds: Bounds, role: str) -> Bounds:
        """For labels, in which NaN and infinity are mistakes. Returns `bounds`."""
        self.require_of(
            bounds,
            lambda x: x.finite,
            f"{role} holds NaN or infinity. Mend those values, or give their positions a "
            "sample_weight of 0.",
        )
        return bounds

    def with_same_sizes(self, x: Tensor, other: Tensor, axes: int, message: str) -> Tensor:
        """`x`, once those of the leading `axes` sizes that are known only at run time agree.

        Use the result, or in a graph an operation on `x` may fail before the check has spoken.
        """
        unknown = [a for a in range(axes) if x.shape[a] is None or other.shape[a] is None]
        if not unknown:
            return x
        ours, theirs = sizes_at_run_time(x), sizes_at_run_time(other)
        self.require(ops.all([ops.equal(ours[a], theirs[a]) for a in unknown]), message)
        # The check also stays with the others, whose `enforce` guards the gradient.
        return failures.enforce(self._findings[-1:], (x,))[0][0]

    def nan_unless_finite(self, bounds: Bounds) -> None:
        """Makes the result NaN, and raises nothing, unless these bounds are finite."""
        self._predictions.append(bounds)

    def enforce(self, guarded: Any) -> Any:
        """Raises for a failed check if it can. If not, stops the gradient to the tensor, or tuple
        of tensors, `guarded`."""
        if not self._findings:
            return guarded
        several = isinstance(guarded, tuple)
        tensors, passed = failures.enforce(self._findings, guarded if several else (guarded,))
        self._findings = []
        if passed is not None:
            self._passed.append(passed)
        return tuple(tensors) if several else tensors[0]

    def mark(self, result: Tensor) -> Tensor:
        """`result`, or NaN after a failure that did not raise or a non-finite prediction."""
        for passed in self._passed:
            # A choice, so that in a TensorFlow graph the gradient too waits for the assertions.
            result = ops.where(passed, result, math.nan)
        for bounds in self._predictions:
            result = failures.nan_unless_finite(result, bounds)
        return result
