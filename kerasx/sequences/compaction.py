"""Moves the tokens that count to the front of their rows, so that each follows its neighbour."""

from typing import NamedTuple

from kerasx.backend import Tensor, ops
from kerasx.base.tensors import cast, keep


class Compaction(NamedTuple):
    """Each is (batch, length)."""

    sources: Tensor  # for each new place, the token's old one
    targets: Tensor  # for each old place of a token that counts, its new one
    is_filled: Tensor  # whether a new place holds a token

    @classmethod
    def of(cls, real: Tensor) -> "Compaction":
        length, ones = ops.shape(real)[1], cast(real, "int32")
        targets = ops.maximum(ops.cumsum(ones, axis=1) - 1, 0)
        places = ops.expand_dims(ops.arange(length, dtype="int32"), 0)
        sources = ops.argsort(places + (1 - ones) * length, axis=1)
        return cls(cast(sources, "int32"), targets, places < ops.sum(ones, axis=1, keepdims=True))

    def packed(self, x: Tensor) -> Tensor:
        """Takes (batch, length) or (batch, length, width). The places that are left over hold 0."""
        filled = self.is_filled if len(x.shape) == 2 else ops.expand_dims(self.is_filled, -1)
        return keep(_gathered(x, self.sources), filled)

    def unpacked(self, x: Tensor) -> Tensor:
        """The opposite. What stands at tokens that do not count means nothing."""
        return _gathered(x, self.targets)


def _gathered(x: Tensor, places: Tensor) -> Tensor:
    if len(x.shape) == 2:
        return ops.pick(x, places)
    return ops.squeeze(ops.gather_slots(ops.expand_dims(x, 1), places), 1)
