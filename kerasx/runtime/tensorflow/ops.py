import math
from collections.abc import Sequence
from typing import Any

import keras
import tensorflow as tf

from kerasx.runtime.backend import Tensor
from kerasx.runtime.findings import Bounds
from kerasx.runtime.tensorflow.execution import is_fused, on_cpu

# On a GPU, the threads of a scatter into so few bins would all collide.
_FEW_BINS = 1024
# A scatter on a GPU spreads its values over this many bins, so that few collide or add up.
_SPREAD_BINS = 1 << 22


def id_dtype() -> str:
    # Without XLA, most int32 operations run on the host even if there is a GPU.
    return "int32" if is_fused() or on_cpu() else "int64"


def is_ragged(x: Any) -> bool:
    return isinstance(x, tf.RaggedTensor)


def as_ragged(x: Tensor, real: Any) -> Any:
    return tf.RaggedTensor.from_tensor(x, real.sum(1))


def padded(ragged: Any, sizes: Sequence[Any] = ()) -> tuple[Tensor, Tensor]:
    rank, longest = ragged.ragged_rank + 1, ragged.bounding_shape(out_type=tf.int32)
    shape = [
        tf.maximum(longest[axis], sizes[axis])
        if size is None and 0 < axis < len(sizes)
        else longest[axis]
        for axis, size in enumerate(ragged.shape)
    ]
    flags = ragged.with_flat_values(tf.ones(tf.shape(ragged.flat_values)[:1], tf.bool))
    dense = ragged.to_tensor(shape=tf.stack(shape))
    dense.set_shape(ragged.shape)
    return dense, flags.to_tensor(shape=tf.stack(shape[:rank]))


def logits_behind(x: Any, softmax_axis: int | None) -> Tensor | None:
    if not tf.is_symbolic_tensor(x):
        # Keras leaves this on the result of either function, so the values must say which it was.
        if (logits := getattr(x, "_keras_logits", None)) is None:
            return None
        made = tf.sigmoid(logits) if softmax_axis is None else tf.nn.softmax(logits, softmax_axis)
        return logits if tf.reduce_all(made == x) else None
    if softmax_axis is None:
        return x.op.inputs[0] if x.op.type == "Sigmoid" else None
    if softmax_axis % x.shape.rank == x.shape.rank - 1:
        return x.op.inputs[0] if x.op.type == "Softmax" else None
    # TensorFlow swaps any other axis with the last one, and back. The order of that swap is joined
    # from pieces, of which the first lists the axes before the softmax's.
    if x.op.type != "Transpose" or [y.op.type for y in x.op.inputs] != ["Softmax", "ConcatV2"]:
        return None
    is_that_axis = x.op.inputs[1].op.inputs[0].shape == (softmax_axis % x.shape.rank,)
    return getattr(x, "_keras_logits", None) if is_that_axis else None


def bounds(x: Tensor) -> Bounds:
    x = tf.stop_gradient(x)
    low, high = tf.reduce_min(x), tf.reduce_max(x)
    if not x.dtype.is_floating:
        return Bounds(tf.cast(low, tf.float32), tf.cast(high, tf.float32))
    if is_fused():
        # XLA's minimum and maximum may skip NaN.
        high = tf.where(tf.reduce_any(tf.math.is_nan(x)), tf.constant(math.nan, x.dtype), high)
    return Bounds(low, high)


def highest(x: Tensor) -> Tensor:
    return tf.reduce_max(x, -1)


def lowest(x: Tensor) -> Tensor:
    return tf.reduce_min(x, -1)


def top_class(scores: Tensor) -> tuple[Tensor, Tensor]:
    ids = tf.argmax(scores, -1, id_dtype())
    if not on_cpu():
        return ids, tf.reduce_all(tf.math.is_finite(scores), -1)
    # A product is the fastest sum. It is scaled so that the sum of finite scores cannot overflow.
    share = tf.fill([scores.shape[-1], 1], tf.constant(0.5 / scores.shape[-1], scores.dtype))
    return ids, tf.math.is_finite(tf.matmul(scores, share)[..., 0])


def pick(values: Tensor, ids: Tensor) -> Tensor:
    # A flat gather takes half the time of one with `batch_dims`.
    shape = tf.shape(values, tf.int64)
    starts = tf.range(0, tf.reduce_prod(shape), shape[-1])
    starts = tf.reshape(starts, [shape[0], shape[1] if values.shape.rank == 3 else 1])
    return tf.gather(tf.reshape(values, [-1]), starts + tf.cast(ids, tf.int64))


def gather_rows(rows: Tensor, indices: Tensor) -> Tensor:
    return tf.gather(rows, indices)


def gather_slots(x: Tensor, slots: Tensor) -> Tensor:
    return tf.gather(x, slots, axis=2, batch_dims=1)


def count_ids(ids: Tensor, weights: Tensor | None, bins: int) -> Tensor:
    if on_cpu():
        count = _scatter if is_fused() else _dense_bincount
        counts = count(ids, None if weights is None else tf.cast(weights, tf.float64), bins)
    elif is_fused() and isinstance(bins, int) and bins <= _FEW_BINS:
        counts = _compare_and_sum(ids, weights, bins)
    else:
        counts = _scatter(ids, weights, bins)
    counts = tf.reshape(counts, [tf.shape(ids)[0], bins])
    return tf.cast(counts, tf.int32 if weights is None else weights.dtype)


def _compare_and_sum(ids: Tensor, weights: Tensor | None, bins: int) -> Tensor:
    hits = tf.equal(ids[..., None], tf.range(bins, dtype=ids.dtype))
    if weights is None:
        return tf.reduce_sum(tf.cast(hits, tf.int32), 1)
    return tf.reduce_sum(tf.where(hits, weights[..., None], tf.zeros((), weights.dtype)), 1)


def _scatter(ids: Tensor, weights: Tensor | None, bins: int) -> Tensor:
    """On a GPU into several copies of the bins, which keeps float32 sums from drifting too."""
    ids = tf.cast(ids, id_dtype())
    samples, positions = tf.unstack(tf.shape(ids, ids.dtype))
    copies = tf.ones((), ids.dtype)
    if not on_cpu():
        affordable = _SPREAD_BINS // tf.maximum(samples * bins, 1)
        copies = tf.maximum(tf.minimum(affordable, positions // 32), 1)
    rows = tf.range(samples)[:, None] * copies + tf.range(positions) % copies
    values = tf.ones_like(ids) if weights is None else weights
    sums = tf.math.unsorted_segment_sum(values, rows * bins + ids, samples * copies * bins)
    return tf.reduce_sum(tf.reshape(sums, [samples, copies, bins]), 1)


def _dense_bincount(ids: Tensor, weights: Tensor | None, bins: int) -> Tensor:
    """Several times faster on a CPU than a segment sum, but it has no gradient of its own."""
    if weights is None:
        return tf.raw_ops.DenseBincount(input=ids, size=bins, weights=tf.zeros([0], tf.int32))

    def add_up(values: Tensor) -> Any:
        sums = tf.raw_ops.DenseBincount(input=ids, size=bins, weights=values)
        return sums, lambda upstream: tf.gather(upstream, ids, batch_dims=1)

    return tf.custom_gradient(add_up)(weights)


def write(x: Tensor, part: Tensor, start: Tensor, axis: int) -> Tensor:
    if is_fused():
        corner = [start if other == axis else 0 for other in range(x.shape.rank)]
        return keras.ops.slice_update(x, corner, part)
    # Keras's op needs XLA. Like that op, this moves `start` back if the part would not fit.
    room, size = tf.shape(x)[axis], tf.shape(part)[axis]
    start, ahead = tf.minimum(start, room - size), (slice(None),) * axis
    before, after = x[(*ahead, slice(start))], x[(*ahead, slice(start + size, None))]
    written = tf.concat([before, part, after], axis)
    # Unlike `ensure_shape`, this is no operation, for which LiteRT would need the Flex delegate.
    written.set_shape(x.shape)
    return written


def uniform(like: Tensor, seed: Tensor) -> Tensor:
    return tf.random.stateless_uniform(tf.shape(like), tf.cast(seed, tf.int32))


def read(x: Tensor, start: Tensor, size: Tensor, axis: int) -> Tensor:
    if is_fused():
        # XLA differentiates a slice only if its start is a constant.
        return tf.gather(x, start + tf.range(size), axis=axis)
    part = x[(*[slice(None)] * axis, slice(start, start + size))]
    part.set_shape([*x.shape[:axis], tf.get_static_value(size), *x.shape[axis + 1 :]])
    return part
