"""Runs NumPy code for a metric, or says why that is not possible."""

from collections.abc import Callable, Sequence
from typing import Any

from kerasx.core.checks import Checks
from kerasx.runtime import Tensor, execution


def on_host(
    checks: Checks, function: Callable[..., Any], shape: Sequence[Any], dtype: str, *inputs: Tensor
) -> Tensor:
    """Like `execution.on_host`, but raises a clear error where the host cannot be reached."""
    if not execution.reaches_host():
        raise checks.error(
            "it runs NumPy code on the host, which a step that TensorFlow compiles with XLA cannot "
            "call. Pass jit_compile=False to compile() or tf.function (with a GPU, Keras's default "
            "is XLA), or call update_state on the output of predict()."
        )
    return execution.on_host(function, shape, dtype, *inputs)
