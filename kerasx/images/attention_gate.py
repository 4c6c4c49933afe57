"""The attention gate of a U-Net's skip connection."""

from typing import Any

import keras

from kerasx.backend import Tensor, backend, ops
from kerasx.base import parsers
from kerasx.base.options import option, register
from kerasx.base.tensors import cast, keep, sizes_agree, with_trailing_axes
from kerasx.checks import Checks
from kerasx.images.feature_maps import FeatureMapLayer, FeatureMaps, Shape, project, spatial_axes
from kerasx.inputs.reader import with_same_sizes

# A neighbour's share below this may be a rounded 0, and dividing by it overflows in float16.
_LEAST_SHARE = 0.003


@register
class AttentionGate(FeatureMapLayer):
    """Scales each position of a skip connection, as in attention U-Net (Oktay et al., 2018).

    `layer(skip, gating)` is `skip * sigmoid(psi(relu(W_x skip + W_g gating + b)))`. A coarser
    `gating`, of any size, is interpolated linearly to the size of `skip`. Each may have a Keras
    mask: that of `gating` leaves the interpolation, and that of `skip` gives 0 and is passed on.

    The interpolation is between pixel centres, as with torch's `align_corners=False`, and the
    coefficients are computed on the grid of `skip`. That is MONAI's `AttentionBlock` on an
    upsampled signal, without batch normalization. The paper computes them on the coarse grid, and
    upsamples those.

    The weights are `W_x`, `W_g`, `b`, and the kernel and bias of `psi`, which projects to one
    channel. They are shaped as in `Dense`.

    Call arguments:
        skip: `(batch, ..., channels)`, with 1 to 3 spatial axes.
        gating: As many spatial axes, none of them finer, and any number of channels.
        return_attention_scores: Also return the coefficients, shaped as `skip` with one channel.
        training: Whether a failed check that cannot raise gives a NaN loss, and not NaN outputs.

    Returns:
        A tensor in the shape of `skip`, or a tuple of it and the coefficients.

    Examples:
        >>> skip, gating = np.ones((2, 7, 9, 4), "float32"), np.ones((2, 3, 4, 8), "float32")
        >>> output, scores = kerasx.AttentionGate()(skip, gating, return_attention_scores=True)
        >>> tuple(output.shape), tuple(scores.shape)
        ((2, 7, 9, 4), (2, 7, 9, 1))
    """

    hidden_dim: int | None = option(
        None,
        doc="The width of the sum. By default, half the channels of `skip`, and at least 1.",
        parser=parsers.optional(parsers.integer(1)),
        kw_only=False,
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

    def call(
        self,
        skip: Tensor,
        gating: Tensor,
        return_attention_scores: bool = False,
        training: bool | None = None,
    ) -> Any:
        checks = Checks(self._owner)
        fine = self._read(skip, backend.mask_of(skip), "skip", self.skip_kernel.shape[0], checks)
        coarse = self._read(
            gating, backend.mask_of(gating), "gating", self.gating_kernel.shape[0], checks
        )
        self._require_coarser(skip.shape, gating.shape)
        x = with_same_sizes(
            checks, fine.values, coarse.values, 1, "skip and gating must have one batch size."
        )
        for axis in spatial_axes(fine.values):
            if fine.values.shape[axis] is None or coarse.values.shape[axis] is None:
                checks.require(
                    ops.shape(coarse.values)[axis] <= ops.shape(fine.values)[axis],
                    "gating is finer than skip. The order is layer(skip, gating).",
                )
        x, guide = checks.enforce((x, coarse.values))
        # Projecting before interpolating gives the same for less work.
        guide = _upsampled(FeatureMaps(project(guide, self.gating_kernel), coarse.valid), x)
        hidden = project(x, self.skip_kernel, self.hidden_bias) + guide
        hidden = cast(keras.activations.get(self.hidden_activation)(hidden), self.compute_dtype)
        scores = ops.sigmoid(project(hidden, self.score_kernel, self.score_bias))
        scores = self._checked(keep(scores, fine.valid), checks, training)
        output = self._in_given_order(x * scores)
        return (output, self._in_given_order(scores)) if return_attention_scores else output

    def compute_output_shape(self, skip_shape: Shape, gating_shape: Shape) -> Shape:
        return skip_shape

    def compute_output_spec(
        self, skip: Tensor, gating: Tensor, return_attention_scores: bool = False, **_: Any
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
            axis != channel_axis
            and isinstance(fine, int)
            and isinstance(coarse, int)
            and coarse > fine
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


def _upsampled(maps: FeatureMaps, like: Tensor) -> Tensor:
    """Interpolates `maps` to the size of `like`. Only valid neighbours count, and none gives 0."""
    values = _interpolated(maps.values, like)
    if maps.valid is None:
        return values
    shares = _interpolated(ops.cast(maps.valid, values.dtype), like)
    is_near = shares > _LEAST_SHARE
    return keep(values / ops.where(is_near, shares, ops.ones((), shares.dtype)), is_near)


def _interpolated(x: Tensor, like: Tensor) -> Tensor:
    """Interpolates linearly between pixel centres.

    Keras's `resize` takes neither signals nor volumes.
    """
    for axis in spatial_axes(x):
        if isinstance(x.shape[axis], int) and x.shape[axis] == like.shape[axis]:
            continue
        old, new = ops.shape(x)[axis], ops.shape(like)[axis]
        # As tensors, the sizes stay dynamic in an export.
        ones = ops.ones_like(places := ops.arange(new, dtype="int32"))
        step = ops.cast(ones * old, "float32") / ops.cast(ones * new, "float32")
        centres = ops.maximum((ops.cast(places, "float32") + 0.5) * step - 0.5, 0)
        below = ops.cast(centres, "int32")
        share = ops.cast(centres - ops.floor(centres), x.dtype)
        share = with_trailing_axes(share, len(x.shape) - axis)
        first, second = (
            ops.take(x, ops.minimum(at, ones * old - 1), axis) for at in (below, below + 1)
        )
        x = first * (1 - share) + second * share
    return x
