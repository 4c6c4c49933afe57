"""A loop over the tokens of a sequence, whose length compilers and exporters need not know."""

from collections.abc import Callable
from typing import Any, TypeAlias

from kerasx.backend import Tensor, ops, per_backend

Step: TypeAlias = Callable[..., tuple[Any, Any]]


def unrolled(step: Step, carry: Any, inputs: Any, *constants: Tensor, reverse: bool) -> Any:
    outputs, order = [], slice(None, None, -1 if reverse else 1)
    for slices in list(zip(*inputs, strict=True))[order]:
        carry, output = step(carry, slices, *constants)
        outputs.append(output)
    return carry, tuple(ops.stack(list(x)) for x in zip(*outputs[order], strict=True))


@per_backend
def scan(step: Step, carry: Any, inputs: Any, *constants: Tensor, reverse: bool = False) -> Any:
    """Runs `carry, outputs = step(carry, slices, *constants)` along the first axis of `inputs`.

    `inputs` and `outputs` are tuples, the outputs share a dtype, and `step` reads no other tensor.
    Returns the last carry, and the tuple of the stacked outputs. That axis must not be empty.
    Unlike Keras's `scan`, it takes an unknown length, and outputs that differ from the carry.
    """
    return unrolled(step, carry, inputs, *constants, reverse=reverse)
