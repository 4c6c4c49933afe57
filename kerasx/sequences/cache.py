"""Reads the masks and biases that apply to attention scores, and the caches of decoding."""

from collections.abc import Mapping
from typing import Any, TypeAlias

from kerasx.core.checks import Checks
from kerasx.core.convert import cast, is_float, shape_text, sizes_agree, to_tensor
from kerasx.runtime import Tensor, ops
from kerasx.sequences.padding import read_flags

# "position" counts the queries so far. It has a batch axis, so that rows can be chosen anywhere.
Cache: TypeAlias = dict[str, Tensor]
Layout: TypeAlias = dict[str, tuple[tuple[Any, ...], str]]  # each part's shape per row, and dtype
_AXES = "(batch, heads, queries, keys)"


def _aligned(x: Tensor, role: str, scores_shape: tuple[Any, ...], checks: Checks) -> Tensor:
    """`x` with the rank of the scores."""
    full = x[(None,) * (4 - len(x.shape))] if len(x.shape) < 4 else x
    if len(full.shape) != 4 or not all(
        size in (1, wanted) or None in (size, wanted)
        for size, wanted in zip(full.shape, scores_shape, strict=True)
    ):
        raise checks.error(
            f"{role} has the shape {shape_text(x)}, which does not broadcast to {_AXES} = "
            f"{scores_shape}. For one flag per token, use padding_mask."
        )
    return full


def read_attention_mask(mask: Any, scores_shape: tuple[Any, ...], checks: Checks) -> Tensor | None:
    """Booleans of the scores' rank. Three axes are (batch, queries, keys), as in Keras."""
    if mask is None:
        return None
    mask = to_tensor(mask, "attention_mask", checks)
    allowed = read_flags(mask, "attention_mask", checks)
    if checks.enabled and is_float(mask):
        checks.require(
            ops.any(allowed) | ops.equal(ops.size(allowed), 0),
            "attention_mask holds only 0.0, which would hide every key. Pass an additive mask as "
            "attention_bias; to hide everything, pass booleans.",
        )
    allowed = allowed[:, None] if len(allowed.shape) == 3 else allowed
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


def new_cache(keys: Tensor, values: Tensor, real: Tensor | None) -> Cache:
    batch, _, length, _ = ops.shape(keys)
    return {
        "keys": keys,
        "values": values,
        "padding_mask": ops.ones((batch, length), "bool") if real is None else real,
        "position": ops.zeros((batch,), "int32"),
    }


def cache_layout(heads: int, widths: tuple[int, int], length: Any, dtype: str) -> Layout:
    return {
        "keys": ((heads, length, widths[0]), dtype),
        "values": ((heads, length, widths[1]), dtype),
        "padding_mask": ((length,), "bool"),
        "position": ((), "int32"),
    }


def read_cache(
    cache: Any, layout: Layout, batch: int | None, checks: Checks
) -> tuple[Cache, Tensor]:
    """The cache as tensors, and the position of the next query."""
    if not isinstance(cache, Mapping) or set(cache) != set(layout):
        raise TypeError(
            f"{checks.owner}: cache must be what init_cache or the last step returned, a dict of "
            f"{', '.join(layout)}; got a {type(cache).__name__} that is not."
        )
    parts = {}
    for name, (shape, dtype) in layout.items():
        parts[name] = cast(to_tensor(cache[name], "cache", checks, layout["keys"][1]), dtype)
        if not sizes_agree(parts[name].shape, (batch, *shape)):
            raise checks.error(
                f"the cache's {name!r} has shape {shape_text(parts[name])}, but this call needs "
                f"{(batch, *shape)}. Make it with this layer's init_cache, for this batch size."
            )
    bounds = ops.bounds(parts["position"])
    checks.require(
        bounds.low >= bounds.high,
        "the rows of the cache have taken different numbers of steps. Pad the batch on the left.",
    )
    return parts, ops.max(parts["position"], initial=0)


def appended(
    cache: Cache, start: Tensor, keys: Tensor, values: Tensor, real: Tensor | None, checks: Checks
) -> Cache:
    """The cache with the new tokens from `start` on. Its position has not moved yet."""
    batch, _, steps, _ = ops.shape(keys)
    room = ops.shape(cache["keys"])[2]
    message = (
        "this step would bring the cache to {} tokens, past its max_length. Make a longer one."
    )
    if isinstance(steps, int) and isinstance(room, int) and steps > room:
        raise checks.error(message.format(f"{steps} or more"))
    checks.require(start + steps <= room, message, start + steps)
    keys, values = checks.enforce((keys, values))
    real = ops.ones((batch, steps), "bool") if real is None else real
    new = {"keys": (keys, 2), "values": (values, 2), "padding_mask": (real, 1)}
    written = {name: ops.write(cache[name], x, start, axis) for name, (x, axis) in new.items()}
    return {**cache, **written}
