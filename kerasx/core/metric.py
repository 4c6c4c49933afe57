"""The base class of metrics, whose state is a set of exact sums that can be merged."""

import functools
from collections.abc import Iterable
from typing import Any, ClassVar, Self, TypeAlias

import keras
import numpy as np
from numpy.typing import NDArray

from kerasx.core import log_keys, parsers
from kerasx.core.checks import Checks
from kerasx.core.convert import cast, to_numpy
from kerasx.core.exact_sum import add_pairs, add_values
from kerasx.core.failure_record import FailureRecord, totals_in
from kerasx.core.options import CommonOptions, option
from kerasx.runtime import Tensor, deferred, execution, failures, ops
from kerasx.runtime.backend import in_keras_scope, in_stateless_scope

# Sums by name. Every metric has the scalar "weight", which is 0 until something has counted.
Statistics: TypeAlias = dict[str, Tensor]

_RECOMPILE = "Call compile() again before the next try"


ignore_empty_option = functools.partial(
    option,
    False,
    doc="Leave out whatever has no truth, whether or not something is predicted there: a sample's "
    "absent class, or a sample without any object.",
    parser=parsers.flag,
)


def _is_building_step() -> bool:
    return execution.is_tracing() or in_keras_scope(keras.SymbolicScope())


class Metric(CommonOptions, keras.metrics.Metric):  # type: ignore[misc]
    """The base of any streaming metric. A subclass defines `measure` and `score`.

    It brings options, saving, checks, exact state and `merge_state`. Set `direction` to `"up"` or
    `"down"` in the subclass, so that Keras's callbacks know which way the score improves.

    Examples:
        >>> class MeanConfidence(kerasx.extend.LabelOptions, kerasx.extend.Metric):
        ...     def measure(self, y_true, y_pred, sample_weight, checks):
        ...         labels = kerasx.extend.read_labels(self, y_true, y_pred, sample_weight, checks)
        ...         top = keras.ops.max(labels.probabilities, axis=-1, keepdims=True)
        ...         weights = labels.total_weights
        ...         return {"top": keras.ops.sum(top * weights), "weight": keras.ops.sum(weights)}
        ...
        ...     def score(self, totals):
        ...         return totals["top"] / totals["weight"]
        >>> float(MeanConfidence()([0, 1], [[1.0, 0.0], [0.5, 0.5]]))
        0.75
    """

    direction: ClassVar[str | None] = None

    _result_doc: ClassVar[str] = """
    Returns:
        A scalar tensor.
    """

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if vars(cls).get("direction") is not None:
            # Keras's callbacks read this in auto mode, and ask for a mode if it is missing.
            ways = parsers.one_of("up", "down")
            cls._direction = parsers.parse(cls.__name__, "direction", cls.direction, ways)

    def __post_init__(self) -> None:
        super().__post_init__()
        keras.metrics.Metric.__init__(self, self.dtype, self.name)
        self._record: FailureRecord | None = None
        # Whether a model's steps update this metric, and a number for the output that they pass.
        self._is_in_model, self._output = False, 0

    def measure(self, y_true: Any, y_pred: Any, sample_weight: Any, checks: Checks) -> Statistics:
        """Returns a dict of sums over one batch, which are added to the totals of the same names.

        Each sum keeps its shape from batch to batch. One must be the scalar `"weight"`, which is
        above 0 once anything has counted.

        Args:
            y_true: As the caller passed it: a tensor, an array or a list.
            y_pred: Likewise.
            sample_weight: Likewise, or None.
            checks: The checks of this call.
        """
        raise NotImplementedError(f"{self._owner} must define measure().")

    def score(self, totals: Statistics) -> Tensor:
        """Returns the result. While the total `"weight"` is 0, the metric reports 0 instead.

        Args:
            totals: The sums from `measure`, added up over all batches.
        """
        raise NotImplementedError(f"{self._owner} must define score().")

    def _as_logged(self, score: Tensor, totals: Statistics | None) -> Any:
        """The result as Keras logs it. `totals` is None before the first update."""
        return score

    @execution.never_compile
    def update_state(self, y_true: Any, y_pred: Any, sample_weight: Any = None) -> None:
        """Adds a batch. Inside `fit()`, only `weighted_metrics=` get a `sample_weight`."""
        if _is_building_step():
            self._is_in_model, self._output = True, id(y_pred)
            log_keys.start_step()
        try:
            statistics = self._statistics_to_add(y_true, y_pred, sample_weight)
        except (TypeError, ValueError) as error:
            if in_keras_scope(keras.SymbolicScope()):
                error.add_note(f"{_RECOMPILE}, since Keras builds metrics only once.")
            raise
        self._make_state([{name: tuple(sums.shape) for name, sums in statistics.items()}])
        if in_keras_scope(keras.SymbolicScope()):
            # torch would keep sums from its meta device, and fail on them if Keras tries again.
            return
        for variable in totals_in(self):
            add_values(variable, statistics[variable.name])
        if self._record is not None:
            self._record.collect()

    def reset_state(self) -> None:
        super().reset_state()
        deferred.forget_known()

    @execution.never_compile
    def result(self) -> Any:
        """The score of everything since the last reset; 0 before any data.

        It raises if a check has failed since then in a compiled step, where it could not raise.
        """
        if self._record is not None:
            self._record.collect_or_raise()
        if not self.variables:
            return self._as_logged(ops.zeros((), self._sum_dtype), None)
        totals = {
            name: cast(ops.sum(pair, 0), self._sum_dtype)
            for name, pair in self._state_pairs().items()
        }
        result = self._as_logged(self._score_or_zero(totals), totals)
        if self._is_in_model and _is_building_step():
            log_keys.note_result(self, self._output, result)
        return result

    def merge_state(self, others: "Metric | Iterable[Metric]") -> None:
        """Adds what other metrics have seen to this one's state. They stay as they are.

        Args:
            others: One metric or several, of the same class and options.
        """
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
        self._add([other._state_pairs() for other in others if other.variables])

    def _statistics_to_add(self, y_true: Any, y_pred: Any, sample_weight: Any) -> Statistics:
        """What `update_state` adds to the state. Count metrics take it from a cache if they can."""
        return self._checked_statistics(y_true, y_pred, sample_weight)

    @failures.raised_at_end
    def _checked_statistics(self, y_true: Any, y_pred: Any, sample_weight: Any) -> Statistics:
        checks = Checks(self._owner, self.check_values)
        statistics = self.measure(y_true, y_pred, sample_weight, checks)
        are_tensors = isinstance(statistics, dict) and all(map(ops.is_tensor, statistics.values()))
        if not are_tensors or "weight" not in statistics or len(statistics["weight"].shape):
            raise checks.error(
                'measure() must return a dict of tensors, with the scalar sum "weight".'
            )
        weight = cast(statistics["weight"], self._sum_dtype)
        statistics["weight"] = checks.mark(checks.enforce(weight))
        return statistics

    def _score_or_zero(self, totals: Statistics) -> Tensor:
        """The score, but 0 before any data, and NaN if the total weight is negative or NaN."""
        weight = totals["weight"]
        return ops.where(weight > 0, self.score(totals), weight**0.5)

    @classmethod
    def _for_function(cls, options: dict[str, Any]) -> Self:
        return cls(**options)

    def _score_batch(self, y_true: Any, y_pred: Any, sample_weight: Any) -> Tensor:
        """The result of the function form. It needs no variable, so it works in compiled code."""
        statistics = self._checked_statistics(y_true, y_pred, sample_weight)
        return self._score_or_zero({key: cast(x, self._sum_dtype) for key, x in statistics.items()})

    def _state_pairs(self) -> Statistics:
        """Each total as the pair of floats in which `exact_sum` keeps it."""
        return {variable.name: ops.convert_to_tensor(variable) for variable in totals_in(self)}

    def _exact_total(self, name: str) -> NDArray[np.float64]:
        total: NDArray[np.float64] = to_numpy(self._state_pairs()[name]).sum(
            axis=0, dtype=np.float64
        )
        return total

    def _add(self, additions: list[Statistics]) -> None:
        """Adds other states, as `exact_sum` pairs, or nothing if one of them does not fit."""
        self._make_state(
            [{name: tuple(x.shape[1:]) for name, x in pairs.items()} for pairs in additions]
        )
        for variable in totals_in(self):
            for pairs in additions:
                variable.assign(add_pairs(ops.convert_to_tensor(variable), pairs[variable.name]))

    def _make_state(self, shapes: list[dict[str, tuple[int, ...]]]) -> None:
        """Makes the variables on first use, and raises unless sums of these `shapes` fit them."""
        if self.variables:
            shapes.insert(0, {variable.name: variable.shape[1:] for variable in totals_in(self)})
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
            if failures.may_be_deferred():
                self._record = FailureRecord(self)
