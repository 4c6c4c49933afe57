"""JAX's version of `row_statistics.row_statistics`, as one reduction of three operands."""

from typing import Any

import jax
import jax.numpy as jnp

from kerasx.backend import Tensor
from kerasx.kernels.softmax_sums.row_statistics import LOWEST, merged


@jax.custom_jvp  # type: ignore[untyped-decorator]
def row_statistics(logits: Tensor, ids: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    is_true = ids[..., None] == jnp.arange(logits.shape[-1])
    start = tuple(jnp.array(x, logits.dtype) for x in (LOWEST, 0, 0))
    parts = logits, jnp.ones_like(logits), jnp.where(is_true, logits, 0)
    return tuple(jax.lax.reduce(parts, start, merged, (logits.ndim - 1,)))


@row_statistics.defjvp  # type: ignore[untyped-decorator]
def _with_tangents(primals: Any, tangents: Any) -> Any:
    (logits, ids), change = primals, tangents[0]
    top, total, true = row_statistics(logits, ids)
    is_true = ids[..., None] == jnp.arange(logits.shape[-1])
    of_total = (jnp.exp(logits - top[..., None]) * change).sum(-1)
    return (top, total, true), (
        jnp.zeros_like(top),
        of_total,
        jnp.where(is_true, change, 0).sum(-1),
    )
