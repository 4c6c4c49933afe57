"""How a failure leaves a TensorFlow graph: by an assertion or, under XLA, by a variable."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import keras
import tensorflow as tf

from kerasx.backend import Tensor, backend
from kerasx.checks import compiled
from kerasx.checks.call import Finding
from kerasx.checks.passes import stand_in


def defer(findings: Sequence[Finding], guarded: Sequence[Tensor]) -> compiled.Deferred:
    passed = compiled.all_passed(findings)
    if backend.is_fused():
        failure = compiled.first_failure(findings)
        if (watch := compiled.running_watch()[0]) is not None:
            watch.add(failure)
        return compiled.stopped_unless(passed, guarded), passed, failure
    asserted = tf.cond(passed, lambda: tf.constant(True), lambda: _first_failure_asserts(findings))
    with tf.control_dependencies([asserted]):
        # Its value still counts: XLA drops the assertions if it compiles this graph later.
        return [tf.identity(x) for x in guarded], asserted, None


def _first_failure_asserts(findings: Sequence[Finding]) -> Tensor:
    earlier: list[Any] = []
    for finding in compiled.by_cause(findings):
        text, value = finding.message, finding.shown()
        if value is not None:
            text = tf.strings.format(text, [value] * text.count("{}"))
        with tf.control_dependencies(earlier):
            earlier = [tf.raw_ops.Assert(condition=finding.passes(*finding.scalars), data=[text])]
    with tf.control_dependencies(earlier):
        return tf.constant(False)


class ModelWatch(compiled.Watch):
    """Each check writes its failure into a variable, and the step's end undoes what was learnt."""

    def __init__(self, model: keras.Model) -> None:
        self.record: compiled.Record | None = None
        self.table: Any = None
        # While a step is traced: each variable that the optimizer moves, and its value before.
        self.before: list[tuple[Any, Tensor]] = []
        # Such a step may never ask for the metrics' results, so its end is not seen.
        self.has_own_step = type(model).train_step is not keras.Model.train_step
        super().__init__(model)

    def add(self, failure: Tensor) -> None:
        if self.record is None:
            self.record = compiled.Record(self._new_variable)
        self.record.add(failure)
        if self.has_own_step and not backend.is_recorded():
            self._undo_if_failed()
        # A metric comes after the optimizer, but a step that makes variables is traced twice.
        optimizer = getattr(self.model, "optimizer", None)
        if optimizer is not None and "apply" not in vars(optimizer):
            stand_in(optimizer, "apply", self._apply)

    def _clear(self) -> None:
        if self.record is not None:
            self.record.variable.assign(tf.zeros(self.record.variable.shape))
        if self.table is not None:
            self.table.assign(tf.zeros(self.table.shape))
        super()._clear()

    def _add_to_row(self, row: int, pair: Tensor) -> Tensor | None:
        if self.table is None:
            self.table = self._new_variable((compiled.SUM_ROWS, 2))
        before = tf.convert_to_tensor(self.table)
        self.table.assign(before + tf.one_hot(row, compiled.SUM_ROWS)[:, None] * pair)
        return before[row]

    def _table(self) -> Any:
        return self.table.numpy()

    def _message(self) -> str | None:
        return None if self.record is None else self.record.message()

    def _new_variable(self, shape: tuple[int, int]) -> Any:
        def make() -> Any:
            with backend.variable_scope(self.model):
                return tf.Variable(
                    tf.zeros(shape),
                    trainable=False,
                    synchronization=tf.VariableSynchronization.ON_READ,
                    aggregation=tf.VariableAggregation.SUM,
                )

        # A `tf.function` refuses new variables after its first trace, but only in its own thread.
        with ThreadPoolExecutor(1) as thread:
            return thread.submit(make).result()

    def _apply(self, apply: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
        if backend.is_fused() and backend.replica_count == 1 and not self._can_undo():
            variables = [*self.model.trainable_variables, *self.model.optimizer.variables]
            self.before = [(x, tf.convert_to_tensor(x.value)) for x in variables]
        result = apply(*arguments, **options)
        if self.has_own_step:
            self._undo_if_failed()
        return result

    def _can_undo(self) -> bool:
        return bool(self.before) and backend.is_in_reach(self.before[0][1])

    def _end_step(self) -> None:
        self._undo_if_failed()
        self.before = []

    def _undo_if_failed(self) -> None:
        """From a failure on, nothing is learnt: not even from the NaN of one of Keras's losses."""
        if self.record is not None and self._can_undo():
            failed = self.record.variable[0, 0] > 0
            for variable, value in self.before:
                variable.assign(tf.where(failed, value, variable.value))
