from collections.abc import Callable, Sequence
from typing import Any

import torch


def descend(model: Any, optimizer: Any, variables: Sequence[Any], loss: Callable[[], Any]) -> Any:
    results = loss()
    values = [variable.value for variable in variables]
    gradients = torch.autograd.grad(optimizer.scale_loss(results[0]), values, allow_unused=True)
    with torch.no_grad():
        optimizer.apply(list(gradients), variables)
    return results


def may_have_mask(x: Any) -> bool:
    return isinstance(x, torch.Tensor) and getattr(x, "_keras_mask", None) is not None
