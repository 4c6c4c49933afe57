"""JAX's version of `biases.diagonals`."""

import jax
import jax.numpy as jnp

from kerasx.backend import Tensor


def diagonals(values: Tensor, rows: Tensor) -> Tensor:
    def row(start: Tensor) -> Tensor:
        return jax.lax.dynamic_slice_in_dim(values, start, values.shape[1] - rows + 1, 1)

    return jax.vmap(row, out_axes=1)(jnp.arange(rows - 1, -1, -1))
