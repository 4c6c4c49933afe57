"""Gradients that are written by hand, taken inside a function, or computed a block at a time."""

from collections.abc import Callable, Sequence
from typing import Any

from kerasx.runtime.backend import Tensor, per_backend


@per_backend
def with_gradient(
    forward: Callable[..., Any],
    backward: Callable[..., Any],
    *inputs: Tensor,
    constants: Sequence[Tensor] = (),
) -> Any:
    """Runs `forward(*inputs, *constants) -> (outputs, saved)`, with a hand-written gradient.

    `backward(saved, *upstream)` returns one gradient per input. `forward` must itself be
    differentiable, since derivatives of higher order and in forward mode go through it.
    """
    return forward(*inputs, *constants)[0]


@per_backend
def value_and_gradient(function: Callable[[Tensor], Tensor], x: Tensor) -> tuple[Tensor, Tensor]:
    """The scalar `function(x)`, and its gradient."""
    raise NotImplementedError


@per_backend
def is_recorded() -> bool:
    """Whether TensorFlow or JAX will take a gradient through the operations that are made now."""
    return False


@per_backend
def needs_gradient(x: Tensor) -> bool:
    """False only if a gradient for `x` would be computed and then thrown away."""
    return True


@per_backend
def map_blocks(
    functions: Sequence[Callable[[dict[str, Tensor]], Tensor]],
    blocks: dict[str, Tensor],
    shared: dict[str, Tensor],
    dtype: str,
) -> Tensor:
    """Stacks a function of `shared` and each slice along the first axis of `blocks`.

    If there are several `functions`, `blocks["choice"]` holds the index of each slice's own.
    Slices run one at a time, and again for the gradient, so only the inputs are kept.
    """
    raise NotImplementedError
