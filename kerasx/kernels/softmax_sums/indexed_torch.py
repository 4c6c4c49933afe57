"""torch's versions of the functions in `indexed`: few calls, and in place where they can be."""

import dataclasses
from typing import Any

import torch

from kerasx.core.arithmetic import sum_positions
from kerasx.core.labels.cleaning import Labels
from kerasx.kernels.softmax_sums import reference
from kerasx.kernels.softmax_sums.contract import LEAST_PROBABILITY
from kerasx.kernels.softmax_sums.entropy import floored_log, log_probabilities
from kerasx.runtime import Tensor, execution, ops
from kerasx.runtime.torch.gradients import recomputed_gradients
from kerasx.runtime.torch.ops import CACHED_VALUES


def overlap_gradients(
    truth: Tensor, probability: Tensor, of_minimum: Tensor, of_probability: Tensor
) -> tuple[Tensor | None, Tensor]:
    if truth.requires_grad or torch.is_grad_enabled():
        through_probability = reference.limits_overlap(probability, truth) * of_minimum
        return of_minimum - through_probability, through_probability + of_probability
    # Comparisons into floats are vectorised on a CPU; booleans and `where` are not.
    ceiling = torch.eq(truth, 1, out=torch.empty_like(truth)).add_(truth)
    limits = torch.lt(probability, ceiling, out=ceiling)
    return None, limits.mul_(of_minimum).add_(of_probability)


def against_ids(labels: Labels, with_overlap: bool) -> Any:
    return _AgainstIds.apply(labels.prediction, labels, with_overlap)


class _AgainstIds(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(context: Any, scores: Tensor, labels: Labels, with_overlap: bool) -> Any:
        ids, weights = labels.truth.long(), labels.weights
        index = ids.unsqueeze(2)
        if labels.from_logits:
            probabilities = scores.log_softmax(2)
            log_probability = probabilities.gather(2, index)
            at_id = probabilities.exp_().gather(2, index)
        else:
            probabilities, at_id = scores, scores.gather(2, index)
            log_probability = floored_log(at_id)
        overlap = predicted = None
        if with_overlap:
            weighted = at_id if weights is None else at_id * weights
            overlap = ops.count_ids(ids, weighted.squeeze(2), labels.classes)
            # torch's own sum is accurate, and only with weights is a product faster.
            predicted = (
                probabilities.sum(1) if weights is None else sum_positions(probabilities, weights)
            )
        context.set_materialize_grads(False)
        context.save_for_backward(scores)
        context.labels = dataclasses.replace(labels, prediction=None)
        context.saved = probabilities if labels.from_logits else None, at_id, ids, index
        return overlap, predicted, log_probability.squeeze(2)

    @staticmethod
    @execution.never_compile
    def backward(context: Any, *upstream: Tensor) -> Any:
        (scores,), labels = context.saved_tensors, context.labels
        # The gradient overwrites the saved probabilities, so they serve only once.
        saved, context.saved = context.saved, None
        if saved is None or torch.is_grad_enabled():
            return (
                *recomputed_gradients(lambda x: _by_formula(x, labels), [scores], upstream),
                None,
                None,
            )
        return _gradient(scores, labels.weights, *saved, *upstream), None, None


def _by_formula(scores: Tensor, labels: Labels) -> tuple[Tensor, ...]:
    labels = dataclasses.replace(labels, prediction=scores)
    return *reference.class_sums(labels)[:2], ops.pick(log_probabilities(labels), labels.truth)


def _gradient(
    scores: Tensor,
    weights: Tensor | None,
    softmax: Tensor | None,
    at_id: Tensor,
    ids: Tensor,
    index: Tensor,
    of_overlap: Tensor | None,
    of_predicted: Tensor | None,
    of_log: Tensor | None,
) -> Tensor:
    """With g the gradient for the probabilities p, that for the logits is p * (g - sum(p * g))."""

    def weighted(x: Tensor) -> Tensor:
        return x if weights is None else x * weights

    # What the true class gets on top of `of_predicted`; for logits, times its probability.
    extra = torch.zeros_like(at_id) if of_log is None else of_log.unsqueeze(2)
    if softmax is None:
        extra = torch.where(at_id < LEAST_PROBABILITY, 0.0, extra / at_id)
    if of_overlap is not None:
        through_overlap = weighted(of_overlap.gather(1, ids).unsqueeze(2))
        extra = (
            extra + through_overlap if softmax is None else extra.addcmul(through_overlap, at_id)
        )

    if softmax is None:
        gradient = torch.zeros_like(scores)
        if of_predicted is not None:
            by_class = of_predicted.unsqueeze(1)
            gradient.add_(by_class) if weights is None else gradient.addcmul_(by_class, weights)
    elif of_predicted is None:
        gradient = softmax.mul_(-extra)
    else:
        mean = weighted(_mean_slope(softmax, of_predicted)).add_(extra)
        gradient = _scale_in_pieces(softmax, of_predicted.unsqueeze(1), weights, mean)
    return gradient.scatter_add_(2, index, extra)


def _mean_slope(softmax: Tensor, by_class: Tensor) -> Tensor:
    if execution.sums_by_matmul(softmax):
        return softmax.bmm(by_class.unsqueeze(2))
    return (softmax * by_class.unsqueeze(1)).sum(2, keepdim=True)


def _scale_in_pieces(x: Tensor, by_class: Tensor, weights: Tensor | None, mean: Tensor) -> Tensor:
    """`x *= by_class * weights - mean`. On a CPU, fresh memory costs more than the arithmetic."""
    samples, positions, classes = x.shape
    step = max(CACHED_VALUES // max(samples * classes, 1), 1)
    if step >= positions or not x.is_cpu:
        return x.mul_((by_class if weights is None else by_class * weights) - mean)
    for start in range(0, positions, step):
        part = slice(None), slice(start, start + step)
        x[part].mul_((by_class if weights is None else by_class * weights[part]) - mean[part])
    return x
