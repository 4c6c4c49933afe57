"""Turns masks and biases by offset into one bias on the scores."""

import functools
import operator

from kerasx.core.convert import cast, dtype_of
from kerasx.kernels.attention.contract import HIDDEN, Operands
from kerasx.runtime import Tensor, ops
from kerasx.runtime.backend import per_backend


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


def causal_as_bias(operands: Operands) -> Operands:
    """The same attention, with the causal flag folded into the bias by offset."""
    if not operands.causal:
        return operands
    apart = offsets(ops.shape(operands.queries)[2], ops.shape(operands.keys)[2], operands.start)
    by_offset = ops.where(apart > 0, HIDDEN, 0.0)[None]
    if operands.by_offset is not None:
        by_offset = ops.add(operands.by_offset, by_offset)
    return operands._replace(by_offset=by_offset, causal=False, start=None)


def joint_bias(operands: Operands) -> tuple[Tensor | None, Tensor | None]:
    """Adds all masks and biases into one bias, and says whether each query sees a key.

    The first is None if there is no bias, and the second if every query sees one.
    """
    operands = causal_as_bias(operands)
    dtype = "float64" if dtype_of(operands.queries) == "float64" else "float32"
    masks = [operands.allowed]
    if operands.real_keys is not None:
        masks.append(ops.expand_dims(ops.expand_dims(operands.real_keys, 1), 1))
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
