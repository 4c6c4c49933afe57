"""Matrix products whose result is at least float32."""

from kerasx.backend import Tensor, backend, ops, per_backend
from kerasx.base.tensors import cast, dtype_of


def wide_dtype(x: Tensor) -> str:
    return "float64" if dtype_of(x) == "float64" else "float32"


@per_backend
def product(left: Tensor, right: Tensor) -> Tensor:
    """`left @ right`. A GPU adds narrow factors up in float32, and may round the sum once."""
    wide = wide_dtype(left)
    if backend.on_cpu(left):
        left, right = cast(left, wide), cast(right, wide)
    return cast(ops.matmul(left, right), wide)
