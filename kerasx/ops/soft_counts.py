"""Differentiable counts, and the log-probability of the true class, from one softmax."""

import math
from typing import Any, NamedTuple

from keras import ops

from kerasx.backend import Tensor, backend
from kerasx.ops.counts import Counts
from kerasx.ops.sums import sum_classes, sum_positions
from kerasx.tensors.convert import cast, dtype_of
from kerasx.tensors.labels import Labels

# A probability counts as at least this under a logarithm, as in Keras.
LEAST_PROBABILITY = 1e-7


class Softmax(NamedTuple):
    """What the losses need of the predicted probabilities."""

    overlap: Tensor  # (samples, classes): the sum of min(truth, probability)
    predicted: Tensor  # (samples, classes): the sum of probabilities
    # For class ids (samples, positions), of the true class; for dense truth, of every class.
    log_probability: Tensor | None


def floored_log(probability: Tensor) -> Tensor:
    too_small = probability < LEAST_PROBABILITY
    return ops.log(ops.where(too_small, LEAST_PROBABILITY, probability))


def log_probabilities(labels: Labels) -> Tensor:
    """Of every class, for mutually exclusive classes."""
    if labels.from_logits:
        return ops.log_softmax(labels.prediction, axis=-1)
    return floored_log(labels.prediction)


def evaluate_softmax(labels: Labels, *, with_log: bool = False) -> Softmax:
    """The sums per sample. `log_probability` is there for exclusive classes, if asked for."""
    if labels.has_ids:
        return _against_ids(labels, with_log)
    log_probability = None
    probability = labels.prediction
    if with_log and not labels.yes_no:
        log_probability = log_probabilities(labels)
        probability = ops.exp(log_probability) if labels.from_logits else probability
    elif labels.from_logits:
        probability = ops.sigmoid(probability) if labels.yes_no else ops.softmax(probability, -1)
    # The minimum, written so that at ties its gradient is that of a product with hard labels.
    limits = (probability < labels.truth) | (labels.truth == 1)
    overlap = ops.where(limits, probability, labels.truth)
    return Softmax(
        sum_positions(overlap, labels.weights),
        sum_positions(probability, labels.weights),
        log_probability,
    )


def soft_counts(labels: Labels, softmax: Softmax) -> Counts:
    """Counts of shape (samples, classes), in which a probability counts as that much of a yes."""
    dtype = dtype_of(softmax.overlap)
    if labels.has_ids:
        support = cast(
            backend.bincount(labels.truth, labels.position_weights, labels.classes), dtype
        )
    else:
        support = sum_positions(labels.truth, labels.weights)
    if labels.weights is None:
        total = ops.cast(ops.shape(labels.truth)[1], dtype)
    else:
        total = sum_positions(labels.weights)
    tp, fp = softmax.overlap, softmax.predicted - softmax.overlap
    return Counts(tp, fp, support - tp, total - support - fp)


def _against_ids(labels: Labels, with_log: bool) -> Softmax:
    """No one-hot tensor, and two tensors of the prediction's size: exponentials and gradient."""
    forward, backward = _FROM_LOGITS if labels.from_logits else _FROM_PROBABILITIES
    weights = labels.position_weights
    if weights is None:
        weights = ops.ones_like(labels.truth, dtype_of(labels.prediction))
    overlap, predicted, log_probability = backend.with_gradient(
        forward, backward, labels.prediction, constants=(labels.truth, weights)
    )
    return Softmax(overlap, predicted, log_probability if with_log else None)


def _logits_forward(logits: Tensor, ids: Tensor, weights: Tensor) -> Any:
    classes = logits.shape[-1]
    shift = ops.stop_gradient(ops.max(logits, axis=-1, keepdims=True))
    exponentials = backend.shifted_exp(logits, shift)
    total = sum_classes(exponentials, ops.ones((1, classes), dtype_of(logits)))
    # The division by `total` goes into the weights, which spares a pass over all classes.
    log_probability = backend.pick(logits, ids) - shift[..., 0] - ops.log(total)
    weighted_probability = weights * ops.exp(log_probability)
    overlap = backend.bincount(ids, weighted_probability, classes)
    predicted = sum_positions(exponentials, (weights / total)[..., None])
    saved = exponentials, total, weighted_probability, ids, weights
    return (overlap, predicted, log_probability), saved


def _logits_backward(saved: Any, overlap: Tensor, predicted: Tensor, log: Tensor) -> Any:
    """With g the gradient for the probabilities p, that for the logits is p * (g - sum(p * g))."""
    exponentials, total, weighted_probability, ids, weights = saved
    at_id = weighted_probability * backend.pick(overlap, ids) + log
    scale = weights / total
    offset = -(scale * sum_classes(exponentials, predicted) + at_id) / total
    return (backend.class_gradient(predicted, scale, offset, exponentials, ids, at_id),)


def _probabilities_forward(probabilities: Tensor, ids: Tensor, weights: Tensor) -> Any:
    probability = backend.pick(probabilities, ids)
    overlap = backend.bincount(ids, weights * probability, probabilities.shape[-1])
    predicted = sum_positions(probabilities, weights[..., None])
    return (overlap, predicted, floored_log(probability)), (probability, ids, weights)


def _probabilities_backward(saved: Any, overlap: Tensor, predicted: Tensor, log: Tensor) -> Any:
    probability, ids, weights = saved
    floored = probability < LEAST_PROBABILITY
    at_id = weights * backend.pick(overlap, ids) + log / ops.where(floored, math.inf, probability)
    return (backend.class_gradient(predicted, weights, ops.zeros_like(weights), None, ids, at_id),)


_FROM_LOGITS = _logits_forward, _logits_backward
_FROM_PROBABILITIES = _probabilities_forward, _probabilities_backward
