"""Tells whether torch runs operations as they come, or exports, transforms or shards them."""

import torch
from torch.autograd import forward_ad

from kerasx.runtime.backend import Tensor


def is_exported() -> bool:
    return bool(torch.compiler.is_exporting() or torch.jit.is_tracing())


def is_sharded(x: Tensor) -> bool:
    """Importing `DTensor` itself would take a second."""
    return hasattr(x, "full_tensor")


def whole(x: Tensor) -> Tensor:
    """Under `ModelParallel`, a process may hold only its own part of a tensor."""
    return x.full_tensor() if is_sharded(x) else x


def is_transformed() -> bool:
    """Under `torch.func`, or in forward-mode differentiation. torch has no public way to ask."""
    return bool(torch._C._are_functorch_transforms_active() or forward_ad._current_level >= 0)
