"""The few things that `keras.ops` cannot do, or does slowly. `interface.Backend` lists them."""

from importlib import import_module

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

if keras.config.backend() not in _SUPPORTED:
    raise ImportError(
        f"kerasx does not run on Keras's {keras.config.backend()} backend. "
        f"Set KERAS_BACKEND to one of {', '.join(_SUPPORTED)}."
    )

from kerasx.backend.interface import (  # noqa: E402 (it imports Keras)
    Backend,
    Bounds,
    Finding,
    InvalidValuesError,
    Tensor,
    in_keras_scope,
    per_class,
    shifted,
)

backend: Backend = import_module(f"kerasx.backend.{keras.config.backend()}").BACKEND

__all__ = [
    "Bounds",
    "Finding",
    "InvalidValuesError",
    "Tensor",
    "backend",
    "in_keras_scope",
    "per_class",
    "shifted",
]
