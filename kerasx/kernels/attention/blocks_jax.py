"""JAX's version of `blocks.attend_with_bias`."""

import jax
import jax.numpy as jnp

from kerasx.kernels.attention.contract import Operands
from kerasx.runtime import Tensor


def attend_with_bias(operands: Operands, bias: Tensor | None) -> Tensor | None:
    queries, keys, values = operands[:3]
    is_plain = operands.seed is None and keys.shape[1] == queries.shape[1]
    if bias is None or not is_plain or queries.dtype != jnp.float32:
        return None
    # Dividing the result, and not the scores, saves a pass over them.
    logits = jnp.einsum("bhqw,bhkw->bhqk", queries, keys) + bias
    weights = jnp.exp(logits - jax.lax.stop_gradient(logits.max(-1, keepdims=True)))
    return (weights @ values) / weights.sum(-1, keepdims=True)
