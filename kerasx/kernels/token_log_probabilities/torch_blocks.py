"""torch's versions of the functions in `blocks`, which write in place."""

from collections.abc import Callable, Sequence
from typing import Any

from kerasx.backend import Tensor


def added_at(x: Tensor, ids: Tensor, values: Tensor) -> Tensor:
    return x.scatter_add_(1, ids.long(), values)


def over_blocks(step: Callable[..., Any], carry: Any, tables: Sequence[Tensor], size: int) -> Any:
    words, joined = tables[0].shape[0], list[Tensor]()
    for first in range(0, words, size):
        carry, parts = step(carry, first, [x[first : first + size] for x in tables])
        joined = joined or [x.new_empty(words, *x.shape[1:]) for x in parts]
        for whole, part in zip(joined, parts, strict=True):
            whole[first : first + size] = part
    return carry, joined
