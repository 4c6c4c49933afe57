"""The steps of a separable filter that each backend does fastest in its own way."""

from collections.abc import Sequence

from kerasx.backend import Tensor, per_backend
from kerasx.kernels.ssim.windows import shifted_sum


@per_backend
def filter_axis(x: Tensor, taps: Sequence[float], axis: int, padding: int) -> Tensor:
    """Filters along one axis, with the result of `windows.shifted_sum`."""
    return shifted_sum(x, taps, axis, padding)


@per_backend
def convolve_axis(x: Tensor, taps: Sequence[float], axis: int, padding: int) -> Tensor:
    """`filter_axis` for (batch, rows, columns, planes), if `backend.sums_by_matmul`."""
    return filter_axis(x, taps, axis, padding)


@per_backend
def subtract_product(x: Tensor, first: Tensor, second: Tensor) -> Tensor:
    """`x - first * second`."""
    return x - first * second
