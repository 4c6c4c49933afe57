"""JAX's version of `crf_chain.scan`."""

from collections.abc import Callable
from typing import Any

import jax


def scan(step: Callable[..., Any], carry: Any, inputs: Any, *, reverse: bool = False) -> Any:
    return jax.lax.scan(step, carry, inputs, reverse=reverse)
