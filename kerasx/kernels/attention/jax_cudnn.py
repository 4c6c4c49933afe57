"""Attention by cuDNN's flash kernel, for half precision on JAX. It has no second derivative."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import keras

from kerasx.backend import Tensor, backend, private
from kerasx.backend.jax import platform
from kerasx.base.tensors import keep
from kerasx.kernels.attention.contract import Operands
from kerasx.kernels.attention.padding import padding_as_feature, sees_a_key, with_equal_widths


def supports(operands: Operands) -> bool:
    """Rules out what JAX accepts while it traces, and fails on later, with no way back."""
    tensors = operands[:3]
    is_half = operands.queries.dtype in (jnp.float16, jnp.bfloat16)
    if not (is_half and operands.is_structured and operands.seed is None) or backend.on_cpu():
        return False
    # An exporter's sizes may be symbols. cuDNN has no gradient for one query and one key.
    if not all(isinstance(x.size, int) and x.size for x in tensors) or operands.keys.shape[2] == 1:
        return False
    width = max(operands.keys.shape[3] + (operands.real_keys is not None), operands.values.shape[3])
    return (
        keras.config.is_flash_attention_enabled() is not False
        and (platform() == "cpu" or all(width <= _widest_head(x) for x in jax.local_devices()))
        and _can_be_sharded_alike(tensors)
        and not private.jax_is_exporting()
    )


def _widest_head(device: Any) -> int:
    """cuDNN's limit for training, by NVIDIA's compute capability. 0 if it has no kernel."""
    major = str(getattr(device, "compute_capability", "")).partition(".")[0]
    if not major.isdigit() or int(major) < 8:
        return 0
    return 256 if major == "9" else 128


def _can_be_sharded_alike(tensors: tuple[Tensor, ...]) -> bool:
    """cuDNN needs one sharding for all three, and XLA picks theirs only when it compiles."""
    distribution = keras.distribution.distribution()
    if isinstance(distribution, keras.distribution.DataParallel):
        return bool(tensors[0].shape[0] % distribution.device_mesh.shape[0] == 0)
    return distribution is None and all(jax.typeof(x).sharding.mesh.size <= 1 for x in tensors)


def _sharded_by_batch(x: Tensor) -> Tensor:
    """Under `DataParallel`, XLA may leave learned queries or keys whole on each device."""
    if (distribution := keras.distribution.distribution()) is None:
        return x
    layout = distribution.get_data_layout(x.shape).backend_layout
    return jax.lax.with_sharding_constraint(x, layout)


def run(operands: Operands) -> Tensor | None:
    sees, width = None, operands.values.shape[-1]
    if operands.real_keys is not None:
        # cuDNN's own padding must lie at the end, and its masks are whole matrices.
        sees = sees_a_key(operands)
        operands = padding_as_feature(operands, sees)
    inputs = [_sharded_by_batch(x.swapaxes(1, 2)) for x in with_equal_widths(operands)]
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
