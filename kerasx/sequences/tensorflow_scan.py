"""TensorFlow's version of `scan.scan`."""

from typing import Any

import tensorflow as tf

from kerasx.backend import Tensor, backend
from kerasx.sequences.scan import Step, unrolled


def scan(step: Step, carry: Any, inputs: Any, *constants: Tensor, reverse: bool = False) -> Any:
    if not backend.is_tracing():
        return unrolled(step, carry, inputs, *constants, reverse=reverse)

    def loop(carry: Any, inputs: Any) -> Any:
        length = tf.shape(inputs[0])[0]
        samples = step(carry, tuple(x[0] for x in inputs), *constants)[1]
        # A `TensorArray` keeps only the static shape, with which LiteRT needs the Flex delegate.
        stacks = [
            tf.raw_ops.TensorListReserve(
                element_shape=tf.shape(x), num_elements=length, element_dtype=x.dtype
            )
            for x in samples
        ]

        def turn(count: Tensor, before: Any, stacks: Any) -> Any:
            at = length - 1 - count if reverse else count
            after, outputs = step(before, tuple(x[at] for x in inputs), *constants)
            tf.nest.map_structure(lambda x, y: x.set_shape(y.shape), after, before)
            stacks = [
                tf.raw_ops.TensorListSetItem(input_handle=x, index=at, item=y)
                for x, y in zip(stacks, outputs, strict=True)
            ]
            return count + 1, after, stacks

        _, carry, stacks = tf.while_loop(
            lambda *_: True, turn, (0, carry, stacks), maximum_iterations=length
        )
        return carry, tuple(
            _stacked(x, y, inputs[0].shape[0]) for x, y in zip(stacks, samples, strict=True)
        )

    # A graph spends longer on starting each small operation than on running it. Where sizes are
    # unknown, XLA would compile for every batch.
    if not backend.is_fused() and all(x.shape.is_fully_defined() for x in inputs):
        return tf.function(loop, jit_compile=True, autograph=False)(carry, inputs)
    return loop(carry, inputs)


def _stacked(stack: Tensor, sample: Tensor, length: int | None) -> Tensor:
    stacked = tf.raw_ops.TensorListStack(
        input_handle=stack,
        element_shape=tf.shape(sample),
        element_dtype=sample.dtype,
        num_elements=length or -1,
    )
    stacked.set_shape([length, *sample.shape])
    return stacked
