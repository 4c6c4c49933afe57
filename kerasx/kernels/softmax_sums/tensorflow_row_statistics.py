"""TensorFlow's version of `row_statistics.row_statistics`, as one reduction of three operands."""

from typing import Any

import tensorflow as tf

from kerasx.backend import Tensor, private
from kerasx.kernels.softmax_sums.row_statistics import LOWEST, merged


def row_statistics(logits: Tensor, ids: Tensor) -> tuple[Tensor, ...]:
    is_true, scalar = ids[..., None] == tf.range(logits.shape[-1]), tf.TensorSpec((), logits.dtype)
    reducer = tf.function(lambda *parts: merged(parts[:3], parts[3:]), autograph=False)

    def reduce(x: Tensor) -> Any:
        top, total, true = private.tensorflow_xla().variadic_reduce(
            [x, tf.ones_like(x), tf.where(is_true, x, 0)],
            [tf.constant(start, x.dtype) for start in (LOWEST, 0, 0)],
            [x.shape.rank - 1],
            reducer.get_concrete_function(*[scalar] * 6),
        )

        def gradient(_: Tensor, of_total: Tensor, of_true: Tensor) -> Tensor:
            through_total = tf.exp(x - top[..., None]) * of_total[..., None]
            return through_total + tf.where(is_true, of_true[..., None], 0)

        return (top, total, true), gradient

    top, total, true = tf.custom_gradient(reduce)(logits)
    return tf.stop_gradient(top), total, true
