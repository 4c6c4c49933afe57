"""TensorFlow's version of `crf_chain.scan`."""

from collections.abc import Callable
from typing import Any

import tensorflow as tf

from kerasx.backend import Tensor, backend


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
    if (
        backend.is_tracing()
        and not backend.is_fused()
        and all(x.shape.is_fully_defined() for x in inputs)
    ):
        return tf.function(loop, jit_compile=True, autograph=False)(carry, inputs)
    return loop(carry, inputs)
