"""The base of layers that reweight the channels or positions of signals, images and volumes."""

from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

from kerasx.backend import Tensor, ops
from kerasx.base import parsers
from kerasx.base.arithmetic import only_channel
from kerasx.base.channel_axes import axis_at_rank, channel_axis_option, channel_axis_parser
from kerasx.base.layer import Layer
from kerasx.base.options import option
from kerasx.base.tensors import (
    cast,
    fixed_size,
    keep,
    shape_text,
    sizes_agree,
    to_tensor,
    with_trailing_axes,
)
from kerasx.checks import Checks
from kerasx.inputs.reader import channels_last

Shape: TypeAlias = Sequence[int | None]


class FeatureMaps(NamedTuple):
    values: Tensor  # (samples, ..., channels), 0 where not valid
    valid: Tensor | None  # (samples, ..., 1); None if all positions are


class FeatureMapLayer(Layer):
    """Works with the channels last, since TensorFlow on a CPU convolves in no other order."""

    hidden_activation: Any = option(
        "relu",
        doc='The activation of the hidden layer, such as `"silu"` in EfficientNet.',
        parser=parsers.activation,
    )
    use_bias: bool = option(True, doc="Whether the projections add a bias.", parser=parsers.flag)
    channel_axis: int | None = channel_axis_option(
        doc="The axis of the channels, or None if there is no such axis. By default the last, or 1 "
        'if `keras.config.image_data_format()` is `"channels_first"`.',
        # Signals follow the setting too, as in Keras's convolutions.
        parser=lambda value: axis_at_rank(channel_axis_parser(value)),
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        self.supports_masking = True

    @property
    def _sum_dtype(self) -> str:
        return parsers.compute_dtype(self.compute_dtype)

    def _layout(self, shape: Shape, role: str) -> tuple[int, int]:
        """The numbers of spatial axes and of channels."""
        checks, axis = Checks(self._owner), self.channel_axis
        if isinstance(shape, dict) or any(isinstance(size, list | tuple) for size in shape):
            raise checks.error(f"{role} must be one tensor; got several, of shapes {shape}.")
        rank = len(shape) - (1 if axis is None else 2)
        if not 1 <= rank <= 3 or not -len(shape) < (axis or 1) < len(shape):
            raise checks.error(
                f"{role} has shape {tuple(shape)}, but needs a batch axis, 1 to 3 spatial axes "
                f"and the channel axis that channel_axis={axis} names. For one sample, pass "
                "x[None]."
            )
        channels = 1 if axis is None else fixed_size(shape[axis])
        if not channels or 0 in tuple(shape)[1:]:
            raise checks.error(
                f"{role} has shape {tuple(shape)}, but its samples cannot be empty, and the number "
                f"of channels, at channel_axis={axis}, must be known."
            )
        return rank, channels

    def _read(self, x: Tensor, mask: Any, role: str, channels: int, checks: Checks) -> FeatureMaps:
        if self._layout(tuple(x.shape), role)[1] != channels:
            raise checks.error(
                f"{role} has shape {shape_text(x)}, but the layer was built for {channels} "
                f"channels at channel_axis={self.channel_axis}. Make a new layer for it."
            )
        x = channels_last(cast(x, self.compute_dtype), role, self.channel_axis, checks)
        if mask is None:
            return FeatureMaps(x, None)
        mask = cast(to_tensor(mask, "mask", checks), "bool")
        positions = tuple(x.shape[:-1])
        if not sizes_agree(mask.shape, positions[: len(mask.shape)]):
            raise checks.error(
                f"the mask of {role} has shape {shape_text(mask)}, but must have one value per "
                f"position, {positions}, or the leading part of that shape."
            )
        mask = with_trailing_axes(mask, len(x.shape))
        valid = ops.broadcast_to(mask, (*tuple(ops.shape(x))[:-1], 1))
        return FeatureMaps(keep(x, valid), valid)

    def _in_given_order(self, x: Tensor) -> Tensor:
        if self.channel_axis is None:
            return only_channel(x)
        axis = self.channel_axis % len(x.shape)
        # ONNX takes no negative axis here.
        return x if axis == (last := len(x.shape) - 1) else ops.moveaxis(x, last, axis)

    def _add_kernel(self, name: str, *shape: int) -> Any:
        return self.add_weight(shape, "glorot_uniform", name=f"{name}_kernel", autocast=False)

    def _add_bias(self, name: str, size: int) -> Any:
        if not self.use_bias:
            return None
        return self.add_weight((size,), "zeros", name=f"{name}_bias", autocast=False)


def add_bias(x: Tensor, bias: Any) -> Tensor:
    return x if bias is None else x + ops.cast(bias, x.dtype)


def project(x: Tensor, kernel: Any, bias: Any = None) -> Tensor:
    return add_bias(ops.matmul(x, ops.cast(kernel, x.dtype)), bias)


def spatial_axes(x: Tensor) -> tuple[int, ...]:
    return tuple(range(1, len(x.shape) - 1))
