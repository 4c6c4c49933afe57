"""Cross-entropy of the hardest positions only."""

from typing import Any

from kerasx.backend import Tensor, backend, ops
from kerasx.base import parsers
from kerasx.base.arithmetic import descending_order, ratio, reorder, sum_positions
from kerasx.base.function_forms import as_function
from kerasx.base.loss import Loss, Term
from kerasx.base.options import option, register
from kerasx.base.tensors import cast, merge_axes
from kerasx.checks import Checks
from kerasx.classification.crossentropy import (
    entropy_options,
    label_smoothing_option,
    normalize_option,
)
from kerasx.classwise.loss import must_pool
from kerasx.classwise.position_loss import class_weights_option, log_probability_for
from kerasx.inputs.batch import Labels, count_valid
from kerasx.inputs.labels import LabelOptions, read_scores
from kerasx.kernels.softmax_sums import entropy


@register
class TopKCrossentropy(LabelOptions, Loss):
    """The mean cross-entropy of the hardest share of the valid positions.

    Positions are ranked by their loss, class and position weights included. Multi-label entries
    are ranked one by one.

    Examples:
        >>> loss = kerasx.TopKCrossentropy(fraction=0.25)
        >>> round(float(loss([1, 1, 0, 0], [0.5, 0.9, 0.1, 0.2])), 4)
        0.6931

    References:
        Wu, Shen and van den Hengel, "Bridging category-level and instance-level semantic image
        segmentation", 2016.
    """

    class_weights: Any = class_weights_option()
    normalize: str | None = normalize_option()
    label_smoothing: float = label_smoothing_option()
    fraction: float = option(
        0.1,
        doc="The share of positions that counts. If that is no whole number of them, the last one "
        "counts in part.",
        parser=parsers.number("a number above 0 and at most 1", lambda share: 0 < share <= 1),
    )
    per_sample: bool = option(
        True,
        doc="True ranks each sample's positions, and False those of the whole batch.",
        parser=parsers.flag,
    )

    def terms(self, y_true: Any, y_pred: Any, sample_weight: Any, checks: Checks) -> list[Term]:
        labels = read_scores(self, y_true, y_pred, sample_weight, checks, normalized=True)
        if must_pool(self, self.per_sample, bool(labels.position_shape)):
            labels = labels.pooled()
        options = entropy_options(self, labels.classes, labels.yes_no)
        by_position = entropy.entropy_by_position(labels, log_probability_for(labels), options)
        return [self._hardest_term(labels, *by_position)]

    def _hardest_term(self, labels: Labels, losses: Tensor, weights: Tensor | None) -> Term:
        channels = losses.shape[-1]
        factors = ops.ones_like(losses)
        for factor in weights, labels.weights:
            factors = factors if factor is None else factors * factor
        weighted = losses * factors
        hardness = weighted if labels.valid is None else ops.where(labels.valid, weighted, -1.0)
        order = descending_order(merge_axes(hardness, 1, 3))
        if labels.valid is None:
            positions = ops.ones((ops.shape(losses)[0],), self._sum_dtype) * ops.cast(
                ops.shape(losses)[1], self._sum_dtype
            )
        else:
            positions = ops.mean(count_valid(labels), axis=-1)
        taken = self.fraction * channels * positions
        ranks = cast(ops.arange(ops.shape(order)[1], dtype=backend.id_dtype), self._sum_dtype)
        parts = ops.clip(taken[:, None] - ranks, 0, 1)

        def mean_of_hardest(values: Tensor) -> Tensor:
            return ratio(ops.sum(reorder(merge_axes(values, 1, 3), order) * parts, axis=1), taken)

        mean = mean_of_hardest(weighted)
        if self.normalize is None:
            return Term(mean * taken, cast(positions > 0, self._sum_dtype), labels.sample_weights)
        if self.normalize == "weights":
            weight = mean_of_hardest(factors)
            shares = weight * positions
            return Term(ratio(mean, weight), shares, labels.sample_weights, None, True)
        by_position = None
        if labels.weights is not None:
            by_position = ops.mean(sum_positions(labels.weights), axis=-1)
        return Term(mean, positions, labels.sample_weights, by_position)


top_k_crossentropy = as_function(TopKCrossentropy)
