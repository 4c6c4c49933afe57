"""Attention by its formula, with the whole matrix of scores."""

from kerasx.backend import Tensor, ops
from kerasx.base.tensors import cast, dtype_of, keep
from kerasx.kernels.attention.autocast import autocast_once
from kerasx.kernels.attention.biases import joint_bias
from kerasx.kernels.attention.contract import Operands


def run(operands: Operands) -> Tensor:
    return attend_with_scores(operands)[0]


@autocast_once
def attend_with_scores(operands: Operands) -> tuple[Tensor, Tensor]:
    """The mixed values, and the probabilities before dropout."""
    bias, sees = joint_bias(operands)
    scores = keep(probabilities(operands, bias), sees)
    return mix(scores, operands), cast(scores, dtype_of(operands.values))


def probabilities(operands: Operands, bias: Tensor | None) -> Tensor:
    queries, keys = operands.queries, operands.keys
    if dtype_of(queries) == "float16":
        # Their product can pass 65504.
        queries, keys = cast(queries, "float32"), cast(keys, "float32")
    logits = ops.einsum("bhqw,bhkw->bhqk", _by_group(queries, keys.shape[1]), keys)
    logits = _by_head(logits, queries)
    if dtype_of(logits) == "bfloat16":
        logits = cast(logits, "float32")
    return ops.softmax(logits if bias is None else logits + bias)


def mix(scores: Tensor, operands: Operands) -> Tensor:
    if operands.seed is not None:
        kept = ops.uniform(scores, operands.seed) >= operands.dropout
        scores = keep(scores / (1 - operands.dropout), kept)
    values = operands.values
    return _by_head(_by_group(cast(scores, dtype_of(values)), values.shape[1]) @ values, scores)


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
