"""Differentiable counts, and the log-probability of the true class, from one softmax.

Tensors of the prediction's size keep its position axes here: XLA neither vectorises nor works in
place when it has to reshape a result.
"""

import math
from typing import Any, NamedTuple

from keras import ops

from kerasx.backend import Tensor, backend, per_class
from kerasx.ops.counts import Counts
from kerasx.ops.sums import sum_positions
from kerasx.tensors.convert import cast, dtype_of, flatten_positions, merge_axes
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
    probability = labels.unflatten(labels.prediction)
    if with_log and not labels.yes_no:
        log_probability = log_probabilities(labels)
        if labels.from_logits:
            probability = labels.unflatten(ops.exp(log_probability))
    elif labels.from_logits:
        probability = ops.sigmoid(probability) if labels.yes_no else ops.softmax(probability, -1)
    weights = [] if labels.weights is None else [labels.unflatten(labels.weights)]
    overlap, predicted = backend.with_gradient(
        _dense_forward,
        _dense_backward,
        labels.unflatten(labels.truth),
        probability,
        constants=weights,
    )
    return Softmax(overlap, predicted, log_probability)


def _dense_forward(truth: Tensor, probability: Tensor, *weights: Tensor) -> Any:
    if truth.shape[-1] == 1:
        minimum = ops.minimum(*map(backend.only_channel, (truth, probability)))[..., None]
    else:
        minimum = ops.minimum(truth, probability)
    overlap = sum_positions(minimum, *weights)
    return (overlap, sum_positions(probability, *weights)), (truth, probability, *weights)


def _dense_backward(saved: Any, overlap: Tensor, predicted: Tensor) -> Any:
    truth, probability, *weights = saved
    upstream = (math.prod(weights, start=per_class(sums, truth)) for sums in (overlap, predicted))
    return backend.overlap_gradients(truth, probability, *upstream)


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
    prediction, *constants = map(labels.unflatten, (labels.prediction, labels.truth, weights))
    overlap, predicted, log_probability = backend.with_gradient(
        forward, backward, prediction, constants=constants
    )
    return Softmax(overlap, predicted, _flat(log_probability) if with_log else None)


def _flat(x: Tensor) -> Tensor:
    return merge_axes(x, 1, len(x.shape))


def _at_ids(values: Tensor, ids: Tensor) -> Tensor:
    """Of scores, or of a table of (samples, classes)."""
    values = values if len(values.shape) == 2 else flatten_positions(values)
    return ops.reshape(backend.pick(values, _flat(ids)), ops.shape(ids))


def _sums(probability: Tensor, of_all: Tensor, ids: Tensor, weights: Tensor, scale: Tensor) -> Any:
    overlap = backend.bincount(_flat(ids), _flat(weights * probability), of_all.shape[-1])
    return overlap, sum_positions(of_all, scale[..., None])


def _class_gradient(
    by_class: Tensor, scale: Tensor, offset: Tensor, factor: Tensor, ids: Tensor, at_id: Tensor
) -> tuple[Tensor]:
    scale, offset, ids, at_id = (x[..., None] for x in (scale, offset, ids, at_id))
    return (backend.class_gradient(per_class(by_class, ids), scale, offset, factor, ids, at_id),)


def _logits_forward(logits: Tensor, ids: Tensor, weights: Tensor) -> Any:
    shift = ops.stop_gradient(backend.highest(logits))
    exponentials = backend.shifted_exp(logits, shift[..., None])
    total = backend.sum_classes(exponentials)
    shifted = _at_ids(logits, ids) - shift
    probability, log_probability = ops.exp(shifted) / total, shifted - ops.log(total)
    # The division by `total` goes into the weights, which spares a pass over all classes.
    sums = _sums(probability, exponentials, ids, weights, weights / total)
    return (*sums, log_probability), (exponentials, total, probability, ids, weights)


def _logits_backward(saved: Any, overlap: Tensor, predicted: Tensor, log: Tensor) -> Any:
    """With g the gradient for the probabilities p, that for the logits is p * (g - sum(p * g))."""
    exponentials, total, probability, ids, weights = saved
    scale, weighted_probability = weights / total, weights * probability
    extra_at_id = weighted_probability * _at_ids(overlap, ids) + log
    mean = scale * backend.sum_classes(exponentials, predicted) + extra_at_id
    at_id = weighted_probability * _at_ids(predicted, ids) + extra_at_id - probability * mean
    return _class_gradient(predicted, scale, -mean / total, exponentials, ids, at_id)


def _probabilities_forward(probabilities: Tensor, ids: Tensor, weights: Tensor) -> Any:
    probability = _at_ids(probabilities, ids)
    sums = _sums(probability, probabilities, ids, weights, weights)
    return (*sums, floored_log(probability)), (probability, ids, weights)


def _probabilities_backward(saved: Any, overlap: Tensor, predicted: Tensor, log: Tensor) -> Any:
    probability, ids, weights = saved
    from_log = log / ops.where(probability < LEAST_PROBABILITY, math.inf, probability)
    at_id = weights * _at_ids(overlap + predicted, ids) + from_log
    return _class_gradient(predicted, weights, ops.zeros_like(weights), None, ids, at_id)


_FROM_LOGITS = _logits_forward, _logits_backward
_FROM_PROBABILITIES = _probabilities_forward, _probabilities_backward
