"""Attention by torch's `scaled_dot_product_attention`, in the forms that its fused kernels take."""

import contextlib
from collections.abc import Iterator
from typing import Any

import torch

from kerasx.backend import Tensor, backend
from kerasx.backend.torch import recomputed_gradients, seed_number
from kerasx.base.tensors import keep
from kerasx.kernels.attention import reference
from kerasx.kernels.attention.autocast import autocast_once
from kerasx.kernels.attention.biases import offsets_as_bias
from kerasx.kernels.attention.contract import Operands
from kerasx.kernels.attention.padding import padding_as_feature, sees_a_key, with_equal_widths


def supports(operands: Operands) -> bool:
    """Only what torch computes without falling back to a kernel that holds all the scores."""
    queries = operands.queries
    if not queries.numel() or not operands.keys.numel() or operands.is_local:
        return False
    if backend.is_sharded(queries) and queries.is_cpu:
        return False
    if backend.on_cpu(queries):
        return operands.seed is None and (operands.is_structured or _bias_is_a_view(operands))
    is_fused = (queries.is_cuda or queries.is_cpu) and queries.dtype != torch.float64
    return bool(is_fused and operands.is_structured)


def _bias_is_a_view(operands: Operands) -> bool:
    """A CPU's kernel reads a bias with overlapping rows in place, but gives it no gradient."""
    by_offset, masks = operands.by_offset, (operands.real_keys, operands.allowed, operands.bias)
    learns = by_offset is not None and by_offset.requires_grad and torch.is_grad_enabled()
    return operands.queries.is_cpu and not learns and all(x is None for x in masks)


@autocast_once
def run(operands: Operands) -> Tensor:
    if not operands.is_structured:
        return _with_bias_by_offset(offsets_as_bias(operands))
    if operands.real_keys is None:
        return scaled_dot_product(operands, None)
    sees = sees_a_key(operands)
    if operands.causal:
        return keep(scaled_dot_product(padding_as_feature(operands, sees), None), sees)
    # A row with no key sees all instead, which keeps its gradient finite.
    return keep(scaled_dot_product(operands, operands.real_keys[:, None, None] | ~sees), sees)


def _with_bias_by_offset(operands: Operands) -> Tensor:
    """Reverses the queries, since in that order the bias matrix is a view of the vector."""
    by_offset: Tensor = operands.by_offset
    by_offset = by_offset.to(torch.promote_types(operands.queries.dtype, torch.float32))
    bias = by_offset.detach().contiguous().unfold(1, operands.keys.shape[2], 1)[None]
    return scaled_dot_product(operands._replace(queries=operands.queries.flip(2)), bias).flip(2)


def scaled_dot_product(operands: Operands, mask: Tensor | None) -> Tensor:
    """Takes the tensors, dropout and causal flag from `operands`, and all else from `mask`."""
    on_cpu, width = backend.on_cpu(operands.queries), operands.values.shape[-1]
    queries, keys, values = (
        with_equal_widths(operands, 1) if on_cpu else with_equal_widths(operands)
    )
    dropout = 0.0 if operands.seed is None else operands.dropout
    group = queries.shape[1] // keys.shape[1]
    if (
        group > 1
        and not on_cpu
        and not _flash_takes(queries, keys, values, mask, dropout, operands.causal)
    ):
        # The other fused kernel has no grouped heads.
        keys, values = (x.repeat_interleave(group, 1) for x in (keys, values))
    if mask is not None and mask.requires_grad and not queries.requires_grad:
        # For the mask alone, CUDA's kernel saves too little, and its gradient reads a null pointer:
        # https://github.com/pytorch/pytorch/issues/148476
        queries = queries.detach().requires_grad_()
    with _seeded(operands.seed, queries.device):
        mixed = torch.nn.functional.scaled_dot_product_attention(
            queries,
            keys,
            values,
            mask,
            dropout,
            operands.causal,
            scale=1.0,
            enable_gqa=keys.shape[1] < queries.shape[1],
        )
    if mixed.requires_grad and not dropout:
        mixed = _TwiceDifferentiable.apply(mixed, operands.causal, queries, keys, values, mask)
    return mixed if mixed.shape[-1] == width else mixed[..., :width]


def _flash_takes(*arguments: Any) -> bool:
    cuda = torch.backends.cuda
    return bool(cuda.can_use_flash_attention(cuda.SDPAParams(*arguments, True)))


@contextlib.contextmanager
def _seeded(seed: Tensor | None, device: torch.device) -> Iterator[None]:
    """The fused dropout draws from the device's own generator, which is put back afterwards."""
    if seed is None or device.type == "meta":
        yield
        return
    is_cuda = device.type == "cuda"
    generator = torch.cuda.default_generators[device.index] if is_cuda else torch.default_generator
    state = generator.get_state()
    generator.manual_seed(seed_number(seed))
    try:
        yield
    finally:
        generator.set_state(state)


class _TwiceDifferentiable(torch.autograd.Function):  # type: ignore[misc]
    """Passes the result on. A gradient that is itself differentiated comes from the reference."""

    @staticmethod
    def forward(context: Any, mixed: Tensor, causal: bool, *inputs: Tensor) -> Tensor:
        context.causal = causal
        context.save_for_backward(*inputs)
        return mixed.view_as(mixed)

    @staticmethod
    @backend.never_compile
    def backward(context: Any, upstream: Tensor) -> Any:
        if not torch.is_grad_enabled():
            return upstream, *[None] * 5
        *inputs, mask = context.saved_tensors
        is_bias = mask is not None and mask.is_floating_point()

        def by_formula(queries: Tensor, keys: Tensor, values: Tensor, bias: Tensor = None) -> Any:
            allowed = None if is_bias else mask
            operands = Operands(queries, keys, values, None, allowed, bias, causal=context.causal)
            return [reference.run(operands)]

        found = recomputed_gradients(by_formula, [*inputs, *[mask] * is_bias], [upstream])
        return None, None, *found, *[None] * (not is_bias)
