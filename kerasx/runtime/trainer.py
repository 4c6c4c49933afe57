"""Hooks into what each backend's Keras trainer does in its own way."""

import itertools
import sys
import traceback
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import keras

from kerasx.runtime.backend import Function, Tensor, per_backend

# Compilers put a few frames of their own between a function and its caller.
_WRAPPER_DEPTH = 6


@per_backend
def descend(
    model: keras.Model, optimizer: Any, variables: Sequence[Any], loss: Callable[[], Any]
) -> Any:
    """Within `run_step`, moves `variables` to lower `loss()[0]`. Returns `loss()`."""
    raise NotImplementedError


@per_backend
def run_step(model: keras.Model, step: Callable[[Any], Any], *arguments: Any) -> Any:
    """Runs `step(data) -> logs`, which assigns variables, as a train or test step."""
    return step(*arguments)


@per_backend
def surviving_errors(model: keras.Model, function: Function) -> Function:
    """Wraps the trainer's train or test function, so that the weights survive an exception."""
    return function


@per_backend
def is_compiled_in(value: Tensor) -> bool:
    """Whether the step that is being traced would keep this value of a variable for good."""
    return False


@per_backend
def replica_count() -> int:
    """The number of replicas whose losses the trainer adds up."""
    return 1


@per_backend
def replica_index() -> Tensor:
    """Which of them runs the current code."""
    return 0


@per_backend
def map_predictions(function: Callable[[Any], Any], result: Any) -> Any:
    """Applies `function` to the outputs in what `predict_step` or `predict_function` returns."""
    return function(result)


@per_backend
def predict_batch(model: keras.Model, x: Any, filled: int) -> Any:
    """Like `predict_on_batch`. Rows after the first `filled` only keep the shape the same."""
    return model.predict_on_batch(x)


@per_backend
def variable_scope(model: keras.Model) -> AbstractContextManager[Any]:
    """The context in which the trainer would make `model`'s metric variables."""
    return nullcontext()


@per_backend
def attributes_of(layer: keras.Layer) -> dict[str, Any]:
    """`vars(layer)`, with the sublayers that a backend keeps elsewhere."""
    return dict(vars(layer))


@per_backend
def may_have_mask(x: Any) -> bool:
    """False if `x` is known to have no Keras mask, which spares the layer call that reads one."""
    return bool(keras.ops.is_tensor(x))


@per_backend
def drops_masks_in_training() -> bool:
    """Whether metrics get a prediction's mask in a training step only through `keep_mask`."""
    return False


@per_backend
def extremes_of_all_workers(low: Tensor, high: Tensor) -> tuple[Tensor, Tensor]:
    """The extremes over the processes that run this step, if Keras does not join their state."""
    return low, high


@per_backend
def keep_mask(prediction: Tensor, attach: Callable[[Tensor], Any]) -> None:
    """Calls `attach` on the tensor that metrics will get in place of `prediction`, if any."""
    return None


def pass_into_steps(model: keras.Model, variable: keras.Variable, owner: str) -> None:
    """Makes `variable` part of the state that the trainer passes into each step.

    JAX would compile any other variable in as a constant, and a model weight would change the
    model's files. So the variable joins the running mean of the loss, whose variables are passed in
    but not saved, and which resets only its own two.
    """
    if any(variable is passed for passed in model.metrics_variables):
        return
    mean = loss_tracker(model, owner)
    setattr(mean, f"_passed_variable_{len(mean.variables)}", variable)
    # Steps that were traced before hold the value as a constant.
    trace_steps_again(model)


def weights_for_wrapped_function() -> Tensor | None:
    """The weights or mask that Keras's `MeanMetricWrapper` will apply to the caller's result.

    The wrapper does not pass them to the function, so only its frame on the call stack has them.
    """
    for frame, _ in itertools.islice(traceback.walk_stack(sys._getframe(1)), _WRAPPER_DEPTH):
        is_update = frame.f_code.co_name.endswith("update_state")
        if is_update and isinstance(frame.f_locals.get("self"), keras.metrics.MeanMetricWrapper):
            weights = frame.f_locals.get("sample_weight")
            return frame.f_locals.get("mask") if weights is None else weights
    return None


def loss_tracker(model: keras.Model, owner: str) -> keras.metrics.Mean:
    """The running mean of the loss or, if the model lists its own metrics, their first mean."""
    for metric in model.metrics:
        if type(metric) is keras.metrics.Mean:
            return metric
    raise ValueError(
        f"{owner}: the model's `metrics` property must list a keras.metrics.Mean, such as the "
        "tracker of the loss. Add super().metrics to it."
    )


def trace_steps_again(model: keras.Model) -> None:
    if model.train_function is not None:
        model.make_train_function(force=True)
    if model.test_function is not None:
        model.make_test_function(force=True)
