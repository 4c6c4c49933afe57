"""The key-value cache, with which attention decodes one step at a time."""

from collections.abc import Mapping
from typing import Any, TypeAlias

from kerasx.core.checks import Checks
from kerasx.core.convert import both, cast, keep, shape_text, sizes_agree, to_tensor
from kerasx.runtime import Tensor, execution, ops

# "position" counts the queries so far. Like every part it has a batch axis, for beam search.
Cache: TypeAlias = dict[str, Tensor]
# For each part of a cache, its shape without the batch axis, and its dtype.
CacheLayout: TypeAlias = dict[str, tuple[tuple[Any, ...], str]]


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


def append_to_cache(
    cache: Cache, start: Tensor, keys: Tensor, values: Tensor, real: Tensor | None, checks: Checks
) -> Cache:
    """Writes the new tokens into the cache from `start` on, without moving its position."""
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


@execution.compiled
def without_gaps(cache: Cache, real: Tensor | None) -> Cache:
    """Moves each row's tokens past any padding at their end, if a `real` token is to follow.

    A position bias would otherwise count that padding as distance.
    """
    slots = ops.arange(ops.shape(cache["keys"])[2], dtype="int32")[None]
    filled = cache["position"][:, None]
    ends = ops.highest(ops.where(cache["padding_mask"], slots + 1, 0))[:, None]
    goes_on = None if real is None else ops.any(real, axis=1, keepdims=True)
    gaps = keep(filled - ends, both(ends > 0, goes_on))

    def moved() -> Cache:
        sources = ops.where(slots < filled, slots - gaps, slots)
        has_source, sources = sources >= 0, ops.maximum(sources, 0)
        parts = {name: ops.gather_slots(cache[name], sources) for name in ("keys", "values")}
        flags = ops.expand_dims(cast(cache["padding_mask"], "int32"), 1)
        flags = ops.gather_slots(ops.expand_dims(flags, -1), sources)
        return {**cache, **parts, "padding_mask": has_source & ops.any(flags > 0, axis=(1, 3))}

    if execution.needs_plain_operations():
        return moved()
    # Most steps have no gap, and should not pay for a copy.
    return dict(ops.cond(ops.any(gaps > 0), moved, lambda: dict(cache)))
