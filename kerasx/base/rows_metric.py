"""The base of metrics that need all the data at once, such as a rank statistic."""

import math
from typing import Any, ClassVar

import numpy as np

from kerasx.backend import Tensor, ops, private
from kerasx.base.metric import KEPT, Resampler, Snapshot, Statistics
from kerasx.base.row_store import (
    Rows,
    RowStore,
    as_snapshot,
    counted_rows,
    max_rows_option,
    split_rows,
)
from kerasx.base.tensors import cast, to_numpy
from kerasx.base.whole_set import WholeSetMetric, owners_of
from kerasx.checks import Checks, InvalidValuesError


class RowsMetric(WholeSetMetric):
    """The base of metrics that keep rows of the data. A subclass defines `rows` and `score`.

    A step only appends its rows. They are scored on the host, in float64, when Python asks outside
    of a step. A training pass keeps none and logs nothing, so monitor the `val_` key.

    Examples:
        >>> class MedianError(kerasx.extend.ValueOptions, kerasx.extend.RowsMetric):
        ...     def rows(self, y_true, y_pred, sample_weight, checks):
        ...         values = kerasx.extend.read_values(self, y_true, y_pred, sample_weight, checks)
        ...         errors = abs(values.truth - values.prediction)
        ...         return kerasx.extend.Rows((errors,), values.sample_weights)
        ...
        ...     def score(self, rows):
        ...         return np.median(rows.columns[0])
        >>> float(MedianError()([1.0, 2.0, 9.0], [0.0, 0.0, 0.0]))
        2.0
    """

    max_rows: int | None = max_rows_option()

    _not_for_function: ClassVar[tuple[str, ...]] = ("max_rows",)

    def __post_init__(self) -> None:
        super().__post_init__()
        self._store = RowStore(self._owner, self.max_rows, self.add_variable)

    def rows(self, y_true: Any, y_pred: Any, sample_weight: Any, checks: Checks) -> Rows:
        """Returns the `Rows` of one batch, as tensors. A model keeps them in float32.

        Args:
            y_true: As the caller passed it: a tensor, an array or a list.
            y_pred: Likewise.
            sample_weight: Likewise, or None.
            checks: The checks of this call.
        """
        raise NotImplementedError(f"{self._owner} must define rows().")

    def score(self, rows: Rows) -> Any:
        """Returns the result: a number, or one for each of the `part_names`.

        Args:
            rows: All those of a weight above 0, in the order in which they came, as NumPy arrays
                of float64. There is at least one.
        """
        raise NotImplementedError(f"{self._owner} must define score().")

    def measure(self, y_true: Any, y_pred: Any, sample_weight: Any, checks: Checks) -> Statistics:
        rows = self.rows(y_true, y_pred, sample_weight, checks)
        if not isinstance(rows, Rows) or not isinstance(rows.columns, tuple | list):
            raise checks.error(
                "rows() must return Rows, with a tuple of columns and their weights."
            )
        return {"weight": ops.sum(cast(rows.weights, self._sum_dtype)), KEPT: rows}

    def _keep(self, kept: Rows, is_symbolic: bool) -> None:
        self._store.add(kept, is_symbolic)

    def reset_state(self) -> None:
        self._store.reset_with(self.variables)

    def _state_shape(self) -> tuple[int, ...]:
        return self._store.shapes[-2]

    def _as_logged(self, score: Tensor, totals: Statistics | None) -> Any:
        # A callback would take NaN for a score that never improves, and restore the first epoch.
        is_training = private.running_step() == "train" or private.running_model()[1] == "fit"
        return {} if is_training else super()._as_logged(score, totals)

    def _score_state(self, totals: Statistics) -> Tensor:
        def score() -> Any:
            if len((rows := self._all_rows()).weights):
                return self.score(rows)
            return np.full(self._score_shape(self._state_shape()), math.nan)  # after training

        return self._from_host(score, totals["weight"])

    def _all_rows(self) -> Rows:
        rows, needed = self._store.rows()
        if needed:
            raise InvalidValuesError(
                f"{self._owner}: the evaluation has {needed} rows, but there is room for "
                f"{self._store.capacity}. Pass max_rows={needed}, or call the metric on the output "
                "of predict()."
            )
        return rows

    def _score_batch(self, y_true: Any, y_pred: Any, sample_weight: Any) -> Tensor:
        statistics, _ = self._checked_statistics(y_true, y_pred, sample_weight, has_state=False)
        columns, weights = statistics[KEPT]

        def score(*arrays: Any) -> Any:
            return self.score(counted_rows(*arrays))

        shape = tuple(columns[-1].shape[1:])
        return self._through_host(score, shape, statistics["weight"], *columns, weights)

    def _resampler(self, y_true: Any, y_pred: Any) -> Resampler:
        """Rows are repeated, since a score need not heed their weights."""
        columns, weights = self._checked_statistics(y_true, y_pred, None, has_state=False)[0][KEPT]
        owners = owners_of(len(weights), len(y_pred), self._owner)
        (*columns, owners), weights = counted_rows(*map(to_numpy, (*columns, owners, weights)))
        nothing = np.full(self._score_shape(columns[-1].shape[1:]), math.nan)

        def score(counts: Any) -> Any:
            drawn = np.repeat(np.arange(len(owners)), counts[owners.astype(int)].astype(int))
            rows = Rows(tuple(x[drawn] for x in columns), weights[drawn])
            return self.score(rows) if len(drawn) else nothing

        return lambda counts: np.array([score(row) for row in counts], "float64")

    def _snapshot(self) -> Snapshot:
        return super()._snapshot() | (as_snapshot(self._all_rows()) if self._totals else {})

    def _absorb(self, snapshots: list[Snapshot]) -> None:
        parts = list(map(split_rows, snapshots))
        for _, arrays in parts:
            self._store.require_shapes([x.shape[1:] for x in arrays])
        super()._absorb([sums for sums, _ in parts])
        for _, arrays in parts:
            self._store.absorb(arrays)
