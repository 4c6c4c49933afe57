import functools
import operator
import sys
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Primitive
from jax.interpreters import batching, mlir

from kerasx.runtime import deferred
from kerasx.runtime.backend import Tensor, in_stateless_scope
from kerasx.runtime.findings import Finding, raise_first_failure
from kerasx.runtime.jax.execution import is_traced


def may_be_deferred() -> bool:
    return True


def enforce(
    findings: Sequence[Finding], guarded: Sequence[Tensor]
) -> tuple[Sequence[Tensor], Tensor | None]:
    if not is_traced(all_passed := functools.reduce(operator.and_, (x.passed for x in findings))):
        if all_passed:
            return guarded, None
        # The trainer takes the weights out of the model for its stateless steps, compiled or not,
        # and an exception there would lose them.
        if not in_stateless_scope():
            raise_first_failure(findings)
    failure = deferred.first_failure(findings)
    deferred.leave(failure)
    passed = _report.bind(failure)
    return [jnp.where(passed, x, jax.lax.stop_gradient(x)) for x in guarded], passed


def _print(failure: Any) -> Any:
    """Returns whether all checks passed."""
    message = deferred.message_of(np.asarray(failure))
    if message:
        print(message, file=sys.stderr)
    return np.bool_(not message)


def _printing(failure: Tensor) -> Tensor:
    # A callback with an effect would take every step off JAX's fast dispatch. The branch also
    # keeps XLA from fusing the checks into the gradient, and repeating them for each element.
    result = jax.ShapeDtypeStruct((), bool)
    return jax.lax.cond(
        failure[0] == 0, lambda: True, lambda: jax.pure_callback(_print, result, failure)
    )


def _silent(failure: Tensor) -> Tensor:
    return jax.lax.cond(failure[0] == 0, lambda: True, lambda: failure[0] < 0)


def _lower(context: Any, failure: Any) -> Any:
    """A host callback can be neither exported nor cached, so there the line on stderr is left out.

    Only now, and not while tracing, is it known whether the code is exported.
    """
    is_cached = jax.config.jax_enable_compilation_cache and jax.config.jax_compilation_cache_dir
    is_exported = context.module_context.lowering_parameters.for_export
    form = _silent if is_cached or is_exported else _printing
    return mlir.lower_fun(form, multiple_results=False)(context, failure)


def _report_each(operands: Sequence[Tensor], axes: Sequence[int]) -> tuple[Tensor, int]:
    return jax.lax.map(_report.bind, jnp.moveaxis(operands[0], axes[0], 0)), 0


# Takes a failure, prints its message if there is one, and gives whether all checks passed.
_report = Primitive("kerasx_report_failure")
_report.def_impl(lambda failure: jnp.asarray(_print(failure)))
_report.def_abstract_eval(lambda failure: jax.core.ShapedArray((), bool))
batching.primitive_batchers[_report] = _report_each
mlir.register_lowering(_report, _lower)
