from collections.abc import Callable, Sequence
from typing import Any, cast

import numpy as np
import tensorflow as tf

from kerasx.runtime import switch
from kerasx.runtime.backend import Function, Tensor


def on_cpu(x: Tensor = None) -> bool:
    # Not the physical devices, among which are GPUs that the user has hidden.
    visible = tf.config.get_visible_devices()
    return switch.takes_cpu_path(all(device.device_type == "CPU" for device in visible))


def is_fused() -> bool:
    return not tf.executing_eagerly() and tf.__internal__.get_enclosing_xla_context() is not None


def is_tracing() -> bool:
    return not tf.executing_eagerly()


def is_traced(x: Tensor) -> bool:
    return bool(tf.is_symbolic_tensor(x))


def is_in_reach(x: Tensor) -> bool:
    if not is_traced(x):
        return True
    graph = tf.compat.v1.get_default_graph()
    while graph is not x.graph and hasattr(graph, "outer_graph"):
        graph = graph.outer_graph
    return graph is x.graph


def never_compile(function: Function) -> Function:
    return cast(Function, tf.autograph.experimental.do_not_convert(function))


without_autograph = never_compile


def reaches_host() -> bool:
    return not is_fused()


def on_host(
    function: Callable[..., Any], shape: Sequence[Any], dtype: str, *inputs: Tensor
) -> Tensor:
    def run(*arrays: Tensor) -> Any:
        return np.asarray(function(*map(np.asarray, arrays)), dtype)

    if tf.executing_eagerly():
        return tf.constant(run(*inputs))
    result = tf.numpy_function(run, [tf.stop_gradient(x) for x in inputs], tf.as_dtype(dtype))
    return tf.stop_gradient(tf.reshape(result, shape))


def call_with_unknown_sizes(function: Function, *inputs: Tensor) -> Any:
    rank = max(x.shape.rank for x in inputs)
    known = [x.shape[-1] if x.shape.rank == rank > 1 else None for x in inputs]
    signature = [
        tf.TensorSpec([*[None] * (x.shape.rank - 1), last], x.dtype)
        for x, last in zip(inputs, known, strict=True)
    ]
    return tf.function(function, input_signature=signature, autograph=False)(*inputs)


def revision(x: Tensor, *, may_copy: bool) -> Any:
    # An eager tensor may share its memory with NumPy.
    return tf.compat.v1.get_default_graph() if tf.is_symbolic_tensor(x) else None


def scan(step: Callable[..., Any], carry: Any, inputs: Any, *, reverse: bool = False) -> Any:
    def loop(carry: Any, inputs: Any) -> Any:
        length = tf.shape(inputs[0])[0]
        samples = step(carry, tuple(x[0] for x in inputs))[1]
        stacks = [tf.TensorArray(x.dtype, length, element_shape=x.shape) for x in samples]

        def turn(count: Tensor, before: Any, stacks: Any) -> Any:
            at = length - 1 - count if reverse else count
            after, outputs = step(before, tuple(x[at] for x in inputs))
            after = tf.nest.map_structure(lambda x, y: tf.ensure_shape(x, y.shape), after, before)
            return count + 1, after, [x.write(at, y) for x, y in zip(stacks, outputs, strict=True)]

        _, carry, stacks = tf.while_loop(
            lambda *_: True, turn, (0, carry, stacks), maximum_iterations=length
        )
        return carry, tuple(
            tf.ensure_shape(x.stack(), [inputs[0].shape[0], *y.shape])
            for x, y in zip(stacks, samples, strict=True)
        )

    # A graph spends longer on starting each small operation than on running it. Where sizes are
    # unknown, XLA would compile for every batch.
    if is_tracing() and not is_fused() and all(x.shape.is_fully_defined() for x in inputs):
        return tf.function(loop, jit_compile=True, autograph=False)(carry, inputs)
    return loop(carry, inputs)
