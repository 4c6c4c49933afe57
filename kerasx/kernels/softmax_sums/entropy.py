"""Cross-entropy and its focal form per position, and the sums that follow from it."""

import dataclasses
import math

from kerasx.backend import Tensor, ops
from kerasx.base.arithmetic import constant, power, sum_classes, sum_positions
from kerasx.base.tensors import cast, dtype_of, keep
from kerasx.inputs.batch import Labels, count_valid
from kerasx.kernels.softmax_sums.contract import LEAST_PROBABILITY, Entropy, Sums


def floored_log(probability: Tensor) -> Tensor:
    too_small = probability < LEAST_PROBABILITY
    return ops.log(ops.where(too_small, LEAST_PROBABILITY, probability))


def log_probabilities(labels: Labels) -> Tensor:
    """The log-probability of each of the mutually exclusive classes."""
    if labels.from_logits:
        return ops.log_softmax(labels.prediction, axis=-1)
    return floored_log(labels.prediction)


def _where_true(log_probability: Tensor, truth: Tensor, labels: Labels) -> Tensor:
    """A logit of minus infinity costs nothing where the truth is 0, but their product is NaN."""
    return keep(log_probability, truth != 0) if labels.from_logits else log_probability


def _focal(log_probability: Tensor, gamma: float) -> Tensor:
    """`-(1 - p) ** gamma * log(p)`."""
    if gamma == 0:
        return -log_probability
    return -power(-ops.expm1(log_probability), gamma) * log_probability


def true_class_weight(labels: Labels, class_weights: Tensor) -> Tensor:
    """(samples, positions): the sum over mutually exclusive classes of truth times weight."""
    if labels.has_ids:
        return ops.take(class_weights, labels.truth, axis=0)
    return sum_classes(labels.truth, class_weights[None])


def categorical(labels: Labels, log_probability: Tensor, smoothing: float = 0.0) -> Tensor:
    """Each position's cross-entropy. `log_probability` is the true class's for ids, else all."""
    if labels.has_ids:
        entropy = -log_probability
    else:
        entropy = -ops.sum(
            labels.truth * _where_true(log_probability, labels.truth, labels), axis=-1
        )
    if smoothing == 0:
        return entropy
    scores = log_probability
    if labels.has_ids:
        scores = labels.prediction if labels.from_logits else log_probabilities(labels)
    # A class that a logit of minus infinity rules out gets no share.
    is_possible = ops.not_equal(scores, -math.inf)
    possible = ops.sum(cast(is_possible, dtype_of(scores)), axis=-1)
    uniform = -ops.sum(keep(scores, is_possible), axis=-1) / ops.maximum(possible, 1)
    if not labels.has_ids:
        # In proportion to the row's sum, so that an empty row stays empty.
        uniform = uniform * ops.sum(labels.truth, axis=-1)
    elif labels.from_logits:
        uniform = uniform + entropy + ops.pick(scores, labels.truth)
    return (1 - smoothing) * entropy + smoothing * uniform


def binary_terms(labels: Labels, truth: Tensor, gamma: float = 0.0) -> tuple[Tensor, Tensor]:
    """(samples, positions, channels): the loss if the answer is no, and if it is yes."""
    scores = labels.prediction
    if labels.from_logits:
        log_no, log_yes = (
            ops.log_sigmoid(-scores),
            _where_true(ops.log_sigmoid(scores), truth, labels),
        )
    else:
        log_no, log_yes = floored_log(1 - scores), floored_log(scores)
    return _focal(log_no, gamma), _focal(log_yes, gamma)


def _focal_by_position(
    labels: Labels, log_probability: Tensor | None, options: Entropy, gamma: float
) -> Tensor:
    """Each class's term has its own class weight."""
    truth, weights = labels.truth, None
    if options.class_weights is not None:
        weights = constant(options.class_weights, labels.prediction)
    if labels.yes_no:
        if_no, if_yes = binary_terms(labels, truth, gamma)
        if weights is not None:
            if_no, if_yes = if_no * constant(options.no_weights, weights), if_yes * weights
        return (1 - truth) * if_no + truth * if_yes
    if labels.has_ids:
        losses = _focal(log_probability, gamma)
        losses = losses if weights is None else losses * true_class_weight(labels, weights)
    else:
        terms = truth * _focal(_where_true(log_probability, truth, labels), gamma)
        losses = sum_classes(terms, None if weights is None else weights[None])
    return losses[..., None]


def entropy_by_position(
    labels: Labels, log_probability: Tensor | None, options: Entropy
) -> tuple[Tensor, Tensor | None]:
    """The cross-entropy and its class weight, each (samples, positions, 1 or yes/no channels)."""
    if options.gamma is not None:
        return _focal_by_position(labels, log_probability, options, options.gamma), None
    weights = None
    if options.class_weights is not None:
        weights = constant(options.class_weights, labels.prediction)
    if not labels.yes_no:
        losses = categorical(labels, log_probability, options.smoothing)[..., None]
        return losses, None if weights is None else true_class_weight(labels, weights)[..., None]
    truth = labels.truth
    if weights is not None:
        of_no = constant(options.no_weights, weights)
        weights = of_no + truth * (weights - of_no)
    if options.smoothing:
        truth = truth * (1 - options.smoothing) + options.smoothing / 2
    if_no, if_yes = binary_terms(labels, truth)
    return (1 - truth) * if_no + truth * if_yes, weights


def sum_entries(values: Tensor, labels: Labels) -> Tensor:
    """(samples,): the weighted sum over positions, and the mean over any yes/no channels."""
    if values.shape[-1] == 1 and labels.weights is None:
        return ops.sum(values, (1, 2))
    return ops.mean(sum_positions(values, labels.weights), axis=-1)


def whole_positions(labels: Labels) -> Labels:
    """A position is valid if any of its entries is, and has the highest of their weights."""
    if labels.valid is None or labels.valid.shape[-1] == 1:
        return labels
    valid, weights = ops.any(labels.valid, -1, keepdims=True), ops.highest(labels.weights)
    return dataclasses.replace(labels, valid=valid, weights=weights[..., None])


def position_sums(labels: Labels) -> Sums:
    """The sums that depend on the masks and weights alone."""
    weight = None if labels.weights is None else sum_positions(labels.weights)
    return Sums(weight=weight, valid=count_valid(labels))


def with_entropy(
    by_class: tuple[Tensor, Tensor, Tensor],
    labels: Labels,
    log_probability: Tensor | None,
    options: Entropy | None,
) -> Sums:
    """Adds the cross-entropy and weight sums to the three sums per class."""
    entropy = entropy_weight = None
    if options is not None:
        losses, weights = entropy_by_position(labels, log_probability, options)
        entropy = sum_entries(losses if weights is None else losses * weights, labels)
        entropy_weight = None if weights is None else sum_entries(weights, labels)
        if options.gamma is not None:
            labels = whole_positions(labels)
    return Sums(*by_class, entropy, entropy_weight, *position_sums(labels)[-2:])
