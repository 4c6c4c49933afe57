"""JAX's version of `scan.scan`."""

from typing import Any

import jax

from kerasx.backend import Tensor
from kerasx.sequences.scan import Step


def scan(step: Step, carry: Any, inputs: Any, *constants: Tensor, reverse: bool = False) -> Any:
    return jax.lax.scan(lambda *own: step(*own, *constants), carry, inputs, reverse=reverse)
