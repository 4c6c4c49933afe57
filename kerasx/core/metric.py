"""What all metrics share: exact additive state, merging, and the one-shot twins."""

import functools
from collections.abc import Callable, Hashable, Iterable
from typing import Any, Self, TypeAlias

import keras
import numpy as np
from numpy.typing import NDArray

from kerasx.classification.count_cache import measured_once
from kerasx.core.checks import Checks
from kerasx.core.convert import cast, to_numpy
from kerasx.core.exact_sum import add_pairs, add_values
from kerasx.core.options import Named, describe_twin
from kerasx.core.weights import read_mask
from kerasx.runtime import Tensor, execution, failures, ops
from kerasx.runtime.backend import in_keras_scope, in_stateless_scope

# Sums by name. Every metric has the scalar "weight", which is 0 until something has counted.
Statistics: TypeAlias = dict[str, Tensor]

_RECOMPILE = "Call compile() again before the next try"


class Metric(Named, keras.metrics.Metric):  # type: ignore[misc]
    """A metric whose subclass sums statistics over a batch, and scores their totals."""

    # Keras's callbacks read this in auto mode.
    _direction = "up"

    def __post_init__(self) -> None:
        super().__post_init__()
        keras.metrics.Metric.__init__(self, self.dtype, self.name)

    def _measure(self, y_true: Any, y_pred: Any, sample_weight: Any, checks: Checks) -> Statistics:
        raise NotImplementedError

    def _score(self, totals: Statistics) -> Tensor:
        raise NotImplementedError

    def _method(self) -> Hashable | None:
        """Equal for metrics whose `_measure` gives the same statistics. None shares with none."""
        return None

    def _label(self, score: Tensor, totals: Statistics | None) -> Any:
        """The result as Keras logs it. `totals` is None before the first update."""
        return score

    @execution.never_compile
    def update_state(self, y_true: Any, y_pred: Any, sample_weight: Any = None) -> None:
        """Adds a batch. Inside `fit()`, only `weighted_metrics=` get a `sample_weight`."""
        method = self._method()
        measure = functools.partial(self._marked_statistics, y_true, y_pred, sample_weight)
        try:
            if method is None:
                statistics = measure()
            else:
                others = y_true, sample_weight, read_mask(y_pred)
                statistics = measured_once(self, method, y_pred, others, measure)
        except (TypeError, ValueError) as error:
            if in_keras_scope(keras.SymbolicScope()):
                error.add_note(f"{_RECOMPILE}, since Keras builds metrics only once.")
            raise
        self._make_state([{name: tuple(sums.shape) for name, sums in statistics.items()}])
        for variable in self.variables:
            add_values(variable, statistics[variable.name])

    @execution.never_compile
    def result(self) -> Any:
        """The score of everything since the last reset; 0 before any data."""
        if not self.variables:
            return self._label(ops.zeros((), self._sum_dtype), None)
        totals = {
            name: cast(ops.sum(pair, 0), self._sum_dtype) for name, pair in self._pairs().items()
        }
        return self._label(self._guarded_score(totals), totals)

    def merge_state(self, others: "Metric | Iterable[Metric]") -> None:
        """Adds what metrics of the same class and options have seen. They stay as they are."""
        others = [others] if isinstance(others, keras.metrics.Metric) else list(others)
        for other in others:
            if type(other) is not type(self):
                raise TypeError(
                    f"{self._owner}: cannot merge a {type(other).__name__}. Pass metrics of the "
                    "same class."
                )
            ours, theirs = self.get_config(), other.get_config()
            for key in ours.keys() - {"name", "check_values"}:
                if ours[key] != theirs[key]:
                    raise ValueError(
                        f"{self._owner}: cannot merge {other.name!r}, which has "
                        f"{key}={theirs[key]!r} where this one has {ours[key]!r}."
                    )
        self._add([other._pairs() for other in others if other.variables])

    @failures.raised_at_end
    def _marked_statistics(self, y_true: Any, y_pred: Any, sample_weight: Any) -> Statistics:
        checks = Checks(self._owner, self.check_values)
        statistics = self._measure(y_true, y_pred, sample_weight, checks)
        statistics["weight"] = checks.mark(cast(statistics["weight"], self._sum_dtype))
        return statistics

    def _guarded_score(self, totals: Statistics) -> Tensor:
        """The score; 0 before any data, and NaN if the weight is negative or NaN."""
        weight = totals["weight"]
        return ops.where(weight > 0, self._score(totals), weight**0.5)

    @classmethod
    def _for_twin(cls, options: dict[str, Any]) -> Self:
        return cls(**options)

    def _score_once(self, y_true: Any, y_pred: Any, sample_weight: Any) -> Tensor:
        """What the twin returns. It needs no variable, so it works in compiled code."""
        statistics = self._marked_statistics(y_true, y_pred, sample_weight)
        return self._guarded_score({key: cast(x, self._sum_dtype) for key, x in statistics.items()})

    def _pairs(self) -> Statistics:
        return {variable.name: ops.convert_to_tensor(variable) for variable in self.variables}

    def _exact_total(self, name: str) -> NDArray[np.float64]:
        total: NDArray[np.float64] = to_numpy(self._pairs()[name]).sum(axis=0, dtype=np.float64)
        return total

    def _add(self, additions: list[Statistics]) -> None:
        """Adds pairs to the state, or nothing if any of them does not fit."""
        self._make_state(
            [{name: tuple(x.shape[1:]) for name, x in pairs.items()} for pairs in additions]
        )
        for variable in self.variables:
            for pairs in additions:
                variable.assign(add_pairs(ops.convert_to_tensor(variable), pairs[variable.name]))

    def _make_state(self, shapes: list[dict[str, tuple[int, ...]]]) -> None:
        """Makes the variables if need be, and raises unless sums of all these `shapes` fit them."""
        if self.variables:
            shapes.insert(0, {variable.name: variable.shape[1:] for variable in self.variables})
        for other in shapes[1:]:
            if other != shapes[0]:
                raise ValueError(
                    f"{self._owner}: the number of classes has changed (state of shapes "
                    f"{shapes[0]}, then {other}). Use one metric object per output."
                )
        if shapes and not self.variables:
            stateless = in_stateless_scope()
            if stateless and not in_keras_scope(keras.SymbolicScope()):
                raise ValueError(
                    f"{self._owner}: a stateless update needs state, which the first ordinary "
                    f"update makes. If fit() failed before: {_RECOMPILE.lower()}."
                )
            for name, shape in sorted(shapes[0].items()):
                self.add_variable((2, *shape), "zeros", self.dtype, name=name)


def metric_function(metric_class: type[Metric], name: str) -> Callable[..., Tensor]:
    """The one-shot twin of a metric class."""

    @execution.never_compile
    def twin(y_true: Any, y_pred: Any, sample_weight: Any = None, **options: Any) -> Tensor:
        return metric_class._for_twin(options)._score_once(y_true, y_pred, sample_weight)

    summary = f"`{metric_class.__name__}` of one batch. In `compile(metrics=)`, use the class."
    describe_twin(twin, metric_class, name, summary)
    twin.metric_class = metric_class  # type: ignore[attr-defined]
    keras.saving.register_keras_serializable("kerasx")(twin)
    return twin
