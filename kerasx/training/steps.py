"""Hooks into the steps of Keras's trainer, which each backend runs in its own way."""

from collections.abc import Callable, Sequence
from typing import Any

import keras

from kerasx.backend import Tensor, per_backend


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
def extremes_of_all_workers(low: Tensor, high: Tensor) -> tuple[Tensor, Tensor]:
    """The extremes over the processes that run this step, if Keras does not join their state."""
    return low, high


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
