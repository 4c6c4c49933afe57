"""Finds the active backend, and its versions of the runtime's functions."""

from collections.abc import Callable
from importlib import import_module
from importlib.util import find_spec
from typing import Any, TypeAlias, TypeVar

_SUPPORTED = ("tensorflow", "jax", "torch")

try:
    import keras
except ModuleNotFoundError as error:
    _missing = (error.name or "").partition(".")[0]
    if _missing not in _SUPPORTED:
        raise
    raise ModuleNotFoundError(
        f"Keras is set to use {_missing}, which is not installed. Install the extra "
        f"kerasx[{_missing}], or choose another of {', '.join(_SUPPORTED)} with the KERAS_BACKEND "
        "environment variable and install the extra of that name.",
        name=_missing,
    ) from error

BACKEND: str = keras.config.backend()
# On NumPy, saved models load and predict.
if BACKEND not in (*_SUPPORTED, "numpy"):
    raise ImportError(
        f"kerasx does not run on Keras's {BACKEND} backend. "
        f"Set KERAS_BACKEND to one of {', '.join(_SUPPORTED)}."
    )

Tensor: TypeAlias = Any
Function = TypeVar("Function", bound=Callable[..., Any])


def per_backend(function: Function) -> Function:
    """Replaces `function` with the active backend's function of that name, if there is one.

    For `runtime/ops.py` it is looked up in `runtime/torch/ops.py`, and for a kernel's `filters.py`
    in `filters_torch.py` beside it.
    """
    package, _, topic = function.__module__.rpartition(".")
    module = (
        f"{package}.{BACKEND}.{topic}" if package == __package__ else f"{package}.{topic}_{BACKEND}"
    )
    if find_spec(module) is None:
        return function
    return getattr(import_module(module), function.__name__, function)


def in_keras_scope(scope: keras.SymbolicScope | keras.StatelessScope) -> bool:
    """Whether a scope of the same kind is open already."""
    with scope:
        return scope.original_scope is not None


def in_stateless_scope() -> bool:
    return in_keras_scope(keras.StatelessScope(initialize_variables=False))
