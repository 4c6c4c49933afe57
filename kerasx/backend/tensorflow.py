"""TensorFlow's side of `protocol.Backend`."""

import math
import types
from collections.abc import Callable, Sequence
from typing import Any, cast

import keras
import numpy as np
import tensorflow as tf

from kerasx.backend import private, switch
from kerasx.backend.protocol import Backend, Bounds, Function, Tensor

# On a GPU, the threads of a scatter into so few bins would all collide.
_FEW_BINS = 1024
# A scatter on a GPU spreads its values over this many bins, so that few collide or add up.
_SPREAD_BINS = 1 << 22


class TensorFlow(Backend):
    ragged_types = (tf.RaggedTensor,)
    defers_failures = True
    # Keras's maximum refuses the empty batch of a replica, even along another axis. Its argmax has
    # an operation that LiteRT lacks.
    shortcuts = types.SimpleNamespace(
        amax=tf.reduce_max,
        amin=tf.reduce_min,
        argmax=lambda x, axis: tf.argmax(x, axis, tf.int32),
    )

    def on_cpu(self, x: Tensor = None) -> bool:
        # Not the physical devices, among which are GPUs that the user has hidden.
        is_cpu = all(device.device_type == "CPU" for device in tf.config.get_visible_devices())
        return switch.CPU_PATHS.get(switch.choice, is_cpu)

    def is_fused(self) -> bool:
        return not tf.executing_eagerly() and private.tensorflow_is_under_xla()

    def is_tracing(self) -> bool:
        return not tf.executing_eagerly()

    def is_traced(self, x: Tensor) -> bool:
        return bool(tf.is_symbolic_tensor(x))

    def is_in_reach(self, x: Tensor) -> bool:
        if not self.is_traced(x):
            return True
        graph = tf.compat.v1.get_default_graph()
        while graph is not x.graph and hasattr(graph, "outer_graph"):
            graph = graph.outer_graph
        return graph is x.graph

    def can_raise(self, x: Tensor) -> bool:
        return bool(tf.executing_eagerly())

    def reaches_host(self) -> bool:
        return not self.is_fused()

    def on_host(
        self, function: Callable[..., Any], shape: Sequence[Any], dtype: str, *inputs: Tensor
    ) -> Tensor:
        def run(*arrays: Tensor) -> Any:
            return np.asarray(function(*map(np.asarray, arrays)), dtype)

        if tf.executing_eagerly():
            return tf.constant(run(*inputs))
        result = tf.numpy_function(run, [tf.stop_gradient(x) for x in inputs], tf.as_dtype(dtype))
        return tf.stop_gradient(tf.reshape(result, shape))

    def never_compile(self, function: Function) -> Function:
        return cast(Function, tf.autograph.experimental.do_not_convert(function))

    without_autograph = never_compile

    def with_gradient(
        self,
        forward: Callable[..., Any],
        backward: Callable[..., Any],
        *inputs: Tensor,
        constants: Sequence[Tensor] = (),
    ) -> Any:
        def first_order(*values: Tensor) -> Any:
            outputs, saved = forward(*values, *constants)

            def second_order(*arguments: Tensor) -> Any:
                # A tape does not know that `saved` came from the inputs, so make it anew.
                def differentiate(*upstream: Tensor) -> Any:
                    with tf.GradientTape() as tape:
                        tape.watch(arguments)
                        _, recorded = forward(*arguments[: len(values)], *constants)
                        gradients = backward(recorded, *arguments[len(values) :])
                    return tape.gradient(
                        gradients, arguments, upstream, tf.UnconnectedGradients.ZERO
                    )

                return backward(saved, *arguments[len(values) :]), differentiate

            def gradient(*upstream: Tensor) -> Any:
                dense = map(tf.convert_to_tensor, upstream)
                return tf.custom_gradient(second_order)(*values, *dense)

            return outputs, gradient

        return tf.custom_gradient(first_order)(*inputs)

    def value_and_gradient(
        self, function: Callable[[Tensor], Tensor], x: Tensor
    ) -> tuple[Tensor, Tensor]:
        with tf.GradientTape() as tape:
            tape.watch(x)
            value = function(x)
        return value, tf.convert_to_tensor(tape.gradient(value, x))

    def is_recorded(self) -> bool:
        return private.tensorflow_is_recording()

    @property
    def replica_count(self) -> int:  # type: ignore[override]
        return int(tf.distribute.get_strategy().num_replicas_in_sync)

    def replica_index(self) -> Any:
        context = tf.distribute.get_replica_context()
        return 0 if context is None or self.replica_count == 1 else context.replica_id_in_sync_group

    def write_rows(self, variable: Any, rows: Tensor, start: Tensor) -> None:
        if self.is_fused() or private.in_stateless_scope():
            return super().write_rows(variable, rows, start)
        places = start + tf.range(tf.shape(rows)[0])
        tf.raw_ops.ResourceScatterUpdate(
            resource=variable.value.handle, indices=places, updates=rows
        )
        return None

    def variable_scope(self, model: Any) -> Any:
        return model.distribute_strategy.scope()

    @property
    def id_dtype(self) -> str:  # type: ignore[override]
        # Without XLA, most int32 operations run on the host even if there is a GPU.
        return "int32" if self.is_fused() or self.on_cpu() else "int64"

    def padded(self, ragged: Any, sizes: Sequence[Any] = ()) -> tuple[Tensor, Tensor]:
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

    def logits_behind(self, x: Any, softmax_axis: int | None) -> Tensor | None:
        if not tf.is_symbolic_tensor(x):
            # Keras leaves this on either function's result, so the values must say which it was.
            if (logits := private.keras_logits(x)) is None:
                return None
            made = (
                tf.sigmoid(logits) if softmax_axis is None else tf.nn.softmax(logits, softmax_axis)
            )
            return logits if tf.reduce_all(made == x) else None
        if softmax_axis is None:
            return x.op.inputs[0] if x.op.type == "Sigmoid" else None
        if softmax_axis % x.shape.rank == x.shape.rank - 1:
            return x.op.inputs[0] if x.op.type == "Softmax" else None
        # TensorFlow swaps any other axis with the last one, and back. The order of that swap is
        # joined from pieces, of which the first lists the axes before the softmax's.
        if x.op.type != "Transpose" or [y.op.type for y in x.op.inputs] != ["Softmax", "ConcatV2"]:
            return None
        is_that_axis = x.op.inputs[1].op.inputs[0].shape == (softmax_axis % x.shape.rank,)
        return private.keras_logits(x) if is_that_axis else None

    def bounds(self, x: Tensor) -> Bounds:
        x = tf.stop_gradient(x)
        low, high = tf.reduce_min(x), tf.reduce_max(x)
        if not x.dtype.is_floating:
            return Bounds(tf.cast(low, tf.float32), tf.cast(high, tf.float32))
        if self.is_fused():
            # XLA's minimum and maximum may skip NaN.
            high = tf.where(tf.reduce_any(tf.math.is_nan(x)), tf.constant(math.nan, x.dtype), high)
        return Bounds(low, high)

    def exact_matmul(self, left: Tensor, right: Tensor) -> Tensor:
        if left.dtype != tf.float32 or self.on_cpu():
            return tf.matmul(left, right)
        # TensorFlow sets the precision only for the whole process, but never rounds float64.
        return tf.cast(tf.matmul(tf.cast(left, tf.float64), tf.cast(right, tf.float64)), tf.float32)

    def highest(self, x: Tensor) -> Tensor:
        return tf.reduce_max(x, -1)

    def lowest(self, x: Tensor) -> Tensor:
        return tf.reduce_min(x, -1)

    def top_class(self, scores: Tensor) -> tuple[Tensor, Tensor]:
        ids = tf.argmax(scores, -1, self.id_dtype)
        if not self.on_cpu():
            is_number = tf.reduce_all(scores < math.inf, -1)
            return ids, is_number & tf.reduce_any(scores > -math.inf, -1)
        # A product is the fastest sum. It is scaled so that finite scores cannot overflow.
        share = tf.fill([scores.shape[-1], 1], tf.constant(0.5 / scores.shape[-1], scores.dtype))
        is_number = tf.matmul(scores, share)[..., 0] < math.inf
        return ids, is_number & (self.pick(scores, ids) > -math.inf)

    def pick(self, values: Tensor, ids: Tensor) -> Tensor:
        # A flat gather takes half the time of one with `batch_dims`.
        shape = tf.shape(values, tf.int64)
        starts = tf.range(0, tf.reduce_prod(shape), shape[-1])
        starts = tf.reshape(starts, [shape[0], shape[1] if values.shape.rank == 3 else 1])
        return tf.gather(tf.reshape(values, [-1]), starts + tf.cast(ids, tf.int64))

    def gather_rows(self, rows: Tensor, indices: Tensor) -> Tensor:
        return tf.gather(rows, indices)

    def gather_slots(self, x: Tensor, slots: Tensor) -> Tensor:
        return tf.gather(x, slots, axis=2, batch_dims=1)

    def count_ids(self, ids: Tensor, weights: Tensor | None, bins: int) -> Tensor:
        if self.on_cpu():
            count = _scatter if self.is_fused() else _dense_bincount
            counts = count(ids, None if weights is None else tf.cast(weights, tf.float64), bins)
        elif self.is_fused() and isinstance(bins, int) and bins <= _FEW_BINS:
            counts = _compare_and_sum(ids, weights, bins)
        else:
            counts = _scatter(ids, weights, bins)
        counts = tf.reshape(counts, [tf.shape(ids)[0], bins])
        return tf.cast(counts, tf.int32 if weights is None else weights.dtype)

    def read(self, x: Tensor, start: Tensor, size: Tensor, axis: int) -> Tensor:
        if self.is_fused():
            # XLA differentiates a slice only if its start is a constant.
            return tf.gather(x, start + tf.range(size), axis=axis)
        part = x[(*[slice(None)] * axis, slice(start, start + size))]
        part.set_shape([*x.shape[:axis], tf.get_static_value(size), *x.shape[axis + 1 :]])
        return part

    def write(self, x: Tensor, part: Tensor, start: Tensor, axis: int) -> Tensor:
        if self.is_fused():
            corner = [start if other == axis else 0 for other in range(x.shape.rank)]
            return keras.ops.slice_update(x, corner, part)
        # Keras's op needs XLA. Like that op, this moves `start` back if the part would not fit.
        room, size = tf.shape(x)[axis], tf.shape(part)[axis]
        start, ahead = tf.minimum(start, room - size), (slice(None),) * axis
        before, after = x[(*ahead, slice(start))], x[(*ahead, slice(start + size, None))]
        written = tf.concat([before, part, after], axis)
        # Unlike `ensure_shape`, this is no operation, for which LiteRT needs the Flex delegate.
        written.set_shape(x.shape)
        return written

    def barrier(self, tensors: Any) -> Any:
        if not self.is_fused():
            return tensors

        @tf.custom_gradient  # type: ignore[untyped-decorator]
        def unchanged(*leaves: Tensor) -> Any:
            return private.tensorflow_xla().optimization_barrier(
                *leaves
            ), lambda *upstream: upstream

        return tf.nest.pack_sequence_as(
            tensors, tf.nest.flatten(unchanged(*tf.nest.flatten(tensors)))
        )

    def uniform(self, like: Tensor, seed: Tensor) -> Tensor:
        return tf.random.stateless_uniform(tf.shape(like), tf.cast(seed, tf.int32))


backend = TensorFlow()


def _compare_and_sum(ids: Tensor, weights: Tensor | None, bins: int) -> Tensor:
    hits = tf.equal(ids[..., None], tf.range(bins, dtype=ids.dtype))
    if weights is None:
        return tf.reduce_sum(tf.cast(hits, tf.int32), 1)
    return tf.reduce_sum(tf.where(hits, weights[..., None], tf.zeros((), weights.dtype)), 1)


def _scatter(ids: Tensor, weights: Tensor | None, bins: int) -> Tensor:
    """On a GPU into several copies of the bins, which keeps float32 sums from drifting too."""
    ids = tf.cast(ids, backend.id_dtype)
    samples, positions = tf.unstack(tf.shape(ids, ids.dtype))
    copies = tf.ones((), ids.dtype)
    if not backend.on_cpu():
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
