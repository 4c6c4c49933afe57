"""Truth and probabilities as (samples, positions, classes), for losses that need every entry."""

from kerasx.core.convert import cast, dtype_of
from kerasx.core.labels.cleaning import Labels
from kerasx.runtime import Tensor, ops


def is_class(ids: Tensor, classes: int) -> Tensor:
    """One-hot rows of booleans. As a comparison, XLA fuses it into whatever uses it."""
    return ids[..., None] == ops.arange(classes, dtype=dtype_of(ids))


def dense_truth(labels: Labels) -> Tensor:
    if not labels.has_ids:
        return labels.truth
    hits = is_class(labels.truth, labels.classes)
    return cast(hits, dtype_of(labels.prediction))


def dense_probabilities(labels: Labels) -> Tensor:
    if not labels.from_logits:
        return labels.prediction
    return ops.sigmoid(labels.prediction) if labels.yes_no else ops.softmax(labels.prediction, -1)
