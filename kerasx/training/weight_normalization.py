"""Learns the length of each output channel's kernel apart from its direction."""

import functools
from typing import Any, Self

import keras
import numpy as np

from kerasx.backend import Tensor, ops
from kerasx.base import parsers
from kerasx.base.arithmetic import power, ratio
from kerasx.base.kernel_wrapper import KernelWrapper
from kerasx.base.options import option, register
from kerasx.base.tensors import cast, dtype_of, to_numpy, to_tensor
from kerasx.checks import Checks

_KERNEL_INITIALIZERS = ("kernel_initializer", "depthwise_initializer", "pointwise_initializer")


def _lengths(kernel: Tensor, channel_axes: tuple[int, ...]) -> Tensor:
    rank = len(kernel.shape)
    x = cast(kernel, parsers.compute_dtype(dtype_of(kernel)))
    others = [axis for axis in range(rank) if axis - rank not in channel_axes]
    return power(ops.sum(x * x, axis=others, keepdims=True), 0.5)


def _as_initializer(
    kernel: keras.Variable, axes: tuple[int, ...], shape: Any, dtype: Any
) -> Tensor:
    return cast(_lengths(ops.convert_to_tensor(kernel), axes), dtype)


@register
class WeightNormalization(KernelWrapper):
    """Runs a `Dense` or convolution layer with the kernel `scale * kernel / norm(kernel)`.

    Each output channel has its own norm and its own learned scale, which are in `scales`.

    Call arguments:
        inputs: In the shape that `layer` takes.

    Returns:
        A tensor in the shape that `layer` gives.

    Examples:
        >>> dense = keras.layers.Dense(1, kernel_initializer=keras.initializers.Constant(7))
        >>> layer = kerasx.WeightNormalization(dense, initial_scale=1)
        >>> float(keras.ops.convert_to_numpy(layer(np.ones((1, 4))))[0, 0])
        2.0

    References:
        Salimans and Kingma, "Weight normalization", 2016.
    """

    initial_scale: float | None = option(
        None,
        doc="By default a scale starts at its kernel's norm, so that wrapping changes no output.",
        parser=parsers.optional(parsers.non_negative),
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        options = [x for name, x in vars(self.layer).items() if name in _KERNEL_INITIALIZERS]
        if not self.layer.built and any(isinstance(x, keras.initializers.Zeros) for x in options):
            raise ValueError(
                f"{self._owner}: a kernel of zeros has no direction, and would never train. Give "
                "the layer a random initializer, and pass initial_scale=0 to start at 0."
            )

    def build(self, input_shape: Any) -> None:
        super().build(input_shape)
        self.scales = []
        for name, kernel, axes in self._kernels():
            rank, start = len(kernel.shape), functools.partial(_as_initializer, kernel, axes)
            shape = [n if axis - rank in axes else 1 for axis, n in enumerate(kernel.shape)]
            if self.initial_scale is not None:
                start = keras.initializers.Constant(self.initial_scale)
            self.scales.append(
                self.add_weight(
                    shape,
                    start,
                    kernel.dtype,
                    autocast=False,
                    name=f"{name}_scale",
                )
            )
            self.scales[-1].trainable = kernel.trainable
        self._layer_trained = self.layer.trainable

    @property
    def weights(self) -> list[keras.Variable]:
        self._follow_layer()
        return list(super().weights)

    @property
    def variables(self) -> list[keras.Variable]:
        self._follow_layer()
        return list(super().variables)

    def _follow_layer(self) -> None:
        """Keras tells no wrapper that its layer was frozen or thawed, but asks for the weights."""
        if "_layer_trained" in vars(self) and self._layer_trained != self.layer.trainable:
            for scale in self.scales:
                scale.trainable = self.layer.trainable
            self._layer_trained = self.layer.trainable

    def _changed_kernel(self, name: str, kernel: Tensor, channel_axes: tuple[int, ...]) -> Tensor:
        lengths = _lengths(kernel, channel_axes)
        (scale,) = (ops.convert_to_tensor(x) for x in self.scales if x.name == f"{name}_scale")
        return kernel * cast(ratio(cast(scale, dtype_of(lengths)), lengths), dtype_of(kernel))

    def remove(self) -> keras.Layer:
        """Returns a new plain layer with the same outputs, which is faster in inference."""
        return self._plain_copy()

    def adapt(self, inputs: Any) -> Self:
        """Sets the scales and the bias so that, before the activation, each output channel has mean
        0 and variance 1 on a batch. This is the paper's initialization. It returns the layer.

        Without a bias, it sets only the variance.

        Args:
            inputs: One batch.
        """
        checks = Checks(self._owner)
        inputs = cast(to_tensor(inputs, "inputs", checks), self.variable_dtype)
        self(inputs)
        linear = self._plain_copy(activation=None, dtype=self.variable_dtype)
        axis = 1 if getattr(linear, "data_format", None) == "channels_first" else -1
        outputs = np.moveaxis(to_numpy(linear(inputs)), axis, -1).astype(float)
        outputs = outputs.reshape(-1, outputs.shape[-1])
        if len(outputs) < 2 or not np.isfinite(outputs).all():
            raise checks.error("adapt needs a batch of several finite samples.")
        deviations, scale = outputs.std(0), self.scales[-1]
        deviations[deviations == 0] = 1
        scale.assign(to_numpy(scale) / deviations.reshape(scale.shape))
        if self.layer.use_bias:
            self.layer.bias.assign((to_numpy(self.layer.bias) - outputs.mean(0)) / deviations)
        return self

    def _plain_copy(self, **changes: Any) -> keras.Layer:
        if not self.built:
            raise Checks(self._owner).error("there are no weights yet. Build or call the layer.")
        plain = type(self.layer).from_config(self.layer.get_config() | changes)
        plain.build(self.get_build_config()["input_shape"])  # type: ignore[index]
        # An activation's weights come last, and go with it.
        values = self._values_of(self.layer.weights)[: len(plain.weights)]
        plain.set_weights(list(map(to_numpy, values)))
        return plain
