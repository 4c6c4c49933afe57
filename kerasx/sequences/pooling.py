"""One vector per sequence, from its real tokens.

`states` is (..., length, features), `real` is (..., length) booleans. What lies under padding
reaches neither value nor gradient, and a row of only padding gives zeros.
"""

import math

from kerasx.backend import Tensor, ops
from kerasx.base.arithmetic import ratio
from kerasx.base.tensors import cast, dtype_of, keep


def _ranks(flags: Tensor) -> tuple[Tensor, Tensor]:
    """The count of true flags up to and including each position, and in the whole row."""
    ones = cast(flags, "int32")
    return ops.cumsum(ones, axis=-1), ops.sum(ones, axis=-1, keepdims=True)


def first_to_last(flags: Tensor) -> Tensor:
    """True from each row's first true flag to its last."""
    rank, count = _ranks(flags)
    return flags | ((rank > 0) & (rank < count))


def _total(states: Tensor, chosen: Tensor) -> Tensor:
    return ops.sum(keep(states, ops.expand_dims(chosen, -1)), axis=-2)


def first(states: Tensor, real: Tensor) -> Tensor:
    return _total(states, real & ops.equal(_ranks(real)[0], 1))


def last(states: Tensor, real: Tensor) -> Tensor:
    return _total(states, real & ops.equal(*_ranks(real)))


def mean(states: Tensor, real: Tensor) -> Tensor:
    count = ops.sum(cast(real, dtype_of(states)), axis=-1, keepdims=True)
    return ratio(_total(states, real), count)


def maximum(states: Tensor, real: Tensor) -> Tensor:
    candidates = ops.where(ops.expand_dims(real, -1), states, -math.inf)
    highest = ops.highest(ops.swapaxes(candidates, -1, -2))
    return keep(highest, ops.any(real, axis=-1, keepdims=True))


def attend(states: Tensor, real: Tensor, scores: Tensor) -> Tensor:
    """The mean under the softmax of `scores`, which is (..., length, 1)."""
    shifted = scores - ops.expand_dims(ops.stop_gradient(maximum(scores, real)), -2)
    weights = keep(ops.exp(keep(shifted, ops.expand_dims(real, -1))), ops.expand_dims(real, -1))
    total = ops.sum(keep(states, ops.expand_dims(real, -1)) * weights, axis=-2)
    return ratio(total, ops.sum(weights, axis=-2))
