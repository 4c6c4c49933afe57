"""JAX's versions of the functions in `blocks`."""

from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp

from kerasx.backend import Tensor
from kerasx.kernels.attention.contract import Operands


def attend_with_bias(operands: Operands, bias: Tensor | None) -> Tensor | None:
    queries, keys, values = operands[:3]
    is_plain = operands.seed is None and keys.shape[1] == queries.shape[1]
    if bias is None or not is_plain or queries.dtype != jnp.float32:
        return None
    # Dividing the result, and not the scores, saves a pass over them.
    logits = jnp.einsum("bhqw,bhkw->bhqk", queries, keys) + bias
    weights = jnp.exp(logits - jax.lax.stop_gradient(logits.max(-1, keepdims=True)))
    return (weights @ values) / weights.sum(-1, keepdims=True)


def map_blocks(
    functions: Sequence[Callable[[dict[str, Tensor]], Tensor]],
    blocks: dict[str, Tensor],
    shared: dict[str, Tensor],
    dtype: str,
) -> Tensor:
    def run(block: dict[str, Tensor]) -> Tensor:
        if len(functions) == 1:
            return functions[0]({**block, **shared})
        # A branch would otherwise keep room for the intermediate values of all others.
        branches = [jax.checkpoint(function, prevent_cse=False) for function in functions]
        return jax.lax.switch(block["choice"], branches, {**block, **shared})

    return jax.lax.map(jax.checkpoint(run, prevent_cse=False), blocks)
