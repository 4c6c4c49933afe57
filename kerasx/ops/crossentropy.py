"""Cross-entropy and its focal form, per position."""

from keras import ops

from kerasx.backend import Tensor, backend
from kerasx.ops.soft_counts import floored_log, log_probabilities
from kerasx.ops.sums import power
from kerasx.tensors.labels import Labels


def _surprise(log_probability: Tensor, gamma: float) -> Tensor:
    """`-(1 - p) ** gamma * log(p)`."""
    if gamma == 0:
        return -log_probability
    return -power(-ops.expm1(log_probability), gamma) * log_probability


def true_class_weight(labels: Labels, class_weights: Tensor) -> Tensor:
    """(samples, positions): the sum over mutually exclusive classes of truth times weight."""
    if labels.has_ids:
        return ops.take(class_weights, labels.truth, axis=0)
    return backend.sum_classes(labels.truth, class_weights[None])


def categorical(labels: Labels, log_probability: Tensor, smoothing: float = 0.0) -> Tensor:
    """(samples, positions). `log_probability` is as in `Softmax`."""
    if labels.has_ids:
        entropy = -log_probability
    else:
        entropy = -ops.sum(labels.truth * log_probability, axis=-1)
    if smoothing == 0:
        return entropy
    if not labels.has_ids:
        # In proportion to the row's sum, so that an empty row stays empty.
        uniform = -ops.mean(log_probability, axis=-1) * ops.sum(labels.truth, axis=-1)
    elif labels.from_logits:
        logits = labels.prediction
        uniform = entropy + backend.pick(logits, labels.truth) - ops.mean(logits, axis=-1)
    else:
        uniform = -ops.mean(log_probabilities(labels), axis=-1)
    return (1 - smoothing) * entropy + smoothing * uniform


def categorical_focal(
    labels: Labels, log_probability: Tensor, class_weights: Tensor, gamma: float
) -> Tensor:
    """(samples, positions)."""
    surprise = _surprise(log_probability, gamma)
    if labels.has_ids:
        return surprise * true_class_weight(labels, class_weights)
    return backend.sum_classes(labels.truth * surprise, class_weights[None])


def binary_terms(labels: Labels, gamma: float = 0.0) -> tuple[Tensor, Tensor]:
    """(samples, positions, channels): the loss if the answer is no, and if it is yes."""
    scores = labels.prediction
    if labels.from_logits:
        log_no, log_yes = ops.log_sigmoid(-scores), ops.log_sigmoid(scores)
    else:
        log_no, log_yes = floored_log(1 - scores), floored_log(scores)
    return _surprise(log_no, gamma), _surprise(log_yes, gamma)
