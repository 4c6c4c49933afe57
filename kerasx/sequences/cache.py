"""The key-value cache, with which attention decodes one step at a time."""

from collections.abc import Mapping
from typing import Any, TypeAlias

from kerasx.backend import Tensor, backend, ops
from kerasx.base.tensors import both, cast, keep, shape_text, sizes_agree, to_tensor
from kerasx.checks import Checks
from kerasx.kernels.attention import Operands

# "position" counts the queries so far. Like every part it has a batch axis, for beam search.
Cache: TypeAlias = dict[str, Tensor]
# For each part of a cache, its shape without the batch axis, and its dtype.
CacheLayout: TypeAlias = dict[str, tuple[tuple[Any, ...], str]]
# Only a rolling cache has this part. It counts each row's real tokens, those that have left too.
TOKENS_SEEN = "tokens_seen"
# The axis of the tokens, in the parts that have one.
_TOKEN_AXES = {"keys": 2, "values": 2, "padding_mask": 1, "segment_ids": 1}


def new_cache(keys: Tensor, values: Tensor, real: Tensor | None) -> Cache:
    batch, _, length, _ = ops.shape(keys)
    return {
        "keys": keys,
        "values": values,
        "padding_mask": ops.ones((batch, length), "bool") if real is None else real,
        "position": ops.zeros((batch,), "int32"),
    }


def cache_layout(heads: int, widths: tuple[int, int], length: Any, dtype: str) -> CacheLayout:
    return {
        "keys": ((heads, length, widths[0]), dtype),
        "values": ((heads, length, widths[1]), dtype),
        "padding_mask": ((length,), "bool"),
        "position": ((), "int32"),
    }


def read_cache(
    cache: Any, layout: CacheLayout, batch: int | None, checks: Checks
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


def holds_segments(cache: Any, segments: Tensor | None, checks: Checks) -> bool:
    """Raises if `segments` came, and the cache has no place for them."""
    holds = isinstance(cache, Mapping) and "segment_ids" in cache
    if segments is not None and not holds:
        raise checks.error(
            "segment_ids came, but the cache holds none. Make it with init_cache(..., "
            "segments=True), or in cross-attention with init_cache(..., segment_ids=...)."
        )
    return holds


def is_rolling(cache: Any) -> bool:
    return isinstance(cache, Mapping) and TOKENS_SEEN in cache


def real_tokens_so_far(cache: Cache) -> Tensor:
    if is_rolling(cache):
        return cache[TOKENS_SEEN]
    return ops.sum(ops.cast(cache["padding_mask"], "int32"), axis=1)


def _slots(cache: Cache) -> Tensor:
    return ops.expand_dims(ops.arange(ops.shape(cache["keys"])[2], dtype="int32"), 0)


def _ends(cache: Cache) -> Tensor:
    """(batch, 1): the place after each row's last real token."""
    return ops.expand_dims(ops.highest(ops.where(cache["padding_mask"], _slots(cache) + 1, 0)), 1)


def last_segments(cache: Cache) -> Tensor:
    """(batch, 1): the segment of each row's last real token, which new tokens continue."""
    return ops.pick(cache["segment_ids"], ops.maximum(_ends(cache) - 1, 0))


def with_cached_keys(tokens: Operands, cache: Cache) -> Operands:
    return tokens._replace(
        keys=cache["keys"],
        values=cache["values"],
        real_keys=cache["padding_mask"],
        key_segments=cache.get("segment_ids"),
    )


def append_to_cache(cache: Cache, start: Tensor, tokens: Operands, checks: Checks) -> Cache:
    """Writes the new tokens into the cache from `start` on, without moving its position."""
    steps, room = ops.shape(tokens.keys)[2], ops.shape(cache["keys"])[2]
    message = (
        "this step would bring the cache to {} tokens, past its max_length. Make a longer one."
    )
    if isinstance(steps, int) and isinstance(room, int) and steps > room:
        raise checks.error(message.format(f"{steps} or more"))
    checks.require(start + steps <= room, message, start + steps)
    new = _as_parts(tokens, checks).items()
    return {
        **cache,
        **{name: ops.write(cache[name], x, start, _TOKEN_AXES[name]) for name, x in new},
    }


def _as_parts(tokens: Operands, checks: Checks) -> Cache:
    keys, values = checks.enforce((tokens.keys, tokens.values))
    batch, _, steps, _ = ops.shape(keys)
    real = ops.ones((batch, steps), "bool") if tokens.real_keys is None else tokens.real_keys
    segments = {} if tokens.key_segments is None else {"segment_ids": tokens.key_segments}
    return {"keys": keys, "values": values, "padding_mask": real, **segments}


def extended(cache: Cache, tokens: Operands, checks: Checks) -> Cache:
    """A rolling cache with the new tokens after its own, which is what the step attends to."""
    new = _as_parts(tokens, checks)
    joined = {name: ops.concatenate([cache[name], x], _TOKEN_AXES[name]) for name, x in new.items()}
    seen = cache[TOKENS_SEEN] + cast(ops.sum(cast(new["padding_mask"], "int32"), axis=1), "int32")
    return {**cache, **joined, TOKENS_SEEN: seen}


@backend.compiled
def last_window(cache: Cache, window: Any, may_be_padded: bool) -> Cache:
    """Cuts each row down to the `window` places that end with its last real token.

    So padding at the end neither counts as distance nor pushes real tokens out.
    """
    kept = slice(-window, None)
    if may_be_padded:
        length, kept = ops.shape(cache["keys"])[2], slice(window)
        sources = _slots(cache) + ops.maximum(_ends(cache) - window, 0)
        cache = _gathered(cache, ops.minimum(sources, length - 1))
    cut = {
        name: cache[name][:, :, kept] if axis == 2 else cache[name][:, kept]
        for name, axis in _TOKEN_AXES.items()
        if name in cache
    }
    # TensorFlow must know the length, to take the cache back in a loop.
    return cache | {name: _with_length(x, _TOKEN_AXES[name], window) for name, x in cut.items()}


def _with_length(x: Tensor, axis: int, length: int) -> Tensor:
    shape = tuple(ops.shape(x))
    return (
        x
        if x.shape[axis] == length
        else ops.reshape(x, (*shape[:axis], length, *shape[axis + 1 :]))
    )


def _gathered(cache: Cache, sources: Tensor) -> Cache:
    """Each place of each row takes the token at its place in `sources`."""

    def at(per_token: Tensor) -> Tensor:
        per_token = ops.expand_dims(ops.expand_dims(cast(per_token, "int32"), 1), -1)
        return ops.sum(ops.gather_slots(per_token, sources), axis=(1, 3))

    parts = {name: ops.gather_slots(cache[name], sources) for name in ("keys", "values")}
    parts["padding_mask"] = at(cache["padding_mask"]) > 0
    if "segment_ids" in cache:
        parts["segment_ids"] = at(cache["segment_ids"])
    return {**cache, **parts}


@backend.compiled
def without_gaps(cache: Cache, real: Tensor | None) -> Cache:
    """Moves each row's tokens past any padding at their end, if a `real` token is to follow.

    A position bias or a window would otherwise count that padding as distance.
    """
    slots = _slots(cache)
    filled = cache["position"][:, None]
    ends = _ends(cache)
    goes_on = None if real is None else ops.any(real, axis=1, keepdims=True)
    gaps = keep(filled - ends, both(ends > 0, goes_on))

    def moved() -> Cache:
        sources = ops.where(slots < filled, slots - gaps, slots)
        parts = _gathered(cache, ops.maximum(sources, 0))
        return {**parts, "padding_mask": (sources >= 0) & parts["padding_mask"]}

    if backend.needs_plain_operations():
        return moved()
    # Most steps have no gap, and should not pay for a copy.
    return dict(ops.cond(ops.any(gaps > 0), moved, lambda: dict(cache)))
