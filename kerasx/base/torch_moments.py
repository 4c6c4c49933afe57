"""torch's side of `moments.py`. For a small batch on a CPU, the number of calls decides the time.

float64 needs a third of them, and NumPy starts each sooner.
"""

from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
import torch
from numpy.typing import NDArray

from kerasx.backend import Tensor, backend, private

_MOST_VALUES = 1 << 17


def _are_small_and_plain(tensors: Sequence[Tensor]) -> bool:
    return not backend.needs_plain_operations() and all(
        type(x) in (torch.Tensor, torch.nn.Parameter)
        and x.is_cpu
        and backend.on_cpu(x)
        and x.numel() <= _MOST_VALUES
        for x in tensors
    )


def _write(pair: NDArray[Any], exact: NDArray[Any]) -> NDArray[Any]:
    pair[0] = exact
    pair[1] = exact - pair[0]
    return pair


@np.errstate(all="ignore")
def measure_in_float64(observations: Sequence[Tensor]) -> list[Tensor] | None:
    given = [x for x in observations if x is not None]
    if not _are_small_and_plain(given):
        return None
    values, weights, *remainders = (
        np.moveaxis(x.numpy(force=True), 0, -1).astype(float, order="C") for x in given
    )
    values, weights = sum(remainders, values), weights[:, None]
    if not weights.all():
        values = np.where(weights > 0, values, 0)
    count = weights.sum(-1)
    mean = (values @ weights.swapaxes(1, 2))[..., 0] / np.where(count > 0, count, 1)
    values -= mean[..., None]
    exact = count[:, 0], mean, (values * weights) @ values.swapaxes(1, 2)
    return [torch.from_numpy(_write(np.empty((2, *x.shape), "float32"), x)) for x in exact]


@np.errstate(all="ignore")
def merge_in_float64(variables: Sequence[keras.Variable], batch: Sequence[Tensor]) -> bool:
    tensors = [x.value for x in variables]
    if private.in_stateless_scope() or not _are_small_and_plain([*tensors, *batch]):
        return False
    slot = backend.state_slot()[0]
    state = [x.numpy()[slot] for x in tensors]
    count, mean, products, new_count, new_mean, new_products = (
        x.sum(0, float) for x in (*state, *(x.numpy() for x in batch))
    )
    total, gap = count + new_count, new_mean - mean
    step = gap * (new_count / np.where(total > 0, total, 1))[:, None]
    between = (step * count[:, None])[:, :, None] * gap[:, None]
    after = total, mean + step, products + new_products + between
    for pair, exact in zip(state, after, strict=True):
        _write(pair, exact)
    return True
