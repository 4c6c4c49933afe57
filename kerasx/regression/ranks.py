"""Correlations of ranks, which need the whole set."""

import math
from collections.abc import Sequence
from typing import Any

import keras
import numpy as np

from kerasx import extend
from kerasx.backend import ops
from kerasx.regression.channels import ChannelOptions, read_table
from kerasx.regression.rank_statistics import Array, dense_ranks, kendall, spearman

_register = keras.saving.register_keras_serializable("kerasx")


class _OfRanks(ChannelOptions, extend.RowsMetric):
    """For each channel, a row has the truth or NaN for a hole, the prediction, and remainders."""

    direction = "up"

    def _statistic(self, first: Array, second: Array, weights: Array) -> float:
        raise NotImplementedError

    def rows(
        self, y_true: Any, y_pred: Any, sample_weight: Any, checks: extend.Checks
    ) -> extend.Rows:
        truth, prediction, weights, rests = read_table(self, y_true, y_pred, sample_weight, checks)
        if weights.shape[-1] > 1:
            truth = ops.where(weights > 0, truth, math.nan)
            weights = ops.highest(weights)[:, None]
        column = ops.stack([truth, prediction, *(rests or [ops.zeros_like(prediction)] * 2)], -1)
        return extend.Rows((column,), weights[:, 0])

    def part_names(self, shape: tuple[int, ...]) -> Sequence[str]:
        return self._keys(shape[0])

    def score(self, rows: extend.Rows) -> Any:
        channels = np.moveaxis(rows.columns[0], 1, 0)
        scores = np.array([self._of_channel(x[:, :2] + x[:, 2:], rows.weights) for x in channels])
        if self.average is None:
            return scores
        return math.nan if np.isnan(scores).all() else np.nanmean(scores)

    def _of_channel(self, pairs: Array, weights: Array) -> float:
        is_known = ~np.isnan(pairs[:, 0])
        true, predicted = (dense_ranks(x[is_known]) for x in pairs.T)
        if not true.any():
            return math.nan
        return self._statistic(true, predicted, weights[is_known]) if predicted.any() else 0.0


@_register
class SpearmanCorrelation(_OfRanks):
    """Pearson's correlation of the ranks, in which tied values share their average rank.

    A weight of 2 counts as two such rows. A constant target has no score, and a constant prediction
    of any other scores 0. A training pass logs nothing, so monitor the `val_` key.

    Examples:
        >>> float(kerasx.spearman_correlation([1.0, 2.0, 3.0], [0.1, 900.0, 5.0]))
        0.5
    """

    def _statistic(self, first: Array, second: Array, weights: Array) -> float:
        return spearman(first, second, weights)


@_register
class KendallTau(_OfRanks):
    """Kendall's tau-b: the pairs in the right order less those in the wrong one, from -1 to 1.

    A weight of 2 counts as two such rows. A constant target has no score, and a constant prediction
    of any other scores 0. A training pass logs nothing, so monitor the `val_` key.

    Examples:
        >>> round(float(kerasx.kendall_tau([1.0, 2.0, 3.0], [0.1, 900.0, 5.0])), 4)
        0.3333

    References:
        Kendall, "The treatment of ties in ranking problems", 1945.
    """

    def _statistic(self, first: Array, second: Array, weights: Array) -> float:
        return kendall(first, second, weights)


spearman_correlation = extend.as_function(SpearmanCorrelation)
kendall_tau = extend.as_function(KendallTau)
