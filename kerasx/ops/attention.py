"""Scaled dot-product attention, direct or a block of queries at a time.

Shapes are (batch, heads, length, width). Keys and values may have fewer heads than the queries.
"""

import functools
import operator
from typing import NamedTuple

from keras import ops

from kerasx.backend import Tensor, backend
from kerasx.tensors.convert import cast, dtype_of, keep, merge_axes

# The bias of a key that may not be seen. Being finite, it leaves no row without a softmax.
HIDDEN = -1e30
_BLOCK = 128
# Up to this many scores per head, recomputing them for the gradient saves too little memory.
_FEW_SCORES = 512 * 512


class Operands(NamedTuple):
    """All that one call attends with. Masks and biases broadcast against the scores."""

    queries: Tensor  # scaled already
    keys: Tensor
    values: Tensor
    real_keys: Tensor | None = None  # (batch, keys)
    allowed: Tensor | None = None
    bias: Tensor | None = None
    by_offset: Tensor | None = None  # (heads or 1, queries + keys - 1), in the order of `offsets`
    seed: Tensor | None = None  # None for no dropout


def offsets(queries: Tensor, keys: Tensor, start: Tensor = 0) -> Tensor:
    """Every key's position less a query's, ascending, if the first query stands at `start`."""
    return ops.arange(1 - queries, keys, dtype="int32") - start


def attend_with_scores(operands: Operands, dropout: float) -> tuple[Tensor, Tensor]:
    """The mixed values, and the probabilities before dropout."""
    bias, sees = _joint_bias(operands)
    scores = keep(_probabilities(operands, bias), sees)
    return _mix(scores, operands, dropout), cast(scores, dtype_of(operands.values))


def attend(operands: Operands, dropout: float) -> Tensor:
    """The mixed values. Memory is linear in the length, for the gradient too."""
    if all(x is None for x in (operands.real_keys, operands.allowed, operands.bias, operands.seed)):
        mixed = backend.linear_memory_attention(*operands[:3], operands.by_offset)
        if mixed is not None:
            return mixed
    queries, keys = ops.shape(operands.queries)[2], ops.shape(operands.keys)[2]
    if not isinstance(queries, int) or not isinstance(keys, int):
        # XLA cannot differentiate a branch on unknown sizes, so a short input is one block.
        short = ops.less_equal(queries, _FEW_SCORES // ops.maximum(keys, 1))
        size = ops.where(short, ops.maximum(queries, 1), _BLOCK)
        return _attend_in_blocks(operands, dropout, size)
    if queries <= _BLOCK or queries * keys <= _FEW_SCORES:
        return _attend_directly(operands, dropout)
    return _attend_in_blocks(operands, dropout, _BLOCK)


def _attend_directly(operands: Operands, dropout: float) -> Tensor:
    bias, sees = _joint_bias(operands)
    mixed = None if operands.seed is not None else backend.fused_attention(*operands[:3], bias)
    if mixed is None:
        mixed = _mix(_probabilities(operands, bias), operands, dropout)
    return keep(mixed, sees)


def _attend_in_blocks(operands: Operands, dropout: float, size: Tensor) -> Tensor:
    queries, keys = ops.shape(operands.queries)[2], ops.shape(operands.keys)[2]
    count = (queries + size - 1) // size
    spare = count * size - queries
    shared = {name: x for name, x in operands._asdict().items() if x is not None}
    blocks = {"queries": _split(shared.pop("queries"), count, size, spare)}
    for name in ("allowed", "bias"):
        if name in shared and shared[name].shape[2] != 1:
            # An axis of unknown size may turn out to be 1.
            batch, heads, _, columns = ops.shape(shared[name])
            rows = ops.broadcast_to(shared.pop(name), (batch, heads, queries, columns))
            blocks[name] = _split(rows, count, size, spare)
    if "seed" in shared:
        # The generator counts its calls in the second of a seed's two numbers.
        steps = ops.pad(ops.arange(count, dtype="int32")[:, None], [[0, 0], [0, 1]])
        blocks["seed"] = shared.pop("seed") + cast(steps, dtype_of(operands.seed))
    if "by_offset" in shared:
        shared["by_offset"] = ops.pad(shared["by_offset"], [[0, 0], [spare, 0]])
        blocks["first_offset"] = (count - 1 - ops.arange(count, dtype="int32")) * size

    def attend_block(parts: dict[str, Tensor]) -> Tensor:
        if "by_offset" in parts:
            window = ops.arange(ops.shape(parts["queries"])[2] + keys - 1, dtype="int32")
            window = window + parts.pop("first_offset")
            parts["by_offset"] = ops.take(parts["by_offset"], window, axis=1)
        return _attend_directly(Operands(**parts), dropout)

    mixed = backend.map_blocks(attend_block, blocks, shared, dtype_of(operands.values))
    return merge_axes(ops.moveaxis(mixed, 0, 2), 2, 4)[:, :, :queries]


def _split(x: Tensor, count: Tensor, size: Tensor, spare: Tensor) -> Tensor:
    """(batch, heads, rows, columns) as `count` such blocks of `size` rows."""
    batch, heads, _, columns = ops.shape(x)
    if not isinstance(spare, int) or spare:
        x = ops.pad(x, [[0, 0], [0, 0], [0, spare], [0, 0]])
    return ops.moveaxis(ops.reshape(x, (batch, heads, count, size, columns)), 2, 0)


def _joint_bias(operands: Operands) -> tuple[Tensor | None, Tensor | None]:
    """The sum of all masks and biases, and whether each query sees a key. None: no bias; all do."""
    dtype = "float64" if dtype_of(operands.queries) == "float64" else "float32"
    masks = [operands.allowed]
    if operands.real_keys is not None:
        masks.append(operands.real_keys[:, None, None])
    terms = [ops.where(mask, 0.0, HIDDEN) for mask in masks if mask is not None]
    if operands.bias is not None:
        terms.append(ops.where(operands.bias < HIDDEN, HIDDEN, operands.bias))
    # By offsets alone, every query sees the first key.
    can_blind = bool(terms)
    if operands.by_offset is not None:
        terms.append(backend.diagonals(operands.by_offset, ops.shape(operands.queries)[2])[None])
    if not terms:
        return None, None
    bias = functools.reduce(operator.add, (cast(term, dtype) for term in terms))
    if not can_blind:
        return bias, None
    return bias, ~(backend.highest(ops.stop_gradient(bias))[..., None] < HIDDEN / 2)


def _by_group(x: Tensor, groups: int) -> Tensor:
    """Joins the rows of the heads that share a key head, so that keys need not be repeated."""
    batch, heads, rows, columns = ops.shape(x)
    if x.shape[1] == groups:
        return x
    return ops.reshape(x, (batch, groups, heads // groups * rows, columns))


def _by_head(x: Tensor, like: Tensor) -> Tensor:
    if x.shape[1] == like.shape[1]:
        return x
    return ops.reshape(x, (*ops.shape(like)[:3], ops.shape(x)[3]))


def _probabilities(operands: Operands, bias: Tensor | None) -> Tensor:
    queries, keys = operands.queries, operands.keys
    if dtype_of(queries) == "float16":
        # Their product can pass 65504.
        queries, keys = cast(queries, "float32"), cast(keys, "float32")
    logits = ops.einsum("bhqw,bhkw->bhqk", _by_group(queries, keys.shape[1]), keys)
    logits = _by_head(logits, queries)
    if dtype_of(logits) == "bfloat16":
        logits = cast(logits, "float32")
    return ops.softmax(logits if bias is None else logits + bias)


def _mix(scores: Tensor, operands: Operands, dropout: float) -> Tensor:
    if operands.seed is not None:
        scores = keep(scores / (1 - dropout), backend.uniform(scores, operands.seed) >= dropout)
    values = operands.values
    return _by_head(_by_group(cast(scores, dtype_of(values)), values.shape[1]) @ values, scores)
