"""The base of metrics that match true and predicted items one to one, on the host."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kerasx.backend import Tensor, ops
from kerasx.base import parsers
from kerasx.base.arithmetic import ratio
from kerasx.base.metric import Metric, Statistics, ignore_empty_option, on_host
from kerasx.base.options import option
from kerasx.base.tensors import keep
from kerasx.checks import Checks
from kerasx.inputs.weights import Weighting, has_valid_position

# Takes one sample's truth, prediction and position weights (or None), and returns its counts,
# followed by that of the true items alone.
Counter = Callable[[NDArray[Any], NDArray[Any], NDArray[Any] | None], Any]


class MatchingMetric(Metric):
    """A score of a few counts per sample: the matched items, all items, and any further ones.

    True and predicted items both count, so a match is two items, and F1 is the first two's ratio.
    """

    per_sample: bool = option(
        False,
        doc="True scores each sample alone and averages the scores. False pools all matches.",
        parser=parsers.flag,
    )

    ignore_empty: bool = ignore_empty_option()

    direction = "up"

    @property
    def _count_width(self) -> int:
        return 2

    def _count(
        self, y_true: Any, y_pred: Any, sample_weight: Any, checks: Checks
    ) -> tuple[Tensor, Tensor]:
        """Each sample's counts, and its weight: 0 if none of it counts."""
        raise NotImplementedError

    def _formula(self, counts: Tensor) -> Tensor:
        return ratio(counts[..., 0], counts[..., 1], 1.0)

    def _count_samples(
        self,
        counter: Counter,
        truth: Tensor,
        prediction: Tensor,
        weighting: Weighting,
        checks: Checks,
    ) -> tuple[Tensor, Tensor]:
        """Runs `counter` on each sample, on the host. The result is as for `_count`."""

        def count(truth: Any, prediction: Any, weights: Any = None) -> NDArray[np.float64]:
            counts = np.zeros((len(truth), self._count_width + 1))
            for at in range(len(truth)):
                counts[at] = counter(
                    truth[at], prediction[at], None if weights is None else weights[at, ..., 0]
                )
            return counts

        by_position = [] if weighting.by_position is None else [weighting.by_position]
        shape = (ops.shape(prediction)[0], self._count_width + 1)
        counts = on_host(checks, count, shape, self._sum_dtype, truth, prediction, *by_position)
        weights = has_valid_position(weighting.active, counts[:, 0])
        if self.ignore_empty:
            weights = keep(weights, counts[:, -1] > 0)
        weights = weights if weighting.by_sample is None else weights * weighting.by_sample
        return counts[:, :-1], weights

    def measure(self, y_true: Any, y_pred: Any, sample_weight: Any, checks: Checks) -> Statistics:
        values, weights = self._count(y_true, y_pred, sample_weight, checks)
        values = self._formula(values) if self.per_sample else values
        weights = weights[:, None] if len(values.shape) > 1 else weights
        sums = ops.sum(keep(values, weights > 0) * weights, axis=0)
        return {"sums": sums, "weight": ops.sum(weights)}

    def score(self, totals: Statistics) -> Tensor:
        sums = totals["sums"]
        return ratio(sums, totals["weight"]) if self.per_sample else self._formula(sums)
