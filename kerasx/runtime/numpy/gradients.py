from collections.abc import Callable

import numpy as np

from kerasx.runtime.backend import Tensor


def map_blocks(
    function: Callable[[dict[str, Tensor]], Tensor],
    blocks: dict[str, Tensor],
    shared: dict[str, Tensor],
    dtype: str,
) -> Tensor:
    slices = (dict(zip(blocks, parts, strict=True)) for parts in zip(*blocks.values(), strict=True))
    return np.stack([function({**block, **shared}) for block in slices])
