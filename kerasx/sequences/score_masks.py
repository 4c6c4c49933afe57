"""Reads the masks and biases that apply to attention scores."""

from typing import Any

import numpy as np

from kerasx.backend import Tensor, ops, private
from kerasx.base import limits
from kerasx.base.tensors import cast, dtype_of, is_float, shape_text, sizes_agree, to_tensor
from kerasx.checks import Checks
from kerasx.inputs.weights import read_flags
from kerasx.sequences.padding import one_per_token

_AXES = "(batch, heads, queries, keys)"
# Up to 0.2.0, two axes meant (queries, keys). A graph of that time holds such a mask under this key
# once it is loaded. A step that adds an axis could reorder the layers, and so swap their weights.
_QUERIES_BY_KEYS = "queries_by_keys"


def _aligned(x: Tensor, role: str, scores_shape: tuple[Any, ...], checks: Checks) -> Tensor:
    """Gives `x` the rank of the scores, and checks that it broadcasts against them."""
    full = x
    while len(full.shape) < 4:
        full = ops.expand_dims(full, 0)
    if len(full.shape) != 4 or not all(
        size == 1 or sizes_agree([size], [wanted])
        for size, wanted in zip(full.shape, scores_shape, strict=True)
    ):
        raise checks.error(
            f"{role} has the shape {shape_text(x)}, which does not broadcast to {_AXES} = "
            f"{scores_shape}. For one flag per token, use padding_mask."
        )
    return full


def _refuse_two_axes(shape: Any, checks: Checks) -> None:
    if len(shape) == 2:
        raise checks.error(
            f"attention_mask has the shape {tuple(shape)}, which could be (batch, keys) or "
            "(queries, keys). Pass a tokenizer's mask as padding_mask, or the other as mask[None]."
        )


def mask_to_record(mask: Any, checks: Checks) -> Any:
    """The `attention_mask` that the graph of a Functional model holds."""
    shape = mask.shape if hasattr(mask, "shape") else np.shape(mask)
    if len(shape) == 2 and private.is_replaying_graph():
        return {_QUERIES_BY_KEYS: mask}
    _refuse_two_axes(shape, checks)
    return mask


def read_attention_mask(mask: Any, scores_shape: tuple[Any, ...], checks: Checks) -> Tensor | None:
    """Booleans of the scores' rank. Three axes are (batch, queries, keys), as in Keras."""
    if mask is None:
        return None
    if isinstance(mask, dict) and _QUERIES_BY_KEYS in mask:
        mask = ops.expand_dims(to_tensor(mask[_QUERIES_BY_KEYS], "attention_mask", checks), 0)
    mask = to_tensor(mask, "attention_mask", checks)
    _refuse_two_axes(mask.shape, checks)
    allowed = read_flags(mask, "attention_mask", checks)
    if checks.enabled and is_float(mask):
        checks.require(
            ops.any(allowed) | ops.equal(ops.size(allowed), 0),
            "attention_mask holds only 0.0, which would hide every key. Pass an additive mask as "
            "attention_bias; to hide everything, pass booleans.",
        )
    allowed = ops.expand_dims(allowed, 1) if len(allowed.shape) == 3 else allowed
    return _aligned(allowed, "attention_mask", scores_shape, checks)


def read_attention_bias(bias: Any, scores_shape: tuple[Any, ...], checks: Checks) -> Tensor | None:
    """Floats of the scores' rank, lined up from the right."""
    if bias is None:
        return None
    bias = to_tensor(bias, "attention_bias", checks)
    if not is_float(bias):
        raise TypeError(
            f"{checks.owner}: attention_bias is added to the logits, so it must hold floats; got "
            f"{bias.dtype}. Pass a mask of True and False, or 1 and 0, as attention_mask."
        )
    bias = bias if "float64" in str(bias.dtype) else cast(bias, "float32")
    return _aligned(bias, "attention_bias", scores_shape, checks)


def read_segments(ids: Any, sequences: Tensor, checks: Checks) -> Tensor:
    """(batch, length) int32."""
    ids = to_tensor(ids, "segment_ids", checks)
    if dtype_of(ids) in ("float16", "bfloat16"):
        raise checks.error(
            f"segment_ids has dtype {dtype_of(ids)}, which cannot hold them. Keep them integers."
        )
    if is_float(ids) and checks.enabled:
        is_whole = (ids == ops.round(ids)) & (abs(ids) <= limits.CLASSES)
        checks.require(ops.all(is_whole), "segment_ids must be whole numbers. Keep them integers.")
    return one_per_token(cast(ids, "int32"), "segment_ids", sequences, checks)
