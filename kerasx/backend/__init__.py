"""What differs by backend and is no kernel. `protocol.Backend` declares and documents it."""

from importlib import import_module
from importlib.util import find_spec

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


from kerasx.backend.protocol import Backend, Bounds, Function, Tensor  # noqa: E402

backend: Backend = import_module(f"kerasx.backend.{BACKEND}").backend


def per_backend(function: Function) -> Function:
    """Replaces a function of `tiles.py` with its namesake in `torch_tiles.py`, if there is one."""
    package, _, topic = function.__module__.rpartition(".")
    module = f"{package}.{BACKEND}_{topic}"
    if find_spec(module) is None:
        return function
    return getattr(import_module(module), function.__name__, function)


__all__ = ["BACKEND", "Bounds", "Function", "Tensor", "backend", "per_backend"]
