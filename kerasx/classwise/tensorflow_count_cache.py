"""TensorFlow's version of `count_cache.revision`."""

from typing import Any

import tensorflow as tf

from kerasx.backend import Tensor


def revision(x: Tensor, *, may_copy: bool) -> Any:
    # An eager tensor may share its memory with NumPy.
    return tf.compat.v1.get_default_graph() if tf.is_symbolic_tensor(x) else None
