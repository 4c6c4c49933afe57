"""The sums where operations run one by one, or on a CPU: class ids index, and never become rows.

It makes two tensors of the prediction's size, the exponentials and the gradient. They keep their
position axes, since XLA neither vectorises nor works in place when it has to reshape a result.
"""

import math
from typing import Any

from kerasx.backend import BACKEND, Tensor, backend, ops, per_backend
from kerasx.base.arithmetic import only_channel, sum_classes, sum_positions
from kerasx.base.tensors import (
    cast,
    dtype_of,
    flatten_positions,
    keep,
    merge_axes,
    with_position_axes,
)
from kerasx.inputs.batch import Batch, Extremes, Labels, clean_batch, is_class
from kerasx.kernels.dispatch import allows_fast_forms
from kerasx.kernels.softmax_sums.contract import LEAST_PROBABILITY, Sums, SumsRequest
from kerasx.kernels.softmax_sums.entropy import floored_log, log_probabilities, with_entropy
from kerasx.kernels.softmax_sums.reference import limits_overlap


def supports(batch: Batch, request: SumsRequest) -> bool:
    return is_fastest(batch.prediction)


def is_fastest(scores: Tensor) -> bool:
    """Whether this form beats the reference, which compilers prefer, except XLA on a CPU."""
    return not backend.is_fused() or (BACKEND != "torch" and backend.on_cpu(scores))


def run(batch: Batch, request: SumsRequest) -> tuple[Sums, Extremes]:
    labels, extremes = clean_batch(batch)
    with_log = request.entropy is not None
    overlap = predicted = support = None
    if labels.has_ids:
        overlap, predicted, log_probability = against_ids(labels, request.overlap)
        if labels.from_logits and backend.is_fused():
            # This spares XLA the pass over the logits that `clean_batch` would have made.
            from_all_logits = predicted if request.overlap else log_probability
            extremes = extremes._replace(prediction=ops.bounds(from_all_logits))
        if request.overlap:
            support = ops.count_ids(labels.truth, labels.position_weights, labels.classes)
            support = cast(support, batch.dtype)
    else:
        log_probability = log_probabilities(labels) if with_log and not labels.yes_no else None
        if request.overlap:
            overlap, predicted = _against_rows(labels, log_probability)
            support = sum_positions(labels.truth, labels.weights)
    by_class = overlap, predicted, support
    return with_entropy(by_class, labels, log_probability, request.entropy), extremes


def true_log_probability(labels: Labels) -> Tensor:
    """The log-probability of each position's class id, for losses that need more than its sum."""
    if is_fastest(labels.prediction) and allows_fast_forms():
        return against_ids(labels, False)[2]
    return ops.sum(keep(log_probabilities(labels), is_class(labels.truth, labels.classes)), axis=-1)


def _against_rows(labels: Labels, log_probability: Tensor | None) -> Any:
    probability = labels.unflatten(labels.prediction)
    if labels.from_logits and log_probability is not None:
        probability = labels.unflatten(ops.exp(log_probability))
    elif labels.from_logits:
        probability = ops.sigmoid(probability) if labels.yes_no else ops.softmax(probability, -1)
    weights = [] if labels.weights is None else [labels.unflatten(labels.weights)]
    truth = labels.unflatten(labels.truth)
    return backend.with_gradient(
        _rows_forward, _rows_backward, truth, probability, constants=weights
    )


def _rows_forward(truth: Tensor, probability: Tensor, *weights: Tensor) -> Any:
    if truth.shape[-1] == 1:
        minimum = ops.minimum(*map(only_channel, (truth, probability)))[..., None]
    else:
        minimum = ops.minimum(truth, probability)
    overlap = sum_positions(minimum, *weights)
    return (overlap, sum_positions(probability, *weights)), (truth, probability, *weights)


def _rows_backward(saved: Any, overlap: Tensor, predicted: Tensor) -> Any:
    truth, probability, *weights = saved
    upstream = (
        math.prod(weights, start=with_position_axes(sums, truth)) for sums in (overlap, predicted)
    )
    return overlap_gradients(truth, probability, *upstream)


@per_backend
def overlap_gradients(
    truth: Tensor, probability: Tensor, of_minimum: Tensor, of_probability: Tensor
) -> tuple[Tensor | None, Tensor]:
    """The gradients of `of_minimum * min(truth, probability) + of_probability * probability`."""
    limits = limits_overlap(probability, truth)
    return (
        ops.where(limits, 0.0, of_minimum),
        ops.where(limits, of_minimum + of_probability, of_probability),
    )


@per_backend
def against_ids(labels: Labels, with_overlap: bool) -> tuple[Tensor, Tensor, Tensor]:
    """Returns the overlap and predicted sums if asked, and each true class's log-probability."""
    forward, backward = _FROM_LOGITS if labels.from_logits else _FROM_PROBABILITIES
    weights = labels.position_weights
    if weights is None:
        weights = ops.ones_like(labels.truth, dtype_of(labels.prediction))
    prediction, *constants = map(labels.unflatten, (labels.prediction, labels.truth, weights))
    overlap, predicted, log_probability = backend.with_gradient(
        forward, backward, prediction, constants=constants
    )
    sums = (overlap, predicted) if with_overlap else (None, None)
    return *sums, _flat(log_probability)


def _flat(x: Tensor) -> Tensor:
    return merge_axes(x, 1, len(x.shape))


def _at_ids(values: Tensor, ids: Tensor) -> Tensor:
    """Picks each position's entry for its class, from scores or a (samples, classes) table."""
    values = values if len(values.shape) == 2 else flatten_positions(values)
    return ops.reshape(ops.pick(values, _flat(ids)), ops.shape(ids))


def _sums(probability: Tensor, of_all: Tensor, ids: Tensor, weights: Tensor, scale: Tensor) -> Any:
    overlap = ops.count_ids(_flat(ids), _flat(weights * probability), of_all.shape[-1])
    return overlap, sum_positions(of_all, scale[..., None])


def _class_gradient(by_class: Tensor, factor: Tensor | None, *by_position: Tensor) -> tuple[Tensor]:
    """`(by_class * scale + offset) * factor`, but `at_id` in each position's class `ids`."""
    # Without the barrier, XLA shares full-size broadcasts between kernels, and stores them.
    factor, scale, offset, ids, at_id = ops.cpu_barrier(
        (factor, *(x[..., None] for x in by_position))
    )
    gradient = with_position_axes(by_class, ids) * scale + offset
    if factor is not None:
        gradient = gradient * factor
    is_true_class = ids == ops.arange(by_class.shape[-1], dtype=dtype_of(ids))
    return (ops.where(is_true_class, at_id, gradient),)


def _dot_classes(values: Tensor, by_class: Tensor) -> Tensor:
    """Like `sum_classes`, as a batch of products without a reshape, which XLA does fastest."""
    if not backend.is_fused():
        return sum_classes(values, by_class)
    shape = tuple(ops.shape(values))
    vectors = ops.broadcast_to(
        with_position_axes(by_class, values)[..., 0, :], (*shape[:-2], shape[-1])
    )
    return ops.einsum("...nc,...c->...n", values, ops.cpu_barrier(vectors))


def _logits_forward(logits: Tensor, ids: Tensor, weights: Tensor) -> Any:
    shift = ops.stop_gradient(ops.highest(logits))
    exponentials = ops.exp(logits - shift[..., None])
    total = sum_classes(exponentials)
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
    mean = scale * _dot_classes(exponentials, predicted) + extra_at_id
    at_id = weighted_probability * _at_ids(predicted, ids) + extra_at_id - probability * mean
    return _class_gradient(predicted, exponentials, scale, -mean / total, ids, at_id)


def _probabilities_forward(probabilities: Tensor, ids: Tensor, weights: Tensor) -> Any:
    probability = _at_ids(probabilities, ids)
    sums = _sums(probability, probabilities, ids, weights, weights)
    return (*sums, floored_log(probability)), (probability, ids, weights)


def _probabilities_backward(saved: Any, overlap: Tensor, predicted: Tensor, log: Tensor) -> Any:
    probability, ids, weights = saved
    from_log = log / ops.where(probability < LEAST_PROBABILITY, math.inf, probability)
    at_id = weights * _at_ids(overlap + predicted, ids) + from_log
    return _class_gradient(predicted, None, weights, ops.zeros_like(weights), ids, at_id)


_FROM_LOGITS = _logits_forward, _logits_backward
_FROM_PROBABILITIES = _probabilities_forward, _probabilities_backward
