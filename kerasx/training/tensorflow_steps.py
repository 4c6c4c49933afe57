"""TensorFlow's version of `steps.descend`."""

from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf


def descend(model: Any, optimizer: Any, variables: Sequence[Any], loss: Callable[[], Any]) -> Any:
    with tf.GradientTape(watch_accessed_variables=False) as tape:
        tape.watch([variable.value for variable in variables])
        results = loss()
        scaled = optimizer.scale_loss(results[0])
    optimizer.apply(tape.gradient(scaled, variables), variables)
    return results
