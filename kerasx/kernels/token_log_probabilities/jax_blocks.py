"""JAX's version of `blocks.over_blocks`. Without a loop, XLA would keep every block's logits."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp

from kerasx.backend import Tensor, ops


def over_blocks(step: Callable[..., Any], carry: Any, tables: Sequence[Tensor], size: int) -> Any:
    words = tables[0].shape[0]

    def turn(first: Tensor, rows: int, carry: Any, joined: Any) -> Any:
        carry, parts = step(carry, first, [ops.read(x, first, rows, 0) for x in tables])
        return carry, [ops.write(x, part, first, 0) for x, part in zip(joined, parts, strict=True)]

    parts = jax.eval_shape(step, carry, 0, tables)[1]
    state = carry, [jnp.zeros(x.shape, x.dtype) for x in parts]
    state = jax.lax.fori_loop(0, words // size, lambda at, x: turn(at * size, size, *x), state)
    rest = words % size
    return turn(words - rest, rest, *state) if rest else state
