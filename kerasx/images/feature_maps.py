"""Layers that reweight the channels or positions of signals, images and volumes."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

import keras
from keras import ops

from kerasx.core import parsers
from kerasx.core.arithmetic import only_channel
from kerasx.core.checks import Checks
from kerasx.core.convert import cast, keep, shape_text, sizes_agree, to_tensor
from kerasx.core.labels.forms import channels_last
from kerasx.core.layer import Layer
from kerasx.core.options import option, register
from kerasx.core.weights import read_mask
from kerasx.runtime import Tensor
from kerasx.runtime.ops import highest

Shape: TypeAlias = Sequence[int | None]

# A neighbour's share below this may be a rounded 0, and dividing by it overflows in float16.
_LEAST_SHARE = 0.003


def _odd_size(value: Any) -> int:
    size: int = parsers.integer(1)(value)
    if size % 2 == 0:
        raise ValueError("odd, so that the window has a centre")
    return size


class _Maps(NamedTuple):
    values: Tensor  # (samples, ..., channels), 0 where not valid
    valid: Tensor | None  # (samples, ..., 1); None if all positions are


class _FeatureMapLayer(Layer):
    """Works with the channels last, since TensorFlow on a CPU convolves in no other order."""

    hidden_activation: Any = option("relu", parser=parsers.activation)
    use_bias: bool = option(True, parser=parsers.flag)
    channel_axis: int | None = option(-1, parser=parsers.channel_axis)

    def __post_init__(self) -> None:
        super().__post_init__()
        self.supports_masking = True

    @property
    def _sum_dtype(self) -> str:
        return parsers.compute_dtype(self.compute_dtype)

    def _layout(self, shape: Shape, role: str) -> tuple[int, int]:
        """The numbers of spatial axes and of channels."""
        checks, axis = Checks(self._owner), self.channel_axis
        if not all(isinstance(size, int | None) for size in shape):
            raise checks.error(f"{role} must be one tensor; got several, of shapes {shape}.")
        rank = len(shape) - (1 if axis is None else 2)
        if not 1 <= rank <= 3 or not -len(shape) < (axis or 1) < len(shape):
            raise checks.error(
                f"{role} has shape {tuple(shape)}, but needs a batch axis, 1 to 3 spatial axes "
                f"and the channel axis that channel_axis={axis} names. For one sample, pass "
                "x[None]."
            )
        channels = 1 if axis is None else shape[axis]
        if not channels or 0 in tuple(shape)[1:]:
            raise checks.error(
                f"{role} has shape {tuple(shape)}, but its samples cannot be empty, and the number "
                f"of channels, at channel_axis={axis}, must be known."
            )
        return rank, channels

    def _read(self, x: Tensor, mask: Any, role: str, channels: int, checks: Checks) -> _Maps:
        if self._layout(tuple(x.shape), role)[1] != channels:
            raise checks.error(
                f"{role} has shape {shape_text(x)}, but the layer was built for {channels} "
                f"channels at channel_axis={self.channel_axis}. Make a new layer for it."
            )
        x = channels_last(cast(x, self.compute_dtype), role, self.channel_axis, checks)
        if mask is None:
            return _Maps(x, None)
        mask = cast(to_tensor(mask, "mask", checks), "bool")
        positions = tuple(x.shape[:-1])
        if not sizes_agree(mask.shape, positions[: len(mask.shape)]):
            raise checks.error(
                f"the mask of {role} has shape {shape_text(mask)}, but must have one value per "
                f"position, {positions}, or the leading part of that shape."
            )
        mask = mask[(..., *[None] * (len(x.shape) - len(mask.shape)))]
        valid = ops.broadcast_to(mask, (*tuple(ops.shape(x))[:-1], 1))
        return _Maps(keep(x, valid), valid)

    def _in_given_order(self, x: Tensor) -> Tensor:
        if self.channel_axis is None:
            return only_channel(x)
        axis = self.channel_axis % len(x.shape)
        return x if axis == len(x.shape) - 1 else ops.moveaxis(x, -1, axis)

    def _add_kernel(self, name: str, *shape: int) -> Any:
        return self.add_weight(shape, "glorot_uniform", name=f"{name}_kernel", autocast=False)

    def _add_bias(self, name: str, size: int) -> Any:
        if not self.use_bias:
            return None
        return self.add_weight((size,), "zeros", name=f"{name}_bias", autocast=False)


class _ChannelAttention(_FeatureMapLayer):
    """The two-layer network that turns pooled channels into a logit for each channel."""

    reduction_ratio: float = option(16, parser=parsers.positive, kw_only=False)
    hidden_dim: int | None = option(None, parser=parsers.optional(parsers.integer(1)))
    gate_activation: Any = option("sigmoid", parser=parsers.activation)

    def build(self, inputs_shape: Shape) -> None:
        _, channels = self._layout(inputs_shape, "the input")
        hidden = self.hidden_dim or max(int(channels / self.reduction_ratio), 1)
        self.reduce_kernel = self._add_kernel("reduce", channels, hidden)
        self.reduce_bias = self._add_bias("reduce", hidden)
        self.expand_kernel = self._add_kernel("expand", hidden, channels)
        self.expand_bias = self._add_bias("expand", channels)

    def compute_output_shape(self, inputs_shape: Shape) -> Shape:
        return inputs_shape

    def _read_inputs(self, inputs: Tensor, mask: Any) -> _Maps:
        channels = self.reduce_kernel.shape[0]
        return self._read(inputs, mask, "the input", channels, Checks(self._owner))

    def _channel_logits(self, pooled: Tensor) -> Tensor:
        hidden = _project(cast(pooled, self._sum_dtype), self.reduce_kernel, self.reduce_bias)
        hidden = cast(keras.activations.get(self.hidden_activation)(hidden), self._sum_dtype)
        return _project(hidden, self.expand_kernel, self.expand_bias)

    def _gated(self, x: Tensor, logits: Tensor) -> Tensor:
        return x * cast(keras.activations.get(self.gate_activation)(logits), self.compute_dtype)


@register
class SqueezeExcitation(_ChannelAttention):
    """Scales each channel by a gate that is learned from all channels' means (Hu et al., 2018).

    Takes signals, images and volumes. Positions under a Keras mask leave the means, and give 0.

    Args:
        reduction_ratio: The hidden width is the channels over this, rounded down, and at least 1.
        hidden_dim: The hidden width itself, in place of `reduction_ratio`.
        hidden_activation: `"silu"` in EfficientNet.
        gate_activation: `"hard_sigmoid"` in MobileNetV3.
        channel_axis: `1` for channels first; None if there is no such axis.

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
    give 0. The other options are those of `SqueezeExcitation`.

    Args:
        kernel_size: The convolution's odd size, or one for each spatial axis.

    >>> tuple(kerasx.ConvolutionalBlockAttention(4)(np.ones((2, 9, 8), "float32")).shape)
    (2, 9, 8)
    """

    kernel_size: Any = option(7, parser=parsers.one_or_several(_odd_size))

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
        summary = ops.stack([ops.mean(cast(x, dtype), -1), cast(highest(x), dtype)], -1)
        kernel = ops.cast(self.spatial_kernel, dtype)
        logits = ops.conv(summary, kernel, padding="same", data_format="channels_last")
        # For an empty batch, oneDNN returns the input's two channels instead of one.
        logits = ops.sum(logits, -1, keepdims=True)
        return self._in_given_order(self._gated(x, _biased(logits, self.spatial_bias)))


@register
class AttentionGate(_FeatureMapLayer):
    """Scales each position of a skip connection, as in attention U-Net (Oktay et al., 2018).

    `layer(skip, gating)` is `skip * sigmoid(psi(relu(W_x skip + W_g gating + b)))`. A coarser
    `gating`, of any size, is interpolated linearly to the grid of `skip`. Each may have a Keras
    mask: that of `gating` leaves the interpolation, and that of `skip` gives 0 and is passed on.

    With `return_attention_scores=True` the call returns the output and the coefficients, which
    have the shape of `skip`, but one channel.

    Args:
        hidden_dim: The width of the sum; by default half the channels of `skip`, and at least 1.
        channel_axis: Of both inputs. `1` for channels first; None if there is no such axis.

    >>> skip, gating = np.ones((2, 7, 9, 4), "float32"), np.ones((2, 3, 4, 8), "float32")
    >>> output, scores = kerasx.AttentionGate()(skip, gating, return_attention_scores=True)
    >>> tuple(output.shape), tuple(scores.shape)
    ((2, 7, 9, 4), (2, 7, 9, 1))
    """

    hidden_dim: int | None = option(
        None, parser=parsers.optional(parsers.integer(1)), kw_only=False
    )

    def build(self, skip_shape: Shape, gating_shape: Shape) -> None:
        _, channels = self._layout(skip_shape, "skip")
        _, gating_channels = self._layout(gating_shape, "gating")
        self._require_coarser(skip_shape, gating_shape)
        hidden = self.hidden_dim or max(channels // 2, 1)
        self.skip_kernel = self._add_kernel("skip", channels, hidden)
        self.gating_kernel = self._add_kernel("gating", gating_channels, hidden)
        self.hidden_bias = self._add_bias("hidden", hidden)
        self.score_kernel = self._add_kernel("score", hidden, 1)
        self.score_bias = self._add_bias("score", 1)

    def call(self, skip: Tensor, gating: Tensor, return_attention_scores: bool = False) -> Any:
        checks = Checks(self._owner)
        fine = self._read(skip, read_mask(skip), "skip", self.skip_kernel.shape[0], checks)
        coarse = self._read(
            gating, read_mask(gating), "gating", self.gating_kernel.shape[0], checks
        )
        self._require_coarser(skip.shape, gating.shape)
        x = checks.with_same_sizes(
            fine.values, coarse.values, 1, "skip and gating must have one batch size."
        )
        for axis in _spatial_axes(fine.values):
            if fine.values.shape[axis] is None or coarse.values.shape[axis] is None:
                checks.require(
                    ops.shape(coarse.values)[axis] <= ops.shape(fine.values)[axis],
                    "gating is finer than skip. The order is layer(skip, gating).",
                )
        x, guide = checks.enforce((x, coarse.values))
        # Projecting before interpolating gives the same for less work.
        guide = _stretched(_Maps(_project(guide, self.gating_kernel), coarse.valid), x)
        hidden = _project(x, self.skip_kernel, self.hidden_bias) + guide
        hidden = cast(keras.activations.get(self.hidden_activation)(hidden), self.compute_dtype)
        scores = ops.sigmoid(_project(hidden, self.score_kernel, self.score_bias))
        scores = checks.mark(keep(scores, fine.valid))
        output = self._in_given_order(x * scores)
        return (output, self._in_given_order(scores)) if return_attention_scores else output

    def compute_output_shape(self, skip_shape: Shape, gating_shape: Shape) -> Shape:
        return skip_shape

    def compute_output_spec(
        self, skip: Tensor, gating: Tensor, return_attention_scores: bool = False
    ) -> Any:
        shape = list(skip.shape)
        output = keras.KerasTensor(shape, self.compute_dtype)
        if not return_attention_scores:
            return output
        if self.channel_axis is not None:
            shape[self.channel_axis] = 1
        return output, keras.KerasTensor(shape, self.compute_dtype)

    def _require_coarser(self, skip_shape: Shape, gating_shape: Shape) -> None:
        rank = len(skip_shape)
        channel_axis = self.channel_axis and self.channel_axis % rank
        is_finer = any(
            axis != channel_axis and fine is not None and coarse is not None and coarse > fine
            for axis, (fine, coarse) in enumerate(zip(skip_shape, gating_shape, strict=False))
        )
        if (
            len(gating_shape) != rank
            or not sizes_agree(skip_shape[:1], gating_shape[:1])
            or is_finer
        ):
            raise Checks(self._owner).error(
                f"gating has shape {tuple(gating_shape)}, but must have the batch size and the "
                f"spatial axes of skip, {tuple(skip_shape)}, and be no finer along any. The order "
                f"is layer(skip, gating), and channel_axis is {self.channel_axis}."
            )


def _biased(x: Tensor, bias: Any) -> Tensor:
    return x if bias is None else x + ops.cast(bias, x.dtype)


def _project(x: Tensor, kernel: Any, bias: Any = None) -> Tensor:
    return _biased(ops.matmul(x, ops.cast(kernel, x.dtype)), bias)


def _spatial_axes(x: Tensor) -> tuple[int, ...]:
    return tuple(range(1, len(x.shape) - 1))


def _spatial_mean(maps: _Maps, dtype: str) -> Tensor:
    x, axes = cast(maps.values, dtype), _spatial_axes(maps.values)
    if maps.valid is None:
        return ops.mean(x, axes, keepdims=True)
    count = ops.sum(cast(maps.valid, dtype), axes, keepdims=True)
    return ops.sum(x, axes, keepdims=True) / ops.maximum(count, 1)


def _spatial_maximum(maps: _Maps) -> Tensor:
    x, axes = maps.values, _spatial_axes(maps.values)
    if x.shape[0] == 0:  # A replica can get an empty batch, which Keras's maximum may refuse.
        return ops.sum(x, axes, keepdims=True)
    if maps.valid is None:
        return ops.amax(x, axes, keepdims=True)
    x = ops.where(maps.valid, x, ops.full((), -math.inf, x.dtype))
    return keep(ops.amax(x, axes, keepdims=True), ops.any(maps.valid, axes, keepdims=True))


def _stretched(maps: _Maps, like: Tensor) -> Tensor:
    """`maps` on the grid of `like`, from valid neighbours alone; 0 where there is none."""
    values = _interpolated(maps.values, like)
    if maps.valid is None:
        return values
    shares = _interpolated(ops.cast(maps.valid, values.dtype), like)
    is_near = shares > _LEAST_SHARE
    return keep(values / ops.where(is_near, shares, ops.ones((), shares.dtype)), is_near)


def _interpolated(x: Tensor, like: Tensor) -> Tensor:
    """Linear between pixel centres. Keras's `resize` takes neither signals nor volumes."""
    for axis in _spatial_axes(x):
        if x.shape[axis] is not None and x.shape[axis] == like.shape[axis]:
            continue
        old, new = ops.shape(x)[axis], ops.shape(like)[axis]
        step = ops.convert_to_tensor(old / new, "float32")
        # With 0.0 in place of 0, Keras would break the graph of torch.compile.
        centres = ops.maximum((ops.cast(ops.arange(new), "float32") + 0.5) * step - 0.5, 0)
        below = ops.cast(centres, "int32")
        share = ops.cast(centres - ops.floor(centres), x.dtype)
        share = share[(..., *[None] * (len(x.shape) - 1 - axis))]
        first, second = (ops.take(x, ops.minimum(at, old - 1), axis) for at in (below, below + 1))
        x = first * (1 - share) + second * share
    return x
