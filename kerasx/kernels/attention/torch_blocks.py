"""torch's versions of the functions in `blocks`."""

from collections.abc import Callable, Sequence
from typing import Any

import torch

from kerasx.backend import Tensor, backend
from kerasx.kernels.attention.contract import Operands
from kerasx.kernels.attention.torch_autocast import without_autocast
from kerasx.kernels.attention.torch_sdpa import scaled_dot_product


def attend_with_bias(operands: Operands, bias: Tensor | None) -> Tensor | None:
    queries = operands.queries
    if operands.seed is not None and queries.device.type not in ("cuda", "cpu", "meta"):
        return None  # The fused dropout of other devices would not follow the seed.
    if backend.on_cpu(queries):
        # There, torch would fall back to a formula that is slower than the reference.
        if operands.seed is not None or (bias is not None and bias.requires_grad):
            return None
        # Its fused gradient is wrong for a row whose biases are all as large as -1e9.
        if operands.bias is not None and any(x.requires_grad for x in operands[:3]):
            return None
    elif bias is not None:
        # A GPU's kernels take the bias in the queries' dtype. Subtracting each row's highest value
        # changes no softmax, keeps the digits that matter, and leaves no row wholly hidden.
        bias = bias - bias.detach().amax(-1, keepdim=True)
        # They also need it aligned in memory, which a slice of diagonals is not.
        bias = bias.to(queries.dtype).expand(*bias.shape[:-1], operands.keys.shape[2]).contiguous()
    return scaled_dot_product(operands, bias)


def map_blocks(
    functions: Sequence[Callable[[dict[str, Tensor]], Tensor]],
    blocks: dict[str, Tensor],
    shared: dict[str, Tensor],
    dtype: str,
) -> Tensor:
    choices = blocks["choice"].tolist() if len(functions) > 1 else None

    # Results go straight into their places. Kept apart, they would pin the memory that the
    # large intermediate values of each block leave.
    def run(inputs: Sequence[Tensor], index: int) -> tuple[Tensor, list[Tensor]]:
        parts = [x[index] if at < len(blocks) else x for at, x in enumerate(inputs)]
        function = functions[choices[index] if choices else 0]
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
            with torch.enable_grad(), without_autocast(upstream):
                output, parts = run(inputs, index)
                wanted = [parts[at] for at in totals]
                found = torch.autograd.grad(output, wanted, upstream[index], create_graph=nested)
            for (at, total), gradient in zip(totals.items(), found, strict=True):
                (total[index] if at < len(blocks) else total).add_(gradient)
        return tuple(map(totals.get, range(len(inputs))))

    return backend.with_gradient(forward, backward, *blocks.values(), *shared.values())[0]
