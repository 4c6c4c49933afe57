from collections.abc import Callable, Sequence
from typing import Any

import jax
from jax.interpreters import ad

from kerasx.runtime.backend import Tensor
from kerasx.runtime.jax.execution import compiled, open_traces


def with_gradient(
    forward: Callable[..., Any],
    backward: Callable[..., Any],
    *inputs: Tensor,
    constants: Sequence[Tensor] = (),
) -> Any:
    # Called eagerly, each is then one compilation instead of dozens.
    forward, backward = compiled(forward), compiled(backward)
    if any(isinstance(x, ad.JVPTracer) for x in inputs):
        # Forward mode cannot use a hand-written gradient.
        return forward(*inputs, *constants)[0]
    function = jax.custom_vjp(lambda *values: forward(*values)[0])
    no_gradients = (None,) * len(constants)
    function.defvjp(forward, lambda saved, upstream: backward(saved, *upstream) + no_gradients)
    return function(*inputs, *constants)


def is_recorded() -> bool:
    return any(type(trace).__name__ in ("JVPTrace", "LinearizeTrace") for trace in open_traces())


def value_and_gradient(function: Callable[[Tensor], Tensor], x: Tensor) -> tuple[Tensor, Tensor]:
    value, gradient = jax.value_and_grad(function)(x)
    return value, gradient


def map_blocks(
    functions: Sequence[Callable[[dict[str, Tensor]], Tensor]],
    blocks: dict[str, Tensor],
    shared: dict[str, Tensor],
    dtype: str,
) -> Tensor:
    def run(block: dict[str, Tensor]) -> Tensor:
        if len(functions) == 1:
            return functions[0]({**block, **shared})
        # A branch would otherwise keep room for the intermediate values of all others.
        branches = [jax.checkpoint(function, prevent_cse=False) for function in functions]
        return jax.lax.switch(block["choice"], branches, {**block, **shared})

    return jax.lax.map(jax.checkpoint(run, prevent_cse=False), blocks)
