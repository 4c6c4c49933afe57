"""JAX's version of `common.count_compilations`."""

import functools
from collections.abc import Callable
from typing import Any

import jax

_counts: list[list[str]] = []


@functools.cache
def _start_listening() -> None:
    """Older versions of JAX cannot remove a listener, so one serves all counts."""

    def note(event: str, seconds: float, **_: Any) -> None:
        for events in _counts:
            events.append(event)

    jax.monitoring.register_event_duration_secs_listener(note)


def count_compilations(function: Callable[[], Any]) -> int:
    _start_listening()
    events: list[str] = []
    _counts.append(events)
    try:
        function()
    finally:
        _counts.pop()
    return events.count("/jax/core/compile/backend_compile_duration")
