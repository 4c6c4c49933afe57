"""The layer that fake-quantizes activations, over a range that it learns."""

from typing import Any

import keras
import numpy as np

from kerasx.backend import Tensor, backend, ops
from kerasx.base import parsers
from kerasx.base.arithmetic import ratio
from kerasx.base.layer import Layer
from kerasx.base.options import option, register
from kerasx.base.tensors import cast, to_numpy, with_trailing_axes
from kerasx.checks import Checks
from kerasx.quantization.levels import (
    Levels,
    Scheme,
    affine_option,
    along,
    channel_index,
    finite_range,
)
from kerasx.training import steps


@register
class FakeQuantization(Layer):
    """Applies `fake_quantize` over a range that follows the inputs in training.

    The range is frozen in inference, and with `trainable=False`. Masked positions and values that
    are not finite do not move it. While there is no range yet, each batch's own is used.

    Each training batch moves the range to `momentum * old + (1 - momentum) * new`. Under
    `torch.distributed`, `new` is that of all processes. The range is saved with the model.

    Call arguments:
        inputs: A float tensor of any shape.
        mask: True at the positions that count. By default, the Keras mask.
        training: Whether the range moves.

    Returns:
        A tensor in the shape of `inputs`.

    Examples:
        >>> layer = kerasx.FakeQuantization(2, unsigned=True, affine=True)
        >>> _ = layer(np.array([[-2.0, 4.0]]), training=True)
        >>> float(layer.scale), int(layer.zero_point)
        (2.0, 1)

    References:
        Jacob et al., "Quantization and training of neural networks", 2018.
    """

    num_bits: int = option(
        8,
        doc="The number of bits, up to 32. At least 2, or 1 if `unsigned` or `affine`.",
        parser=parsers.integer(),
        kw_only=False,
    )
    axis: int | None = option(
        None,
        doc="The axis along which each entry has its own range, or None for one range.",
        parser=parsers.channel_axis,
    )
    unsigned: bool = option(
        False,
        doc="Symmetric levels start at 0. For affine levels it changes only `zero_point`.",
        parser=parsers.flag,
    )
    affine: bool = affine_option()
    momentum: float = option(
        0.99,
        doc="The share of the old range that each training batch keeps.",
        parser=parsers.fraction,
    )
    initial_range: tuple[float, float] | None = option(
        None,
        doc="The `(low, high)` to start from. By default the first training batch sets it.",
        parser=parsers.optional(parsers.interval),
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        Scheme.checked(self._owner, self.num_bits, self.unsigned, self.affine)
        self.supports_masking = True

    @property
    def _scheme(self) -> Scheme:
        return Scheme(self.num_bits, self.unsigned, self.affine)

    def build(self, input_shape: Any) -> None:
        shape: tuple[int, ...] = ()
        if self.axis is not None:
            checks = Checks(self._owner)
            index = channel_index(self.axis, input_shape, checks)
            if index == 0 or input_shape[index] is None:
                raise checks.error(
                    f"axis {self.axis} of inputs of shape {tuple(input_shape)} is the batch axis "
                    "or has no fixed size. Name the channel axis, or None for one range."
                )
            shape = (input_shape[index],)
            self.input_spec = keras.InputSpec(ndim=len(input_shape), axes={index: shape[0]})

        def state(name: str, value: float) -> keras.Variable:
            return self.add_weight(
                name=name,
                shape=shape,
                initializer=keras.initializers.Constant(value),
                dtype=parsers.compute_dtype(self.variable_dtype),
                trainable=False,
                autocast=False,
                aggregation="mean",
            )

        low, high = self.initial_range or (0.0, 0.0)
        self.quant_min = state("quant_min", low)
        self.quant_max = state("quant_max", high)
        self.has_range = state("has_range", float(self.initial_range is not None))

    def compute_output_shape(self, input_shape: Any) -> Any:
        return input_shape

    @backend.never_compile
    def call(self, inputs: Tensor, mask: Any = None, training: bool = False) -> Tensor:
        x = cast(inputs, self.quant_min.dtype)
        if mask is not None:
            mask = with_trailing_axes(cast(mask, "bool"), len(x.shape))
        variables = self.quant_min, self.quant_max, self.has_range
        state = tuple(along(one, self.axis, x) for one in self._state())
        if training and self.trainable:
            state = self._updated_range(x, mask, *state)
            for variable, value in zip(variables, state, strict=True):
                variable.assign(ops.reshape(value, variable.shape))
        elif self.initial_range is None:
            # Inputs that passed unchanged would report a float model's scores as quantized ones.
            low, high = finite_range(x, self.axis, mask)
            stands_in = (state[2] == 0) & (low <= high)
            pairs = zip((low, high, 1.0), state, strict=True)
            state = tuple(ops.where(stands_in, own, kept) for own, kept in pairs)
        low, high, has_range = state
        levels = self._scheme.quantize(x, low, high)
        return cast(ops.where(has_range > 0, levels, x), self.compute_dtype)

    def _state(self) -> tuple[Tensor, Tensor, Tensor]:
        """Returns low, high, and 1 if there is a range.

        Averaging weights with clients that had no range scales all three variables by the other
        clients' share, which dividing by `has_range` undoes.
        """
        share = ops.convert_to_tensor(self.has_range)
        low, high = (
            ratio(ops.convert_to_tensor(x), share) for x in (self.quant_min, self.quant_max)
        )
        return low, high, ops.sign(share)

    def _updated_range(
        self, x: Tensor, mask: Any, low: Tensor, high: Tensor, has_range: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        batch_low, batch_high = steps.extremes_of_all_workers(*finite_range(x, self.axis, mask))
        has_data = batch_low <= batch_high

        def average(old: Tensor, new: Tensor) -> Tensor:
            moved = ops.where(has_range > 0, old + (1 - self.momentum) * (new - old), new)
            return ops.where(has_data, moved, old)

        return (
            average(low, batch_low),
            average(high, batch_high),
            ops.where(has_data, 1.0, has_range),
        )

    @property
    def scale(self) -> Any:
        """The step between levels, in NumPy: an output is `scale * (integer - zero_point)`."""
        return to_numpy(self._levels().step)

    @property
    def zero_point(self) -> Any:
        """The integer that stands for 0, in NumPy. Integers are signed unless `unsigned`."""
        first = to_numpy(self._levels().first).astype("int64")
        if not self.affine:
            return np.zeros_like(first)
        return (0 if self.unsigned else -(2 ** (self.num_bits - 1))) - first

    def _levels(self) -> Levels:
        if not self.built or not to_numpy(self.has_range).all():
            raise Checks(self._owner).error(
                "there is no range yet. Train the model, or call it on typical data with "
                "training=True."
            )
        return self._scheme.levels(*self._state()[:2])
