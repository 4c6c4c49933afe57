"""JAX's version of `filters.filter_axis`."""

import functools
from collections.abc import Sequence

import jax
import jax.numpy as jnp

from kerasx.backend import Tensor, backend
from kerasx.kernels.ssim.windows import shifted_sum


def filter_axis(x: Tensor, taps: Sequence[float], axis: int, padding: int) -> Tensor:
    return _filter_axis(x, taps=tuple(taps), axis=axis, padding=padding)


@backend.compiled
def _filter_axis(x: Tensor, taps: tuple[float, ...], axis: int, padding: int) -> Tensor:
    along = functools.partial(shifted_sum, taps=taps, axis=axis, padding=padding)
    if not backend.on_cpu():
        return along(x)
    # On a CPU, XLA would compute `x` anew for every tap, and only a branch keeps it from that.
    shape = list(x.shape)
    shape[axis] += 2 * padding - len(taps) + 1
    always = jax.lax.optimization_barrier(jnp.array(True))
    return jax.lax.cond(always, along, lambda x: jnp.zeros(shape, x.dtype), x)
