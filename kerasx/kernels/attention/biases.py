"""Turns masks and biases by offset into one bias on the scores."""

import functools
import operator

from kerasx.backend import Tensor, ops, per_backend
from kerasx.base.tensors import cast, dtype_of
from kerasx.kernels.attention.contract import HIDDEN, Operands


def offsets(queries: Tensor, keys: Tensor, start: Tensor | None = None) -> Tensor:
    """Every key's position minus a query's, ascending, if the first query stands at `start`."""
    apart = ops.arange(1 - queries, keys, dtype="int32")
    return apart if start is None else apart - start


@per_backend
def diagonals(values: Tensor, rows: Tensor) -> Tensor:
    """For each vector of `values`, the matrix of `rows` with `vector[j - i + rows - 1]`."""
    count, size = ops.shape(values)
    # Toeplitz trick: store rows of n + 1 values and read them as rows of n, so each shifts by one.
    repeated = ops.tile(ops.pad(values, [[0, 0], [0, 1]]), [1, rows])
    return ops.reshape(repeated[:, : rows * size], (count, rows, size))[..., rows - 1 :]


def offsets_as_bias(operands: Operands) -> Operands:
    """The same attention, with the causal flag and the window folded into the bias by offset."""
    if not operands.causal and operands.window is None:
        return operands
    batch, _, keys, _ = ops.shape(operands.keys)
    apart = offsets(ops.shape(operands.queries)[2], keys, operands.start)
    is_hidden, real_keys = apart > 0, operands.real_keys
    if operands.window is not None:
        reach = 0 if operands.causal else operands.window - 1
        is_hidden = (apart > reach) | (apart <= -operands.window)
        # A window may hold no key, which `joint_bias` looks for only if there is a mask.
        real_keys = ops.ones((batch, keys), "bool") if real_keys is None else real_keys
    by_offset = ops.expand_dims(ops.where(is_hidden, HIDDEN, 0.0), 0)
    if operands.by_offset is not None:
        by_offset = ops.add(operands.by_offset, by_offset)
    return operands._replace(
        by_offset=by_offset, real_keys=real_keys, causal=False, start=None, window=None
    )


def joint_bias(operands: Operands) -> tuple[Tensor | None, Tensor | None]:
    """Adds all masks and biases into one bias, and says whether each query sees a key.

    The first is None if there is no bias, and the second if every query sees one.
    """
    operands = offsets_as_bias(operands)
    dtype = "float64" if dtype_of(operands.queries) == "float64" else "float32"
    masks = [operands.allowed]
    if operands.real_keys is not None:
        masks.append(ops.expand_dims(ops.expand_dims(operands.real_keys, 1), 1))
    if operands.key_segments is not None:
        own = ops.expand_dims(operands.query_segments, 2)
        masks.append(ops.expand_dims(ops.equal(own, ops.expand_dims(operands.key_segments, 1)), 1))
    terms = [ops.where(mask, 0.0, HIDDEN) for mask in masks if mask is not None]
    if operands.bias is not None:
        terms.append(ops.where(operands.bias < HIDDEN, HIDDEN, operands.bias))
    # By offsets alone, every query sees the first key.
    may_hide_all_keys = bool(terms)
    if operands.by_offset is not None:
        terms.append(
            ops.expand_dims(diagonals(operands.by_offset, ops.shape(operands.queries)[2]), 0)
        )
    if not terms:
        return None, None
    bias = functools.reduce(operator.add, (cast(term, dtype) for term in terms))
    if not may_hide_all_keys:
        return bias, None
    return bias, ~(ops.expand_dims(ops.highest(ops.stop_gradient(bias)), -1) < HIDDEN / 2)
