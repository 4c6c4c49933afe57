"""Lets functions that prepare labels run in `tf.data`'s `map`, whichever backend Keras uses."""

import sys
from collections.abc import Callable, Sequence
from typing import Any

import keras
import numpy as np

from kerasx.backend import BACKEND, Tensor


def is_foreign_element(x: Any) -> bool:
    """Whether `x` is a tensor in a TensorFlow graph, which another backend cannot read."""
    return BACKEND != "tensorflow" and _is_symbolic(x)


def is_element(x: Any) -> bool:
    """Whether `x` is a tensor in a function that `tf.data` traces, on any backend."""
    name = getattr(x.graph, "name", "") if _is_symbolic(x) else ""
    return is_foreign_element(x) or name.startswith("Dataset_")


def _is_symbolic(x: Any) -> bool:
    tf = sys.modules.get("tensorflow")
    return tf is not None and bool(tf.is_symbolic_tensor(x))


def mapped(function: Callable[[Any], Tensor], x: Any, shape: Sequence[int | None]) -> Any:
    """The float32 result of `function`, of this `shape`, for such a tensor."""
    tf = sys.modules["tensorflow"]

    def run(array: Any) -> Any:
        return np.asarray(keras.ops.convert_to_numpy(function(array)), "float32")

    return tf.ensure_shape(tf.numpy_function(run, [x], tf.float32), shape)
