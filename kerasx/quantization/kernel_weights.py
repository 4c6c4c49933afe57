"""The wrapper that fake-quantizes the kernels of a dense or convolution layer."""

from typing import Any

import keras
from keras import layers, ops

from kerasx.core import parsers
from kerasx.core.checks import Checks
from kerasx.core.convert import cast, dtype_of, to_numpy
from kerasx.core.layer import Layer
from kerasx.core.options import option, register
from kerasx.quantization.levels import Scheme, affine_option, widened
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
class FakeQuantizedWeights(Layer):
    """Runs a `Dense` or convolution layer with fake-quantized kernels.

    The layer keeps its float weights, which the optimizer moves. Each call quantizes the kernels
    over their own range, in training and in inference. The bias stays as it is.

    Call arguments:
        inputs: In the shape that `layer` takes.

    Returns:
        A tensor in the shape that `layer` gives.

    Examples:
        >>> layer = kerasx.FakeQuantizedWeights(keras.layers.Dense(1, use_bias=False), num_bits=3)
        >>> layer.build((None, 2))
        >>> layer.set_weights([np.array([[3.0], [1.25]])])
        >>> keras.ops.convert_to_numpy(layer(np.ones((1, 2)))).tolist()
        [[4.0]]
    """

    layer: Any = option(
        doc="`Dense`, or a plain, transposed, depthwise or separable convolution. It may be "
        "trained already. Its dtype policy is the one that counts.",
        parser=_layer_with_kernels,
        kw_only=False,
    )
    num_bits: int = option(
        8,
        doc="The number of bits, up to 32. At least 2, or 1 if `affine`.",
        parser=parsers.integer(),
        kw_only=False,
    )
    per_channel: bool = option(
        True,
        doc="Each output channel has its own range. False gives one range to each kernel.",
        parser=parsers.flag,
    )
    affine: bool = affine_option()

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
