"""Keeps the first failed check of a run in a metric's state, until Python can raise it."""

import keras

from kerasx.core.convert import to_numpy
from kerasx.runtime import Tensor, deferred, execution, ops, trainer
from kerasx.runtime.backend import in_stateless_scope
from kerasx.runtime.findings import InvalidValuesError

_NAME = "kerasx_first_failure"


class FailureRecord:
    """Adds a variable to `metric`. It has a row per replica, since their states are added up."""

    def __init__(self, metric: keras.metrics.Metric) -> None:
        shape = (trainer.replica_count(), 2)
        self.variable = metric.add_variable(shape, "zeros", "float32", name=_NAME)

    def collect(self) -> None:
        """Within a step, takes in the failures of its layers, losses and metrics so far."""
        if is_in_step() and (failure := deferred.take()) is not None:
            rows = ops.arange(self.variable.shape[0], dtype="int32")[:, None]
            own_row = ops.where(rows == trainer.replica_index(), failure, 0.0)
            self.variable.assign(deferred.earlier(ops.convert_to_tensor(self.variable), own_row))

    def collect_or_raise(self) -> None:
        """Raises what has been collected if no step is running, as at the end of an epoch."""
        if is_in_step():
            self.collect()
        else:
            raise_recorded(self.variable)


def is_record(variable: keras.Variable) -> bool:
    return bool(variable.name == _NAME)


def has_failed(record: keras.Variable) -> Tensor:
    return ops.any(ops.convert_to_tensor(record)[:, 0] > 0)


def totals_in(metric: keras.metrics.Metric) -> list[keras.Variable]:
    """All of a metric's variables but the record."""
    return [variable for variable in metric.variables if not is_record(variable)]


def is_in_step() -> bool:
    return execution.is_tracing() or in_stateless_scope()


def raise_recorded(failures: Tensor) -> None:
    if message := deferred.message_of(to_numpy(failures)):
        raise InvalidValuesError(message)
