"""torch's version of `autocast.autocast_once`."""

import functools
from contextlib import AbstractContextManager, nullcontext
from typing import Any, cast

import torch

from kerasx.backend import Function, Tensor
from kerasx.backend.torch import is_autocast
from kerasx.kernels.attention.contract import Operands


def autocast_once(function: Function) -> Function:
    @functools.wraps(function)
    def call(operands: Operands) -> Any:
        queries = operands.queries
        if is_autocast(queries) and queries.dtype != torch.float64:
            dtype = torch.get_autocast_dtype(queries.device.type)
            queries, keys, values = (x.to(dtype) for x in operands[:3])
            operands = operands._replace(queries=queries, keys=keys, values=values)
        with without_autocast(queries):
            return function(operands)

    return cast(Function, call)


def without_autocast(x: Tensor) -> AbstractContextManager[Any]:
    return torch.autocast(x.device.type, enabled=False) if is_autocast(x) else nullcontext()
