"""torch's version of `biases.diagonals`."""

import torch

from kerasx.backend import Tensor, backend


def diagonals(values: Tensor, rows: Tensor) -> Tensor:
    if backend.needs_plain_operations() or backend.is_sharded(values):
        ascending = torch.arange(rows, device=values.device)[:, None]
        columns = torch.arange(values.shape[1] - rows + 1, device=values.device)
        return values[:, columns - ascending + (rows - 1)]
    rows, (count, size) = int(rows), values.shape
    if values.requires_grad and torch.is_grad_enabled():
        # The gradient of `unfold` is slow, so this is the Toeplitz trick of the portable version.
        repeated = torch.nn.functional.pad(values, (0, 1)).repeat(1, rows)
        return repeated[:, : rows * size].view(count, rows, size)[..., rows - 1 :]
    windows = values.contiguous().unfold(1, size - rows + 1, 1)
    return windows[:, torch.arange(rows - 1, -1, -1, device=values.device)]
