"""torch."""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any, cast

import keras
import numpy as np
import torch

from kerasx.backend.interface import (
    Backend,
    Backward,
    Bounds,
    Finding,
    Forward,
    Function,
    Parts,
    Tensor,
    in_keras_scope,
    raise_first_failure,
    shifted,
)

_CACHED_VALUES = 1 << 18
_FEW_CLASSES = 64
_TILE = 64


class _HandWrittenGradient(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(context: Any, forward: Forward, backward: Backward, *inputs: Tensor) -> Any:
        outputs, context.saved = forward(*inputs)
        context.functions = forward, backward
        context.save_for_backward(*inputs)
        return outputs

    @staticmethod
    def backward(context: Any, *upstream: Tensor) -> Any:
        forward, backward = context.functions
        inputs = context.saved_tensors
        saved, context.saved = context.saved, None
        # `backward` may use up `saved`, and a derivative of higher order must see where it is from.
        if saved is None or torch.is_grad_enabled():
            _, saved = forward(*inputs)
        return None, None, *backward(saved, *upstream)


def _argmax_by_tiles(scores: Tensor) -> tuple[Tensor, Tensor]:
    """On a CPU, torch reduces a short last axis one value at a time, but any other in vectors."""
    classes = scores.shape[-1]
    tiles = scores.reshape(-1, _TILE, classes)
    countdown = torch.arange(classes, 0, -1, dtype=scores.dtype)[:, None]
    first, unsound = tiles.new_empty(2, len(tiles), 1, _TILE)
    step = _CACHED_VALUES // (_TILE * classes)
    for start in range(0, len(tiles), step):
        part = slice(start, start + step)
        columns = tiles[part].mT.contiguous()
        highest = columns.amax(1, keepdim=True)
        # 0, or NaN if either extreme is not finite.
        torch.addcmul(
            highest * 0, columns.amin(1, keepdim=True), countdown[0] * 0, out=unsound[part]
        )
        torch.eq(columns, highest, out=columns)
        torch.amax(columns.mul_(countdown), 1, keepdim=True, out=first[part])
    ids = (classes - first).clamp_(max=classes - 1).int()
    return ids.view(scores.shape[:-1]), (unsound == 0).view(scores.shape[:-1])


class TorchBackend(Backend):
    def enforce(
        self, findings: Sequence[Finding], guarded: Sequence[Tensor]
    ) -> tuple[Sequence[Tensor], Tensor | None]:
        # Keras finds shapes by a run on meta tensors or, failing that, on ones.
        if guarded[0].is_meta:
            return guarded, None
        passed = functools.reduce(operator.and_, (finding.passed for finding in findings))
        if not passed and not in_keras_scope(keras.SymbolicScope()):
            raise_first_failure(findings)
        return guarded, None

    def with_gradient(
        self,
        forward: Forward,
        backward: Backward,
        *inputs: Tensor,
        constants: Sequence[Tensor] = (),
    ) -> Any:
        return _HandWrittenGradient.apply(
            lambda *values: forward(*values, *constants), backward, *inputs
        )

    def value_and_gradient(self, function: Function, x: Tensor) -> tuple[Tensor, Tensor]:
        nested = x.requires_grad
        x = x if nested else x.detach().requires_grad_()
        value = function(x)
        return value, torch.autograd.grad(value, x, create_graph=nested)[0]

    def bounds(self, x: Tensor) -> Bounds:
        if x.numel() == 0:
            infinity = torch.tensor(torch.inf, device=x.device)
            return Bounds(infinity, -infinity, infinity > 0)
        low, high = x.detach().aminmax()
        return Bounds(low, high, (low > -torch.inf) & (high < torch.inf))

    def highest(self, x: Tensor) -> Tensor:
        return x.amax(-1)

    def lowest(self, x: Tensor) -> Tensor:
        return x.amin(-1)

    def argmax(self, scores: Tensor) -> tuple[Tensor, Tensor]:
        scores = scores.detach()
        whole_tiles = scores.shape[:-1].numel() % _TILE == 0
        if scores.is_cpu and whole_tiles and 1 < scores.shape[-1] <= _FEW_CLASSES:
            return _argmax_by_tiles(scores)
        highest, ids = scores.max(-1)
        return ids.int(), highest.isfinite() & scores.amin(-1).isfinite()

    def pick(self, values: Tensor, ids: Tensor) -> Tensor:
        if values.ndim == 2:
            return values.gather(1, ids.long())
        return values.gather(2, ids.long()[..., None])[..., 0]

    def gather_rows(self, rows: Tensor, indices: Any) -> Tensor:
        flat = torch.as_tensor(indices.ravel(), device=rows.device)
        return rows.index_select(0, flat).view(*indices.shape, rows.shape[1])

    def bincount(self, ids: Tensor, weights: Tensor | None, bins: int) -> Tensor:
        if weights is None:
            values = ids.new_ones(()).expand(ids.shape)
        else:
            # Apple's GPUs have no float64.
            values = (weights.cpu() if weights.is_mps else weights).double()
        sums = values.new_zeros(len(ids), bins).scatter_add(1, ids.to(values.device).long(), values)
        return sums if weights is None else sums.to(weights.dtype).to(weights.device)

    def map_blocks(
        self, function: Callable[[Parts], Tensor], blocks: Parts, shared: Parts, dtype: str
    ) -> Tensor:
        # Results go straight into their places. Kept apart, they would pin the memory that the
        # large intermediate values of each block leave.
        def run(inputs: Sequence[Tensor], index: int) -> tuple[Tensor, list[Tensor]]:
            parts = [x[index] if at < len(blocks) else x for at, x in enumerate(inputs)]
            return function(dict(zip([*blocks, *shared], parts, strict=True))), parts

        def forward(*inputs: Tensor) -> Any:
            first, _ = run(inputs, 0)
            outputs = first.new_empty(len(inputs[0]), *first.shape)
            for index in range(len(outputs)):
                outputs[index] = run(inputs, index)[0] if index else first
            return (outputs,), inputs

        def backward(inputs: Sequence[Tensor], upstream: Tensor) -> tuple[Tensor, ...]:
            nested = torch.is_grad_enabled()
            totals = {at: torch.zeros_like(x) for at, x in enumerate(inputs) if x.requires_grad}
            for index in range(len(upstream)):
                with torch.enable_grad():
                    output, parts = run(inputs, index)
                wanted = [parts[at] for at in totals]
                found = torch.autograd.grad(output, wanted, upstream[index], create_graph=nested)
                for (at, total), gradient in zip(totals.items(), found, strict=True):
                    (total[index] if at < len(blocks) else total).add_(gradient)
            return tuple(map(totals.get, range(len(inputs))))

        return self.with_gradient(forward, backward, *blocks.values(), *shared.values())[0]

    def on_host(
        self, function: Callable[..., Any], shape: Sequence[Any], dtype: str, *inputs: Tensor
    ) -> Tensor:
        if inputs[0].is_meta:
            return inputs[0].new_empty(tuple(shape), dtype=getattr(torch, dtype))
        result = function(*(x.detach().cpu().numpy() for x in inputs))
        return torch.from_numpy(np.require(result, dtype, ["C", "W"])).to(inputs[0].device)

    def descend(
        self, model: Any, optimizer: Any, variables: Sequence[Any], loss: Callable[[], Any]
    ) -> Any:
        results = loss()
        values = [variable.value for variable in variables]
        gradients = torch.autograd.grad(optimizer.scale_loss(results[0]), values, allow_unused=True)
        with torch.no_grad():
            optimizer.apply(list(gradients), variables)
        return results

    def revision(self, x: Tensor, *, may_copy: bool) -> Any:
        if x.is_meta or x.is_inference() or x.layout != torch.strided:
            return None
        if not x.is_cpu or x.untyped_storage().resizable():
            return x._version
        # NumPy shares this memory, and counts no writes.
        if not may_copy or x.dtype == torch.bfloat16:
            return None
        return x._version, x.numpy(force=True).tobytes()

    def uniform(self, like: Tensor, seed: Tensor) -> Tensor:
        if like.is_meta:
            return torch.empty_like(like)
        generator = torch.Generator(like.device).manual_seed(hash(tuple(seed.tolist())))
        return torch.rand(like.shape, generator=generator, device=like.device)

    def fused_attention(
        self, queries: Tensor, keys: Tensor, values: Tensor, bias: Tensor | None
    ) -> Tensor | None:
        if bias is not None and bias.dtype != queries.dtype and not queries.is_cpu:
            return None
        if bias is not None and bias.requires_grad and queries.is_cpu:
            return None
        return torch.nn.functional.scaled_dot_product_attention(
            queries, keys, values, bias, scale=1.0, enable_gqa=keys.shape[1] < queries.shape[1]
        )

    def linear_memory_attention(
        self, queries: Tensor, keys: Tensor, values: Tensor, by_offset: Tensor | None
    ) -> Tensor | None:
        # Otherwise torch may fall back to a kernel that holds the scores.
        if not queries.is_cpu or keys.shape[-1] != values.shape[-1]:
            return None
        if by_offset is None:
            return self.fused_attention(queries, keys, values, None)
        # For queries in reverse order, the bias is a view.
        by_offset = by_offset.to(torch.promote_types(queries.dtype, torch.float32))
        bias = by_offset.contiguous().unfold(1, keys.shape[2], 1)[None]
        mixed = self.fused_attention(queries.flip(2), keys, values, bias)
        return None if mixed is None else mixed.flip(2)

    def diagonals(self, values: Tensor, rows: Tensor) -> Tensor:
        if values.requires_grad and torch.is_grad_enabled():
            return super().diagonals(values, rows)
        windows = values.contiguous().unfold(1, values.shape[1] - int(rows) + 1, 1)
        return windows[:, torch.arange(rows - 1, -1, -1, device=values.device)]

    def write(self, x: Tensor, part: Tensor, start: Tensor, axis: int) -> Tensor:
        return x.index_copy(axis, start + torch.arange(part.shape[axis], device=x.device), part)

    def is_plain_cpu(self, x: Tensor) -> bool:
        exact = torch.backends.mkldnn.matmul.fp32_precision in ("none", "ieee")
        return bool(x.is_cpu and exact and not torch.is_autocast_enabled("cpu"))

    def as_written(self, function: Function) -> Function:
        # Outside the compiled graph, a failed check can raise.
        return cast(Function, torch.compiler.disable(function))

    def overlap_gradients(
        self, truth: Tensor, probability: Tensor, of_minimum: Tensor, of_probability: Tensor
    ) -> tuple[Tensor | None, Tensor]:
        if self.needs_gradient(truth) or torch.is_grad_enabled():
            return super().overlap_gradients(truth, probability, of_minimum, of_probability)
        # Comparisons into floats are vectorised on a CPU; booleans and `where` are not.
        ceiling = torch.eq(truth, 1, out=torch.empty_like(truth)).add_(truth)
        limits = torch.lt(probability, ceiling, out=ceiling)
        return None, limits.mul_(of_minimum).add_(of_probability)

    def needs_gradient(self, x: Tensor) -> bool:
        return bool(x.requires_grad)

    def transpose(self, x: Tensor, order: Sequence[int]) -> Tensor:
        return x.permute(*order).contiguous()

    def less_product(self, x: Tensor, first: Tensor, second: Tensor) -> Tensor:
        return torch.addcmul(x, first, second, value=-1)

    def filter_axis(self, x: Tensor, taps: Sequence[float], axis: int, padding: int) -> Tensor:
        size = len(taps)
        if padding:
            x = torch.nn.functional.pad(x, [0, 0] * (x.ndim - 1 - axis) + [padding, padding])
        total = shifted(x, axis, 0, size) * taps[0]
        for offset in range(1, size):
            total.add_(shifted(x, axis, offset, size), alpha=taps[offset])
        return total

    def convolve_axis(self, x: Tensor, taps: Sequence[float], axis: int, padding: int) -> Tensor:
        planes = x.shape[-1]
        kernel = x.new_tensor(taps).view((-1, 1) if axis == 1 else (1, -1)).repeat(planes, 1, 1, 1)
        paddings = (padding, 0) if axis == 1 else (0, padding)
        filtered = torch.conv2d(x.permute(0, 3, 1, 2), kernel, padding=paddings, groups=planes)
        return filtered.permute(0, 2, 3, 1)

    def shifted_exp(self, x: Tensor, shift: Tensor) -> Tensor:
        return (x - shift).exp_()

    def class_gradient(
        self,
        by_class: Tensor,
        scale: Tensor,
        offset: Tensor,
        factor: Tensor | None,
        ids: Tensor,
        at_id: Tensor,
    ) -> Tensor:
        if factor is None:
            gradient = torch.addcmul(offset, by_class, scale)
        elif torch.is_grad_enabled() or not factor.is_cpu:
            gradient = torch.addcmul(offset, by_class, scale) * factor
        else:
            # In place and in pieces: on a CPU, fresh memory costs more than the arithmetic.
            gradient, step = factor, max(_CACHED_VALUES // max(factor[:, :1].numel(), 1), 1)
            for start in range(0, factor.shape[1], step):
                part = slice(None), slice(start, start + step)
                gradient[part].mul_(torch.addcmul(offset[part], by_class, scale[part]))
        return gradient.scatter_(-1, ids.long(), at_id)


BACKEND = TorchBackend()
