"""Where and how the current code runs: on which device, under which compiler, or on the host."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, cast

from kerasx.runtime import ops
from kerasx.runtime.backend import Function, Tensor, per_backend


@per_backend
def on_cpu(x: Tensor) -> bool:
    """Whether work on `x` should take the forms meant for a CPU. The switch can override it."""
    raise NotImplementedError


@per_backend
def is_fused() -> bool:
    """Whether a compiler (XLA or `torch.compile`) fuses the operations that are made now."""
    raise NotImplementedError


@per_backend
def is_tracing() -> bool:
    """Whether TensorFlow or JAX records the operations that are made now, to run them later."""
    return False


@per_backend
def is_traced(x: Tensor) -> bool:
    """Whether `x` holds no values, since it is part of such a trace or on torch's meta device."""
    return False


@per_backend
def is_in_reach(x: Tensor) -> bool:
    """False if `x` belongs to a trace that has ended, such as the body of a loop."""
    return True


@per_backend
def needs_plain_operations() -> bool:
    """Whether torch exports or transforms the code, which rules out kernels and exceptions."""
    return False


@per_backend
def is_sharded(x: Tensor) -> bool:
    """Whether `x` is split between processes by torch, which then knows only some operations."""
    return False


@per_backend
def compiled(function: Function) -> Function:
    """Makes an eager call on JAX one compilation per shape, which later calls use again.

    Tensors may lie anywhere in tuples, lists and dicts. All other arguments must be hashable.
    """
    return function


@per_backend
def padded_length(length: int) -> int:
    """A size to pad to, so that a backend that compiles for each shape meets only a few."""
    return length


@per_backend
def forget_compilations() -> None:
    """Frees all that JAX has compiled, which it would otherwise keep for every shape."""


@per_backend
def count_compilations(function: Callable[[], Any]) -> int:
    """Calls `function`, and returns how often JAX compiled meanwhile."""
    return 0


@per_backend
def sums_by_matmul(x: Tensor) -> bool:
    """Whether matrix products and convolutions are the fastest exact sums of `x`.

    They are where operations run one by one on a CPU. Elsewhere they may have reduced precision.
    """
    return on_cpu(x) and not is_fused()


@per_backend
def never_compile(function: Function) -> Function:
    """Keeps TensorFlow's AutoGraph and `torch.compile` out of `function`."""
    return function


@per_backend
def without_autograph(function: Function) -> Function:
    """Keeps TensorFlow's AutoGraph out of `function`, but not `torch.compile`."""
    return function


@per_backend
def memoized(function: Function) -> Function:
    """Caches a function of shapes and options, in a way that compilers accept."""
    return cast(Function, functools.lru_cache(maxsize=256)(function))


@per_backend
def reaches_host() -> bool:
    """Whether the code that is being traced may call back into Python."""
    return True


@per_backend
def on_host(
    function: Callable[..., Any], shape: Sequence[Any], dtype: str, *inputs: Tensor
) -> Tensor:
    """`function` of the inputs as NumPy arrays, outside of any gradient, if `reaches_host`.

    It must not raise, whatever the values, and returns an array of `shape`.
    """
    raise NotImplementedError


@per_backend
def call_with_unknown_sizes(function: Callable[..., Any], *inputs: Tensor) -> Any:
    """Calls `function` knowing only each input's last size, on a backend that can."""
    return function(*inputs)


@per_backend
def revision(x: Tensor, *, may_copy: bool) -> Any:
    """A cache key that changes when `x` is modified. None disables caching."""
    return None


@per_backend
def scan(
    step: Callable[[Any, Any], tuple[Any, Any]], carry: Any, inputs: Any, *, reverse: bool = False
) -> tuple[Any, Any]:
    """Runs `carry, outputs = step(carry, slices)` along the first axis of the tuple `inputs`.

    Returns the last carry, and the tuple of the stacked outputs. That axis must not be empty.
    Unlike Keras's `scan`, it takes an unknown length, and outputs that differ from the carry.
    """
    outputs, order = [], slice(None, None, -1 if reverse else 1)
    for slices in list(zip(*inputs, strict=True))[order]:
        carry, output = step(carry, slices)
        outputs.append(output)
    return carry, tuple(ops.stack(list(x)) for x in zip(*outputs[order], strict=True))
