import functools
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import keras
import numpy as np
import torch

from kerasx.runtime.backend import Tensor, in_stateless_scope
from kerasx.runtime.findings import Bounds
from kerasx.runtime.torch.execution import on_cpu
from kerasx.runtime.torch.modes import is_exported, is_transformed
from kerasx.runtime.torch.shortcuts import stop_gradient

# About as many float32 values as a core's cache holds.
CACHED_VALUES = 1 << 18
_FEW_CLASSES = 64
_TILE = 64
# On a GPU, the positions of a sample are spread over this many bins in all, so that few collide.
_SPREAD_BINS = 1 << 16

_DTYPE_NAMES = {
    dtype: str(dtype).removeprefix("torch.")
    for dtype in vars(torch).values()
    if isinstance(dtype, torch.dtype)
}
# A CUDA graph keeps reading the constants that it captured, so the cache must not free them.
_captured_constants: dict[int, Tensor] = {}


def dtype_name(x: Any) -> str:
    return _DTYPE_NAMES[x.dtype] if isinstance(x, torch.Tensor) else str(x.dtype)


def sum_dtype(dtype: str) -> str:
    # By default Keras's operations round float64 to float32, and a product cannot mix the two.
    return dtype if dtype == "float32" else str(keras.backend.result_type(dtype, dtype))


@functools.lru_cache(maxsize=256)
def _upload(make: Callable[..., Any], arguments: Any, device: Any, dtype: str) -> Tensor:
    # A tensor from inference mode could not be used in a later training step.
    with torch.inference_mode(False):
        return torch.from_numpy(np.array(make(*arguments))).to(device, getattr(torch, dtype))


def constant(make: Callable[..., Any], *arguments: Hashable, like: Tensor, dtype: str) -> Tensor:
    if torch.compiler.is_compiling() or is_transformed():
        return torch.as_tensor(make(*arguments), dtype=getattr(torch, dtype), device=like.device)
    tensor = _upload(make, arguments, like.device, dtype)
    if like.is_cuda and torch.cuda.is_current_stream_capturing():
        _captured_constants[id(tensor)] = tensor
    return tensor


def bounds(x: Tensor) -> Bounds:
    if x.numel() == 0:
        # Finite, as `failures.nan_unless_finite` needs.
        largest = torch.full((), torch.finfo(torch.float32).max, device=x.device)
        return Bounds(largest, -largest)
    if is_exported():
        # ONNX has no operation for both at once.
        return Bounds(x.detach().min(), x.detach().max())
    return Bounds(*stop_gradient(x).aminmax())


def highest(x: Tensor) -> Tensor:
    return x.amax(-1)


def lowest(x: Tensor) -> Tensor:
    return x.amin(-1)


def top_class(scores: Tensor) -> tuple[Tensor, Tensor]:
    scores = scores.detach()
    whole_tiles = scores.shape[:-1].numel() % _TILE == 0
    if (
        on_cpu(scores)
        and whole_tiles
        and not is_transformed()
        and 1 < scores.shape[-1] <= _FEW_CLASSES
    ):
        return _top_class_by_tiles(scores)
    top, ids = scores.max(-1)
    return ids.int(), top.isfinite() & scores.amin(-1).isfinite()


def _top_class_by_tiles(scores: Tensor) -> tuple[Tensor, Tensor]:
    """On a CPU, torch reduces a short last axis one value at a time, but any other in vectors."""
    classes = scores.shape[-1]
    tiles = scores.reshape(-1, _TILE, classes)
    countdown = torch.arange(classes, 0, -1, dtype=scores.dtype, device=scores.device)[:, None]
    first, not_finite = tiles.new_empty(2, len(tiles), 1, _TILE)
    step = CACHED_VALUES // (_TILE * classes)
    for start in range(0, len(tiles), step):
        part = slice(start, start + step)
        # Always a copy, since it is overwritten.
        columns = tiles[part].mT.clone(memory_format=torch.contiguous_format)
        top = columns.amax(1, keepdim=True)
        # 0, or NaN if either extreme is not finite.
        torch.addcmul(
            top * 0, columns.amin(1, keepdim=True), countdown[0] * 0, out=not_finite[part]
        )
        torch.eq(columns, top, out=columns)
        torch.amax(columns.mul_(countdown), 1, keepdim=True, out=first[part])
    ids = (classes - first).clamp_(max=classes - 1).int()
    return ids.view(scores.shape[:-1]), (not_finite == 0).view(scores.shape[:-1])


def pick(values: Tensor, ids: Tensor) -> Tensor:
    if values.ndim == 2:
        return values.gather(1, ids.long())
    return values.gather(2, ids.long()[..., None])[..., 0]


def gather_rows(rows: Tensor, indices: Tensor) -> Tensor:
    if indices.ndim == 1:
        return rows.index_select(0, indices)
    return rows.index_select(0, indices.flatten()).view(*indices.shape, rows.shape[1])


def gather_slots(x: Tensor, slots: Tensor) -> Tensor:
    return x.gather(2, slots.long()[:, None, :, None].expand_as(x))


def count_ids(ids: Tensor, weights: Tensor | None, bins: int) -> Tensor:
    samples, positions = ids.shape
    if weights is None:
        values = ids.new_ones((), dtype=torch.int32).expand(ids.shape)
    else:
        # Apple's GPUs have no float64.
        values = (weights.cpu() if weights.is_mps else weights).double()
    index = ids.to(values.device, torch.int64)
    copies = 1 if on_cpu(ids) else max(min(_SPREAD_BINS // bins, positions // bins), 1)
    if copies > 1:
        index = index + torch.arange(positions, device=index.device) % copies * bins
    sums = values.new_zeros(samples, copies * bins).scatter_add(1, index, values)
    if copies > 1:
        sums = sums.view(samples, copies, bins).sum(1, dtype=sums.dtype)
    return sums if weights is None else sums.to(weights.dtype).to(weights.device)


def write(x: Tensor, part: Tensor, start: Tensor, axis: int) -> Tensor:
    return x.index_copy(axis, start + torch.arange(part.shape[axis], device=x.device), part)


def transposed_copy(x: Tensor, order: Sequence[int]) -> Tensor:
    return x.permute(*order).contiguous()


def seed_number(seed: Tensor) -> int:
    """torch's generators are seeded on the host, so this waits for the device, as in Keras."""
    return hash(tuple(seed.tolist()))


def uniform(like: Tensor, seed: Tensor) -> Tensor:
    if like.is_meta:
        return torch.empty_like(like)
    generator = torch.Generator(like.device).manual_seed(seed_number(seed))
    return torch.rand(like.shape, generator=generator, device=like.device)


def add_in_float64(pair: keras.Variable, values: Tensor) -> bool:
    state = pair.value
    # Apple's GPUs have no float64, and a stateless update must leave the variable as it is.
    is_plain = type(state) is torch.nn.Parameter and state.dtype == torch.float32
    if not is_plain or state.is_mps or in_stateless_scope():
        return False
    total = state.sum(0, dtype=torch.float64).add_(
        values.detach() if values.requires_grad else values
    )
    rounded, rest = state.unbind()
    torch.sub(total, rounded.copy_(total), out=rest)
    return True


def add_product_on_host(total: Any, values: Any, factors: Any) -> None:
    values = values if values.flags.writeable and min(values.strides) >= 0 else values.copy()
    torch.from_numpy(total).addcmul_(torch.from_numpy(values), torch.from_numpy(factors))


def read(x: Tensor, start: Tensor, size: int, axis: int) -> Tensor:
    if x.is_cpu:
        return x.narrow(axis, int(start), size)
    return x.index_select(axis, start + torch.arange(size, device=x.device))
