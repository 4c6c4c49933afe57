"""Contrastive losses: of a batch of labelled embeddings, and of given pairs."""

from typing import Any

import keras

from kerasx import extend
from kerasx.backend import ops
from kerasx.embeddings.pairs import read_pairs, unit_length

# The logit of a pair that is left out. Being finite, it keeps the gradient finite.
_LEFT_OUT = -1e30


@keras.saving.register_keras_serializable("kerasx")
class SupervisedContrastiveLoss(extend.ValueOptions, extend.Loss):
    """The cross-entropy with which each anchor picks its positives out of all other samples.

    The logits are cosines over `temperature`. An anchor without a positive is left out. For two
    views of each sample, join them along the batch and repeat the labels.

    Call arguments:
        y_true: Whole numbers, `(batch,)` or `(batch, 1)`.
        y_pred: Embeddings, `(batch, features)`. They are normalised here.
        sample_weight: None, or a factor per anchor. A sample of weight 0 is in no pair.

    Examples:
        >>> round(float(kerasx.supervised_contrastive_loss([0, 0, 1], np.eye(3))), 4)
        0.6931

    References:
        Khosla et al., "Supervised contrastive learning", 2020.
    """

    temperature: float = extend.option(
        0.1,
        doc="A lower one lets the nearest negatives count for more.",
        parser=extend.number("a number of at least 1e-6", lambda x: x >= 1e-6),
        kw_only=False,
    )
    channel_axis: Any = extend.option(-1, doc="The axis of the features.")

    def terms(
        self, y_true: Any, y_pred: Any, sample_weight: Any, checks: extend.Checks
    ) -> list[extend.Term]:
        pairs = read_pairs(self, y_true, y_pred, sample_weight, checks)
        x = unit_length(pairs.embeddings)
        logits = ops.exact_matmul(x, ops.transpose(x)) / self.temperature
        is_positive = ops.cast(pairs.positives, x.dtype)
        is_left_out = ops.cast(~(pairs.positives | pairs.negatives), x.dtype)
        totals = ops.logsumexp(logits + _LEFT_OUT * is_left_out, axis=1, keepdims=True)
        counts = ops.sum(is_positive, axis=1)
        losses = extend.ratio(ops.sum((totals - logits) * is_positive, axis=1), counts)
        return [extend.Term(losses, ops.sign(counts), pairs.sample_weights)]


@keras.saving.register_keras_serializable("kerasx")
class ContrastiveLoss(extend.ValueOptions, extend.Loss):
    """`y d ** 2 + (1 - y) max(0, margin - d) ** 2`, for a Siamese network's distances `d`.

    Call arguments:
        y_true: 1 for a pair that is alike and 0 for one that differs, in the shape of `y_pred`.
        y_pred: Each pair's distance, `(batch,)` or `(batch, ..., 1)`.
        sample_weight: None, one weight per sample, or one per position.

    Examples:
        >>> float(kerasx.contrastive_loss([1, 0], [0.5, 0.0]))
        0.625

    References:
        Hadsell, Chopra and LeCun, "Dimensionality reduction by learning an invariant mapping",
        2006.
    """

    margin: float = extend.option(
        1.0,
        doc="The distance from which a pair that differs costs nothing.",
        parser=extend.number("a number from 0 to 1e12", lambda x: 0 <= x <= 1e12),
        kw_only=False,
    )
    channel_axis: Any = extend.option(-1, doc="The axis of the distance.")

    def terms(
        self, y_true: Any, y_pred: Any, sample_weight: Any, checks: extend.Checks
    ) -> list[extend.Term]:
        values = extend.read_values(self, y_true, y_pred, sample_weight, checks)
        alike, distances = values.truth, values.prediction
        if alike.shape[-1] not in (None, distances.shape[-1]):
            raise checks.error(
                "y_pred must hold one distance for each label in y_true. For embeddings and their "
                "classes, use TripletLoss or SupervisedContrastiveLoss."
            )
        if checks.enabled:
            checks.require(
                ~ops.any((alike < 0) | (alike > 1)),
                "y_true must be 1 for a pair that is alike, and 0 for one that differs.",
            )
            checks.require(
                ~ops.any(distances < -1e-3),
                "y_pred holds negative values, but must hold distances, and not similarities.",
            )
        losses = alike * distances**2 + (1 - alike) * ops.relu(self.margin - distances) ** 2
        return [values.term(losses)]


supervised_contrastive_loss = extend.as_function(SupervisedContrastiveLoss)
contrastive_loss = extend.as_function(ContrastiveLoss)
