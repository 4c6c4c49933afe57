import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from kerasx.runtime import switch
from kerasx.runtime.backend import Tensor


def on_cpu(x: Tensor = None) -> bool:
    return switch.takes_cpu_path(platform() == "cpu")


def platform() -> str:
    """That of the device on which new work runs. A traced array does not know its own."""
    device = jax.config.jax_default_device or jax.default_backend()
    return str(getattr(device, "platform", device))


def is_fused() -> bool:
    return True


@functools.partial(jax.jit, static_argnums=(0, 1, 2))
def _call(function: Callable[..., Any], options: Any, is_cpu: bool, *tensors: Tensor) -> Any:
    return function(*tensors, **dict(options))


def jitted(function: Callable[..., Any]) -> Callable[..., Any]:
    """`jax.jit`, with static keyword arguments, which compiles again if `on_cpu` changes."""
    return lambda *tensors, **options: _call(function, tuple(options.items()), on_cpu(), *tensors)


def on_host(
    function: Callable[..., Any], shape: Sequence[Any], dtype: str, *inputs: Tensor
) -> Tensor:
    def run(*arrays: Tensor) -> Any:
        return np.asarray(function(*map(np.asarray, arrays)), result.dtype)

    result = jax.ShapeDtypeStruct(shape, jax.dtypes.canonicalize_dtype(dtype))
    if not any(isinstance(x, jax.core.Tracer) for x in inputs):
        return jnp.asarray(run(*inputs))
    constants = map(jax.lax.stop_gradient, inputs)
    return jax.pure_callback(run, result, *constants, vmap_method="sequential")
