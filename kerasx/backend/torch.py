"""torch's side of `protocol.Backend`. On small tensors, the number of calls decides the time."""

import functools
from collections.abc import Callable, Hashable, Sequence
from typing import Any, cast

import keras
import numpy as np
import torch

from kerasx.backend import private, switch
from kerasx.backend.protocol import Backend, Bounds, Function, Tensor

# About as many float32 values as a core's cache holds.
CACHED_VALUES = 1 << 18
_FEW_CLASSES = 64
_TILE = 64
# So many float32 values add up one by one without drift.
_FEW_POSITIONS = 256
# On a GPU, the positions of a sample are spread over this many bins in all, so that few collide.
_SPREAD_BINS = 1 << 16

# torch would take an empty list of axes for all of them.
_NO_AXES: tuple[Any, ...] = ([], ())
_DTYPES = {
    name: getattr(torch, name)
    for name in ("bool", "uint8", "int32", "int64", "bfloat16", "float16", "float32", "float64")
}
_DTYPE_NAMES = {
    dtype: str(dtype).removeprefix("torch.")
    for dtype in vars(torch).values()
    if isinstance(dtype, torch.dtype)
}
# A CUDA graph keeps reading the constants that it captured, so the cache must not free them.
_captured_constants: dict[int, Tensor] = {}


class _Shortcuts:
    """The `keras.ops` functions that are called most, without Keras's overhead.

    They take torch tensors only, and Python numbers where the signature says so. Unlike Keras's,
    they keep 64-bit ids whole, and never copy a number to the device.
    """

    clip, exp, expand_dims, log = torch.clamp, torch.exp, torch.unsqueeze, torch.log
    is_tensor, reshape, shape, where = (
        torch.is_tensor,
        torch.reshape,
        torch.Tensor.size,
        torch.where,
    )

    @staticmethod
    def cast(x: Any, dtype: Any) -> Tensor:
        if isinstance(x, torch.Tensor) and dtype in _DTYPES:
            return x.to(_DTYPES[dtype])
        return keras.ops.cast(x, dtype)

    @staticmethod
    def convert_to_tensor(x: Any, *arguments: Any, **options: Any) -> Tensor:
        if isinstance(x, keras.Variable) and not arguments and not options:
            return x.value
        return keras.ops.convert_to_tensor(x, *arguments, **options)

    @staticmethod
    def stop_gradient(x: Tensor) -> Tensor:
        return x.detach() if x.requires_grad or private.torch_is_transformed() else x

    @staticmethod
    def transpose(x: Tensor, axes: Sequence[int] | None = None) -> Tensor:
        return x.permute(tuple(reversed(range(x.ndim))) if axes is None else axes)

    @staticmethod
    def stack(x: Sequence[Tensor], axis: int = 0) -> Tensor:
        return torch.stack(tuple(x), axis)

    @staticmethod
    def unstack(x: Tensor, num: int | None = None, axis: int = 0) -> Sequence[Tensor]:
        return list(x.unbind(axis))

    @staticmethod
    def arange(start: Any, stop: Any = None, step: Any = 1, dtype: Any = None) -> Tensor:
        if not backend.is_exported():
            return keras.ops.arange(start, stop, step, dtype)
        # Keras's would turn a dynamic size into a constant.
        ends = (0, start) if stop is None else (start, stop)
        return torch.arange(
            *ends, step, dtype=_DTYPES[dtype or "int32"], device=keras.ops.zeros(()).device
        )

    @staticmethod
    def take(x: Any, indices: Tensor, axis: int) -> Tensor:
        """The indices are in range. Keras's has an operation that ONNX lacks."""
        x = x.value if isinstance(x, keras.Variable) else x
        if not backend.is_exported():
            return keras.ops.take(x, indices, axis)
        return x[(*[slice(None)] * (axis % x.ndim), indices.long())]

    @staticmethod
    def diagonal(x: Tensor, axis1: int, axis2: int) -> Tensor:
        return x.diagonal(0, axis1, axis2)

    @staticmethod
    def maximum(x1: Any, x2: Any) -> Tensor:
        if isinstance(x1, torch.Tensor) and isinstance(x2, int | float):
            return x1.clamp(min=x2)
        return keras.ops.maximum(x1, x2)

    @staticmethod
    def minimum(x1: Any, x2: Any) -> Tensor:
        if isinstance(x1, torch.Tensor) and isinstance(x2, int | float):
            return x1.clamp(max=x2)
        return keras.ops.minimum(x1, x2)

    @staticmethod
    def sum(x: Tensor, axis: Any = None, keepdims: bool = False) -> Tensor:
        if axis in _NO_AXES:
            return x
        is_narrow = not x.is_floating_point() and x.dtype != torch.int64
        return x.sum(axis, keepdims, dtype=torch.int32 if is_narrow else None)

    @staticmethod
    def mean(x: Tensor, axis: Any = None, keepdims: bool = False) -> Tensor:
        if x.dtype != torch.float32 or axis in _NO_AXES:
            return keras.ops.mean(x, axis, keepdims)
        return x.mean(axis, keepdims)

    @staticmethod
    def any(x: Tensor, axis: Any = None, keepdims: bool = False) -> Tensor:
        # ONNX cannot export an axis of None.
        return x.any() if axis is None and not keepdims else x.any(axis, keepdims)

    @staticmethod
    def all(x: Tensor, axis: Any = None, keepdims: bool = False) -> Tensor:
        if not isinstance(x, torch.Tensor):
            return keras.ops.all(x, axis, keepdims)
        return x.all() if axis is None and not keepdims else x.all(axis, keepdims)

    @staticmethod
    def amax(x: Tensor, axis: Any = None, keepdims: bool = False) -> Tensor:
        return (
            x.amax(axis, keepdims) if isinstance(axis, int) else keras.ops.amax(x, axis, keepdims)
        )

    @staticmethod
    def argsort(x: Tensor, axis: int) -> Tensor:
        if not backend.is_exported():
            return keras.ops.argsort(x, axis)
        # Keras's is a stable sort, which ONNX lacks.
        return x.sort(axis).indices.int()

    @staticmethod
    def argmax(x: Tensor, axis: int | None = None, keepdims: bool = False) -> Tensor:
        return x.argmax(axis, keepdims).int()


class Torch(Backend):
    shortcuts = _Shortcuts
    is_fused = is_compiling = staticmethod(torch.compiler.is_compiling)

    def on_cpu(self, x: Tensor = None) -> bool:
        return switch.CPU_PATHS.get(switch.choice, bool(x.is_cpu))

    def is_traced(self, x: Tensor) -> bool:
        return bool(x.is_meta)

    def is_exported(self) -> bool:
        return bool(torch.compiler.is_exporting() or torch.jit.is_tracing())

    def needs_plain_operations(self) -> bool:
        return self.is_exported() or private.torch_is_transformed()

    def is_sharded(self, x: Tensor) -> bool:
        return hasattr(x, "full_tensor")  # Importing `DTensor` itself would take a second.

    def sums_by_matmul(self, x: Tensor) -> bool:
        if self.is_fused() or not (x.is_cpu and self.on_cpu(x)):
            return False
        return not (_rounds_products("cpu") or is_autocast(x))

    def can_raise(self, x: Tensor) -> bool:
        return not (x.is_meta or self.needs_plain_operations())

    def fetch(self, scalars: Sequence[Tensor]) -> Sequence[float]:
        if self.on_cpu(scalars[0]) and all(type(x) is torch.Tensor for x in scalars):
            return [x.item() for x in scalars]
        # Half precision would round the others in a stack.
        wide = [x.float() if x.dtype in (torch.float16, torch.bfloat16) else x for x in scalars]
        return list(_whole(torch.stack(wide)).tolist())

    def on_host(
        self, function: Callable[..., Any], shape: Sequence[Any], dtype: str, *inputs: Tensor
    ) -> Tensor:
        if inputs[0].is_meta:
            return inputs[0].new_empty(tuple(shape), dtype=getattr(torch, dtype))
        result = function(*(_whole(x.detach()).cpu().numpy() for x in inputs))
        return torch.from_numpy(np.require(result, dtype, ["C", "W"])).to(inputs[0].device)

    def never_compile(self, function: Function) -> Function:
        return cast(Function, torch.compiler.disable(function))

    def memoized(self, function: Function) -> Function:
        cached = functools.lru_cache(maxsize=256)(function)

        @functools.wraps(function)
        def call(*arguments: Any) -> Any:
            # torch.compile would ignore the cache, and warn that it does.
            return function(*arguments) if self.is_fused() else cached(*arguments)

        return cast(Function, call)

    def with_gradient(
        self,
        forward: Callable[..., Any],
        backward: Callable[..., Any],
        *inputs: Tensor,
        constants: Sequence[Tensor] = (),
    ) -> Any:
        if torch.compiler.is_compiling() or private.torch_is_transformed():
            # The compiler derives and fuses the gradient itself, and a transformation must see it.
            return forward(*inputs, *constants)[0]
        return _HandWrittenGradient.apply(
            lambda *values: forward(*values, *constants), backward, *inputs
        )

    def value_and_gradient(
        self, function: Callable[[Tensor], Tensor], x: Tensor
    ) -> tuple[Tensor, Tensor]:
        nested = x.requires_grad
        x = x if nested else x.detach().requires_grad_()
        value = function(x)
        return value, torch.autograd.grad(value, x, create_graph=nested)[0]

    def needs_gradient(self, x: Tensor) -> bool:
        return bool(getattr(x, "requires_grad", False)) or private.torch_is_transformed()

    def attributes_of(self, layer: Any) -> dict[str, Any]:
        return {**vars(layer), **dict(layer.named_children())}

    def mask_of(self, x: Any) -> Tensor | None:
        if not isinstance(x, torch.Tensor):
            return None
        return private.torch_mask(x, is_eager=not (self.is_fused() or torch.jit.is_tracing()))

    def dtype_name(self, x: Any) -> str:
        return _DTYPE_NAMES[x.dtype] if isinstance(x, torch.Tensor) else str(x.dtype)

    def as_dense(self, x: Any) -> Tensor | None:
        if not isinstance(x, torch.Tensor):
            return None
        return keras.ops.convert_to_tensor(x, _DTYPE_NAMES[x.dtype], sparse=False, ragged=False)

    def constant(
        self, make: Callable[..., Any], *arguments: Hashable, like: Tensor, dtype: str
    ) -> Tensor:
        if torch.compiler.is_compiling() or private.torch_is_transformed():
            return torch.as_tensor(
                make(*arguments), dtype=getattr(torch, dtype), device=like.device
            )
        tensor = _upload(make, arguments, like.device, dtype)
        if like.is_cuda and torch.cuda.is_current_stream_capturing():
            _captured_constants[id(tensor)] = tensor
        return tensor

    def bounds(self, x: Tensor) -> Bounds:
        if x.numel() == 0:
            # Finite, as `nan_unless_finite` needs.
            largest = torch.full((), torch.finfo(torch.float32).max, device=x.device)
            return Bounds(largest, -largest)
        if self.is_exported():
            # ONNX has no operation for both at once.
            return Bounds(x.detach().min(), x.detach().max())
        return Bounds(*(x.detach() if x.is_floating_point() else x).aminmax())

    def nan_unless_finite(self, result: Tensor, bounds: Bounds) -> Tensor:
        if torch.compiler.is_compiling():
            # The compiler would simplify a product with 0.
            return result + torch.where(bounds.finite, 0.0, torch.nan).to(result.dtype)
        # 0 times infinity is NaN.
        result = result.add(bounds.high, alpha=0)
        return result if bounds.low is bounds.high else result.add(bounds.low, alpha=0)

    def exact_matmul(self, left: Tensor, right: Tensor) -> Tensor:
        if left.is_mps:
            # Apple's GPUs have no float64, and round only under autocast.
            with torch.autocast("mps", enabled=False):
                return left @ right
        if is_autocast(left) or _rounds_products(left.device.type):
            # Neither setting touches float64. Turning one off here would not reach the gradient.
            return (left.double() @ right.double()).to(left.dtype)
        return left @ right

    def state_slot(self) -> tuple[Tensor, int]:
        group = torch.distributed
        is_joined = group.is_available() and group.is_initialized()
        return (group.get_rank(), group.get_world_size()) if is_joined else (0, 1)

    def from_all_workers(self, value: Any) -> list[Any]:
        # Keras asks all processes for their results at once, and only then in such a scope.
        if self.state_slot()[1] == 1 or not private.in_stateless_scope():
            return [value]
        group = None
        if (layout := keras.distribution.distribution()) is not None:
            group = layout.device_mesh.backend_mesh.get_group(layout.batch_dim_name)
        values = [None] * torch.distributed.get_world_size(group)
        torch.distributed.all_gather_object(values, value, group)
        return values

    def highest(self, x: Tensor) -> Tensor:
        return x.amax(-1)

    def lowest(self, x: Tensor) -> Tensor:
        return x.amin(-1)

    def top_class(self, scores: Tensor) -> tuple[Tensor, Tensor]:
        scores = scores.detach()
        whole_tiles = scores.shape[:-1].numel() % _TILE == 0
        if (
            self.on_cpu(scores)
            and whole_tiles
            and not private.torch_is_transformed()
            and 1 < scores.shape[-1] <= _FEW_CLASSES
        ):
            return _top_class_by_tiles(scores)
        top, ids = scores.max(-1)
        return ids.int(), top.isfinite()

    def pick(self, values: Tensor, ids: Tensor) -> Tensor:
        if values.ndim == 2:
            return values.gather(1, ids.long())
        return values.gather(2, ids.long()[..., None])[..., 0]

    def gather_rows(self, rows: Tensor, indices: Tensor) -> Tensor:
        if indices.ndim == 1:
            return rows.index_select(0, indices)
        return rows.index_select(0, indices.flatten()).view(*indices.shape, rows.shape[1])

    def gather_slots(self, x: Tensor, slots: Tensor) -> Tensor:
        return x.gather(2, slots.long()[:, None, :, None].expand_as(x))

    def count_ids(self, ids: Tensor, weights: Tensor | None, bins: int) -> Tensor:
        samples, positions = ids.shape
        if positions <= _FEW_POSITIONS:
            values = torch.ones_like(ids, dtype=torch.int32) if weights is None else weights
            return values.new_zeros(samples, bins).scatter_add(1, ids.long(), values)
        if weights is None:
            values = ids.new_ones((), dtype=torch.int32).expand(ids.shape)
        else:
            # Apple's GPUs have no float64.
            values = (weights.cpu() if weights.is_mps else weights).double()
        index = ids.to(values.device, torch.int64)
        copies = 1 if self.on_cpu(ids) else max(min(_SPREAD_BINS // bins, positions // bins), 1)
        if copies > 1:
            index = index + torch.arange(positions, device=index.device) % copies * bins
        sums = values.new_zeros(samples, copies * bins).scatter_add(1, index, values)
        if copies > 1:
            sums = sums.view(samples, copies, bins).sum(1, dtype=sums.dtype)
        return sums if weights is None else sums.to(weights.dtype).to(weights.device)

    def read(self, x: Tensor, start: Tensor, size: int, axis: int) -> Tensor:
        if x.is_cpu:
            return x.narrow(axis, int(start), size)
        return x.index_select(axis, start + torch.arange(size, device=x.device))

    def write(self, x: Tensor, part: Tensor, start: Tensor, axis: int) -> Tensor:
        return x.index_copy(axis, start + torch.arange(part.shape[axis], device=x.device), part)

    def transposed_copy(self, x: Tensor, order: Sequence[int]) -> Tensor:
        return x.permute(*order).contiguous()

    def uniform(self, like: Tensor, seed: Tensor) -> Tensor:
        if like.is_meta:
            return torch.empty_like(like)
        generator = torch.Generator(like.device).manual_seed(seed_number(seed))
        return torch.rand(like.shape, generator=generator, device=like.device)

    def add_in_float64(self, additions: Sequence[tuple[keras.Variable, Tensor]]) -> bool:
        pairs = [variable.value for variable, _ in additions]
        first = pairs[0]
        # Apple's GPUs have no float64, and a stateless update must leave the variables as they are.
        is_plain = type(first) is torch.nn.Parameter and first.dtype == torch.float32
        if not is_plain or first.is_mps or private.in_stateless_scope():
            return False
        for pair, (_, values) in zip(pairs, additions, strict=True):
            if pair.is_cpu and self.on_cpu(pair) and type(values) is torch.Tensor:
                # NumPy starts an operation in a fifth of the time.
                (rounded, rest), added = pair.numpy().reshape(2, -1), values.numpy(force=True)
                exact = rounded.astype(float) + rest + added.ravel()
                rounded[:] = exact
                rest[:] = exact - rounded
                continue
            total = pair.sum(0, dtype=torch.float64)
            total.add_(values.detach() if values.requires_grad else values)
            rounded, rest = pair.unbind()
            torch.sub(total, rounded.copy_(total), out=rest)
        return True


backend = Torch()


def is_autocast(x: Tensor) -> bool:
    """Whether `torch.autocast` is on for the device of `x`."""
    return not x.is_meta and bool(torch.is_autocast_enabled(x.device.type))


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _rounds_products(device_type: str) -> bool:
    """Whether torch is allowed TensorFloat-32 or bfloat16 for a product of float32 matrices."""
    library = torch.backends.cuda if device_type == "cuda" else torch.backends.mkldnn
    return library.matmul.fp32_precision not in ("none", "ieee")


def _whole(x: Tensor) -> Tensor:
    """Under `ModelParallel`, a process may hold only its own part of a tensor."""
    return x.full_tensor() if backend.is_sharded(x) else x


@functools.lru_cache(maxsize=256)
def _upload(make: Callable[..., Any], arguments: Any, device: Any, dtype: str) -> Tensor:
    # A tensor from inference mode could not be used in a later training step.
    with torch.inference_mode(False):
        return torch.from_numpy(np.array(make(*arguments))).to(device, getattr(torch, dtype))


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
        torch.mul(top, 0, out=not_finite[part])
        torch.eq(columns, top, out=columns)
        torch.amax(columns.mul_(countdown), 1, keepdim=True, out=first[part])
    ids = (classes - first).clamp_(max=classes - 1).int()
    return ids.view(scores.shape[:-1]), (not_finite == 0).view(scores.shape[:-1])


def seed_number(seed: Tensor) -> int:
    """torch's generators are seeded on the host, so this waits for the device, as in Keras."""
    return hash(tuple(seed.tolist()))


class _HandWrittenGradient(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(
        context: Any, forward: Callable[..., Any], backward: Callable[..., Any], *inputs: Tensor
    ) -> Any:
        outputs, context.saved = forward(*inputs)
        context.functions = forward, backward
        context.save_for_backward(*inputs)
        return outputs

    # Keras compiles its whole training step, so torch.compile would trace a backward pass even
    # where its forward pass stayed outside the graph.
    @staticmethod
    @backend.never_compile
    def backward(context: Any, *upstream: Tensor) -> Any:
        forward, backward = context.functions
        inputs = context.saved_tensors
        saved, context.saved = context.saved, None
        # `backward` may overwrite `saved`, so a second pass needs it anew. So does a derivative of
        # higher order, for which autograd must record how it follows from the inputs.
        if saved is None or torch.is_grad_enabled():
            _, saved = forward(*inputs)
        return None, None, *backward(saved, *upstream)


def recomputed_gradients(
    function: Callable[..., Sequence[Tensor]], inputs: Sequence[Tensor], upstream: Sequence[Tensor]
) -> list[Tensor | None]:
    """Within a backward pass, the gradients of `function(*inputs)` by autograd.

    A kernel gets its derivatives of higher order this way, from its reference.
    """
    nested = torch.is_grad_enabled()
    with torch.enable_grad():
        # Without a view of each, the path from one input to another would count twice.
        inputs = [x.view_as(x) for x in inputs]
        pairs = zip(function(*inputs), upstream, strict=True)
    used = [(x, slope) for x, slope in pairs if slope is not None and x.requires_grad]
    outputs, slopes = zip(*used, strict=True)
    wanted = [x for x in inputs if x.requires_grad]
    found = iter(
        torch.autograd.grad(outputs, wanted, slopes, create_graph=nested, allow_unused=True)
    )
    return [next(found) if x.requires_grad else None for x in inputs]
