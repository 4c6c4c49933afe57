"""The function `fake_quantize`, and the checks of the range that it is given."""

from typing import Any

import keras
import numpy as np

from kerasx.backend import Tensor, ops
from kerasx.base import parsers
from kerasx.base.tensors import cast, dtype_of, is_float, shape_text, to_tensor
from kerasx.checks import Checks
from kerasx.quantization.levels import Scheme, along, channel_index, widened

_BAD_RANGE = (
    "quant_min and quant_max must be finite, and quant_min must not be above quant_max. Are they "
    "swapped?"
)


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

    It rounds in float32 or wider, and backends agree except for values within rounding of a tie.
    Without bounds, infinite inputs become NaN.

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

    Returns:
        A tensor in the shape of `inputs`.

    Examples:
        >>> levels = kerasx.fake_quantize([-2.0, 0.4, 1.5, 9.0], -3, 3, num_bits=3)
        >>> keras.ops.convert_to_numpy(levels).tolist()
        [-2.0, 0.0, 2.0, 3.0]

    References:
        Jacob et al., "Quantization and training of neural networks", 2018.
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
