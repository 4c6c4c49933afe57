"""torch's versions of the functions in `indexed`: few calls, and in place where they can be."""

import dataclasses
from typing import Any

import torch

from kerasx.backend import Tensor, backend, ops
from kerasx.backend.torch import CACHED_VALUES, recomputed_gradients
from kerasx.base.arithmetic import sum_positions
from kerasx.inputs.batch import Labels
from kerasx.kernels.softmax_sums import reference
from kerasx.kernels.softmax_sums.contract import LEAST_PROBABILITY
from kerasx.kernels.softmax_sums.entropy import log_probabilities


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
    *sums, log_probability = _AgainstIds.apply(labels.prediction, labels, with_overlap)
    return *sums, log_probability.squeeze(2)


def true_probabilities(scores: Tensor, index: Tensor, from_logits: bool) -> tuple[Tensor, ...]:
    """All probabilities, and the true class's with its logarithm, as (samples, positions, 1)."""
    if not from_logits:
        at_id = scores.gather(2, index)
        return scores, at_id, at_id.clamp(min=LEAST_PROBABILITY).log_()
    probabilities = scores.log_softmax(2)
    log_probability = probabilities.gather(2, index)
    return probabilities.exp_(), log_probability.exp(), log_probability


class _AgainstIds(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(context: Any, scores: Tensor, labels: Labels, with_overlap: bool) -> Any:
        ids, weights = labels.truth.long(), labels.weights
        index = ids.unsqueeze(2)
        probabilities, at_id, log_probability = true_probabilities(
            scores, index, labels.from_logits
        )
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
        context.saved = probabilities if labels.from_logits else None, at_id, index
        return overlap, predicted, log_probability

    @staticmethod
    @backend.never_compile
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
        return gradient_against_ids(labels.classes, labels.weights, *saved, *upstream), None, None


def _by_formula(scores: Tensor, labels: Labels) -> tuple[Tensor, ...]:
    labels = dataclasses.replace(labels, prediction=scores)
    at_id = ops.pick(log_probabilities(labels), labels.truth)
    return *reference.class_sums(labels)[:2], at_id.unsqueeze(2)


def gradient_against_ids(
    classes: int,
    weights: Tensor | None,
    softmax: Tensor | None,
    at_id: Tensor,
    index: Tensor,
    of_overlap: Tensor | None,
    of_predicted: Tensor | None,
    of_log: Tensor | None,
) -> Tensor:
    """With g the gradient for the probabilities p, that for the logits is p * (g - sum(p * g))."""
    # What the true class gets on top of `of_predicted`; for logits, times its probability.
    extra = at_id.new_zeros(()) if of_log is None else of_log
    if softmax is None:
        extra = torch.where(at_id < LEAST_PROBABILITY, 0.0, extra / at_id)
    if of_overlap is None:
        extra = extra.expand_as(at_id)
    else:
        through = of_overlap.unsqueeze(2).gather(1, index)
        through = through if weights is None else through.mul_(weights)
        extra = extra + through if softmax is None else extra.addcmul(through, at_id)

    if softmax is None:
        gradient = at_id.new_zeros(*at_id.shape[:2], classes)
        if of_predicted is not None:
            by_class = of_predicted.unsqueeze(1)
            gradient.add_(by_class) if weights is None else gradient.addcmul_(by_class, weights)
    elif of_predicted is None:
        gradient = softmax.mul_(-extra)
    else:
        mean = _mean_slope(softmax, of_predicted)
        mean = (mean if weights is None else mean.mul_(weights)).add_(extra)
        gradient = _scale_in_pieces(softmax, of_predicted.unsqueeze(1), weights, mean)
    return gradient.scatter_add_(2, index, extra)


def _mean_slope(softmax: Tensor, by_class: Tensor) -> Tensor:
    if backend.sums_by_matmul(softmax):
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
