from typing import Any

import jax
import jax.numpy as jnp

from kerasx.runtime.backend import Tensor
from kerasx.runtime.findings import Bounds
from kerasx.runtime.jax.execution import compiled, on_cpu

# JAX has no float64 by default, and a float32 scatter drifts: no bin takes more values than this.
_SCATTER_BLOCK = 256
_SPARE_BINS = 1 << 22
# On a GPU, the threads of a scatter into so few bins would all collide.
_FEW_BINS = 1024
_SCALARS_PER_TURN = 50


def stored_dtype(dtype: str) -> str:
    return str(jax.dtypes.canonicalize_dtype(dtype))


def cpu_barrier(tensors: Any) -> Any:
    return jax.lax.optimization_barrier(tensors) if on_cpu() else tensors


def bounds(x: Tensor) -> Bounds:
    return Bounds(*_bounds(jax.lax.stop_gradient(x)))


@compiled
def _bounds(x: Tensor) -> tuple[Tensor, Tensor]:
    if x.size == 0:
        return jnp.array(jnp.inf), jnp.array(-jnp.inf)
    # On a CPU, a short last axis is slow, and the minimum and maximum of a long array skip NaN.
    x = cpu_barrier(x.ravel())
    extremes = Bounds(x.min(), x.max())
    if not jnp.issubdtype(x.dtype, jnp.floating):
        return extremes
    skipped_nan = extremes.finite & ((x - x).sum() != 0)
    return extremes.low, jnp.where(skipped_nan, jnp.nan, extremes.high)


def top_class(scores: Tensor) -> tuple[Tensor, Tensor]:
    ids, finite = _top_class(jax.lax.stop_gradient(scores))
    return ids, finite


@compiled
def _top_class(scores: Tensor) -> tuple[Tensor, Tensor]:
    def better(left: Any, right: Any) -> tuple[Tensor, Tensor]:
        wins = (left[0] > right[0]) | ((left[0] == right[0]) & (left[1] < right[1]))
        return jnp.where(wins, left[0], right[0]), jnp.where(wins, left[1], right[1])

    # Whatever is not finite wins, so that one pass answers both questions.
    scores = jnp.where(jnp.abs(scores) < jnp.inf, scores, jnp.inf)
    ids = jax.lax.broadcasted_iota(jnp.int32, scores.shape, 2)
    start = (jnp.array(-jnp.inf, scores.dtype), jnp.int32(0))
    highest, ids = jax.lax.reduce((scores, ids), start, better, (2,))
    return ids, highest < jnp.inf


def pick(values: Tensor, ids: Tensor) -> Tensor:
    if values.ndim == 2:
        return jnp.take_along_axis(values, ids, 1, mode="promise_in_bounds")
    return jnp.take_along_axis(values, ids[..., None], 2, mode="promise_in_bounds")[..., 0]


def gather_rows(rows: Tensor, indices: Tensor) -> Tensor:
    return rows.at[indices].get(mode="promise_in_bounds")


def count_ids(ids: Tensor, weights: Tensor | None, bins: int) -> Tensor:
    count = _scatter_in_blocks if on_cpu() or bins > _FEW_BINS else _compare_and_sum
    return count(ids, weights, bins=bins)


@compiled
def _compare_and_sum(ids: Tensor, weights: Tensor | None, bins: int) -> Tensor:
    hits = ids[..., None] == jnp.arange(bins)
    if weights is None:
        return hits.sum(1, jnp.int32)
    return jnp.where(hits, weights[..., None], 0).sum(1)


@compiled
def _scatter_in_blocks(ids: Tensor, weights: Tensor | None, bins: int) -> Tensor:
    samples, positions = ids.shape
    if weights is None:
        blocks, weights = 1, jnp.ones(ids.shape, jnp.int32)
    else:
        affordable = max(ids.size, _SPARE_BINS) // max(samples * bins, 1)
        blocks = max(min(-(-positions // _SCATTER_BLOCK), affordable), 1)
    block = jnp.arange(positions) // max(-(-positions // blocks), 1)
    index = (jnp.arange(samples)[:, None] * blocks + block) * bins + ids
    sums = jnp.zeros(samples * blocks * bins, weights.dtype)
    sums = sums.at[index.ravel()].add(weights.ravel(), mode="promise_in_bounds")
    return sums.reshape(samples, blocks, bins).sum(1)


def uniform(like: Tensor, seed: Tensor) -> Tensor:
    return jax.random.uniform(seed, like.shape)


def write(x: Tensor, part: Tensor, start: Tensor, axis: int) -> Tensor:
    if isinstance(x.shape[axis], int) and isinstance(part.shape[axis], int):
        return jax.lax.dynamic_update_slice_in_dim(x, part, start, axis)
    # An exporter cannot prove that one symbolic size fits into another.
    slots = start + jnp.arange(part.shape[axis])
    return x.at[(*[slice(None)] * axis, slots)].set(part, mode="drop")


@compiled
def scalars(vector: Tensor) -> list[Tensor]:
    # Without the barrier, XLA would compile the whole formula once for each entry.
    vector = cpu_barrier(vector)
    if len(vector) <= 2 * _SCALARS_PER_TURN:
        return list(jnp.unstack(vector))
    # Each slice is a kernel to compile. A loop has only a few, and hands their results along.
    rows = jnp.pad(vector, (-len(vector) % _SCALARS_PER_TURN, 0)).reshape(-1, _SCALARS_PER_TURN)

    def turn(so_far: list[Tensor], row: Tensor) -> tuple[list[Tensor], None]:
        return [*so_far[_SCALARS_PER_TURN:], *jnp.unstack(row)], None

    return list(jax.lax.scan(turn, [vector[0]] * len(vector), rows)[0])


def read(x: Tensor, start: Tensor, size: int, axis: int) -> Tensor:
    return jax.lax.dynamic_slice_in_dim(x, start, size, axis)
