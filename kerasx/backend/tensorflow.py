"""TensorFlow: eager, in a graph, or under XLA."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, cast

import numpy as np
import tensorflow as tf

from kerasx.backend.interface import (
    Backend,
    Backward,
    Bounds,
    Finding,
    Forward,
    Function,
    Parts,
    Tensor,
    raise_first_failure,
)

_TILE = 32


def _under_xla() -> bool:
    return not tf.executing_eagerly() and tf.__internal__.get_enclosing_xla_context() is not None


@functools.cache
def _has_accelerator() -> bool:
    return any(device.device_type != "CPU" for device in tf.config.list_physical_devices())


def _assertion(finding: Finding) -> Any:
    text = finding.message
    if finding.value is not None:
        text = tf.strings.format(text, [finding.value] * text.count("{}"))
    return tf.raw_ops.Assert(condition=finding.passed, data=[text])


def _first_failure_asserts(findings: Sequence[Finding]) -> Tensor:
    earlier: list[Any] = []
    for finding in findings:
        with tf.control_dependencies(earlier):
            earlier = [_assertion(finding)]
    with tf.control_dependencies(earlier):
        return tf.constant(False)


class TensorFlowBackend(Backend):
    def enforce(
        self, findings: Sequence[Finding], guarded: Sequence[Tensor]
    ) -> tuple[Sequence[Tensor], Tensor | None]:
        if tf.executing_eagerly():
            raise_first_failure(findings)
            return guarded, None
        passed = tf.reduce_all([finding.passed for finding in findings])
        if _under_xla():
            return [tf.where(passed, x, tf.stop_gradient(x)) for x in guarded], passed
        asserted = tf.cond(
            passed, lambda: tf.constant(True), lambda: _first_failure_asserts(findings)
        )
        with tf.control_dependencies([asserted]):
            # `passed` still counts: XLA drops the assertions if it compiles this graph later.
            return [tf.identity(x) for x in guarded], passed

    def with_gradient(
        self,
        forward: Forward,
        backward: Backward,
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

    def value_and_gradient(self, function: Function, x: Tensor) -> tuple[Tensor, Tensor]:
        with tf.GradientTape() as tape:
            tape.watch(x)
            value = function(x)
        return value, tf.convert_to_tensor(tape.gradient(value, x))

    def bounds(self, x: Tensor) -> Bounds:
        x = tf.stop_gradient(x)
        low, high = tf.reduce_min(x), tf.reduce_max(x)
        if not x.dtype.is_floating:
            return Bounds(low, high, tf.constant(True))
        if _under_xla():
            # XLA's minimum and maximum may skip NaN.
            return Bounds(low, high, tf.reduce_all(tf.math.is_finite(x)))
        return Bounds(low, high, (low > -float("inf")) & (high < float("inf")))

    def highest(self, x: Tensor) -> Tensor:
        return tf.reduce_max(x, -1)

    def lowest(self, x: Tensor) -> Tensor:
        return tf.reduce_min(x, -1)

    def argmax(self, scores: Tensor) -> tuple[Tensor, Tensor]:
        # Scaled so that the sum of finite scores cannot overflow.
        share = tf.fill([scores.shape[-1], 1], tf.constant(0.5 / scores.shape[-1], scores.dtype))
        finite = tf.math.is_finite(tf.matmul(scores, share)[..., 0])
        return tf.argmax(scores, -1, tf.int32), finite

    def pick(self, values: Tensor, ids: Tensor) -> Tensor:
        # A flat gather takes half the time of one with `batch_dims`.
        shape = tf.shape(values, tf.int64)
        starts = tf.range(0, tf.reduce_prod(shape), shape[-1])
        starts = tf.reshape(starts, [shape[0], shape[1] if values.shape.rank == 3 else 1])
        return tf.gather(tf.reshape(values, [-1]), starts + tf.cast(ids, tf.int64))

    def gather_rows(self, rows: Tensor, indices: Any) -> Tensor:
        return tf.gather(rows, indices)

    def bincount(self, ids: Tensor, weights: Tensor | None, bins: int) -> Tensor:
        samples = tf.shape(ids)[0]
        wide = None if weights is None else tf.cast(weights, tf.float64)
        if self.is_plain_cpu(ids):
            counts = _dense_bincount(ids, wide, bins)
        else:
            index = ids + bins * tf.range(samples)[:, None]
            values = tf.ones_like(ids) if wide is None else wide
            counts = tf.math.unsorted_segment_sum(values, index, samples * bins)
        counts = tf.reshape(counts, [samples, bins])
        return counts if weights is None else tf.cast(counts, weights.dtype)

    def map_blocks(
        self, function: Callable[[Parts], Tensor], blocks: Parts, shared: Parts, dtype: str
    ) -> Tensor:
        inputs = {**blocks, **shared}
        floats = [name for name, x in inputs.items() if x.dtype.is_floating]

        def forward(*values: Tensor) -> Any:
            parts = {**inputs, **dict(zip(floats, values, strict=True))}
            sliced, whole = ({name: parts[name] for name in names} for names in (blocks, shared))

            def backward(upstream: Tensor) -> list[Tensor]:
                gradients = _gradients_by_block(function, sliced, whole, floats, upstream)
                return [gradients[name] for name in floats]

            outputs = tf.map_fn(
                lambda block: function({**block, **whole}),
                sliced,
                parallel_iterations=1,
                fn_output_signature=tf.as_dtype(dtype),
            )
            return outputs, backward

        return tf.custom_gradient(forward)(*(inputs[name] for name in floats))

    def on_host(
        self, function: Callable[..., Any], shape: Sequence[Any], dtype: str, *inputs: Tensor
    ) -> Tensor:
        def run(*arrays: Tensor) -> Any:
            return np.asarray(function(*map(np.asarray, arrays)), dtype)

        if tf.executing_eagerly():
            return tf.constant(run(*inputs))
        result = tf.numpy_function(run, [tf.stop_gradient(x) for x in inputs], tf.as_dtype(dtype))
        return tf.stop_gradient(tf.reshape(result, shape))

    def descend(
        self, model: Any, optimizer: Any, variables: Sequence[Any], loss: Callable[[], Any]
    ) -> Any:
        with tf.GradientTape(watch_accessed_variables=False) as tape:
            tape.watch([variable.value for variable in variables])
            results = loss()
            scaled = optimizer.scale_loss(results[0])
        optimizer.apply(tape.gradient(scaled, variables), variables)
        return results

    def revision(self, x: Tensor, *, may_copy: bool) -> Any:
        # An eager tensor may share its memory with NumPy.
        return tf.compat.v1.get_default_graph() if tf.is_symbolic_tensor(x) else None

    def reaches_host(self) -> bool:
        return not _under_xla()

    def uniform(self, like: Tensor, seed: Tensor) -> Tensor:
        return tf.random.stateless_uniform(tf.shape(like), tf.cast(seed, tf.int32))

    def write(self, x: Tensor, part: Tensor, start: Tensor, axis: int) -> Tensor:
        if _under_xla():
            return super().write(x, part, start, axis)
        # Keras's op needs XLA. As there, a part that would stick out moves back.
        room, size = tf.shape(x)[axis], tf.shape(part)[axis]
        start, ahead = tf.minimum(start, room - size), (slice(None),) * axis
        before, after = x[(*ahead, slice(start))], x[(*ahead, slice(start + size, None))]
        return tf.ensure_shape(tf.concat([before, part, after], axis), x.shape)

    def is_plain_cpu(self, x: Tensor) -> bool:
        return not _under_xla() and not _has_accelerator()

    def filter_axis(self, x: Tensor, taps: Sequence[float], axis: int, padding: int) -> Tensor:
        if not _under_xla() or _has_accelerator():
            return super().filter_axis(x, taps, axis, padding)
        # On a CPU, XLA would compute `x` anew for every tap. It does not for a product with a
        # banded matrix, whose cost stays linear if the axis is cut into tiles.
        rank, reach = x.shape.rank, len(taps) - 1
        shape = tf.unstack(tf.shape(x))
        size = shape[axis] + 2 * padding - reach
        tiles = (size + _TILE - 1) // _TILE
        ends = [padding, padding + tiles * _TILE - size]
        x = tf.pad(x, [ends if other == axis else [0, 0] for other in range(rank)])
        windows = tf.gather(
            x, tf.range(tiles)[:, None] * _TILE + tf.range(_TILE + reach), axis=axis
        )
        band = sum(tap * np.eye(_TILE + reach, _TILE, -offset) for offset, tap in enumerate(taps))
        before, after = "abcd"[:axis], "wxyz"[: rank - axis - 1]
        equation = f"{before}ti{after},ij->{before}tj{after}"
        filtered = tf.einsum(equation, windows, tf.constant(band, x.dtype))
        filtered = tf.reshape(filtered, [*shape[:axis], tiles * _TILE, *shape[axis + 1 :]])
        return filtered[(*[slice(None)] * axis, slice(size))]

    def convolve_axis(self, x: Tensor, taps: Sequence[float], axis: int, padding: int) -> Tensor:
        kernel = tf.reshape(
            tf.constant(taps, x.dtype), [-1, 1, 1, 1] if axis == 1 else [1, -1, 1, 1]
        )
        return tf.raw_ops.DepthwiseConv2dNative(
            input=x,
            filter=tf.tile(kernel, [1, 1, tf.shape(x)[-1], 1]),
            strides=[1, 1, 1, 1],
            padding="EXPLICIT" if padding else "VALID",
            explicit_paddings=[padding * (end // 2 == axis) for end in range(8)] if padding else [],
        )

    def as_written(self, function: Function) -> Function:
        return cast(Function, tf.autograph.experimental.do_not_convert(function))

    def call_with_unknown_sizes(self, function: Function, *inputs: Tensor) -> Any:
        rank = max(x.shape.rank for x in inputs)
        known = [x.shape[-1] if x.shape.rank == rank > 1 else None for x in inputs]
        signature = [
            tf.TensorSpec([*[None] * (x.shape.rank - 1), last], x.dtype)
            for x, last in zip(inputs, known, strict=True)
        ]
        return tf.function(function, input_signature=signature, autograph=False)(*inputs)

    def variable_scope(self, model: Any) -> Any:
        return model.distribute_strategy.scope()

    def replica_count(self) -> int:
        return int(tf.distribute.get_strategy().num_replicas_in_sync)


def _gradients_by_block(
    function: Callable[[Parts], Tensor],
    blocks: Parts,
    shared: Parts,
    names: Sequence[str],
    upstream: Tensor,
) -> Parts:
    """TensorFlow's own gradient of a loop would keep every iteration's intermediate values."""
    upstream = tf.convert_to_tensor(upstream)
    count = tf.shape(upstream)[0]

    def step(index: Tensor, stacks: Parts, sums: Parts) -> Any:
        parts = {**{name: tf.gather(x, index) for name, x in blocks.items()}, **shared}
        watched = {name: parts[name] for name in names}
        with tf.GradientTape() as tape:
            tape.watch(watched)
            output = function(parts)
        found = tape.gradient(output, watched, tf.gather(upstream, index))
        stacks = {name: stack.write(index, found[name]) for name, stack in stacks.items()}
        sums = {name: tf.ensure_shape(x + found[name], x.shape) for name, x in sums.items()}
        return index + 1, stacks, sums

    stacks = {name: tf.TensorArray(x.dtype, count) for name, x in blocks.items() if name in names}
    sums = {name: tf.zeros_like(x) for name, x in shared.items() if name in names}
    _, stacks, sums = tf.while_loop(
        lambda index, *_: index < count, step, (0, stacks, sums), parallel_iterations=1
    )
    return {**sums, **{name: stack.stack() for name, stack in stacks.items()}}


def _dense_bincount(ids: Tensor, weights: Tensor | None, bins: int) -> Tensor:
    """Several times faster on a CPU than a segment sum, but it has no gradient of its own."""
    if weights is None:
        return tf.raw_ops.DenseBincount(input=ids, size=bins, weights=tf.zeros([0], tf.int32))

    def add_up(values: Tensor) -> Any:
        sums = tf.raw_ops.DenseBincount(input=ids, size=bins, weights=values)
        return sums, lambda upstream: tf.gather(upstream, ids, batch_dims=1)

    return tf.custom_gradient(add_up)(weights)


BACKEND = TensorFlowBackend()
