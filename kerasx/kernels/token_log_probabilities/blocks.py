"""The log-probabilities a block of words at a time, each block computed again for the gradient.

Blocks of words, unlike blocks of tokens, have known sizes, and each row of the kernel's gradient
comes from one product over all tokens.
"""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from kerasx.backend import Tensor, backend, ops, per_backend
from kerasx.base.tensors import cast, dtype_of, keep
from kerasx.kernels.token_log_probabilities.contract import Vocabulary
from kerasx.kernels.token_log_probabilities.products import product, wide_dtype
from kerasx.kernels.token_log_probabilities.reference import logits_of

Step: TypeAlias = Callable[[Any, Tensor, Sequence[Tensor]], tuple[Any, Sequence[Tensor]]]

# The logits of one block. A CPU wants them in its cache, and a GPU needs few, large products.
_CPU_LOGITS, _GPU_LOGITS = 1 << 21, 1 << 26
_LEAST_WORDS = 256  # Every block is a multiple of this.
_USUAL_TOKENS = 4096  # stands in for a number that is not known yet
# Being finite, it lets a bias of minus infinity rule out a whole block.
_LOWEST = -3e38


def supports(states: Tensor, vocabulary: Vocabulary, targets: Tensor) -> bool:
    return not (backend.is_sharded(states) or backend.is_sharded(vocabulary.kernel))


@backend.never_compile
@backend.compiled
def run(states: Tensor, vocabulary: Vocabulary, targets: Tensor) -> Tensor:
    kernel, bias, cap = vocabulary
    tokens = states.shape[0] if isinstance(states.shape[0], int) else _USUAL_TOKENS
    logits = _CPU_LOGITS if backend.on_cpu(states) else _GPU_LOGITS
    size = max(logits // max(tokens, 1) // _LEAST_WORDS, 1) * _LEAST_WORDS
    size = min(size, kernel.shape[0])
    tables = [kernel] if bias is None else [kernel, bias]
    trains_kernel = backend.needs_gradient(kernel)

    def forward(*arguments: Tensor) -> Any:
        states, *tables, targets = arguments

        def step(carry: Any, first: Tensor, rows: Sequence[Tensor]) -> Any:
            top, total, true = carry
            logits = logits_of(states, Vocabulary(*rows)._replace(soft_cap=cap))
            ids, is_here = _within(targets - first, rows[0].shape[0])
            true = ops.where(is_here, ops.pick(logits, ids), true)
            higher = ops.maximum(top, _column(ops.highest(ops.stop_gradient(logits))))
            added = ops.sum(ops.exp(logits - higher), axis=1, keepdims=True)
            return (higher, total * ops.exp(top - higher) + added, true), ()

        zeros = ops.zeros_like(cast(targets, wide_dtype(states)))
        (top, total, true), _ = over_blocks(step, (zeros + _LOWEST, zeros, zeros), tables, size)
        return (true - top - ops.log(total),), (states, tables, targets, top, total)

    def backward(saved: Any, upstream: Tensor) -> tuple[Tensor, ...]:
        states, tables, targets, top, total = saved
        narrow, factor = dtype_of(states), -upstream / total

        def step(of_states: Tensor, first: Tensor, rows: Sequence[Tensor]) -> Any:
            logits = logits_of(states, Vocabulary(*rows)._replace(soft_cap=cap))
            ids, is_here = _within(targets - first, rows[0].shape[0])
            slopes = added_at(ops.exp(logits - top) * factor, ids, keep(upstream, is_here))
            if cap is not None:
                slopes = slopes * (1 - (logits / cap) ** 2)
            of_bias = [cast(ops.sum(slopes, axis=0), dtype_of(x)) for x in rows[1:]]
            slopes = cast(slopes, narrow)
            of_states = of_states + product(slopes, cast(rows[0], narrow))
            if not trains_kernel:
                return of_states, of_bias
            of_kernel = product(ops.transpose(slopes), states)
            return of_states, [cast(of_kernel, dtype_of(rows[0])), *of_bias]

        zeros = ops.zeros_like(cast(states, wide_dtype(states)))
        of_states, of_tables = over_blocks(step, zeros, tables, size)
        return cast(of_states, narrow), *([] if trains_kernel else [None]), *of_tables

    logs = backend.with_gradient(forward, backward, states, *tables, constants=[_column(targets)])
    return ops.squeeze(logs[0], 1)


def _column(x: Tensor) -> Tensor:
    return ops.expand_dims(x, 1)


def _within(ids: Tensor, words: int) -> tuple[Tensor, Tensor]:
    """The ids moved into a block of so many words, and whether they were in it."""
    return ops.clip(ids, 0, words - 1), (ids >= 0) & (ids < words)


@per_backend
def added_at(x: Tensor, ids: Tensor, values: Tensor) -> Tensor:
    """Adds a column of `values` to the rows of `x`, at a column of `ids`. It may overwrite `x`."""
    return ops.where(ops.equal(ids, ops.arange(x.shape[1], dtype="int32")), x + values, x)


@per_backend
def over_blocks(step: Step, carry: Any, tables: Sequence[Tensor], size: int) -> Any:
    """Runs `carry, parts = step(carry, first, rows)` on `size` rows of the tables at a time.

    `first` is the index of the first row, and the last block may be shorter. Returns the last
    carry, and each of the parts joined along the rows.
    """
    found = []
    for first in range(0, tables[0].shape[0], size):
        carry, parts = step(carry, first, [x[first : first + size] for x in tables])
        found.append(parts)
    return carry, [ops.concatenate(list(x)) for x in zip(*found, strict=True)]
