from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from kerasx.runtime.backend import Tensor


def on_cpu(x: Tensor) -> bool:
    return True


def is_fused() -> bool:
    return False


def on_host(
    function: Callable[..., Any], shape: Sequence[Any], dtype: str, *inputs: Tensor
) -> Tensor:
    return np.asarray(function(*inputs), dtype)
