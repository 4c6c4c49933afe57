"""TensorFlow's versions of the functions in `common`."""

from typing import Any

import tensorflow as tf

from kerasx.backend import Function, Tensor


def call_with_unknown_sizes(function: Function, *inputs: Tensor) -> Any:
    rank = max(x.shape.rank for x in inputs)
    known = [x.shape[-1] if x.shape.rank == rank > 1 else None for x in inputs]
    signature = [
        tf.TensorSpec([*[None] * (x.shape.rank - 1), last], x.dtype)
        for x, last in zip(inputs, known, strict=True)
    ]
    return tf.function(function, input_signature=signature, autograph=False)(*inputs)


def as_ragged(x: Tensor, real: Any) -> Any:
    return tf.RaggedTensor.from_tensor(x, real.sum(1))
