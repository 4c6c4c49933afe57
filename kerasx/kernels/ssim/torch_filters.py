"""torch's versions of the functions in `filters`."""

from collections.abc import Sequence

import torch

from kerasx.backend import Tensor
from kerasx.base.arithmetic import constant
from kerasx.base.tensors import shifted


def filter_axis(x: Tensor, taps: Sequence[float], axis: int, padding: int) -> Tensor:
    size = len(taps)
    if padding:
        x = torch.nn.functional.pad(x, [0, 0] * (x.ndim - 1 - axis) + [padding, padding])
    total = shifted(x, axis, 0, size) * taps[0]
    for offset in range(1, size):
        total.add_(shifted(x, axis, offset, size), alpha=taps[offset])
    return total


def convolve_axis(x: Tensor, taps: Sequence[float], axis: int, padding: int) -> Tensor:
    planes = x.shape[-1]
    kernel = (
        constant(tuple(taps), x).view((-1, 1) if axis == 1 else (1, -1)).repeat(planes, 1, 1, 1)
    )
    paddings = (padding, 0) if axis == 1 else (0, padding)
    filtered = torch.conv2d(x.permute(0, 3, 1, 2), kernel, padding=paddings, groups=planes)
    return filtered.permute(0, 2, 3, 1)


def subtract_product(x: Tensor, first: Tensor, second: Tensor) -> Tensor:
    return torch.addcmul(x, first, second, value=-1)
