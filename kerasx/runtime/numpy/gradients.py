from collections.abc import Callable, Sequence

import numpy as np

from kerasx.runtime.backend import Tensor


def map_blocks(
    functions: Sequence[Callable[[dict[str, Tensor]], Tensor]],
    blocks: dict[str, Tensor],
    shared: dict[str, Tensor],
    dtype: str,
) -> Tensor:
    slices = (dict(zip(blocks, x, strict=True)) for x in zip(*blocks.values(), strict=True))
    return np.stack([functions[x.get("choice", 0)]({**x, **shared}) for x in slices])
