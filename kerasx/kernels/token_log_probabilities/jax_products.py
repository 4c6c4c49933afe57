"""JAX's version of `products.product`, which never rounds the sum."""

import jax.numpy as jnp

from kerasx.backend import Tensor


def product(left: Tensor, right: Tensor) -> Tensor:
    return jnp.matmul(left, right, preferred_element_type=jnp.promote_types(left.dtype, "float32"))
