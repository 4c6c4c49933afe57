"""Fits attention to fused kernels, which want equal widths, and take a causal flag or a mask."""

from kerasx.backend import Tensor, ops
from kerasx.base.tensors import cast, dtype_of
from kerasx.kernels.attention.contract import Operands

_WIDTH_STEP = 8


def sees_a_key(operands: Operands) -> Tensor:
    """(batch, 1, queries or 1, 1): whether padding and the causal flag leave a query any key."""
    has_keys = ops.any(operands.real_keys, axis=1, keepdims=True)
    if operands.causal:
        first_real = ops.argmax(cast(operands.real_keys, "int32"), axis=1)[:, None]
        has_keys = has_keys & (ops.arange(operands.queries.shape[2], dtype="int32") >= first_real)
    return has_keys[:, None, :, None]


def padding_as_feature(operands: Operands, sees: Tensor) -> Operands:
    """Hides padded keys by one more feature, whose product is hugely negative for them.

    That needs no mask, and so leaves the causal flag free. A query that `sees` no key gets 0 in
    that feature, which keeps its softmax and its gradient finite.
    """
    dtype, real = dtype_of(operands.queries), cast(operands.real_keys, "bool")
    large = 2.0**15 if dtype == "float16" else 2.0**40

    def extended(x: Tensor, flags: Tensor, value: float) -> Tensor:
        feature = ops.broadcast_to(cast(flags, dtype) * value, (*x.shape[:3], 1))
        return ops.concatenate([x, feature], axis=-1)

    return operands._replace(
        queries=extended(operands.queries, sees, large),
        keys=extended(operands.keys, ~real[:, None, :, None], -large),
        real_keys=None,
    )


def with_equal_widths(operands: Operands, step: int = _WIDTH_STEP) -> list[Tensor]:
    """Queries, keys and values, padded with zeros to one width that is a multiple of `step`."""
    width = -(-max(x.shape[-1] for x in operands[:3]) // step) * step
    return [
        x if x.shape[-1] == width else ops.pad(x, [[0, 0]] * 3 + [[0, width - x.shape[-1]]])
        for x in operands[:3]
    ]
