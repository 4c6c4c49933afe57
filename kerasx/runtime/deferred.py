"""Carries a failed check out of code that cannot raise, as two numbers.

A *failure* is a float32 tensor of a message's number, which is 0 if all checks passed, and of the
value that the message shows. While a step is traced, its checks leave their failures in a list.
A metric or a callback takes them from there into the step's state, and Python raises them later.
"""

import functools
import threading
import zlib
from collections.abc import Sequence
from typing import Any

from keras import ops

from kerasx.runtime import execution
from kerasx.runtime.backend import Tensor
from kerasx.runtime.findings import Finding, message_with

# float32 holds every whole number up to here.
_LAST_NUMBER = 2**24 - 1
_UNKNOWN = "kerasx: a check of the input failed in another process. kerasx.preflight finds it."
_messages: dict[int, str] = {}


class _Waiting(threading.local):
    traced: Sequence[Tensor] = ()
    # JAX may run a step without compiling it. Its checks then know their outcome at once.
    known: Sequence[Tensor] = ()


_waiting = _Waiting()


def _number_of(message: str) -> int:
    """A hash, so that the compiled code is the same in every process, and can be cached."""
    number = zlib.crc32(message.encode()) % _LAST_NUMBER + 1
    while _messages.setdefault(number, message) != message:
        number = number % _LAST_NUMBER + 1
    return number


def first_failure(findings: Sequence[Finding]) -> Tensor:
    number = shown = ops.zeros((), "float32")
    for finding in reversed(findings):
        passed = finding.passed
        number = ops.where(passed, number, float(_number_of(finding.message)))
        if finding.value is not None:
            shown = ops.where(passed, shown, ops.cast(finding.value, "float32"))
    return ops.stop_gradient(ops.stack([number, shown]))


def earlier(first: Tensor, second: Tensor) -> Tensor:
    """The first of two failures that is one."""
    return ops.where(first[..., :1] > 0, first, second)


def message_of(failures: Any) -> str | None:
    """The message of the first failure in an array of them. None if all checks passed."""
    for number, value in failures.reshape(-1, 2):
        if number:
            return message_with(_messages.get(int(number), _UNKNOWN), value)
    return None


def leave(failure: Tensor) -> None:
    """Puts a failure into the list. What other traces have left there is dropped."""
    if execution.is_traced(failure):
        _waiting.traced = [*filter(execution.is_in_reach, _waiting.traced), failure]
    else:
        _waiting.known = _waiting.known or [failure]


def take() -> Tensor | None:
    """Removes the running step's failures from the list, and returns the first."""
    known = () if execution.is_tracing() else _waiting.known
    failures = [*known, *filter(execution.is_in_reach, _waiting.traced)]
    _waiting.traced = _waiting.known = ()
    return functools.reduce(earlier, failures) if failures else None


def forget_known() -> None:
    """Call this when a run starts, so that it is not blamed for an earlier one's failure."""
    _waiting.known = ()
