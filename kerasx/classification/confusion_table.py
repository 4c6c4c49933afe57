"""The confusion matrix."""

import math
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from kerasx.backend import Tensor, ops
from kerasx.base import limits, parsers
from kerasx.base.arithmetic import ratio
from kerasx.base.function_forms import as_function
from kerasx.base.metric import Metric, Statistics
from kerasx.base.options import option, register
from kerasx.base.tensors import cast
from kerasx.checks import Checks
from kerasx.classwise.count_metric import checked_counts
from kerasx.inputs.decisions import DecisionOptions, read_batch_and_cutoff
from kerasx.kernels.confusion import CountRequest

_MOST_CLASSES = math.isqrt(limits.CELLS)
_SUMMED_AXES = {"true": -1, "pred": -2, "all": (-2, -1)}


@register
class ConfusionMatrix(DecisionOptions, Metric):
    """How often each true class (row) was predicted as each class (column).

    Binary input gives 2 x 2, and `multilabel` one such table per channel. The result is not one
    number, so no callback can monitor it, and the progress bar shows only its mean.

    Its state grows with the square of the number of classes.

    Examples:
        >>> metric = kerasx.ConfusionMatrix()
        >>> metric.update_state([1, 1, 0], [0.9, 0.2, 0.1])
        >>> metric.counts().tolist()
        [[1.0, 0.0], [1.0, 1.0]]
    """

    normalize: str | None = option(
        None,
        doc='`"true"` makes each row sum to 1, `"pred"` each column, and `"all"` the whole table.',
        parser=parsers.one_of(None, *_SUMMED_AXES),
    )

    _result_doc: ClassVar[str] = """
    Returns:
        `(classes, classes)`, or `(channels, 2, 2)` with `multilabel`.
    """

    def counts(self) -> NDArray[np.float64]:
        """The matrix in float64, never normalised: exact where `result()` rounds to float32."""
        if not self.variables:
            raise ValueError(f"{self._owner}: there are no counts before the first update.")
        counts = self._exact_total("cells")
        return np.full_like(counts, np.nan) if np.isnan(self._exact_total("weight")) else counts

    def measure(self, y_true: Any, y_pred: Any, sample_weight: Any, checks: Checks) -> Statistics:
        batch, cutoff = read_batch_and_cutoff(self, y_true, y_pred, sample_weight, checks)
        if batch.classes > _MOST_CLASSES and not batch.yes_no:
            raise checks.error(
                f"a matrix of {batch.classes} classes is too large; the limit is {_MOST_CLASSES}. "
                "Precision and Recall with average=None have no limit."
            )
        cells = checked_counts(batch, CountRequest(cutoff, table=not batch.yes_no), checks)
        if batch.yes_no:
            tp, fp, fn, tn = ops.unstack(cells)
            cells = ops.reshape(ops.stack([tn, fp, fn, tp], axis=-1), (batch.classes, 2, 2))
        if not self._scores_labels:
            cells = cells[0]
        return {"cells": cells, "weight": ops.sum(cast(cells, self._sum_dtype))}

    def score(self, totals: Statistics) -> Tensor:
        cells = totals["cells"]
        if self.normalize is None:
            return cells
        return ratio(cells, ops.sum(cells, axis=_SUMMED_AXES[self.normalize], keepdims=True))


confusion_matrix = as_function(ConfusionMatrix)
