"""torch."""

import functools
import operator
from collections.abc import Sequence
from typing import Any, cast

import keras
import torch

from kerasx.backend.interface import (
    Backend,
    Backward,
    Bounds,
    Finding,
    Forward,
    Function,
    Tensor,
    in_keras_scope,
    raise_first_failure,
)

_CACHED_VALUES = 1 << 17
_FEW_CLASSES = 64


class _HandWrittenGradient(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(context: Any, forward: Forward, backward: Backward, *inputs: Tensor) -> Any:
        outputs, saved = forward(*inputs)
        context.functions = forward, backward
        context.layout = keras.tree.map_structure(lambda _: None, saved), len(inputs)
        context.save_for_backward(*inputs, *keras.tree.flatten(saved))
        return outputs

    @staticmethod
    def backward(context: Any, *upstream: Tensor) -> Any:
        forward, backward = context.functions
        layout, count = context.layout
        tensors = context.saved_tensors
        if torch.is_grad_enabled():
            # A derivative of higher order will follow, and must see where `saved` came from.
            _, saved = forward(*tensors[:count])
        else:
            saved = keras.tree.pack_sequence_as(layout, tensors[count:])
        return None, None, *backward(saved, *upstream)


def _argmax_by_columns(scores: Tensor) -> tuple[Tensor, Tensor]:
    """On a CPU, torch reduces a short last axis one value at a time, but any other in vectors.

    A product with the identity transposes fastest, and is exact. It turns a row with an
    infinity into NaN, which is what marks that row.
    """
    classes = scores.shape[-1]
    rows = scores.reshape(-1, classes)
    identity = torch.eye(classes, dtype=scores.dtype)
    countdown = torch.arange(classes, 0, -1, dtype=scores.dtype)[:, None]
    first = rows.new_empty(len(rows))
    step = _CACHED_VALUES // classes
    for part, result in zip(rows.split(step), first.split(step), strict=True):
        columns = torch.mm(identity, part.T)
        torch.eq(columns, columns.amax(0), out=columns)
        torch.amax(columns.mul_(countdown), 0, out=result)
    first = first.view(scores.shape[:-1])
    return (classes - first).clamp_(max=classes - 1).int(), first.bool()


class TorchBackend(Backend):
    def enforce(self, findings: Sequence[Finding], guarded: Tensor) -> tuple[Tensor, Tensor | None]:
        # Keras finds shapes by a run on meta tensors or, failing that, on ones.
        if guarded.is_meta:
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

    def argmax(self, scores: Tensor) -> tuple[Tensor, Tensor]:
        scores = scores.detach()
        if self.sums_by_matmul(scores) and scores.shape[-1] <= _FEW_CLASSES:
            return _argmax_by_columns(scores)
        highest, ids = scores.max(-1)
        return ids.int(), highest.isfinite() & scores.amin(-1).isfinite()

    def pick(self, values: Tensor, ids: Tensor) -> Tensor:
        if values.ndim == 2:
            return values.gather(1, ids.long())
        return values.gather(2, ids.long()[..., None])[..., 0]

    def bincount(self, ids: Tensor, weights: Tensor | None, bins: int) -> Tensor:
        if weights is None:
            values = ids.new_ones(()).expand(ids.shape)
        else:
            # Apple's GPUs have no float64.
            values = (weights.cpu() if weights.is_mps else weights).double()
        sums = values.new_zeros(len(ids), bins).scatter_add(1, ids.to(values.device).long(), values)
        return sums if weights is None else sums.to(weights.dtype).to(weights.device)

    def sums_by_matmul(self, x: Tensor) -> bool:
        exact = torch.backends.mkldnn.matmul.fp32_precision in ("none", "ieee")
        return bool(x.is_cpu and exact and not torch.is_autocast_enabled("cpu"))

    def as_written(self, function: Function) -> Function:
        # Outside the compiled graph, a failed check can raise.
        return cast(Function, torch.compiler.disable(function))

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
        # In place: fresh memory costs more than the arithmetic.
        gradient = torch.addcmul(offset[..., None], by_class[:, None, :], scale[..., None])
        if factor is not None:
            gradient.mul_(factor)
        return gradient.scatter_add_(2, ids.long()[..., None], at_id[..., None])


BACKEND = TorchBackend()
