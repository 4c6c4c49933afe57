"""Rounds floats to the levels of a few bits, with a gradient that passes straight through."""

import math
from typing import Any, NamedTuple

import keras
import numpy as np
from keras import ops

from kerasx.core import parsers
from kerasx.core.checks import Checks
from kerasx.core.convert import cast, dtype_of, is_float, shape_text, to_tensor
from kerasx.runtime import Tensor

NARROWEST = 2.0**-24
_BAD_RANGE = (
    "quant_min and quant_max must be finite, and quant_min must not be above quant_max. Are they "
    "swapped?"
)


class Grid(NamedTuple):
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

    def grid(self, low: Tensor, high: Tensor) -> Grid:
        return self._affine_grid(low, high) if self.affine else self._symmetric_grid(low, high)

    def quantize(self, x: Tensor, low: Tensor, high: Tensor) -> Tensor:
        """With a gradient of 1 in the range and of 0 outside."""
        levels = self.grid(low, high).nearest(x)
        if not self.affine:
            high = ops.maximum(ops.abs(low), ops.abs(high))
            low = ops.zeros_like(high) if self.unsigned else -high
        return levels + ops.where((x < low) | (x > high), 0.0, _zero_of_slope_one(x))

    def quantize_in_own_range(self, x: Tensor, axis: int | None) -> Tensor:
        """With a gradient of 1 everywhere."""
        return self.grid(*finite_range(x, axis)).nearest(x) + _zero_of_slope_one(x)

    def _symmetric_grid(self, low: Tensor, high: Tensor) -> Grid:
        bound = 2.0 ** (self.num_bits - 1 + self.unsigned) - 1
        extent = ops.maximum(ops.abs(low), ops.abs(high))
        is_wide = extent >= NARROWEST
        extent = ops.where(is_wide, extent, bound)
        last = cast(is_wide, dtype_of(extent)) * bound
        first = ops.zeros_like(last) if self.unsigned else -last
        return Grid(extent / bound, ops.divide(bound, extent), first, last)

    def _affine_grid(self, low: Tensor, high: Tensor) -> Grid:
        steps = 2.0**self.num_bits - 1
        is_wide = high - low >= NARROWEST
        # A narrow range has the one level `low`, which is one step from 0, or none.
        only_step = ops.where(ops.abs(low) >= NARROWEST, ops.abs(low), 1.0)
        width = ops.where(is_wide, high - low, only_step)
        count = ops.where(is_wide, steps, ops.ones_like(width))
        first = _round_near_ties_to_even(low / width * count)
        return Grid(width / count, count / width, first, ops.where(is_wide, first + steps, first))


def _zero_of_slope_one(x: Tensor) -> Tensor:
    """Adding this is exact, where `x + stop_gradient(levels - x)` is not for large `x`."""
    return x - ops.stop_gradient(x)


def _round_near_ties_to_even(x: Tensor) -> Tensor:
    """Every range (-a, a) starts on a tie, where a compiler's rounding would shift all levels."""
    half = ops.round(2 * x) / 2
    is_near = ops.abs(x - half) <= 2 * float(np.finfo(dtype_of(x)).eps) * ops.abs(half)
    return ops.round(ops.where(is_near, half, x))


def widened(x: Tensor) -> Tensor:
    """Half precision cannot count the levels."""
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


def _given_range(
    quant_min: Any, quant_max: Any, x: Tensor, axis: int | None, checks: Checks
) -> tuple[Tensor, Tensor]:
    if quant_min is None or quant_max is None:
        raise checks.error(
            f"only {'quant_max' if quant_min is None else 'quant_min'} came. Pass both bounds, or "
            "neither to take the range from the data."
        )
    low, high = (
        ops.stop_gradient(cast(to_tensor(bound, role, checks, dtype_of(x)), dtype_of(x)))
        for role, bound in (("quant_min", quant_min), ("quant_max", quant_max))
    )
    if tuple(low.shape) != tuple(high.shape) or len(low.shape) > 1:
        raise checks.error(
            f"quant_min has shape {shape_text(low)} and quant_max {shape_text(high)}. Pass two "
            "scalars, or two vectors of equal length."
        )
    if len(low.shape) == 0:
        axis = None
    elif axis is None:
        raise checks.error("the bounds are vectors. Pass the axis that they lie along.")
    elif None not in (low.shape[0], x.shape[axis]) and low.shape[0] != x.shape[axis]:
        raise checks.error(
            f"the bounds have {low.shape[0]} entries, but axis {axis} of inputs of shape "
            f"{shape_text(x)} has {x.shape[axis]}. Pass one for each, or scalars."
        )
    given = keras.tree.flatten([quant_min, quant_max])
    if any(ops.is_tensor(bound) or isinstance(bound, keras.Variable) for bound in given):
        checks.require(ops.all(ops.isfinite(low) & ops.isfinite(high) & (low <= high)), _BAD_RANGE)
    # Plain numbers are known while compiling, so they can raise there too.
    elif not np.all(np.isfinite([quant_min, quant_max]) & np.less_equal(quant_min, quant_max)):
        raise checks.error(_BAD_RANGE)
    return along(low, axis, x), along(high, axis, x)


def fake_quantize(
    inputs: Any,
    quant_min: Any = None,
    quant_max: Any = None,
    num_bits: int = 8,
    axis: int | None = None,
    unsigned: bool = False,
    affine: bool = False,
) -> Tensor:
    """Rounds `inputs`, half to even, to the levels that `num_bits` bits can hold.

    The result has the inputs' float dtype, or float32 for integers. The gradient is 1 inside the
    range, bounds included, and 0 outside; none reaches the bounds. A range narrower than 2^-24
    gives a constant: 0, or `quant_min` if `affine`.

    Args:
        inputs: A tensor or array of any shape.
        quant_min: The lower bound: a scalar, or a vector along `axis`. With neither bound, the
            range is that of the finite inputs, and the gradient is 1 everywhere.
        quant_max: The upper bound, of the same shape.
        num_bits: Up to 32. At least 2, or 1 if `unsigned` or `affine`.
        axis: The axis of which each entry has its own range. Scalar bounds apply to all.
        unsigned: Symmetric levels start at 0. Affine levels are the same either way.
        affine: Lays 2^num_bits levels from `quant_min` to `quant_max`, shifted to be multiples of
            their step. Otherwise the range is symmetric, to +-max(|quant_min|, |quant_max|).

    >>> levels = kerasx.fake_quantize([-2.0, 0.4, 1.5, 9.0], -3, 3, num_bits=3)
    >>> keras.ops.convert_to_numpy(levels).tolist()
    [-2.0, 0.0, 2.0, 3.0]
    """
    checks = Checks("fake_quantize")
    scheme = Scheme.checked(checks.owner, num_bits, unsigned, affine)
    axis = parsers.parse(checks.owner, "axis", axis, parsers.optional(parsers.integer()))
    inputs = to_tensor(inputs, "inputs", checks)
    if axis is not None:
        channel_index(axis, inputs.shape, checks)
    x = widened(inputs)
    if quant_min is None and quant_max is None:
        levels = scheme.quantize_in_own_range(x, axis)
    else:
        low, high = _given_range(quant_min, quant_max, x, axis, checks)
        levels = checks.mark(scheme.quantize(checks.enforce(x), low, high))
    return cast(levels, dtype_of(inputs if is_float(inputs) else x))
