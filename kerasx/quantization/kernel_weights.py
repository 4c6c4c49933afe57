"""The wrapper that fake-quantizes the kernels of a dense or convolution layer."""

from typing import Any

from kerasx.backend import Tensor, ops
from kerasx.base import parsers
from kerasx.base.kernel_wrapper import KernelWrapper
from kerasx.base.options import option, register
from kerasx.base.tensors import cast, dtype_of, to_numpy
from kerasx.quantization.levels import Scheme, affine_option, widened


@register
class FakeQuantizedWeights(KernelWrapper):
    """Runs a `Dense` or convolution layer with fake-quantized kernels.

    The layer keeps its float weights, which the optimizer moves. Each call quantizes the kernels
    over their own range, in training and in inference. The bias stays as it is.

    Regularizers and constraints see the unrounded kernel. For mixed precision, set the policy
    globally or on the wrapped layer. A layer with LoRA, or on which Keras's `quantize()` was
    called, is refused.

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

    def get_quantized_weights(self) -> list[Any]:
        """`get_weights()` with the kernels as `call` uses them, for a plain layer to take."""
        return list(map(to_numpy, self._values_of(self.layer.weights)))

    def _changed_kernel(self, name: str, kernel: Tensor, channel_axes: tuple[int, ...]) -> Tensor:
        shape = tuple(kernel.shape)
        x = widened(kernel)
        if len(channel_axes) > 1:
            x = ops.reshape(x, (*shape[: channel_axes[0]], -1))
        scheme = Scheme(self.num_bits, False, self.affine)
        levels = scheme.quantize_in_own_range(x, channel_axes[-1] if self.per_channel else None)
        return cast(ops.reshape(levels, shape), dtype_of(kernel))
