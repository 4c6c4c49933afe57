"""Positions that turn queries and keys, so that their products depend on their distance."""

import math
from typing import Any

import numpy as np

from kerasx.backend import Tensor, ops
from kerasx.base import parsers
from kerasx.base.arithmetic import constant
from kerasx.base.layer import Layer
from kerasx.base.options import option, register
from kerasx.base.tensors import cast, dtype_of, fixed_size, is_float, merge_axes, to_tensor
from kerasx.checks import Checks, require_finite
from kerasx.sequences.padding import one_per_token


@register
class RotaryPositions(Layer):
    """Turns each pair of features by an angle in proportion to the token's position.

    Pass it to an attention layer as `rotary=`. It has no weights, and computes its angles in
    float32 under every policy. Pair `i` of `n` turns by `max_wavelength ** (-i / n)` per position.

    Call arguments:
        inputs: `(batch, length, width)` or `(batch, length, heads, width)`.
        positions: `(batch, length)` or `(length,)`. By default, from 0 up.

    Returns:
        A tensor in the shape of `inputs`.

    Examples:
        >>> turned = kerasx.RotaryPositions()(np.array([[[1.0, 0.0], [1.0, 0.0]]]))
        >>> keras.ops.convert_to_numpy(turned).astype(float).round(2).tolist()
        [[[1.0, 0.0], [0.54, 0.84]]]

    References:
        Su et al., "RoFormer: enhanced transformer with rotary position embedding", 2021.
    """

    max_wavelength: float = option(
        10000,
        doc="The base of the frequencies, which transformers calls `rope_theta`.",
        parser=parsers.positive,
        kw_only=False,
    )
    fraction: float = option(
        1.0,
        doc="The share of each head's features that is turned. They are the first ones.",
        parser=parsers.number("above 0 and at most 1", lambda x: 0 < x <= 1),
        kw_only=False,
    )
    interleaved: bool = option(
        False,
        doc="Pair neighbours, as GPT-J does. False pairs the two halves, as Llama does.",
        parser=parsers.flag,
        kw_only=False,
    )
    scaling: str = option(
        "linear",
        doc='How `scaling_factor` stretches the context: `"linear"` slows all pairs, and '
        '`"llama3"` only the slow ones.',
        parser=parsers.one_of("linear", "llama3"),
    )
    scaling_factor: float = option(
        1.0, doc="The frequencies are divided by this.", parser=parsers.positive
    )
    original_max_length: int = option(
        8192, doc='For `"llama3"`: the context length before scaling.', parser=parsers.integer(1)
    )
    low_frequency_factor: float = option(
        1.0,
        doc='For `"llama3"`: a pair with fewer turns than this in that context is wholly scaled.',
        parser=parsers.positive,
    )
    high_frequency_factor: float = option(
        4.0,
        doc='For `"llama3"`: a pair with more turns than this is not scaled.',
        parser=parsers.positive,
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        self.supports_masking = self.built = True
        if self.scaling == "llama3" and (
            self.scaling_factor == 1 or self.low_frequency_factor >= self.high_frequency_factor
        ):
            raise ValueError(
                f'{self._owner}: scaling="llama3" needs a scaling_factor, such as 8, and a '
                "low_frequency_factor below the high_frequency_factor."
            )

    def _pairs(self, width: int) -> int:
        turned = int(width * self.fraction + 1e-9)
        if turned % 2 or not turned:
            raise ValueError(
                f"{self._owner}: fraction={self.fraction} of a width of {width} is {turned} "
                "features, but pairs need an even number above 0."
            )
        return turned // 2

    def _frequencies(self, width: int) -> tuple[float, ...]:
        pairs = self._pairs(width)
        frequencies, unscaled = self.max_wavelength ** -(np.arange(pairs) / pairs), np.zeros(pairs)
        if self.scaling == "llama3":
            turns = self.original_max_length * frequencies / (2 * math.pi)
            ends = self.low_frequency_factor, self.high_frequency_factor
            unscaled = np.interp(turns, ends, (0, 1))
        return tuple((frequencies * (unscaled + (1 - unscaled) / self.scaling_factor)).tolist())

    def _turned(self, tensors: list[Tensor], positions: Tensor) -> list[Tensor]:
        """Each is (batch, heads, length, width), and `positions` is (batch or 1, length)."""
        dtype, width = dtype_of(tensors[0]), int(tensors[0].shape[-1])
        wide, pairs = parsers.compute_dtype(dtype), self._pairs(width)
        places = ops.expand_dims(ops.expand_dims(cast(positions, wide), 1), -1)
        angles = places * constant(self._frequencies(width), places)
        cosine, sine = ops.cos(angles), ops.sin(angles)

        def turned(x: Tensor) -> Tensor:
            part = cast(x[..., : 2 * pairs], wide)
            if self.interleaved:
                first, second = part[..., ::2], part[..., 1::2]
            else:
                first, second = part[..., :pairs], part[..., pairs:]
            halves = [first * cosine - second * sine, second * cosine + first * sine]
            part = (
                merge_axes(ops.stack(halves, -1), 3, 5)
                if self.interleaved
                else ops.concatenate(halves, -1)
            )
            part = cast(part, dtype)
            return part if 2 * pairs == width else ops.concatenate([part, x[..., 2 * pairs :]], -1)

        return list(map(turned, tensors))

    def compute_output_shape(self, inputs_shape: Any) -> Any:
        return inputs_shape

    def call(self, inputs: Tensor, positions: Any = None) -> Tensor:
        checks, x = Checks(self._owner), cast(inputs, self.compute_dtype)
        if len(x.shape) not in (3, 4) or fixed_size(x.shape[-1]) is None:
            raise checks.error(
                f"inputs has shape {tuple(x.shape)}, but must be (batch, length, width) or "
                "(batch, length, heads, width), with a known width."
            )
        positions = read_positions(positions, x, None, None, checks)
        if len(x.shape) == 3:
            x = ops.squeeze(self._turned([ops.expand_dims(x, 1)], positions)[0], 1)
        else:
            (x,) = self._turned([ops.transpose(x, (0, 2, 1, 3))], positions)
            x = ops.transpose(x, (0, 2, 1, 3))
        return self._checked(x, checks, None)


def read_positions(
    given: Any, sequences: Tensor, real: Tensor | None, earlier: Tensor | None, checks: Checks
) -> Tensor:
    """(batch or 1, length). By default they count the `real` tokens, on from `earlier` ones."""
    if given is None:
        positions = ops.expand_dims(ops.arange(ops.shape(sequences)[1], dtype="int32"), 0)
        if real is not None:
            positions = ops.maximum(ops.cumsum(cast(real, "int32"), axis=1) - 1, 0)
        return positions if earlier is None else positions + ops.expand_dims(earlier, 1)
    positions = to_tensor(given, "positions", checks)
    if dtype_of(positions) in ("bool", "float16", "bfloat16"):
        raise checks.error(
            f"positions has dtype {dtype_of(positions)}, which cannot hold them. Use integers."
        )
    if is_float(positions) and checks.enabled:
        require_finite(checks, ops.bounds(positions), "positions")
    if len(positions.shape) == 1:
        positions = ops.expand_dims(positions, 0)
    if len(positions.shape) == 2 and positions.shape[0] == 1:
        one_per_token(positions, "positions", sequences[:1], checks)
        return positions
    return one_per_token(positions, "positions", sequences, checks)
