"""Tells whether torch runs operations as they come, or exports or transforms them."""

import torch
from torch.autograd import forward_ad


def is_exported() -> bool:
    return bool(torch.compiler.is_exporting() or torch.jit.is_tracing())


def is_transformed() -> bool:
    """Under `torch.func`, or in forward-mode differentiation. torch has no public way to ask."""
    return bool(torch._C._are_functorch_transforms_active() or forward_ad._current_level >= 0)
