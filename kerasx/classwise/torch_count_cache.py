"""torch's version of `count_cache.revision`."""

from typing import Any

import torch

from kerasx.backend import Tensor, private


def revision(x: Tensor, *, may_copy: bool) -> Any:
    if x.is_meta or x.is_inference() or x.layout != torch.strided:
        return None
    if x.is_cuda and torch.cuda.is_current_stream_capturing():
        return None  # A CUDA graph must hold all of its work.
    if not x.is_cpu or x.untyped_storage().resizable():
        return private.torch_version(x)
    # NumPy shares this memory, and counts no writes.
    if not may_copy or x.dtype == torch.bfloat16:
        return None
    return private.torch_version(x), x.numpy(force=True).tobytes()
