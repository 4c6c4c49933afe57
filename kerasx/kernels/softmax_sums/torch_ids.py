"""Class ids without masks or weights on torch, in one autograd node: the fewest calls possible."""

from typing import Any

import torch

from kerasx.backend import Tensor, backend, ops
from kerasx.backend.torch import recomputed_gradients
from kerasx.base.arithmetic import sum_classes
from kerasx.inputs.batch import Batch, Extremes, IdExtremes, clean_batch
from kerasx.kernels.softmax_sums import reference
from kerasx.kernels.softmax_sums.contract import Entropy, Sums, SumsRequest
from kerasx.kernels.softmax_sums.entropy import with_entropy
from kerasx.kernels.softmax_sums.indexed import true_log_probability
from kerasx.kernels.softmax_sums.torch_indexed import gradient_against_ids, true_probabilities


def supports(batch: Batch, request: SumsRequest) -> bool:
    if backend.is_fused():
        is_focal = request.entropy is not None and request.entropy.gamma is not None
        return is_focal and batch.has_ids
    truth, scores, (mask, by_position, by_sample) = batch.truth, batch.prediction, batch.weights
    return (
        mask is None
        and by_position is None
        and by_sample is None
        and not batch.ignored
        and batch.has_ids
        and truth.dtype in (torch.int32, torch.int64)
        and scores.dtype == getattr(torch, batch.dtype)
        and request.entropy in (None, Entropy())
        and scores.numel() > 0
    )


def run(batch: Batch, request: SumsRequest) -> tuple[Sums, Extremes]:
    if backend.is_fused():
        # From the reference's one-hot rows, the compiler would take a focal power for every class.
        labels, extremes = clean_batch(batch)
        log = true_log_probability(labels)
        return with_entropy((None, None, None), labels, log, request.entropy), extremes
    sums = Sums(*_SumsOfIds.apply(batch.prediction, batch, request))
    bounds = ops.bounds(batch.prediction)
    if not batch.measure:
        return sums, Extremes(bounds)
    ids = IdExtremes(ops.bounds(batch.truth), None)
    probabilities = None if batch.from_logits else bounds
    rows = ops.bounds(sum_classes(batch.prediction.detach())) if batch.rows_sum_to_one else None
    return sums, Extremes(bounds, true_ids=ids, probabilities=probabilities, predicted_rows=rows)


class _SumsOfIds(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(context: Any, scores: Tensor, batch: Batch, request: SumsRequest) -> Any:
        samples, classes = scores.shape[0], batch.classes
        index = batch.truth.clamp(0, classes - 1).long().reshape(samples, -1, 1)
        flat = scores.reshape(samples, -1, classes)
        probabilities, at_id, log = true_probabilities(flat, index, batch.from_logits)
        overlap = predicted = support = None
        if request.overlap:
            ids, predicted = index.squeeze(2), probabilities.sum(1)
            overlap = ops.count_ids(ids, at_id.squeeze(2), classes)
            support = ops.count_ids(ids, None, classes).to(scores.dtype)
            context.mark_non_differentiable(support)
        context.set_materialize_grads(False)
        context.save_for_backward(scores)
        context.call = batch._replace(prediction=None), request
        context.saved = probabilities if batch.from_logits else None, at_id, index
        return overlap, predicted, support, log.sum((1, 2)).neg_() if request.entropy else None

    @staticmethod
    @backend.never_compile
    def backward(context: Any, *upstream: Tensor) -> Any:
        (scores,), (batch, request) = context.saved_tensors, context.call
        # The gradient overwrites the saved probabilities, so they serve only once.
        saved, context.saved = context.saved, None
        if saved is None or torch.is_grad_enabled():

            def by_formula(x: Tensor) -> Any:
                return reference.run(batch._replace(prediction=x), request)[0][: len(upstream)]

            return *recomputed_gradients(by_formula, [scores], upstream), None, None
        of_overlap, of_predicted, _, of_entropy = upstream
        of_log = None if of_entropy is None else of_entropy.neg().view(-1, 1, 1)
        softmax, at_id, index = saved
        gradient = gradient_against_ids(
            batch.classes, None, softmax, at_id, index, of_overlap, of_predicted, of_log
        )
        return gradient.view(scores.shape), None, None
