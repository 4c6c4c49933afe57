"""The base of losses that are a formula of each class's soft counts, and their shared options."""

import functools
from typing import Any

from kerasx.classification.averaging import AVERAGE_DOC, AVERAGES
from kerasx.classification.counts import Counts, apply_formula
from kerasx.classification.terms import SampleLosses, averaged, checked_sums, overlap_term
from kerasx.core import parsers
from kerasx.core.checks import Checks
from kerasx.core.labels.batch import Batch
from kerasx.core.labels.reading import read_batch
from kerasx.core.labels.selection import ClassOptions
from kerasx.core.loss import Loss, Term, refuse_unreduced
from kerasx.core.options import option
from kerasx.kernels.softmax_sums import Request
from kerasx.runtime import Tensor

DEFAULT_SMOOTH = 1e-5

per_sample_option = functools.partial(
    option,
    doc="True scores each sample alone and averages the losses. False pools the batch into one.",
    parser=parsers.flag,
)
average_option = functools.partial(
    option, "macro", doc=AVERAGE_DOC, parser=parsers.one_of(*AVERAGES)
)
smooth_option = functools.partial(
    option,
    doc="Added to the numerator and the denominator, so that an empty class has a loss of 0.",
    parser=parsers.factor,
)


def read_overlap_batch(
    loss: Any, y_true: Any, y_pred: Any, sample_weight: Any, checks: Checks
) -> Batch:
    """Reads a batch for a `Loss` with `LabelOptions`. Without position axes, it is one sample."""
    batch = read_batch(loss, y_true, y_pred, sample_weight, checks)
    if len(batch.prediction.shape) > 2:
        return batch
    refuse_unreduced(loss, "y_pred has no position axes")
    # Pooling after the kernel would make its sums per sample as large as the batch.
    return batch.as_one_sample()


class ClasswiseLoss(ClassOptions, Loss):
    """The base of overlap losses. A subclass defines `formula`, which is averaged over classes.

    Examples:
        >>> class RecallLoss(kerasx.extend.ClasswiseLoss):
        ...     def formula(self, counts):
        ...         return kerasx.extend.ratio(counts.fn, counts.tp + counts.fn)
        >>> float(RecallLoss()([1, 1, 0], [1.0, 0.5, 0.9]))
        0.25
    """

    per_sample: bool = per_sample_option(True)
    average: str = average_option()

    def formula(self, counts: Counts) -> Tensor:
        """Returns the loss of each class, in the shape of the counts.

        Any count can be 0, so divide with `ratio` or add a smoothing term.

        Args:
            counts: Soft counts of shape `(samples, classes)`.
        """
        raise NotImplementedError(f"{self._owner} must define formula().")

    def terms(self, y_true: Any, y_pred: Any, sample_weight: Any, checks: Checks) -> list[Term]:
        batch = read_overlap_batch(self, y_true, y_pred, sample_weight, checks)
        sums, losses = checked_sums(batch, Request(), checks), self._sample_losses(batch)
        return [
            overlap_term(
                batch, sums, losses, self._select(batch.classes), pooled=not self.per_sample
            )
        ]

    def _sample_losses(self, batch: Batch) -> SampleLosses:
        formula = functools.partial(apply_formula, self.formula, owner=self._owner)
        return averaged(formula, self._select(batch.classes), self.average)
