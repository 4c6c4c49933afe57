"""How well scores put positives before negatives, at any threshold."""

import dataclasses
import warnings
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kerasx.backend import Tensor, backend, ops
from kerasx.base import limits, parsers
from kerasx.base.arithmetic import constant
from kerasx.base.function_forms import as_function
from kerasx.base.metric import KEPT, Resampler, Snapshot, Statistics
from kerasx.base.options import option, register
from kerasx.base.row_store import Rows, RowStore, as_snapshot, max_rows_option, split_rows
from kerasx.base.tensors import cast, dtype_of, keep, merge_axes, rounded_away, to_numpy
from kerasx.base.whole_set import is_inside_step
from kerasx.checks import Checks
from kerasx.classification.curves import (
    PrecisionRecallCurve,
    RocCurve,
    Sweep,
    as_probability,
    best_probabilities,
)
from kerasx.classification.exact_ranks import Array, Ranking, exact_area, exact_precision
from kerasx.classwise.averaging import Selection, select_classes
from kerasx.classwise.binned_metric import BinnedMetric
from kerasx.classwise.histograms import (
    area_under_roc,
    exact_histograms,
    hidden_area,
    hidden_precision,
    log_odds,
    logit_bins,
    logit_edges,
    mean_precision,
    range_bins,
)
from kerasx.classwise.scores import beta_parser
from kerasx.inputs.batch import Labels, clean_batch, dense_truth
from kerasx.inputs.labels import read_batch
from kerasx.structures.nested import is_tensor

# An evaluation that is too large for its rows warns if the bins could hide more than this.
_TOLERANCE = 1e-3
# A share of a bin's width that is above the rounding error of a score.
_BELOW_EDGE = 1e-3


class RankingMetric(BinnedMetric):
    """It bins the scores, by default by their logits. An evaluation keeps them too, if they fit."""

    num_bins: int = option(
        8192,
        doc="In training, between clients and beyond `max_rows`, scores in one bin count as tied. "
        "The histogram takes 16 bytes per bin and class, so lower it for very many classes.",
        parser=parsers.integer(2, limits.BINS),
    )
    score_range: Any = option(
        None,
        doc="`(low, high)`: spread the bins evenly over these values of `y_pred`, which may then "
        "hold any scores. For logits of a softmax, they are each class's log-odds. By default the "
        "bins cover all logits, and are finest near 0.",
        parser=parsers.optional(parsers.interval),
    )
    empty_score: float | None = option(
        None, doc="The score of a class that has none by the formula. By default it is left out."
    )

    max_rows: int | None = max_rows_option(
        doc="How many positions an evaluation can keep for an exact score. By default as many as "
        "fit into 128 MB, and at most 2,097,152."
    )

    direction = "up"
    _not_for_function = ("num_bins", "max_rows")

    def __post_init__(self) -> None:
        super().__post_init__()
        self._store = RowStore(self._owner, self.max_rows, self.add_variable, grows=False)

    def _exact(self, negatives: Array, positives: Array) -> Array:
        """`_formula` in NumPy, of (bins, resamples)."""
        raise NotImplementedError

    def _takes_any_scores(self, yes_no: bool) -> bool:
        return yes_no or (self.score_range is not None and not self.from_logits)

    def _hidden(self, negatives: Tensor, positives: Tensor) -> Tensor:
        """For each row, how far the order within the bins could move the score."""
        raise NotImplementedError

    def _unrounded(self, y_pred: Any) -> NDArray[Any] | None:
        """`y_pred` as an array, if it is ranked as it is and may be more exact than float32."""
        if self.regions and not self.multilabel:
            return None
        if is_tensor(y_pred):
            is_plain = not (backend.is_traced(y_pred) or isinstance(y_pred, backend.ragged_types))
            if (
                not (is_plain and dtype_of(y_pred) == "float64")
                or backend.mask_of(y_pred) is not None
            ):
                return None
        array: NDArray[Any] = to_numpy(y_pred)
        return None if array.dtype == np.float32 else array

    def _read_scores(self, y_true: Any, y_pred: Any, sample_weight: Any, checks: Checks) -> Labels:
        batch = read_batch(self, y_true, y_pred, sample_weight, checks)
        if self.score_range is None:
            return self._read(batch, checks)
        # Read as logits, the scores may lie anywhere.
        labels = self._read(batch._replace(from_logits=True), checks)
        return dataclasses.replace(labels, from_logits=self.from_logits)

    def measure(self, y_true: Any, y_pred: Any, sample_weight: Any, checks: Checks) -> Statistics:
        labels = self._read_scores(y_true, y_pred, sample_weight, checks)
        if self.score_range is not None:
            low, high = self.score_range
            ids = range_bins(_ranked_scores(labels), low, high, self.num_bins)
        else:
            complement = None
            if not self.from_logits and (exact := self._unrounded(y_pred)) is not None:
                # Rounding to float32 ties probabilities near 1, but not their distances from it.
                rest = 1 - exact.astype("float64")
                complement = self._read_scores(y_true, rest, sample_weight, checks).prediction
            ids = logit_bins(log_odds(labels, complement), self.num_bins)
        rows = self._rows(labels, y_true, y_pred, sample_weight, checks)
        counts = self._count(labels, ids, self.num_bins, sample_weight is not None)
        # By this number, `result` knows whether the rows are those of all the data.
        return {**counts, "rows": ops.sum(cast(rows.weights, "int32")), KEPT: rows}

    def _rows(
        self, labels: Labels, y_true: Any, y_pred: Any, sample_weight: Any, checks: Checks
    ) -> Rows:
        """Each position's scores, and their weights, which are below 0 for a negative."""
        scores, signs = _ranked_scores(labels), 2 * cast(dense_truth(labels), self._sum_dtype) - 1
        signed = (signs if labels.weights is None else signs * labels.weights)[0]
        exact = self._unrounded(y_pred) if scores is labels.prediction else None
        if exact is not None and not is_inside_step() and (rest := rounded_away(exact)) is not None:
            batch = read_batch(self, y_true, rest, sample_weight, Checks(self._owner, False))
            rest = clean_batch(batch)[0].pooled().prediction
            scores = to_numpy(scores).astype("float64") + to_numpy(rest)
        return Rows((scores[0], signed), cast(ops.any(signed != 0, -1), self._sum_dtype))

    def _keep(self, kept: Rows, is_symbolic: bool) -> None:
        if not self._store.is_out_of_reach(is_symbolic):
            self._store.add(kept, is_symbolic)

    def reset_state(self) -> None:
        self._store.reset_with(self.variables)

    def _snapshot(self) -> Snapshot:
        rows = self._all_rows()
        return super()._snapshot() | ({} if rows is None else as_snapshot(rows))

    def _absorb(self, snapshots: list[Snapshot]) -> None:
        parts = list(map(split_rows, snapshots))
        super()._absorb([sums for sums, _ in parts])
        for _, arrays in parts:
            if arrays:
                self._store.absorb(arrays)

    def _all_rows(self) -> Rows | None:
        """None unless the rows of all the data were kept."""
        if not self._store.shapes:
            return None
        rows, _ = self._store.rows()
        return rows if 0 < len(rows.weights) == self._exact_total("rows") else None

    def _score_state(self, totals: Statistics) -> Tensor:
        if is_inside_step():
            return super()._score_state(totals)
        if (rows := self._all_rows()) is None or not self._exact_total("weight") > 0:
            self._warn_of_coarse_bins()
            return super()._score_state(totals)
        owners = np.zeros(len(rows.weights), int)
        return self._exact_scores(self._rankings(rows, owners, 1), np.ones((1, 1)))[0][0]

    def _warn_of_coarse_bins(self) -> None:
        needed = self._store.rows()[1] if self._store.shapes else 0
        if needed and self.check_values and self._hidden_score() > _TOLERANCE:
            warnings.warn(
                f"{self._owner}: the data exceeds max_rows, and so many scores share a bin that "
                f"the result may be off by more than {_TOLERANCE}, unless they are really equal. "
                f"Pass max_rows={needed}, or score_range=(low, high) around the scores.",
                stacklevel=2,
            )

    def _rankings(self, rows: Rows, owners: Array, count: int) -> tuple[list[Ranking], Selection]:
        """Those of the scored classes, or the one of a micro average."""
        selection = self._select(rows.columns[0].shape[-1])
        scores, signed = (x[:, list(selection.channels)].T for x in rows.columns)
        if self.average == "micro":
            signed = signed * np.array(selection.weights)[:, None]
            owners, scores, signed = (
                np.tile(owners, len(scores)),
                scores.reshape(1, -1),
                signed.reshape(1, -1),
            )
        pairs = zip(scores, signed, strict=True)
        return [Ranking.of(*pair, owners, count).coarse() for pair in pairs], selection

    def _exact_scores(
        self, found: tuple[list[Ranking], Selection], counts: Array
    ) -> tuple[Tensor, Tensor]:
        """For each row of `counts`: the result, and whether any class has a score."""
        rankings, selection = found
        by_sample = np.ascontiguousarray(counts.T, "float64")
        histograms = (ranking.histograms(by_sample) for ranking in rankings)
        table = np.array([(self._exact(*x), x[0].sum(0), x[1].sum(0)) for x in histograms])
        values, negatives, positives = (
            ops.convert_to_tensor(np.ascontiguousarray(x, self._sum_dtype))
            for x in table.transpose(1, 2, 0)
        )
        totals = {"negatives": negatives[..., None], "positives": positives[..., None]}
        is_defined = ops.any(self._is_defined(negatives, positives), -1)
        return self._average(lambda _: values, totals, selection), is_defined

    def _resampler(self, y_true: Any, y_pred: Any) -> Resampler:
        rows = self._checked_statistics(y_true, y_pred, None, has_state=False)[0][KEPT]
        rows = Rows(tuple(to_numpy(x).astype("float64") for x in rows.columns), rows.weights)
        count, size = len(y_pred), len(rows.columns[0])
        found = self._rankings(rows, np.arange(size) // (size // count), count)

        def scores(counts: Array) -> Array:
            values, is_defined = map(to_numpy, self._exact_scores(found, counts))
            is_known = is_defined | (self.empty_score is not None or not self.average)
            return np.where(is_known, values.T, np.nan).T

        return scores

    def roc_curve(self) -> dict[str, RocCurve]:
        """By class name or id: `false_positive_rate`, `true_positive_rate` and `thresholds`."""
        return {name: sweep.roc() for name, sweep in self._sweeps().items()}

    def precision_recall_curve(self) -> dict[str, PrecisionRecallCurve]:
        """By class name or id: the arrays `precision`, `recall` and `thresholds`."""
        return {name: sweep.precision_recall() for name, sweep in self._sweeps().items()}

    def best_threshold(self, beta: float = 1.0) -> float | NDArray[np.float64]:
        """Like `kerasx.best_threshold`, for every channel. From bins, it is right to within one.

        Args:
            beta: How many times as much recall matters as precision.
        """
        beta = parsers.parse(self._owner, "beta", beta, beta_parser)
        best = np.array([sweep.best_threshold(beta) for sweep in self._channel_sweeps()])
        if self.score_range is None and (rows := self._all_rows()) is not None:
            scores, signed = rows.columns
            batch = scores, signed > 0, abs(signed)
            best = best_probabilities(*batch, self.from_logits, beta, Checks(self._owner))
        return float(best[0]) if self._is_binary(len(best)) else best

    def _sweeps(self) -> dict[str, Sweep]:
        sweeps = self._channel_sweeps()
        rows = zip(self._scored_names(len(sweeps)), self._select(len(sweeps)).channels, strict=True)
        return {str(name): sweeps[row] for name, row in rows}

    def _channel_sweeps(self) -> list[Sweep]:
        """The thresholds are probabilities, unless a `score_range` says that the scores are not."""
        self._require_usable_state()
        negatives, positives = self._exact_total("negatives"), self._exact_total("positives")
        if self.score_range is None:
            edges = logit_edges(self.num_bins)
        else:
            edges = np.linspace(self.score_range[0], self.score_range[1], self.num_bins + 1)
            edges[[0, -1]] = -np.inf, np.inf
        # A score on an edge is in the bin above it, and so must lie above the threshold.
        edges[1:-1] -= _BELOW_EDGE * np.minimum(np.diff(edges)[:-1], 1)
        if self.score_range is None or self.from_logits:
            edges = as_probability(edges)
        elif 0 <= self.score_range[0] < self.score_range[1] <= 1:
            edges = edges.clip(0, 1)
        return [Sweep.of(*rows, edges) for rows in zip(negatives, positives, strict=True)]

    def _hidden_score(self) -> float:
        totals = self._rounded_totals()
        tables = self._scored_tables(totals, self._select(self._channels(totals)))
        hidden = to_numpy(self._hidden(**tables))
        return float(
            hidden.max() if self.average is None else hidden.sum() / max((hidden > 0).sum(), 1)
        )

    def _score_batch(self, y_true: Any, y_pred: Any, sample_weight: Any) -> Tensor:
        with Checks(self._owner, self.check_values) as checks:
            labels = self._read_scores(y_true, y_pred, sample_weight, checks)
            scores, selection = _ranked_scores(labels), self._select(labels.classes)
            if scores is labels.prediction and (exact := self._unrounded(y_pred)) is not None:
                # Rounding to float32 may tie scores, but not their ranks.
                scores = self._read_scores(y_true, _ranks(exact), sample_weight, checks).prediction
            truth = dense_truth(labels)
            weights = (
                ops.ones_like(scores)
                if labels.weights is None
                else ops.ones_like(scores) * labels.weights
            )
            scores, truth, weights = (
                ops.transpose(select_classes(cast(x[0], self._sum_dtype), selection))
                for x in (scores, truth, weights)
            )
            if self.average == "micro":
                weights = weights * constant(selection.weights, weights)[:, None]
                scores, truth, weights = (
                    merge_axes(x, 0, 2)[None] for x in (scores, truth, weights)
                )
            # One more entry, of weight 0, keeps an empty batch from being a special case.
            rows = (
                ops.pad(x, [[0, 0], [0, 1]])
                for x in (scores, weights * (1 - truth), weights * truth)
            )
            tables = dict(zip(("negatives", "positives"), exact_histograms(*rows), strict=True))
            score = self._average(self._formula, tables, selection)
            result = checks.enforce(keep(score, ops.any(weights > 0)))
        return checks.mark(result)


def _ranked_scores(labels: Labels) -> Tensor:
    """A softmax changes the order of a class's logits. A sigmoid keeps it."""
    if not labels.from_logits or labels.yes_no:
        return labels.prediction
    if backend.is_fused() or not backend.on_cpu(labels.prediction):
        return log_odds(labels)
    # On a CPU, TensorFlow's `exp` rounds by an entry's place in memory, which would break ties.
    wide = cast(labels.prediction, backend.sum_dtype("float64"))
    return cast(log_odds(dataclasses.replace(labels, prediction=wide)), dtype_of(labels.prediction))


def _ranks(scores: Any) -> Any:
    """Numbers from 0 to 1 in the same order, which float32 keeps apart up to 2**24 of them."""
    distinct, ranks = np.unique(np.asarray(scores, "float64"), return_inverse=True)
    return ranks.reshape(np.shape(scores)) / 2 ** len(distinct).bit_length()


@register
class AUROC(RankingMetric):
    """The area under the ROC curve: the chance that a positive scores above a negative.

    Mutually exclusive classes are scored one against the rest. A class without positives, or
    without negatives, has no area and is left out of the average; if none is left, it is 0.

    Where the scores are not kept, they are counted in a histogram. By default its bins are 0.004
    logits wide at a logit of 0, 0.014 at 14 and 0.09 at -60. The curves have a point per bin.

    Examples:
        >>> float(kerasx.auroc([0, 0, 1, 1], [0.9991, 0.9996, 0.9995, 0.9999]))
        0.75
    """

    def _formula(self, tables: Statistics) -> Tensor:
        return area_under_roc(tables["negatives"], tables["positives"])

    def _exact(self, negatives: Array, positives: Array) -> Array:
        return exact_area(negatives, positives)

    def _is_defined(self, negatives: Tensor, positives: Tensor) -> Tensor:
        return (negatives > 0) & (positives > 0)

    def _hidden(self, negatives: Tensor, positives: Tensor) -> Tensor:
        return hidden_area(negatives, positives)


@register
class AveragePrecision(RankingMetric):
    """The mean, over the positives, of the precision at their score. Nothing is interpolated.

    Mutually exclusive classes are scored one against the rest. A class without positives is left
    out of the average; if none is left, it is 0.

    Examples:
        >>> round(float(kerasx.average_precision([0, 0, 1, 1], [0.1, 0.4, 0.35, 0.8])), 4)
        0.8333
    """

    def _formula(self, tables: Statistics) -> Tensor:
        return mean_precision(tables["negatives"], tables["positives"])

    def _exact(self, negatives: Array, positives: Array) -> Array:
        return exact_precision(negatives, positives)

    def _is_defined(self, negatives: Tensor, positives: Tensor) -> Tensor:
        return positives > 0

    def _hidden(self, negatives: Tensor, positives: Tensor) -> Tensor:
        return hidden_precision(negatives, positives)


auroc = as_function(AUROC)
average_precision = as_function(AveragePrecision)
