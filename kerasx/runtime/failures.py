"""How a failed check of values shows."""

import math
from collections.abc import Sequence

import keras

from kerasx.runtime.backend import Function, Tensor, per_backend
from kerasx.runtime.findings import Bounds, Finding


@per_backend
def enforce(
    findings: Sequence[Finding], guarded: Sequence[Tensor]
) -> tuple[Sequence[Tensor], Tensor | None]:
    """Raises for a failed check, where that is possible and safe.

    Returns `guarded`, through which no gradient passes after a failure, and whether all checks
    passed: None if a failure raises. Otherwise the failure waits in `deferred`.
    """
    raise NotImplementedError


@per_backend
def may_be_deferred() -> bool:
    """Whether this backend has training steps in which a check cannot raise."""
    return False


@per_backend
def nan_unless_finite(result: Tensor, bounds: Bounds) -> Tensor:
    """`result`, or NaN if the tensor with these `bounds` holds anything that is not finite."""
    return result + keras.ops.cast(keras.ops.where(bounds.finite, 0.0, math.nan), result.dtype)


@per_backend
def raised_at_end(function: Function) -> Function:
    """Decorates a call that has checks, so that it waits for the device once, when it ends.

    The code after `enforce` then runs on bad values too, as it does in any compiled step.
    """
    return function
