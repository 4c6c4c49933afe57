"""torch's version of `products.product`."""

import torch

from kerasx.backend import Tensor, backend
from kerasx.kernels.attention.torch_autocast import without_autocast


def product(left: Tensor, right: Tensor) -> Tensor:
    wide = torch.promote_types(left.dtype, torch.float32)
    if backend.on_cpu(left):
        left, right = left.to(wide), right.to(wide)
    # The gradient runs outside of autocast, and must find the same logits again.
    with without_autocast(left):
        return (left @ right).to(wide)
