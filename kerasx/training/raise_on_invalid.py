"""The callback that turns a failed check in a compiled step into an exception."""

import math
from collections.abc import Callable
from typing import Any

import keras
from keras import ops

from kerasx.core.failure_record import FailureRecord, has_failed, is_record, raise_recorded
from kerasx.runtime import Tensor, deferred, failures, trainer


class RaiseOnInvalidInput(keras.callbacks.Callback):  # type: ignore[misc]
    """Raises `ValueError` right after a batch in which a check of a loss, metric or layer failed.

    Under XLA and on JAX a check cannot raise by itself. A kerasx metric raises it when the epoch
    ends. This callback does so sooner, in a model without such a metric too, and in `predict()`.
    Put it before callbacks that act on a batch's logs.

    Examples:
        >>> model = keras.Sequential([keras.Input((2,)), keras.layers.Dense(3, "softmax")])
        >>> model.compile("sgd", kerasx.FocalLoss())
        >>> callbacks = [kerasx.RaiseOnInvalidInput()]
        >>> model.fit(np.eye(2), np.array([0, 1]), callbacks=callbacks, verbose=0).epoch
        [0]
    """

    # The methods keep what they need, since reading `self.model` makes JAX's trainer hand all
    # variables back, which would slow every step.
    _tracker: Any = None
    _predict: "_ReportingPredictions | None" = None

    def __init__(self) -> None:
        super().__init__()

    def on_train_begin(self, logs: Any = None) -> None:
        if failures.may_be_deferred():
            self._tracker = _watched_tracker(self.model)

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        if self._tracker is not None and math.isnan((logs or {}).get(self._tracker.name, math.nan)):
            self.model.get_metrics_result()

    on_test_begin, on_test_batch_end = on_train_begin, on_train_batch_end

    def on_predict_begin(self, logs: Any = None) -> None:
        if failures.may_be_deferred():
            model = self.model
            if not isinstance(model.predict_function, _ReportingPredictions):
                model.predict_function = _ReportingPredictions(model)
            self._predict = model.predict_function

    def on_predict_batch_end(self, batch: int, logs: Any = None) -> None:
        if self._predict is not None and ops.convert_to_numpy(self._predict.failures).any():
            raise_recorded(self.model.predict_function.failures)


class _RecordingResult:
    """Stands in for the `result` method of a loss tracker, which every step calls at its end.

    It gives NaN after any failure, so that the callback need only look at the logs.
    """

    def __init__(self, model: keras.Model, tracker: keras.metrics.Mean) -> None:
        self.model, self.record = model, FailureRecord(tracker)
        self.result, self.reset = tracker.result, tracker.reset_state

    def __call__(self) -> Tensor:
        self.record.collect_or_raise()
        # A kerasx metric may have taken the failure first.
        records = filter(is_record, self.model.metrics_variables)
        return ops.where(
            ops.any(ops.stack(list(map(has_failed, records)))), math.nan, self.result()
        )

    def reset_state(self) -> None:
        self.reset()
        self.record.variable.assign(ops.zeros(self.record.variable.shape, "float32"))
        deferred.forget_known()


def _watched_tracker(model: keras.Model) -> keras.metrics.Mean:
    """The model's loss tracker, which from now on records failures as a kerasx metric does."""
    tracker = trainer.loss_tracker(model, RaiseOnInvalidInput.__name__)
    if not isinstance(tracker.result, _RecordingResult):
        with trainer.variable_scope(model):
            tracker.result = recording = _RecordingResult(model, tracker)
        tracker.reset_state = recording.reset_state
        trainer.trace_steps_again(model)
    return tracker


class _ReportingPredictions:
    """Stands in for a model's `predict_function`, and keeps the `failures` of its last call.

    These steps have no metric state, so the failure leaves them as one more output.
    """

    def __init__(self, model: keras.Model) -> None:
        model.make_predict_function(force=True)
        self.model, self.function = model, model.predict_function
        self.failures: Tensor = None

    def __call__(self, *arguments: Any) -> Any:
        attributes = vars(self.model)
        own_step = attributes.get("predict_step")
        # Keras looks the step up whenever it traces, so it is replaced for each call.
        attributes["predict_step"] = _with_failure(self.model.predict_step)
        try:
            return trainer.map_predictions(self._without_failure, self.function(*arguments))
        finally:
            del attributes["predict_step"]
            attributes.update({"predict_step": own_step} if own_step else {})

    def _without_failure(self, outputs: Any) -> Any:
        predictions, self.failures = outputs
        return predictions


def _with_failure(step: Callable[..., Any]) -> Callable[..., Any]:
    def add_failure(outputs: Any) -> Any:
        failure = deferred.take()
        return outputs, ops.zeros((1, 2), "float32") if failure is None else failure[None]

    def reporting_step(*arguments: Any) -> Any:
        deferred.forget_known()
        return trainer.map_predictions(add_failure, step(*arguments))

    return reporting_step
