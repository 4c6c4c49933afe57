"""Hard decisions with a channel per class, for metrics that need every entry."""

from typing import Any

from kerasx.core.checks import Checks
from kerasx.core.convert import cast
from kerasx.core.labels import decisions
from kerasx.core.labels.decisions import DecisionOptions
from kerasx.core.labels.dense import DenseLabels, as_dense, is_class


def read_decisions(
    options: DecisionOptions, y_true: Any, y_pred: Any, sample_weight: Any, checks: Checks
) -> DenseLabels:
    """Like `read_labels`, but `truth` and `probabilities` hold only 0 and 1.

    Args:
        options: The metric itself, which derives from `DecisionOptions`.
        y_true: As for `read_labels`.
        y_pred: Likewise, or class ids with `sparse_y_pred`.
        sample_weight: Likewise.
        checks: The checks of this call.

    Returns:
        `DenseLabels`, of shape `(batch, ..., channels)`.

    Examples:
        >>> options, checks = kerasx.extend.DecisionOptions(), kerasx.extend.Checks("example")
        >>> labels = kerasx.extend.read_decisions(options, [[1]], [[[0.7, 0.3]]], None, checks)
        >>> keras.ops.convert_to_numpy(labels.probabilities).tolist()
        [[[1.0, 0.0]]]
    """
    if not isinstance(options, DecisionOptions):
        raise TypeError(
            f"{checks.owner}: read_decisions needs a class that derives from DecisionOptions."
        )
    labels = decisions.read_decisions(options, y_true, y_pred, sample_weight, checks)
    truth, prediction = (
        cast(x if labels.yes_no else is_class(x, labels.classes), options._sum_dtype)
        for x in (labels.truth, labels.prediction)
    )
    return as_dense(labels, truth, prediction)
