"""Squeeze-and-excitation and CBAM, which gate each channel by statistics of the whole map."""

import math
from typing import Any, ClassVar

import keras

from kerasx.backend import Tensor, ops
from kerasx.base import parsers
from kerasx.base.options import option, register
from kerasx.base.tensors import cast, keep, shape_text
from kerasx.checks import Checks
from kerasx.images.feature_maps import (
    FeatureMapLayer,
    FeatureMaps,
    Shape,
    add_bias,
    project,
    spatial_axes,
)


def _odd_size(value: Any) -> int:
    size: int = parsers.integer(1)(value)
    if size % 2 == 0:
        raise ValueError("odd, so that the window has a centre")
    return size


class _ChannelAttention(FeatureMapLayer):
    """The two-layer network that turns pooled channels into a logit for each channel."""

    reduction_ratio: float = option(
        16,
        doc="The hidden width is the channels divided by this, rounded down, and at least 1.",
        parser=parsers.positive,
        kw_only=False,
    )
    hidden_dim: int | None = option(
        None,
        doc="The hidden width itself, in place of `reduction_ratio`.",
        parser=parsers.optional(parsers.integer(1)),
    )
    gate_activation: Any = option(
        "sigmoid",
        doc='Turns logits into gates, such as `"hard_sigmoid"` in MobileNetV3.',
        parser=parsers.activation,
    )

    _inputs_doc: ClassVar[str] = """
    Call arguments:
        inputs: `(batch, ..., channels)`, with 1 to 3 spatial axes.
        mask: True at the positions that count, `(batch, ...)`. By default, the Keras mask.

    Returns:
        A tensor in the shape of `inputs`.
    """

    def build(self, inputs_shape: Shape) -> None:
        _, channels = self._layout(inputs_shape, "the input")
        hidden = self.hidden_dim or max(int(channels / self.reduction_ratio), 1)
        self.reduce_kernel = self._add_kernel("reduce", channels, hidden)
        self.reduce_bias = self._add_bias("reduce", hidden)
        self.expand_kernel = self._add_kernel("expand", hidden, channels)
        self.expand_bias = self._add_bias("expand", channels)

    def compute_output_shape(self, inputs_shape: Shape) -> Shape:
        return inputs_shape

    def _read_inputs(self, inputs: Tensor, mask: Any) -> FeatureMaps:
        channels = self.reduce_kernel.shape[0]
        return self._read(inputs, mask, "the input", channels, Checks(self._owner))

    def _channel_logits(self, pooled: Tensor) -> Tensor:
        hidden = project(cast(pooled, self._sum_dtype), self.reduce_kernel, self.reduce_bias)
        hidden = cast(keras.activations.get(self.hidden_activation)(hidden), self._sum_dtype)
        return project(hidden, self.expand_kernel, self.expand_bias)

    def _gated(self, x: Tensor, logits: Tensor) -> Tensor:
        return x * cast(keras.activations.get(self.gate_activation)(logits), self.compute_dtype)


@register
class SqueezeExcitation(_ChannelAttention):
    """Scales each channel by a gate that is learned from all channels' means (Hu et al., 2018).

    Takes signals, images and volumes. Positions under a Keras mask leave the means, and give 0.

    It is `x * sigmoid(MLP(mean(x)))`, where `MLP` is a dense network with one hidden layer, and
    equals MONAI's `ChannelSELayer`. The weights are the reducing kernel and bias, then the
    expanding kernel and bias, shaped as in `Dense`. Under mixed precision, means are taken in
    float32.

    Examples:
        >>> tuple(kerasx.SqueezeExcitation(4)(np.ones((2, 5, 7, 8), "float32")).shape)
        (2, 5, 7, 8)
    """

    def call(self, inputs: Tensor, mask: Tensor | None = None) -> Tensor:
        maps = self._read_inputs(inputs, mask)
        logits = self._channel_logits(_spatial_mean(maps, self._sum_dtype))
        return self._in_given_order(self._gated(maps.values, logits))


@register
class ConvolutionalBlockAttention(_ChannelAttention):
    """CBAM: scales each channel, and then each position (Woo et al., 2018).

    The channels' gates come from their means and maxima, through one shared network. The
    positions' gates come from a convolution of the mean and the maximum over the channels.
    Positions under a Keras mask leave the pooling, look like the border to the convolution, and
    give 0.

    That is `y = x * sigmoid(MLP(mean(x)) + MLP(max(x)))`, and then `y * sigmoid(conv([mean(y),
    max(y)]))`, padded with zeros and without batch normalization. The weights are those of
    `SqueezeExcitation`, then the kernel `(*kernel_size, 2, 1)` and its bias.

    Examples:
        >>> tuple(kerasx.ConvolutionalBlockAttention(4)(np.ones((2, 9, 8), "float32")).shape)
        (2, 9, 8)
    """

    kernel_size: Any = option(
        7,
        doc="The convolution's odd size, or one for each spatial axis.",
        parser=parsers.one_or_several(_odd_size),
    )

    def build(self, inputs_shape: Shape) -> None:
        rank, _ = self._layout(inputs_shape, "the input")
        window = (
            [self.kernel_size] * rank if isinstance(self.kernel_size, int) else self.kernel_size
        )
        if len(window) != rank:
            raise Checks(self._owner).error(
                f"kernel_size has {len(window)} sizes, but the input, of shape "
                f"{tuple(inputs_shape)}, has {rank} spatial axes. Pass one size, or one per axis."
            )
        super().build(inputs_shape)
        self.spatial_kernel = self._add_kernel("spatial", *window, 2, 1)
        self.spatial_bias = self._add_bias("spatial", 1)

    def call(self, inputs: Tensor, mask: Tensor | None = None) -> Tensor:
        maps, dtype = self._read_inputs(inputs, mask), self._sum_dtype
        if len(maps.values.shape) != len(self.spatial_kernel.shape):
            raise Checks(self._owner).error(
                f"the input has shape {shape_text(inputs)}, but the layer was built for "
                f"{len(self.spatial_kernel.shape) - 2} spatial axes. Make a new layer for it."
            )
        of_mean = self._channel_logits(_spatial_mean(maps, dtype))
        x = self._gated(maps.values, of_mean + self._channel_logits(_spatial_maximum(maps)))
        summary = ops.stack([ops.mean(cast(x, dtype), -1), cast(ops.highest(x), dtype)], -1)
        kernel = ops.cast(self.spatial_kernel, dtype)
        logits = ops.conv(summary, kernel, padding="same", data_format="channels_last")
        # For an empty batch, oneDNN returns the input's two channels instead of one.
        logits = ops.sum(logits, -1, keepdims=True)
        return self._in_given_order(self._gated(x, add_bias(logits, self.spatial_bias)))


def _spatial_mean(maps: FeatureMaps, dtype: str) -> Tensor:
    x, axes = cast(maps.values, dtype), spatial_axes(maps.values)
    if maps.valid is None:
        return ops.mean(x, axes, keepdims=True)
    count = ops.sum(cast(maps.valid, dtype), axes, keepdims=True)
    return ops.sum(x, axes, keepdims=True) / ops.maximum(count, 1)


def _spatial_maximum(maps: FeatureMaps) -> Tensor:
    x, axes = maps.values, spatial_axes(maps.values)
    if x.shape[0] == 0:  # A replica can get an empty batch, which Keras's maximum may refuse.
        return ops.sum(x, axes, keepdims=True)
    if maps.valid is None:
        return ops.amax(x, axes, keepdims=True)
    x = ops.where(maps.valid, x, ops.full((), -math.inf, x.dtype))
    return keep(ops.amax(x, axes, keepdims=True), ops.any(maps.valid, axes, keepdims=True))
