import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend import core

from kerasx.runtime import switch
from kerasx.runtime.backend import Tensor

# Before JAX 0.10 it is in `jax.core`.
_current_trace = getattr(core, "take_current_trace", None) or jax.core.take_current_trace


def on_cpu(x: Tensor = None) -> bool:
    return switch.takes_cpu_path(platform() == "cpu")


def platform() -> str:
    """The kind of the default device, such as "cpu". A traced array does not know its device."""
    device = jax.config.jax_default_device or jax.default_backend()
    return str(getattr(device, "platform", device))


def is_fused() -> bool:
    return True


def open_traces() -> list[Any]:
    """The transformations that the running code is under, such as `jit` and `grad`."""
    traces = []
    with _current_trace() as trace:
        while hasattr(trace, "parent_trace"):
            traces.append(trace)
            trace = trace.parent_trace
    return traces


def is_tracing() -> bool:
    return bool(open_traces())


def is_traced(x: Tensor) -> bool:
    return isinstance(x, jax.core.Tracer)


def is_in_reach(x: Tensor) -> bool:
    # JAX's own test of a tracer misses a trace that an exception has ended.
    return not is_traced(x) or any(x._trace is trace for trace in open_traces())


@functools.partial(jax.jit, static_argnums=(0, 1, 2, 3))
def _call(
    function: Callable[..., Any], structure: Any, constants: Any, path: Any, tensors: list[Any]
) -> Any:
    leaves = [fixed if x is None else x for x, (_, fixed) in zip(tensors, constants, strict=True)]
    arguments, options = jax.tree.unflatten(structure, leaves)
    return function(*arguments, **options)


def compiled(function: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(function)
    def call(*arguments: Any, **options: Any) -> Any:
        leaves, structure = jax.tree.flatten((arguments, options))
        tensors = [x if isinstance(x, jax.Array | np.ndarray) else None for x in leaves]
        # The types keep 1 and 1.0 apart.
        constants = tuple(
            (type(leaf), leaf) if x is None else (None, None)
            for leaf, x in zip(leaves, tensors, strict=True)
        )
        # The last key makes it compile again if other implementations are chosen.
        return _call(function, structure, constants, (switch.choice, platform()), tensors)

    return call


def padded_length(length: int) -> int:
    # This rounds up to 2 or 3 times a power of two.
    step = 1 << max(length.bit_length() - 2, 0)
    return -(-length // step) * step


def forget_compilations() -> None:
    jax.clear_caches()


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


def on_host(
    function: Callable[..., Any], shape: Sequence[Any], dtype: str, *inputs: Tensor
) -> Tensor:
    def run(*arrays: Tensor) -> Any:
        return np.asarray(function(*map(np.asarray, arrays)), result.dtype)

    result = jax.ShapeDtypeStruct(shape, jax.dtypes.canonicalize_dtype(dtype))
    if not any(map(is_traced, inputs)):
        return jnp.asarray(run(*inputs))
    constants = map(jax.lax.stop_gradient, inputs)
    return jax.pure_callback(run, result, *constants, vmap_method="sequential")


def scan(step: Callable[..., Any], carry: Any, inputs: Any, *, reverse: bool = False) -> Any:
    return jax.lax.scan(step, carry, inputs, reverse=reverse)
