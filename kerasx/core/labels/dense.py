"""Truth and probabilities with a channel per class, for formulas that need every entry."""

from typing import Any, NamedTuple

from kerasx.core.checks import Checks
from kerasx.core.convert import cast, dtype_of, with_position_axes
from kerasx.core.labels.batch import LabelOptions
from kerasx.core.labels.cleaning import Labels
from kerasx.core.labels.reading import read_scores
from kerasx.runtime import Tensor, ops


def is_class(ids: Tensor, classes: int) -> Tensor:
    """One-hot rows of booleans, made by a comparison that XLA can fuse into its consumer."""
    return ids[..., None] == ops.arange(classes, dtype=dtype_of(ids))


def dense_truth(labels: Labels) -> Tensor:
    if not labels.has_ids:
        return labels.truth
    hits = is_class(labels.truth, labels.classes)
    return cast(hits, dtype_of(labels.prediction))


def dense_probabilities(labels: Labels) -> Tensor:
    if not labels.from_logits:
        return labels.prediction
    return ops.sigmoid(labels.prediction) if labels.yes_no else ops.softmax(labels.prediction, -1)


class DenseLabels(NamedTuple):
    """Checked labels as float tensors with the channels last, whatever form they came in.

    There is at least one position axis. Where the weight is 0, values are finite but meaningless.

    Args:
        truth: `(samples, ..., channels)`: one-hot, soft or yes/no. Binary input has one channel.
        probabilities: In the same shape, after any softmax or sigmoid.
        weights: Each position's weight, `(samples, ..., 1)`, and 0 where it is masked or ignored.
            If single multi-label entries can be ignored, there is one per channel.
        sample_weights: `(samples,)`. They are not included in `weights`.

    Examples:
        >>> options, checks = kerasx.extend.LabelOptions(), kerasx.extend.Checks("example")
        >>> labels = kerasx.extend.read_labels(options, [[1]], [[[0.5, 0.5]]], [3.0], checks)
        >>> float(labels.weights[0, 0, 0]), float(labels.total_weights[0, 0, 0])
        (1.0, 3.0)
    """

    truth: Tensor
    probabilities: Tensor
    weights: Tensor
    sample_weights: Tensor

    @property
    def total_weights(self) -> Tensor:
        """`weights` times `sample_weights`, for sums over the whole batch."""
        return self.weights * with_position_axes(self.sample_weights[:, None], self.weights)


def read_labels(
    options: LabelOptions, y_true: Any, y_pred: Any, sample_weight: Any, checks: Checks
) -> DenseLabels:
    """Reads labels in any form, with their weights and Keras mask, and checks them.

    Args:
        options: The loss or metric itself, which derives from `LabelOptions`.
        y_true: Ids or a mask, `(batch, ...)`, or rows in the shape of `y_pred`.
        y_pred: `(batch, ..., channels)`, exactly as it came, since any operation drops its mask.
        sample_weight: None, `(batch,)` or `(batch, ...)`.
        checks: The checks of this call.

    Returns:
        `DenseLabels`, of shape `(batch, ..., channels)`.

    Examples:
        >>> options, checks = kerasx.extend.LabelOptions(), kerasx.extend.Checks("example")
        >>> labels = kerasx.extend.read_labels(options, [[1]], [[[0.5, 0.5]]], None, checks)
        >>> keras.ops.convert_to_numpy(labels.truth).tolist()
        [[[0.0, 1.0]]]
    """
    if not isinstance(options, LabelOptions):
        raise TypeError(
            f"{checks.owner}: read_labels needs a class that derives from LabelOptions."
        )
    labels = read_scores(options, y_true, y_pred, sample_weight, checks)
    return as_dense(labels, dense_truth(labels), dense_probabilities(labels))


def as_dense(labels: Labels, truth: Tensor, probabilities: Tensor) -> DenseLabels:
    """Takes both as (samples, positions, channels), and the weights from `labels`."""
    weights, by_sample = labels.weights, labels.sample_weights
    if weights is None:
        weights = ops.ones_like(truth[..., :1])
    if by_sample is None:
        by_sample = ops.ones((ops.shape(truth)[0],), dtype_of(truth))
    truth, probabilities, weights = map(labels.unflatten, (truth, probabilities, weights))
    return DenseLabels(truth, probabilities, weights, by_sample)
