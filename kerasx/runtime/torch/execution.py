import functools
from collections.abc import Callable, Sequence
from typing import Any, cast

import numpy as np
import torch

from kerasx.runtime import switch
from kerasx.runtime.backend import Function, Tensor
from kerasx.runtime.torch import modes
from kerasx.runtime.torch.failures import raise_pending


def on_cpu(x: Tensor) -> bool:
    return switch.takes_cpu_path(x.is_cpu)


def is_fused() -> bool:
    return bool(torch.compiler.is_compiling())


def is_traced(x: Tensor) -> bool:
    return bool(x.is_meta)


def needs_plain_operations() -> bool:
    return modes.is_exported() or modes.is_transformed()


is_sharded = modes.is_sharded


def sums_by_matmul(x: Tensor) -> bool:
    if is_fused() or not (x.is_cpu and on_cpu(x)):
        return False
    exact = torch.backends.mkldnn.matmul.fp32_precision in ("none", "ieee")
    return exact and not torch.is_autocast_enabled("cpu")


def never_compile(function: Function) -> Function:
    return cast(Function, torch.compiler.disable(function))


def memoized(function: Function) -> Function:
    cached = functools.lru_cache(maxsize=256)(function)

    @functools.wraps(function)
    def call(*arguments: Any) -> Any:
        # torch.compile would ignore the cache, and warn that it does.
        return function(*arguments) if is_fused() else cached(*arguments)

    return cast(Function, call)


def on_host(
    function: Callable[..., Any], shape: Sequence[Any], dtype: str, *inputs: Tensor
) -> Tensor:
    if inputs[0].is_meta:
        return inputs[0].new_empty(tuple(shape), dtype=getattr(torch, dtype))
    # The host waits here anyway, and should not work on values that are known to be bad.
    raise_pending()
    result = function(*(modes.whole(x.detach()).cpu().numpy() for x in inputs))
    return torch.from_numpy(np.require(result, dtype, ["C", "W"])).to(inputs[0].device)


def revision(x: Tensor, *, may_copy: bool) -> Any:
    if x.is_meta or x.is_inference() or x.layout != torch.strided:
        return None
    if x.is_cuda and torch.cuda.is_current_stream_capturing():
        return None  # A CUDA graph must hold all of its work.
    if not x.is_cpu or x.untyped_storage().resizable():
        return x._version
    # NumPy shares this memory, and counts no writes.
    if not may_copy or x.dtype == torch.bfloat16:
        return None
    return x._version, x.numpy(force=True).tobytes()
