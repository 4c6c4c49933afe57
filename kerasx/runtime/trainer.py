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
    """The trainer's train or test function, such that an exception costs no weights."""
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
    """Calls `attach` on the stand-in for `prediction` that metrics get, if there is one."""
    return None
