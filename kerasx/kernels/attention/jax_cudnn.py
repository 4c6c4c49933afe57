"""Attention by cuDNN's flash kernel, for half precision on JAX. It has no second derivative."""

import functools
from typing import Any

import jax
import jax.numpy as jnp

from kerasx.backend import Tensor, backend
from kerasx.backend.jax import platform
from kerasx.base.tensors import keep
from kerasx.kernels.attention.contract import Operands
from kerasx.kernels.attention.padding import padding_as_feature, sees_a_key, with_equal_widths


def supports(operands: Operands) -> bool:
    queries = operands.queries
    is_half = queries.dtype in (jnp.float16, jnp.bfloat16)
    is_plain = operands.is_structured and operands.seed is None and queries.size > 0
    return bool(is_half and is_plain and not backend.on_cpu() and platform() != "tpu")


def run(operands: Operands) -> Tensor | None:
    sees, width = None, operands.values.shape[-1]
    if operands.real_keys is not None:
        # cuDNN's own padding must lie at the end, and its masks are whole matrices.
        sees = sees_a_key(operands)
        operands = padding_as_feature(operands, sees)
    inputs = [x.swapaxes(1, 2) for x in with_equal_widths(operands)]
    # Under the switch, a CPU runs the same call with JAX's own formula behind it.
    implementation = "xla" if platform() == "cpu" else "cudnn"
    shapes = tuple(jax.ShapeDtypeStruct(x.shape, x.dtype) for x in inputs)
    if not _is_accepted(shapes, operands.causal, implementation):
        return None
    mixed = _attend(*inputs, causal=operands.causal, implementation=implementation)
    return keep(mixed.swapaxes(1, 2)[..., :width], sees)


def _attend(*inputs: Tensor, causal: bool, implementation: Any) -> Tensor:
    dtype = inputs[0].dtype
    if implementation == "xla":
        # A CPU cannot compile the float16 product that JAX's formula asks for.
        inputs = tuple(x.astype(jnp.float32) for x in inputs)
    options = {"scale": 1.0, "is_causal": causal, "implementation": implementation}
    return jax.nn.dot_product_attention(*inputs, **options).astype(dtype)


@functools.lru_cache(maxsize=64)
def _is_accepted(shapes: tuple[Any, ...], causal: bool, implementation: str) -> bool:
    """Whether this GPU and this cuDNN take the shapes, which JAX checks while it traces."""
    attend = functools.partial(_attend, causal=causal, implementation=implementation)
    try:
        jax.eval_shape(jax.grad(lambda *x: attend(*x).sum(), (0, 1, 2)), *shapes)
    except (NotImplementedError, RuntimeError, ValueError):
        return False
    return True
