from collections.abc import Callable, Sequence
from typing import Any

import torch

from kerasx.runtime.backend import Tensor
from kerasx.runtime.torch.execution import never_compile
from kerasx.runtime.torch.modes import is_transformed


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
    @never_compile
    def backward(context: Any, *upstream: Tensor) -> Any:
        forward, backward = context.functions
        inputs = context.saved_tensors
        saved, context.saved = context.saved, None
        # `backward` may overwrite `saved`, so a second pass needs it anew. So does a derivative of
        # higher order, for which autograd must record how it follows from the inputs.
        if saved is None or torch.is_grad_enabled():
            _, saved = forward(*inputs)
        return None, None, *backward(saved, *upstream)


def with_gradient(
    forward: Callable[..., Any],
    backward: Callable[..., Any],
    *inputs: Tensor,
    constants: Sequence[Tensor] = (),
) -> Any:
    if torch.compiler.is_compiling() or is_transformed():
        # The compiler derives and fuses the gradient itself, and a transformation must see it.
        return forward(*inputs, *constants)[0]
    return _HandWrittenGradient.apply(
        lambda *values: forward(*values, *constants), backward, *inputs
    )


def value_and_gradient(function: Callable[[Tensor], Tensor], x: Tensor) -> tuple[Tensor, Tensor]:
    nested = x.requires_grad
    x = x if nested else x.detach().requires_grad_()
    value = function(x)
    return value, torch.autograd.grad(value, x, create_graph=nested)[0]


def needs_gradient(x: Tensor) -> bool:
    return bool(getattr(x, "requires_grad", False)) or is_transformed()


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
            with torch.enable_grad():
                output, parts = run(inputs, index)
            wanted = [parts[at] for at in totals]
            found = torch.autograd.grad(output, wanted, upstream[index], create_graph=nested)
            for (at, total), gradient in zip(totals.items(), found, strict=True):
                (total[index] if at < len(blocks) else total).add_(gradient)
        return tuple(map(totals.get, range(len(inputs))))

    return with_gradient(forward, backward, *blocks.values(), *shared.values())[0]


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
