"""Truth and probabilities as (samples, positions, classes), for losses that need every entry."""

from keras import ops

from kerasx.backend import Tensor
from kerasx.tensors.convert import cast, dtype_of
from kerasx.tensors.labels import Labels


def dense_truth(labels: Labels) -> Tensor:
    if not labels.has_ids:
        return labels.truth
    is_class = ops.equal(labels.truth[..., None], ops.arange(labels.classes, dtype="int32"))
    return cast(is_class, dtype_of(labels.prediction))


def dense_probabilities(labels: Labels) -> Tensor:
    if not labels.from_logits:
        return labels.prediction
    return ops.sigmoid(labels.prediction) if labels.yes_no else ops.softmax(labels.prediction, -1)
