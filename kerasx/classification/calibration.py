"""How well probabilities match the frequencies that are observed."""

import dataclasses
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from kerasx.backend import Tensor, backend, ops
from kerasx.base import limits, parsers
from kerasx.base.function_forms import as_function
from kerasx.base.metric import Statistics
from kerasx.base.options import option, register
from kerasx.base.tensors import cast
from kerasx.checks import Checks
from kerasx.classwise.binned_metric import BinnedMetric
from kerasx.classwise.class_maps import as_probabilities
from kerasx.classwise.histograms import calibration_gap, even_bins, histogram
from kerasx.inputs.batch import Labels
from kerasx.inputs.labels import read_batch


class Reliability(NamedTuple):
    """A row per scored class, or one for the top label, and a column per bin."""

    confidence: NDArray[np.float64]  # the mean probability; NaN in an empty bin
    frequency: NDArray[np.float64]  # how often it came true; NaN in an empty bin
    weight: NDArray[np.float64]  # the count of positions, or their total weight
    names: tuple[str, ...]


@register
class CalibrationError(BinnedMetric):
    """The gap between confidence and observed frequency, over bins of equal width.

    For mutually exclusive classes, the confidence is the highest probability, and it comes true if
    that class is right. For a yes/no channel, it is the probability of a yes.

    Examples:
        >>> round(float(kerasx.calibration_error([1, 1, 0, 0], [0.9, 0.9, 0.9, 0.1])), 4)
        0.2

    References:
        Guo, Pleiss, Sun and Weinberger, "On calibration of modern neural networks", 2017.
    """

    num_bins: int = option(
        15,
        doc="The number of bins from 0 to 1. Each includes its upper edge, as in scikit-learn; "
        "torchmetrics includes the lower one.",
        parser=parsers.integer(1, limits.BINS),
    )
    norm: str = option(
        "l1",
        doc='`"l1"` is the expected calibration error, in which bins count by their weight. `"l2"` '
        'is the root of the mean squared gap, and `"max"` the largest gap.',
        parser=parsers.one_of("l1", "l2", "max"),
    )
    classwise: bool = option(
        False,
        doc="Score each of the mutually exclusive classes against the rest.",
        parser=parsers.flag,
    )

    direction = "down"

    def reliability(self) -> Reliability:
        """The table behind the score, as NumPy arrays: `confidence`, `frequency` and `weight`."""
        self._require_usable_state()
        channels = len(self._exact_total("positives"))
        selection = self._select(channels)
        negatives, positives, confidence = (
            self._exact_total(name)[list(selection.channels)]
            for name in ("negatives", "positives", "confidence")
        )
        weight = negatives + positives
        divisor = np.where(weight > 0, weight, np.nan)
        names = [""]
        if channels > 1:
            names = [key.removeprefix(f"{self.name}_") for key in self._keys(channels)]
        return Reliability(confidence / divisor, positives / divisor, weight, tuple(names))

    @property
    def _is_mean_of_classes(self) -> bool:
        return self._scores_labels or self.classwise

    def measure(self, y_true: Any, y_pred: Any, sample_weight: Any, checks: Checks) -> Statistics:
        labels = self._read(
            read_batch(self, y_true, y_pred, sample_weight, checks, normalized=True), checks
        )
        if labels.yes_no or self.classwise:
            labels = as_probabilities(labels)
        else:
            labels = self._top_label(labels, checks)
        confidence = ops.clip(labels.prediction, 0, 1)
        ids = even_bins(confidence, self.num_bins)
        weighted = confidence if labels.weights is None else confidence * labels.weights
        statistics = self._count(labels, ids, self.num_bins, sample_weight is not None)
        return {**statistics, "confidence": histogram(ids, self.num_bins, weighted)}

    def _top_label(self, labels: Labels, checks: Checks) -> Labels:
        """Makes binary labels that say whether the most probable class is the true one."""
        if self.average != "macro" or self.target_class_ids or self.class_weights:
            raise checks.error(
                "the most probable class has one score for all classes, so average, "
                "target_class_ids and class_weights do not apply. They do with classwise=True."
            )
        is_right = ops.top_class(labels.prediction)[0] == labels.truth
        return dataclasses.replace(
            labels,
            truth=cast(is_right, backend.id_dtype)[..., None],
            prediction=ops.highest(as_probabilities(labels).prediction)[..., None],
            classes=1,
            yes_no=True,
            from_logits=False,
        )

    def _formula(self, tables: Statistics) -> Tensor:
        return calibration_gap(**tables, norm=self.norm)

    def _is_defined(self, negatives: Tensor, positives: Tensor) -> Tensor:
        return negatives + positives > 0


calibration_error = as_function(CalibrationError)
