"""Finds the stretch of keys that each block of queries can see, so that the rest is skipped.

Compilers need fixed shapes. So there are a few lengths, and each block takes the shortest that
holds its stretch.
"""

from typing import NamedTuple

from kerasx.backend import Tensor, backend, ops
from kerasx.base.tensors import cast
from kerasx.kernels.attention.contract import Operands

# More lengths would skip more of a causal triangle, but each is compiled on its own.
_CAUSAL_LENGTHS = 8
_LEAST_CAUSAL_STEP = 4  # in blocks


class Spans(NamedTuple):
    """`first` and `choice` have a value per block. The latter is an index into `lengths`."""

    lengths: list[Tensor]
    first: Tensor
    choice: Tensor


def key_spans(operands: Operands, rows: Tensor) -> Spans | None:
    """`rows` holds the indices of each block's queries. None means that all take all keys."""
    keys = ops.shape(operands.keys)[2]
    lengths = _lengths(operands, ops.shape(rows)[1], keys)
    # On torch's meta device, nothing can be chosen by value.
    if not lengths or (backend.is_traced(rows) and not backend.is_tracing()):
        return None
    places = rows if operands.start is None else rows + operands.start
    first, stop = 0 * rows[:, 0], 0 * rows[:, 0] + keys
    if operands.window is not None:
        first, stop = places[:, 0] - operands.window + 1, places[:, -1] + operands.window
    if operands.causal:
        stop = places[:, -1] + 1
    if operands.key_segments is not None:
        low, high = _range_of_segments(operands, rows)
        first, stop = ops.maximum(first, low), ops.minimum(stop, high)
    first = ops.maximum(first, 0)
    needed = ops.minimum(stop, keys) - first
    choice = sum((cast(needed > length, "int32") for length in lengths[:-1]), 0 * first)
    for index, length in enumerate(lengths):
        first = ops.where(ops.equal(choice, index), ops.minimum(first, keys - length), first)
    return Spans(lengths, first, choice)


def _lengths(operands: Operands, size: Tensor, keys: Tensor) -> list[Tensor]:
    """Ascending. The last is enough for any block."""
    longest = keys
    if operands.window is not None:
        longest = size + (operands.window - 1) * (1 if operands.causal else 2)
    has_segments = operands.key_segments is not None
    if not (isinstance(size, int) and isinstance(keys, int)):
        # XLA cannot differentiate a branch on unknown sizes.
        longest = ops.minimum(longest, keys)
        if has_segments and not backend.is_fused():
            return [ops.minimum(2**step * size, longest) for step in range(1, 5)] + [longest]
        return [longest] * (operands.window is not None)
    longest, shorter = min(longest, keys), []
    # Eager code on a GPU waits for the device to choose, which only segments are worth.
    is_cheap = backend.on_cpu(operands.queries) or backend.is_fused()
    if has_segments:
        shorter = [size << step for step in range((longest // size).bit_length())]
    elif operands.causal and longest == keys and is_cheap:
        step = max(-(-keys // (size * _CAUSAL_LENGTHS)), _LEAST_CAUSAL_STEP) * size
        shorter = list(range(step, keys, step))
    lengths = [*(length for length in shorter if length < longest), longest]
    return [] if lengths == [keys] else lengths


def _range_of_segments(operands: Operands, rows: Tensor) -> tuple[Tensor, Tensor]:
    """For each block, over the whole batch: the first key that may be in one of its segments, and
    the one after the last. Only ids between the block's lowest and highest can be."""
    own = ops.take(operands.query_segments, rows, axis=1)
    lowest, highest = (ops.expand_dims(x, -1) for x in (ops.lowest(own), ops.highest(own)))
    ids = ops.expand_dims(operands.key_segments, 1)
    may_match = ops.any((ids >= lowest) & (ids <= highest), axis=0)
    keys = ops.shape(operands.keys)[2]
    places = ops.arange(keys, dtype="int32")
    first = ops.lowest(ops.where(may_match, places, keys))
    return first, ops.highest(ops.where(may_match, places + 1, 0))
