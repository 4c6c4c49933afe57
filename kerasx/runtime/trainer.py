"""Hooks into what each backend's Keras trainer does in its own way."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import keras

from kerasx.runtime.backend import Function, Tensor, per_backend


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
def replica_count() -> int:
    """The number of replicas whose losses the trainer adds up."""
    return 1


@per_backend
def variable_scope(model: keras.Model) -> AbstractContextManager[Any]:
    """The context in which the trainer would make `model`'s metric variables."""
    return nullcontext()


@per_backend
def may_have_mask(x: Any) -> bool:
    """False if `x` is known to have no Keras mask, which spares the layer call that reads one."""
    return bool(keras.ops.is_tensor(x))


@per_backend
def keep_mask(prediction: Tensor, attach: Callable[[Tensor], Any]) -> None:
    """Calls `attach` on the tensor that metrics will get in place of `prediction`, if any."""
    return None


def pass_into_steps(model: keras.Model, variable: keras.Variable) -> bool:
    """Makes `variable` part of the state that the trainer passes into each step, if it can.

    JAX would compile any other variable in as a constant, and a model weight would change the
    model's files. So the variable joins the running mean of the loss, whose variables are passed in
    but not saved, and which resets only its own two. Returns False if the model has no such mean.
    """
    if any(variable is passed for passed in model.metrics_variables):
        return True
    mean = next((metric for metric in model.metrics if type(metric) is keras.metrics.Mean), None)
    if mean is None:
        return False
    setattr(mean, f"_passed_variable_{len(mean.variables)}", variable)
    # Steps that were traced before hold the value as a constant.
    model.train_function = model.test_function = None
    return True
