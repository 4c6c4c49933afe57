"""Runs a kernel's implementations beside its reference in float64."""

import contextlib
import functools
import operator

import keras
import ml_dtypes
import numpy as np
import pytest
from support import BACKEND, array

from kerasx.backend import backend, ops, switch
from kerasx.base.tensors import cast, dtype_of
from kerasx.testing.common import tensor

# On torch without a GPU, Triton kernels run in the interpreter, which takes up to seconds per call.
GPU_PATH = pytest.param("gpu", marks=[pytest.mark.slow] if BACKEND == "torch" else [])
# XLA's path for a GPU is mostly the reference again.
REFERENCE_PATH = pytest.param("reference", marks=pytest.mark.full_matrix)
PATHS = pytest.mark.parametrize("path", [REFERENCE_PATH, "cpu", GPU_PATH])
TUNED_PATHS = pytest.mark.parametrize("path", ["cpu", GPU_PATH])


@contextlib.contextmanager
def in_float64():
    """Forces the reference, and keeps Keras from rounding float64 tensors to 32 bits."""
    with contextlib.ExitStack() as stack:
        if BACKEND == "jax":
            import jax

            stack.enter_context(jax.enable_x64())
        # Keras versions without this setting round in some operations, and are a weaker test.
        if hasattr(keras.config, "x64_mode"):
            stack.callback(keras.config.set_x64_mode, keras.config.x64_mode())
            keras.config.set_x64_mode("explicit_x64")
        stack.enter_context(switch.forced("reference"))
        yield


def first_choice(kernel, *arguments):
    return next(kernel.candidates(*arguments), "reference")


def rounded(values, dtype):
    """A float32 array that holds only what `dtype` can."""
    return values.astype("float32").astype(getattr(ml_dtypes, dtype, dtype)).astype("float32")


def as_tensor(values, dtype):
    return keras.ops.convert_to_tensor(np.array(values), dtype)


def in_one_piece(function, x):
    """Eager JAX would compile each operation on its own."""
    if BACKEND != "jax":
        return function(x)
    import jax

    return jax.jit(function)(x)


def results_and_gradient(function, x):
    """`function(x)` is (tensors to differentiate, other tensors). The gradient is that of a sum
    of those tensors with fixed, uneven weights."""

    def total(x):
        parts = []
        for seed, y in enumerate(function(x)[0]):
            weights = np.random.default_rng(seed).uniform(-1, 2, tuple(y.shape)).astype("float32")
            parts.append(ops.sum(y * cast(tensor(weights), dtype_of(y))))
        return functools.reduce(operator.add, parts)

    return in_one_piece(lambda x: (*function(x), backend.value_and_gradient(total, x)[1]), x)


def agree(actual, expected, tolerance=1e-5):
    """Relative to the largest expected value, since sums and gradients have no fixed scale."""
    actual, expected = (array(x) if ops.is_tensor(x) else np.asarray(x) for x in (actual, expected))
    assert np.isfinite(expected).all()
    limit = tolerance * np.abs(expected).max(initial=1e-30)
    np.testing.assert_allclose(actual, expected, rtol=0, atol=limit, strict=True)


# One step of the dtype, in which a gradient is stored.
GRADIENT_TOLERANCE = {"float32": 1e-5, "float16": 2**-10, "bfloat16": 2**-7}
