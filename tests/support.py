"""Helpers for the tests."""

import os
import subprocess
import sys
from pathlib import Path

import keras
import numpy as np

from kerasx.backend import backend
from kerasx.testing.common import call_with_unknown_sizes, tensor

BACKEND = keras.config.backend()
ROOT = Path(__file__).parent.parent


def array(value):
    return np.asarray(keras.ops.convert_to_numpy(value), float)


def close(actual, expected, atol=1e-6, rtol=1e-5, message=""):
    actual = array(actual) if keras.ops.is_tensor(actual) else np.asarray(actual, float)
    np.testing.assert_allclose(
        actual, np.asarray(expected, float), atol=atol, rtol=rtol, strict=True, err_msg=message
    )


def value_and_gradient(loss, y_true, y_pred, sample_weight=None):
    results = backend.value_and_gradient(lambda x: loss(y_true, x, sample_weight), tensor(y_pred))
    return tuple(map(array, results))


def run_python(code, *arguments, backend=BACKEND, **variables):
    """Runs `code` in a new process, and returns what it printed."""
    variables = {"KERAS_BACKEND": backend, "PYTHONPATH": str(ROOT), "XLA_FLAGS": "", **variables}
    environment = {**os.environ, **variables}
    command = [sys.executable, "-c", code, *map(str, arguments)]
    done = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr[-3000:]
    return done.stdout


def with_unknown_sizes(function, *inputs):
    """A plain call on the backends that always know the sizes."""
    is_traced = BACKEND == "tensorflow"
    return call_with_unknown_sizes(function, *inputs) if is_traced else function(*inputs)
