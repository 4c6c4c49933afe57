"""The sums by their formulas. XLA and `torch.compile` fuse this form, so it is theirs on a GPU."""

import dataclasses

from kerasx.backend import Tensor, ops
from kerasx.base.arithmetic import sum_positions
from kerasx.inputs.batch import (
    Batch,
    Extremes,
    Labels,
    clean_batch,
    dense_probabilities,
    dense_truth,
)
from kerasx.kernels.softmax_sums.contract import Sums, SumsRequest
from kerasx.kernels.softmax_sums.entropy import log_probabilities, with_entropy


def run(batch: Batch, request: SumsRequest) -> tuple[Sums, Extremes]:
    labels, extremes = clean_batch(batch)
    by_class = class_sums(labels) if request.overlap else (None, None, None)
    labels = dataclasses.replace(labels, truth=dense_truth(labels))
    has_log = request.entropy is not None and not labels.yes_no
    log_probability = log_probabilities(labels) if has_log else None
    return with_entropy(by_class, labels, log_probability, request.entropy), extremes


def class_sums(labels: Labels) -> tuple[Tensor, Tensor, Tensor]:
    """The sums per class: overlap, predicted and support."""
    truth, probability = dense_truth(labels), dense_probabilities(labels)
    overlap = truth * probability if labels.has_ids else _minimum(truth, probability)
    return (
        sum_positions(overlap, labels.weights),
        sum_positions(probability, labels.weights),
        sum_positions(truth, labels.weights),
    )


def limits_overlap(probability: Tensor, truth: Tensor) -> Tensor:
    """Where `min(truth, probability)` gives its gradient to the probability.

    At a tie, the gradient is thus that of a product with hard truth.
    """
    return (probability < truth) | (truth == 1)


def _minimum(truth: Tensor, probability: Tensor) -> Tensor:
    chosen = ops.where(limits_overlap(probability, truth), probability, truth)
    # A probability may have been rounded to just above 1.
    return chosen - ops.stop_gradient(ops.maximum(chosen - truth, 0))
