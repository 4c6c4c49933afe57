"""Layers that train a model for few bits: one for activations, one for kernels."""

from typing import Any

import keras
import numpy as np
from keras import layers, ops

from kerasx.core import parsers
from kerasx.core.arithmetic import ratio
from kerasx.core.checks import Checks
from kerasx.core.convert import cast, dtype_of, to_numpy
from kerasx.core.layer import Layer
from kerasx.core.options import option, register
from kerasx.quantization.levels import Grid, Scheme, along, channel_index, finite_range, widened
from kerasx.runtime import Tensor, execution

# For each kind of layer, its kernels and the adjacent axes that make up their output channels.
_KERNELS: dict[tuple[type, ...], dict[str, tuple[int, ...]]] = {
    (layers.Dense, layers.Conv1D, layers.Conv2D, layers.Conv3D): {"kernel": (-1,)},
    (layers.Conv1DTranspose, layers.Conv2DTranspose, layers.Conv3DTranspose): {"kernel": (-2,)},
    (layers.DepthwiseConv1D, layers.DepthwiseConv2D): {"kernel": (-2, -1)},
    (layers.SeparableConv1D, layers.SeparableConv2D): {
        "depthwise_kernel": (-2, -1),
        "pointwise_kernel": (-1,),
    },
}


def _layer_with_kernels(value: Any) -> Any:
    if not isinstance(value, tuple(_KERNELS)):
        raise TypeError("a Dense or convolution layer")
    return value


@register
class FakeQuantization(Layer):
    """Applies `fake_quantize` over a range that follows the inputs in training.

    The range is frozen in inference, and with `trainable=False`. Masked positions and values that
    are not finite do not move it. While there is no range yet, inputs pass unchanged.

    Args:
        num_bits: Up to 32. At least 2, or 1 if `unsigned` or `affine`.
        axis: The axis of which each entry has its own range, or None for one range.
        unsigned: Symmetric levels start at 0. For affine ones it changes only `zero_point`.
        affine: Levels span the range itself, and not one that is symmetric about 0.
        momentum: The share of the old range that each training batch keeps.
        initial_range: `(low, high)` to start from. By default the first training batch sets it.

    >>> layer = kerasx.FakeQuantization(2, unsigned=True, affine=True)
    >>> _ = layer(np.array([[-2.0, 4.0]]), training=True)
    >>> float(layer.scale), int(layer.zero_point)
    (2.0, 1)
    """

    num_bits: int = option(8, parser=parsers.integer(), kw_only=False)
    axis: int | None = option(None, parser=parsers.channel_axis)
    unsigned: bool = option(False, parser=parsers.flag)
    affine: bool = option(False, parser=parsers.flag)
    momentum: float = option(0.99, parser=parsers.fraction)
    initial_range: tuple[float, float] | None = option(
        None, parser=parsers.optional(parsers.interval)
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

    @execution.never_compile
    def call(self, inputs: Tensor, mask: Any = None, training: bool = False) -> Tensor:
        x = cast(inputs, self.quant_min.dtype)
        variables = self.quant_min, self.quant_max, self.has_range
        state = tuple(along(one, self.axis, x) for one in self._state())
        if training and self.trainable:
            state = self._moved(x, mask, *state)
            for variable, value in zip(variables, state, strict=True):
                variable.assign(ops.reshape(value, variable.shape))
        low, high, has_range = state
        levels = self._scheme.quantize(x, low, high)
        return cast(ops.where(has_range > 0, levels, x), self.compute_dtype)

    def _state(self) -> tuple[Tensor, Tensor, Tensor]:
        """After averaging with models that had no range, `has_range` is the others' share."""
        share = ops.convert_to_tensor(self.has_range)
        low, high = (
            ratio(ops.convert_to_tensor(x), share) for x in (self.quant_min, self.quant_max)
        )
        return low, high, ops.sign(share)

    def _moved(
        self, x: Tensor, mask: Any, low: Tensor, high: Tensor, has_range: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        if mask is not None:
            mask = cast(mask, "bool")[(..., *[None] * (len(x.shape) - len(mask.shape)))]
        batch_low, batch_high = finite_range(x, self.axis, mask)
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
        return to_numpy(self._grid().step)

    @property
    def zero_point(self) -> Any:
        """The integer that stands for 0, in NumPy. Integers are signed unless `unsigned`."""
        first = to_numpy(self._grid().first).astype("int64")
        if not self.affine:
            return np.zeros_like(first)
        return (0 if self.unsigned else -(2 ** (self.num_bits - 1))) - first

    def _grid(self) -> Grid:
        if not self.built or not to_numpy(self.has_range).all():
            raise Checks(self._owner).error(
                "there is no range yet. Train the model, or call it on typical data with "
                "training=True."
            )
        return self._scheme.grid(*self._state()[:2])


@register
class FakeQuantizedWeights(Layer):
    """Runs a `Dense` or convolution layer with fake-quantized kernels.

    The layer keeps its float weights, which the optimizer moves. Each call quantizes the kernels
    over their own range, in training and in inference. The bias stays as it is.

    Args:
        layer: `Dense`, or a plain, transposed, depthwise or separable convolution. It may be
            trained already. Its dtype policy is the one that counts.
        num_bits: Up to 32. At least 2, or 1 if `affine`.
        per_channel: Each output channel has its own range. False gives one to each kernel.
        affine: Levels span the range itself, and not one that is symmetric about 0.

    >>> layer = kerasx.FakeQuantizedWeights(keras.layers.Dense(1, use_bias=False), num_bits=3)
    >>> layer.build((None, 2))
    >>> layer.set_weights([np.array([[3.0], [1.25]])])
    >>> keras.ops.convert_to_numpy(layer(np.ones((1, 2)))).tolist()
    [[4.0]]
    """

    layer: Any = option(parser=_layer_with_kernels, kw_only=False)
    num_bits: int = option(8, parser=parsers.integer(), kw_only=False)
    per_channel: bool = option(True, parser=parsers.flag)
    affine: bool = option(False, parser=parsers.flag)

    def __post_init__(self) -> None:
        super().__post_init__()
        Scheme.checked(self._owner, self.num_bits, False, self.affine)
        self.supports_masking = self.layer.supports_masking

    @property
    def compute_dtype(self) -> str:
        # Otherwise mixed precision would round the master copy before its level is chosen.
        return str(self.variable_dtype)

    def build(self, input_shape: Any) -> None:
        if not self.layer.built:
            self.layer.build(input_shape)

    def compute_output_shape(self, input_shape: Any) -> Any:
        return self.layer.compute_output_shape(input_shape)

    def compute_output_spec(self, inputs: Any) -> Any:
        return self.layer.compute_output_spec(inputs)

    @execution.never_compile
    def call(self, inputs: Tensor) -> Tensor:
        variables = self.layer.variables
        # A scope sees nothing of the one around it, so every variable goes in, and changes out.
        values = list(zip(variables, self._quantized(variables), strict=True))
        scope = keras.StatelessScope(values, collect_losses=True)
        before = [scope.get_current_value(variable) for variable in variables]
        with scope:
            outputs = self.layer(inputs)
        for variable, value in zip(variables, before, strict=True):
            if scope.get_current_value(variable) is not value:
                variable.assign(scope.get_current_value(variable))
        for loss in scope.losses:
            self.layer.add_loss(loss)
        return outputs

    def get_quantized_weights(self) -> list[Any]:
        """`get_weights()` with the kernels as `call` uses them, for a plain layer to take."""
        if not self.layer.built:
            raise Checks(self._owner).error("there are no weights yet. Build or call the layer.")
        return list(map(to_numpy, self._quantized(self.layer.weights)))

    def _quantized(self, variables: list[keras.Variable]) -> list[Tensor]:
        if getattr(self.layer, "lora_enabled", False) or self.layer.quantization_mode:
            raise Checks(self._owner).error(
                f"the layer {self.layer.name!r} uses LoRA or is quantized already. Copy its float "
                "kernel to a plain layer, and wrap that."
            )
        kernels = next(names for kinds, names in _KERNELS.items() if isinstance(self.layer, kinds))
        values = []
        for variable in variables:
            value = ops.convert_to_tensor(variable)
            for name, channel_axes in kernels.items():
                if variable is getattr(self.layer, name):
                    value = self._quantized_kernel(value, channel_axes)
            values.append(value)
        return values

    def _quantized_kernel(self, kernel: Tensor, channel_axes: tuple[int, ...]) -> Tensor:
        shape = tuple(kernel.shape)
        x = widened(kernel)
        if len(channel_axes) > 1:
            x = ops.reshape(x, (*shape[: channel_axes[0]], -1))
        scheme = Scheme(self.num_bits, False, self.affine)
        levels = scheme.quantize_in_own_range(x, channel_axes[-1] if self.per_channel else None)
        return cast(ops.reshape(levels, shape), dtype_of(kernel))
