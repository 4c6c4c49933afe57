"""Rounds floats to the levels of a few bits, with a gradient that passes straight through."""

import functools
import math
from typing import Any, NamedTuple

import numpy as np

from kerasx.backend import Tensor, ops
from kerasx.base import parsers
from kerasx.base.options import option
from kerasx.base.tensors import cast, dtype_of
from kerasx.checks import Checks

NARROWEST = 2.0**-24

affine_option = functools.partial(
    option,
    False,
    doc="The levels span the range itself, and not one that is symmetric about 0.",
    parser=parsers.flag,
)


class Levels(NamedTuple):
    """The multiples of `step`, from `first` steps to `last` steps."""

    step: Tensor
    per_unit: Tensor  # 1 / step, rounded only once
    first: Tensor
    last: Tensor

    def nearest(self, x: Tensor) -> Tensor:
        levels = ops.round(ops.stop_gradient(x) * self.per_unit)
        return ops.minimum(ops.maximum(levels, self.first), self.last) * self.step


class Scheme(NamedTuple):
    """How levels are laid over a range. Bounds are outside of any gradient, and broadcast."""

    num_bits: int
    unsigned: bool
    affine: bool

    @classmethod
    def checked(cls, owner: str, num_bits: Any, unsigned: Any, affine: Any) -> "Scheme":
        unsigned = parsers.parse(owner, "unsigned", unsigned, parsers.flag)
        affine = parsers.parse(owner, "affine", affine, parsers.flag)
        # One signed bit would leave only the level 0.
        bits = parsers.integer(1 if unsigned or affine else 2, 32)
        return cls(parsers.parse(owner, "num_bits", num_bits, bits), unsigned, affine)

    def levels(self, low: Tensor, high: Tensor) -> Levels:
        return self._affine_levels(low, high) if self.affine else self._symmetric_levels(low, high)

    def quantize(self, x: Tensor, low: Tensor, high: Tensor) -> Tensor:
        """Rounds to the levels, with a gradient of 1 inside the range and 0 outside."""
        levels = self.levels(low, high).nearest(x)
        if not self.affine:
            high = ops.maximum(ops.abs(low), ops.abs(high))
            low = ops.zeros_like(high) if self.unsigned else -high
        return levels + ops.where((x < low) | (x > high), 0.0, _straight_through(x))

    def quantize_in_own_range(self, x: Tensor, axis: int | None) -> Tensor:
        """Rounds to levels that span the range of `x`, with a gradient of 1 everywhere."""
        return self.levels(*finite_range(x, axis)).nearest(x) + _straight_through(x)

    def _symmetric_levels(self, low: Tensor, high: Tensor) -> Levels:
        bound = 2.0 ** (self.num_bits - 1 + self.unsigned) - 1
        extent = ops.maximum(ops.abs(low), ops.abs(high))
        is_wide = extent >= NARROWEST
        extent = ops.where(is_wide, extent, bound)
        last = cast(is_wide, dtype_of(extent)) * bound
        first = ops.zeros_like(last) if self.unsigned else -last
        return Levels(extent / bound, ops.divide(bound, extent), first, last)

    def _affine_levels(self, low: Tensor, high: Tensor) -> Levels:
        steps = 2.0**self.num_bits - 1
        is_wide = high - low >= NARROWEST
        # A narrow range has the one level `low`, which is one step from 0, or none.
        only_step = ops.where(ops.abs(low) >= NARROWEST, ops.abs(low), 1.0)
        width = ops.where(is_wide, high - low, only_step)
        count = ops.where(is_wide, steps, ops.ones_like(width))
        first = _round_near_ties_to_even(low / width * count)
        return Levels(width / count, count / width, first, ops.where(is_wide, first + steps, first))


def _straight_through(x: Tensor) -> Tensor:
    """Zeros with a gradient of 1. Unlike `x + stop_gradient(levels - x)`, adding them is exact."""
    return x - ops.stop_gradient(x)


def _round_near_ties_to_even(x: Tensor) -> Tensor:
    """Rounds half to even, and counts what is within rounding error of a half as a half.

    A range (-a, a) starts exactly halfway between two steps. A compiler that rounds differently
    would otherwise shift all of its levels.
    """
    half = ops.round(2 * x) / 2
    is_near = ops.abs(x - half) <= 2 * float(np.finfo(dtype_of(x)).eps) * ops.abs(half)
    return ops.round(ops.where(is_near, half, x))


def widened(x: Tensor) -> Tensor:
    """Casts to at least float32, since half precision cannot count the levels."""
    return cast(x, "float64" if dtype_of(x) == "float64" else "float32")


def channel_index(axis: int, shape: Any, checks: Checks) -> int:
    if not -len(shape) <= axis < len(shape):
        raise checks.error(f"axis is {axis}, but inputs of shape {tuple(shape)} have no such axis.")
    return axis % len(shape)


def along(values: Tensor, axis: int | None, x: Tensor) -> Tensor:
    """One value, or one for each entry of `axis`, in a shape that broadcasts against `x`."""
    if axis is None:
        return values
    return ops.reshape(values, (-1, *[1] * (len(x.shape) - 1 - axis % len(x.shape))))


def finite_range(x: Tensor, axis: int | None, real: Tensor | None = None) -> tuple[Tensor, Tensor]:
    """The extremes of the finite values where `real`, which broadcast against `x`.

    Without any such value, the lowest is above the highest.
    """
    x = ops.stop_gradient(x)
    counts = ops.isfinite(x) if real is None else ops.isfinite(x) & real
    rank = len(x.shape)
    others = [at for at in range(rank) if axis is None or at != axis % rank]
    if 0 in tuple(x.shape):
        zero = along(ops.sum(x, others), axis, x) if axis is not None and x.shape[axis] else 0.0
        return ops.add(zero, math.inf), ops.add(zero, -math.inf)
    low, high = ops.where(counts, x, math.inf), ops.where(counts, x, -math.inf)
    if others:
        low, high = ops.amin(low, others), ops.amax(high, others)
    return along(low, axis, x), along(high, axis, x)
