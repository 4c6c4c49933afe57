"""torch's versions of the functions in `steps`."""

import threading
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import distributed
from torch.nn.parallel import DistributedDataParallel

from kerasx.backend import Tensor, private


class _Step(threading.local):
    """Inside `run_step`, Keras's wrapper that trains the model in several processes."""

    parallel: DistributedDataParallel | None = None


_step = _Step()


def run_step(model: Any, step: Callable[[Any], Any], *arguments: Any) -> Any:
    _step.parallel = getattr(model, "ddp_model", None)
    try:
        return step(*arguments)
    finally:
        _step.parallel = None


def descend(model: Any, optimizer: Any, variables: Sequence[Any], loss: Callable[[], Any]) -> Any:
    results = loss()
    values = [variable.value for variable in variables]
    gradients = torch.autograd.grad(optimizer.scale_loss(results[0]), values, allow_unused=True)
    with torch.no_grad():
        if _step.parallel is not None:
            gradients = _mean_of_workers(gradients, _step.parallel.process_group)
        optimizer.apply(list(gradients), variables)
    return results


def _mean_of_workers(gradients: Sequence[Tensor | None], group: Any) -> list[Tensor | None]:
    """The wrapper averages only what `backward()` finds after a call of the whole model."""
    workers = distributed.get_world_size(group)
    shares = [None if x is None else (x / workers).contiguous() for x in gradients]
    sent = [distributed.all_reduce(x, group=group, async_op=True) for x in shares if x is not None]
    for request in sent:
        request.wait()
    return shares


def extremes_of_all_workers(low: Tensor, high: Tensor) -> tuple[Tensor, Tensor]:
    # Outside of a parallel step, the other processes would not answer.
    parallel = _step.parallel or private.torch_parallel_module()
    if parallel is None or low.is_meta:
        return low, high
    joined = torch.stack([-low, high])
    distributed.all_reduce(joined, distributed.ReduceOp.MAX, parallel.process_group)
    return -joined[0], joined[1]
