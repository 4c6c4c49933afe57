import functools
import operator
import sys
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from kerasx.runtime.backend import Tensor, in_stateless_scope
from kerasx.runtime.findings import Finding, message_with, raise_first_failure


def _print_first_failure(messages: Sequence[str], passed: Any, values: Any) -> Any:
    """Returns whether all passed."""
    for message, holds, value in zip(messages, passed, values, strict=True):
        if not holds:
            print(message_with(message, value), file=sys.stderr)
            return np.False_
    return np.True_


def enforce(
    findings: Sequence[Finding], guarded: Sequence[Tensor]
) -> tuple[Sequence[Tensor], Tensor | None]:
    passed, messages, values = zip(*((x.passed, x.message, x.value) for x in findings), strict=True)
    all_passed = functools.reduce(operator.and_, passed)
    # The trainer takes the weights out of the model for its stateless steps, compiled or not,
    # and an exception there would lose them.
    in_step = in_stateless_scope()
    if not in_step and not isinstance(all_passed, jax.core.Tracer):
        raise_first_failure(findings)
        return guarded, None
    report = functools.partial(_print_first_failure, messages)

    def fail() -> Tensor:
        # A callback with an effect would take every step off JAX's fast dispatch.
        result = jax.ShapeDtypeStruct((), bool)
        constants = jax.lax.stop_gradient((passed, values))
        return jax.pure_callback(report, result, *constants, vmap_method="sequential")

    if isinstance(all_passed, jax.core.Tracer):
        # As the result of a branch, it is not computed anew for each element of the gradient.
        all_passed = jax.lax.cond(all_passed, lambda: True, fail)
    else:
        report(passed, values)
    return [jnp.where(all_passed, x, jax.lax.stop_gradient(x)) for x in guarded], all_passed
