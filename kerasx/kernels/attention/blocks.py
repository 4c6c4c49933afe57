"""Attention a block of queries at a time, each block computed again for the gradient."""

import functools
from collections.abc import Callable, Sequence

import numpy as np

from kerasx.backend import Tensor, backend, ops, per_backend
from kerasx.base.tensors import cast, dtype_of, keep, merge_axes
from kerasx.kernels.attention import reference
from kerasx.kernels.attention.autocast import autocast_once
from kerasx.kernels.attention.biases import joint_bias, offsets_as_bias
from kerasx.kernels.attention.contract import Operands
from kerasx.kernels.attention.spans import key_spans

_BLOCK = 128
# Up to this many scores per head, recomputing them for the gradient saves too little memory.
_FEW_SCORES = 512 * 512
# A GPU needs few, large blocks. Over the batch and the heads, each has about this many scores.
_GPU_SCORES = 1 << 27
# But only smaller blocks can skip what a window or segments hide. This many make one there.
_GPU_LOCAL_BLOCKS = 4
_USUAL_BATCH = 8  # stands in for a batch size that is not known yet


def supports(operands: Operands) -> bool:
    if backend.is_sharded(operands.queries):
        return False
    # JAX exports with sizes that are symbols, which cannot be cut into blocks.
    return all(isinstance(x.shape[2], int | None) for x in (operands.queries, operands.keys))


@backend.compiled
@autocast_once
def run(operands: Operands) -> Tensor:
    queries, keys = ops.shape(operands.queries)[2], ops.shape(operands.keys)[2]
    few, on_cpu = _FEW_SCORES, backend.on_cpu(operands.queries)
    if not on_cpu and not operands.is_local:
        batch, heads = operands.queries.shape[:2]
        few = max(
            few,
            _GPU_SCORES // ((batch if isinstance(batch, int) and batch else _USUAL_BATCH) * heads),
        )
    least = _BLOCK
    if operands.is_local:
        least *= (1 if operands.key_segments is None else 2) if on_cpu else _GPU_LOCAL_BLOCKS
    if not isinstance(queries, int) or not isinstance(keys, int):
        # XLA cannot differentiate a branch on unknown sizes, so a short input is one block.
        rows = few // ops.maximum(keys, 1)
        size = least if on_cpu else ops.maximum(rows, least)
        return _attend_in_blocks(
            operands, ops.where(queries <= rows, ops.maximum(queries, 1), size)
        )
    if queries <= least or queries * keys <= few:
        return _attend_directly(operands)
    return _attend_in_blocks(operands, least * (1 if on_cpu else max(few // keys // least, 1)))


@per_backend
def attend_with_bias(operands: Operands, bias: Tensor | None) -> Tensor | None:
    """Attention under one `bias` for all masks, or None where the formula is as fast."""
    return None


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
    slices = (dict(zip(blocks, x, strict=True)) for x in zip(*blocks.values(), strict=True))
    return np.stack([functions[x.get("choice", 0)]({**x, **shared}) for x in slices])


def _attend_directly(operands: Operands, *, may_fuse: bool = True) -> Tensor:
    operands = offsets_as_bias(operands)
    bias, sees = joint_bias(operands)
    mixed = attend_with_bias(operands, bias) if may_fuse else None
    if mixed is None:
        mixed = reference.mix(reference.probabilities(operands, bias), operands)
    return keep(mixed, sees)


def _attend_in_blocks(operands: Operands, size: Tensor) -> Tensor:
    queries = ops.shape(operands.queries)[2]
    count = (queries + size - 1) // size
    padding_rows = count * size - queries
    rows = ops.minimum(
        ops.reshape(ops.arange(count * size, dtype="int32"), (count, size)), queries - 1
    )
    spans = key_spans(operands, rows)
    operands = offsets_as_bias(operands)
    shared = {name: x for name, x in operands._asdict().items() if ops.is_tensor(x)}
    shared.pop("start", None)  # The bias by offset has it already.
    blocks = {"queries": _split(shared.pop("queries"), count, size, padding_rows)}
    for name in ("allowed", "bias"):
        if name in shared and shared[name].shape[2] != 1:
            # An axis of unknown size may turn out to be 1.
            batch, heads, _, columns = ops.shape(shared[name])
            matrix = ops.broadcast_to(shared.pop(name), (batch, heads, queries, columns))
            blocks[name] = _split(matrix, count, size, padding_rows)
    if "query_segments" in shared:
        blocks["query_segments"] = ops.moveaxis(
            ops.take(shared.pop("query_segments"), rows, 1), 1, 0
        )
    if "seed" in shared:
        # The generator counts its calls in the second of a seed's two numbers.
        steps = ops.pad(ops.arange(count, dtype="int32")[:, None], [[0, 0], [0, 1]])
        blocks["seed"] = shared.pop("seed") + cast(steps, dtype_of(operands.seed))
    if "by_offset" in shared:
        shared["by_offset"] = ops.pad(shared["by_offset"], [[0, 0], [padding_rows, 0]])
        blocks["first_offset"] = (count - 1 - ops.arange(count, dtype="int32")) * size

    lengths = [None] if spans is None else spans.lengths
    if spans is not None:
        blocks |= {"first_key": spans.first, "choice": spans.choice}

    def attend_block(length: Tensor | None, parts: dict[str, Tensor]) -> Tensor:
        parts = {name: x for name, x in parts.items() if name != "choice"}
        first_key = parts.pop("first_key", 0)
        if length is not None:
            parts = _narrowed(parts, first_key, length)
        if "by_offset" in parts:
            sizes = ops.shape(parts["queries"])[2] + ops.shape(parts["keys"])[2]
            window = ops.arange(sizes - 1, dtype="int32") + parts.pop("first_offset") + first_key
            parts["by_offset"] = ops.take(parts["by_offset"], window, axis=1)
        # Each fused kernel drops other scores, and the gradient's call may get another kernel.
        block = Operands(**parts, dropout=operands.dropout)
        return _attend_directly(block, may_fuse=block.seed is None)

    functions = [functools.partial(attend_block, length) for length in lengths]
    mixed = map_blocks(functions, blocks, shared, dtype_of(operands.values))
    return merge_axes(ops.moveaxis(mixed, 0, 2), 2, 4)[:, :, :queries]


def _narrowed(parts: dict[str, Tensor], first: Tensor, length: Tensor) -> dict[str, Tensor]:
    """Keeps `length` keys from `first` on."""
    axes = {"keys": 2, "values": 2, "real_keys": 1, "key_segments": 1, "allowed": 3, "bias": 3}
    narrowed = dict(parts)
    for name in filter(parts.__contains__, axes):
        x, axis = parts[name], axes[name]
        if axis == 3 and x.shape[3] is None:
            # An axis of unknown size may turn out to be 1.
            columns = ops.minimum(first + ops.arange(length, dtype="int32"), ops.shape(x)[3] - 1)
            narrowed[name] = ops.take(x, columns, 3)
        elif x.shape[axis] != 1:
            narrowed[name] = ops.read(x, first, length, axis)
    return narrowed


def _split(x: Tensor, count: Tensor, size: Tensor, padding_rows: Tensor) -> Tensor:
    """Splits the rows of (batch, heads, rows, columns) into `count` blocks."""
    batch, heads, _, columns = ops.shape(x)
    if not isinstance(padding_rows, int) or padding_rows:
        x = ops.pad(x, [[0, 0], [0, 0], [0, padding_rows], [0, 0]])
    return ops.moveaxis(ops.reshape(x, (batch, heads, count, size, columns)), 2, 0)
