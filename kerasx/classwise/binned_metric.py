"""The base of metrics that keep, per class, a histogram of the scores of each outcome."""

import dataclasses
import math
from collections.abc import Callable

import numpy as np

from kerasx.backend import Tensor, backend, ops
from kerasx.base import limits
from kerasx.base.arithmetic import constant
from kerasx.base.metric import Statistics
from kerasx.base.tensors import cast
from kerasx.checks import Checks
from kerasx.classwise.averaging import Selection, mean_over_classes
from kerasx.classwise.histograms import histogram
from kerasx.classwise.metric import ClasswiseMetric
from kerasx.inputs.batch import Batch, Labels, checked_scores, dense_truth, require_named_classes
from kerasx.inputs.decisions import true_ids


class BinnedMetric(ClasswiseMetric):
    """A score of two histograms, "negatives" and "positives", of shape (channels, bins)."""

    def _formula(self, tables: Statistics) -> Tensor:
        """One score for each row of the histograms."""
        raise NotImplementedError

    def _is_defined(self, negatives: Tensor, positives: Tensor) -> Tensor:
        """Whether classes with these totals have a score."""
        raise NotImplementedError

    def _read(self, batch: Batch, checks: Checks) -> Labels:
        """Reads the batch as one sample, with hard truth: ids, or 0 and 1 in yes/no channels."""
        labels = checked_scores(batch, checks)
        self._scored_names(labels.classes)  # Bad options raise now, not in `result`.
        labels = labels.pooled()
        truth = labels.truth
        if labels.yes_no:
            truth = cast(truth > 0.5, backend.id_dtype)
        elif not labels.has_ids:
            active = None if labels.weights is None else labels.weights > 0
            truth, named = true_ids(truth, active, measure=checks.enabled)
            if named is not None:
                require_named_classes(named, checks)
            truth = checks.enforce(truth)
        prediction = ops.stop_gradient(labels.prediction)
        return dataclasses.replace(labels, truth=truth, prediction=prediction)

    def _count(self, labels: Labels, ids: Tensor, bins: int, weighted: bool) -> Statistics:
        """Fills the histograms. `ids` holds the bin of each entry of the prediction."""
        if 2 * bins * ids.shape[-1] > limits.CELLS:
            raise Checks(self._owner).error(
                f"{ids.shape[-1]} classes with num_bins={bins} are too many; the limit of their "
                f"product is {limits.CELLS // 2}. Lower num_bins."
            )
        cells = ids + cast(dense_truth(labels), backend.id_dtype) * bins
        counts = histogram(cells, 2 * bins, labels.weights if weighted else None, labels.valid)
        return {
            "negatives": counts[:, :bins],
            "positives": counts[:, bins:],
            "weight": ops.max(ops.sum(counts, axis=-1)),
        }

    def score(self, totals: Statistics) -> Tensor:
        selection = self._select(self._channels(totals))
        return self._average(self._formula, self._scored_tables(totals, selection), selection)

    def _scored_tables(self, totals: Statistics, selection: Selection) -> Statistics:
        """The histograms of the scored classes, which a micro average adds up."""
        rows = constant(selection.channels, totals["weight"], "int32")
        tables = {name: ops.take(x, rows, axis=0) for name, x in totals.items() if len(x.shape)}
        weights = constant(selection.weights, totals["weight"])
        if self.average == "micro":
            tables = {
                name: ops.sum(table * weights[:, None], axis=0, keepdims=True)
                for name, table in tables.items()
            }
        return tables

    def _average(
        self, formula: Callable[[Statistics], Tensor], tables: Statistics, selection: Selection
    ) -> Tensor:
        negatives, positives = (ops.sum(tables[name], -1) for name in ("negatives", "positives"))
        defined = self._is_defined(negatives, positives)
        values = ops.where(defined, formula(tables), self.empty_score or 0.0)
        if self.empty_score is not None:
            defined = defined | (negatives + positives > 0)
        if self.average is None:
            return ops.where(defined, values, math.nan)
        support = positives if self.average == "weighted" else None
        return mean_over_classes(values, selection, support, defined)

    def _require_usable_state(self) -> None:
        if not self.variables or not self._exact_total("weight"):
            raise ValueError(f"{self._owner}: it has seen no data. Call update_state first.")
        if np.isnan(self._exact_total("weight")):
            raise ValueError(
                f"{self._owner}: its state is NaN, after bad input or a prediction that is not "
                "finite. kerasx.preflight finds the cause."
            )

    def _channels(self, totals: Statistics) -> int:
        return int(totals["positives"].shape[0])
