"""TensorFlow's version of `ranks.rank_classes`. Its own `top_k` keeps equal scores in order."""

import tensorflow as tf

from kerasx.backend import Tensor, backend
from kerasx.inputs.ranks import count_ahead


def rank_classes(ids: Tensor, scores: Tensor, k: int) -> tuple[Tensor, Tensor, Tensor]:
    highest, is_finite = backend.top_class(scores)
    if backend.is_fused() or not backend.on_cpu():
        return count_ahead(ids, scores) < k, highest, is_finite
    # A graph now drops the argmax, which takes longer than this.
    best = tf.cast(tf.math.top_k(scores, k).indices, ids.dtype)
    return tf.reduce_any(best == ids[..., None], -1), best[..., 0], is_finite
