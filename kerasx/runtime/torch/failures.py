import contextlib
import functools
import operator
import threading
from collections.abc import Sequence
from typing import Any, cast

import keras
import numpy as np
import torch

from kerasx.runtime.backend import Function, Tensor, in_keras_scope
from kerasx.runtime.findings import (
    Bounds,
    Finding,
    InvalidValuesError,
    message_with,
    raise_first_failure,
)
from kerasx.runtime.torch.modes import is_exported, is_transformed, whole


class _Pending(threading.local):
    """The checks of the running call. None outside of `raised_at_end`."""

    findings: list[Finding] | None = None


_pending = _Pending()


def _fetch(scalars: Sequence[Tensor]) -> Any:
    """The one wait for the device. Half precision would round the others in a stack."""
    wide = [x.float() if x.dtype in (torch.float16, torch.bfloat16) else x for x in scalars]
    return np.array(whole(torch.stack(wide)).tolist(), float)


def _raise_first_failure(findings: Sequence[Finding]) -> None:
    scalars = {
        id(x): x
        for finding in findings
        for x in (*finding.operands, finding.value)
        if x is not None
    }
    numbers = dict(zip(scalars, _fetch(list(scalars.values())), strict=True))
    for test, operands, message, value in findings:
        if not test(*(numbers[id(x)] for x in operands)):
            # Keras finds shapes by a run on meta tensors or, failing that, on ones.
            if in_keras_scope(keras.SymbolicScope()):
                return
            raise InvalidValuesError(message_with(message, numbers.get(id(value))))


# A layer's checks may come from inside torch.compile, which cannot trace an exception.
_raise_outside_graph = torch.compiler.disable(_raise_first_failure)


def raise_pending() -> None:
    if findings := _pending.findings:
        _pending.findings = []
        _raise_first_failure(findings)


def enforce(
    findings: Sequence[Finding], guarded: Sequence[Tensor]
) -> tuple[Sequence[Tensor], Tensor | None]:
    if guarded[0].is_meta:
        return guarded, None
    if is_exported() or is_transformed():
        return _without_fetching(findings, guarded)
    if _pending.findings is None:
        _raise_outside_graph(findings)
    else:
        _pending.findings += findings
    return guarded, None


def _without_fetching(
    findings: Sequence[Finding], guarded: Sequence[Tensor]
) -> tuple[Sequence[Tensor], Tensor | None]:
    """An exported graph holds no exception, and under `vmap` no value can be read."""
    if not is_exported():
        with contextlib.suppress(RuntimeError):
            raise_first_failure(findings)
            return guarded, None
    passed = functools.reduce(operator.and_, (finding.passed for finding in findings))
    return [torch.where(passed, x, x.detach()) for x in guarded], passed


def nan_unless_finite(result: Tensor, bounds: Bounds) -> Tensor:
    if torch.compiler.is_compiling():
        # The compiler would simplify a product with 0.
        return result + torch.where(bounds.finite, 0.0, torch.nan).to(result.dtype)
    # 0 times infinity is NaN.
    result = result.add(bounds.high, alpha=0)
    return result if bounds.low is bounds.high else result.add(bounds.low, alpha=0)


def raised_at_end(function: Function) -> Function:
    @functools.wraps(function)
    def call(*arguments: Any, **options: Any) -> Any:
        if _pending.findings is not None:
            return function(*arguments, **options)
        _pending.findings = []
        try:
            return function(*arguments, **options)
        finally:
            # Also after another exception, of which a failed check is the likely cause.
            findings, _pending.findings = _pending.findings, None
            if findings:
                _raise_first_failure(findings)

    # Outside the compiled graph, a failed check can raise.
    return cast(Function, torch.compiler.disable(call))
