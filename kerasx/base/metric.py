"""The base class of metrics. Its state is a set of exact sums, to which subclasses add kinds."""

import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from types import MappingProxyType
from typing import Any, ClassVar, Self, TypeAlias

import keras
import numpy as np
from numpy.typing import NDArray

from kerasx.backend import Tensor, backend, ops, private
from kerasx.base import log_keys, parsers
from kerasx.base.exact_sum import add_pairs, add_values, as_pair
from kerasx.base.options import CommonOptions, option
from kerasx.base.tensors import cast, to_numpy
from kerasx.checks import Checks, InvalidValuesError, compiled
from kerasx.checks.call import raise_waiting_failures

# Sums by name. Every metric has the scalar "weight", which is 0 until something has counted.
Statistics: TypeAlias = dict[str, Tensor]
# A metric's state on the host, in float64. Two add up, but for their rows, which are joined.
Snapshot: TypeAlias = dict[str, NDArray[Any]]
# Takes how often each sample was drawn, (resamples, samples), and gives each resample's score.
Resampler: TypeAlias = Callable[[NDArray[Any]], NDArray[Any]]
# A batch's sums, and the failure of its checks if they could not raise.
Measured: TypeAlias = tuple[Statistics, Tensor | None]

# Unlike a dict, such a mapping is neither tracked nor saved by Keras.
_NO_TOTALS: Mapping[str, keras.Variable] = MappingProxyType({})
_SIGNS = "kerasx_signs"
# In what `measure` returns, this key holds whatever a batch adds to another kind of state.
KEPT = "kerasx_kept"
_RECOMPILE = "Call compile() again before the next try"


ignore_empty_option = functools.partial(
    option,
    False,
    doc="Leave out whatever has no truth, whether or not something is predicted there: a sample's "
    "absent class, or a sample without any object.",
    parser=parsers.flag,
)


def totals_in(metric: keras.metrics.Metric) -> list[keras.Variable]:
    """All of any metric's variables but the record of its first failure."""
    return [variable for variable in metric.variables if variable.name != compiled.RECORD_NAME]


def on_host(
    checks: Checks, function: Callable[..., Any], shape: Sequence[Any], dtype: str, *inputs: Tensor
) -> Tensor:
    """Like `backend.on_host`, but raises a clear error where the host cannot be reached."""
    if not backend.reaches_host():
        raise checks.error(
            "it runs NumPy code on the host, which a step that TensorFlow compiles with XLA cannot "
            "call. Pass jit_compile=False to compile() or tf.function (with a GPU, Keras's default "
            "is XLA), or call update_state on the output of predict()."
        )
    raise_waiting_failures()
    return backend.on_host(function, shape, dtype, *inputs)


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
    # Options of the streaming state, which the function form does not take.
    _not_for_function: ClassVar[tuple[str, ...]] = ()
    # Why `bootstrap` must refuse it, if it must.
    _cannot_resample: ClassVar[str | None] = None
    # `_resampler` sets this factor on the spread, if the samples' scores depend on each other.
    _widening = 1.0

    _result_doc: ClassVar[str] = """
    Returns:
        A scalar tensor.
    """

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if vars(cls).get("direction") is not None:
            ways = parsers.one_of("up", "down")
            private.set_direction(
                cls, parsers.parse(cls.__name__, "direction", cls.direction, ways)
            )

    def __post_init__(self) -> None:
        super().__post_init__()
        keras.metrics.Metric.__init__(self, self.dtype, self.name)
        self._record: compiled.Record | None = None
        self._totals: Mapping[str, keras.Variable] = _NO_TOTALS
        # Whether a model's steps update this metric, and a number for the output that they pass.
        self._is_in_model, self._output = False, 0
        self._has_signs = self._is_called = False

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

    def score(self, totals: Any) -> Tensor:
        """Returns the result. While the total `"weight"` is 0, the metric reports 0 instead.

        Args:
            totals: The sums from `measure`, added up over all batches.
        """
        raise NotImplementedError(f"{self._owner} must define score().")

    def _as_logged(self, score: Tensor, totals: Statistics | None) -> Any:
        """The result as Keras logs it. `totals` is None before the first update."""
        return score

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        # The score so far is not that of a whole pass.
        self._is_called = True
        try:
            return super().__call__(*args, **kwargs)
        finally:
            self._is_called = False

    @backend.never_compile
    def update_state(self, y_true: Any, y_pred: Any, sample_weight: Any = None) -> None:
        """Adds a batch. Inside `fit()`, only `weighted_metrics=` get a `sample_weight`."""
        is_symbolic = private.in_symbolic_scope()
        if is_symbolic or backend.is_tracing():
            self._is_in_model, self._output = True, id(y_pred)
            log_keys.start_step()
            compiled.running_pass()  # From here on, the model is watched.
        try:
            statistics, failure = self._statistics_to_add(y_true, y_pred, sample_weight)
        except (TypeError, ValueError) as error:
            if is_symbolic:
                error.add_note(f"{_RECOMPILE}, since Keras builds metrics only once.")
            raise
        kept, statistics = statistics.get(KEPT), {k: x for k, x in statistics.items() if k != KEPT}
        self._make_state([{name: tuple(sums.shape) for name, sums in statistics.items()}])
        if kept is not None:
            self._keep(kept, is_symbolic)
        if is_symbolic:
            # torch would keep sums from its meta device, and fail on them if Keras tries again.
            return
        add_values([(self._totals[name], sums) for name, sums in statistics.items()])
        self._has_signs |= _SIGNS in statistics
        if self._record is not None and failure is not None:
            self._record.add(failure)

    def _keep(self, kept: Any, is_symbolic: bool) -> None:
        """Adds to another kind of state. If `is_symbolic`, it only makes the variables."""
        raise NotImplementedError

    @backend.never_compile
    def result(self) -> Any:
        """The score of everything since the last reset; 0 before any data.

        It raises if a check has failed since then in a compiled step, where it could not raise, or
        if all that data together fails a check of the whole pass.
        """
        if self._record and not compiled.is_in_step() and (message := self._record.message()):
            raise InvalidValuesError(message)
        if not self._totals:
            return self._as_logged(ops.zeros((), self._sum_dtype), None)
        if self._has_signs and not (
            self._is_called or compiled.is_in_step() or private.is_mid_pass()
        ):
            for check, signs in zip(self._pass_checks, self._exact_total(_SIGNS), strict=True):
                check.judge(self._owner, signs)
        totals = self._rounded_totals()
        result = self._as_logged(self._score_state(totals), totals)
        if self._is_in_model and (backend.is_tracing() or private.in_symbolic_scope()):
            log_keys.note_result(self, self._output, result)
        return result

    def _score_state(self, totals: Statistics) -> Tensor:
        return self._score_or_zero(totals)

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
        self._absorb([other._snapshot() for other in others if other.variables])

    def __reduce__(self) -> Any:
        """Keras's copy has no variables yet, so it would lose the state."""
        return _with_state, (self._rebuilder(), self._snapshot())

    def _rebuilder(self) -> Any:
        """A function that makes a metric with the same options, and its arguments."""
        return super().__reduce__()

    def _checked_statistics(
        self, y_true: Any, y_pred: Any, sample_weight: Any, *, has_state: bool = True
    ) -> Measured:
        with Checks(self._owner, self.check_values) as checks:
            checks._signs = dict.fromkeys(self._pass_checks if has_state else ())
            sums = self.measure(y_true, y_pred, sample_weight, checks)
            are_tensors = isinstance(sums, dict) and all(
                ops.is_tensor(x) or key == KEPT for key, x in sums.items()
            )
            if not are_tensors or "weight" not in sums or len(sums["weight"].shape):
                raise checks.error(
                    'measure() must return a dict of tensors, with the scalar sum "weight".'
                )
            weight = checks.enforce(cast(sums["weight"], self._sum_dtype))
        sums = {**sums, "weight": checks.mark(weight)}
        if given := [x for x in checks._signs.values() if x is not None]:
            signs = [given[0] * 0 if x is None else x for x in checks._signs.values()]
            sums[_SIGNS] = ops.stack(signs)
        return sums, checks._failure

    def _statistics_to_add(self, y_true: Any, y_pred: Any, sample_weight: Any) -> Measured:
        """What `update_state` adds to the state. Count metrics take it from a cache if they can."""
        return self._checked_statistics(y_true, y_pred, sample_weight)

    def _score_or_zero(self, totals: Statistics) -> Tensor:
        """The score, but 0 before any data, and NaN if the total weight is negative or NaN."""
        weight = totals["weight"]
        return ops.where(weight > 0, self.score(totals), weight**0.5)

    @classmethod
    def _for_function(cls, options: dict[str, Any]) -> Self:
        return cls(**options)

    def _score_batch(self, y_true: Any, y_pred: Any, sample_weight: Any) -> Tensor:
        """The result of the function form. It needs no variable, so it works in compiled code."""
        statistics, _ = self._checked_statistics(y_true, y_pred, sample_weight, has_state=False)
        return self._score_or_zero({key: cast(x, self._sum_dtype) for key, x in statistics.items()})

    def _resampler(self, y_true: Any, y_pred: Any) -> Resampler:
        """Sums add up, so each sample is measured once."""
        samples = ((y_true[at : at + 1], y_pred[at : at + 1]) for at in range(len(y_pred)))
        found = [self._checked_statistics(*x, None, has_state=False)[0] for x in samples]
        sums = {name: np.array([to_numpy(x[name]) for x in found], "float64") for name in found[0]}

        def score(counts: NDArray[Any]) -> NDArray[Any]:
            totals = {
                k: np.asarray(np.tensordot(counts, x, 1), self._sum_dtype) for k, x in sums.items()
            }
            tensors = {name: ops.convert_to_tensor(x) for name, x in totals.items()}
            value = to_numpy(self._score_or_zero(tensors))
            return np.where(totals["weight"] > 0, value, np.nan)

        return lambda counts: np.array([score(row) for row in counts])

    def _state_pairs(self) -> Statistics:
        """Each total as the pair of floats in which `exact_sum` keeps it."""
        return {name: ops.convert_to_tensor(variable) for name, variable in self._totals.items()}

    def _rounded_totals(self) -> Statistics:
        """What `score` takes."""
        pairs = self._state_pairs().items()
        return {name: cast(ops.sum(x, 0), self._sum_dtype) for name, x in pairs if name != _SIGNS}

    def _exact_total(self, name: str) -> NDArray[np.float64]:
        total: NDArray[np.float64] = to_numpy(self._state_pairs()[name]).sum(
            axis=0, dtype=np.float64
        )
        return total

    def _snapshot(self) -> Snapshot:
        return {name: np.asarray(self._exact_total(name)) for name in self._totals}

    def _absorb(self, snapshots: list[Snapshot]) -> None:
        """Adds other states, or nothing if one of them does not fit."""
        self._make_state([{name: x.shape for name, x in totals.items()} for totals in snapshots])
        for totals in snapshots:
            self._has_signs |= _SIGNS in totals
            for name, total in totals.items():
                pair = ops.convert_to_tensor(variable := self._totals[name])
                variable.assign(add_pairs(pair, as_pair(total, self.dtype)))

    def _make_state(self, shapes: list[dict[str, tuple[int, ...]]]) -> None:
        """Makes the variables on first use, and raises unless sums of these `shapes` fit them."""
        if self._pass_checks:
            shapes = [{**x, _SIGNS: (len(self._pass_checks), 2)} for x in shapes]
        if self._totals:
            shapes.insert(0, {name: x.shape[1:] for name, x in self._totals.items()})
        for other in shapes[1:]:
            if other != shapes[0]:
                raise ValueError(
                    f"{self._owner}: the number of classes has changed (state of shapes "
                    f"{shapes[0]}, then {other}). Use one metric object per output."
                )
        if shapes and not self._totals:
            if private.in_stateless_scope() and not private.in_symbolic_scope():
                raise ValueError(
                    f"{self._owner}: a stateless update needs state, which the first ordinary "
                    f"update makes. If fit() failed before: {_RECOMPILE.lower()}."
                )
            new = functools.partial(self.add_variable, initializer="zeros", dtype=self.dtype)
            self._totals = MappingProxyType(
                {name: new((2, *shape), name=name) for name, shape in sorted(shapes[0].items())}
            )
            if backend.defers_failures:
                named = functools.partial(new, dtype="float32", name=compiled.RECORD_NAME)
                self._record = compiled.Record(named)


def _with_state(reduced: Any, snapshot: Snapshot) -> Metric:
    rebuild, arguments = reduced
    metric: Metric = rebuild(*arguments)
    if snapshot:
        metric._absorb([snapshot])
    return metric
