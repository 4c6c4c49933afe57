"""Lets one full-size target serve a model's outputs at several resolutions."""

from collections.abc import Iterator
from typing import Any, Self

import keras

from kerasx.backend import Tensor, backend, ops
from kerasx.base import parsers
from kerasx.base.channel_axes import ChannelAxis, axis_at_rank, image_channel_axis
from kerasx.base.loss_sums import Addable, Mean, as_loss, means_of, serialized_loss, value_of
from kerasx.base.options import register
from kerasx.base.tensors import to_tensor
from kerasx.checks import Checks


@register
class DeepSupervisionLoss(Addable):
    """Shrinks the labels and weights to the size of the prediction, and then applies `loss`.

    Each position takes the label whose pixel is nearest to its centre, so ids and void marks stay
    whole. The prediction must cover the same area as the labels, and not a crop of it.

    Args:
        loss: Any loss, or a sum of losses.
        channel_axis: For one of Keras's losses; by default it follows `image_data_format`. A kerasx
            loss has its own.
        name: The name in logs.

    Call arguments:
        y_true: As for `loss`, and at least as large as `y_pred` along every spatial axis.
        y_pred: `(batch, ..., channels)`.
        sample_weight: None, one weight per sample, or one per position of `y_true`.

    Returns:
        What `loss` returns.

    Examples:
        >>> loss = kerasx.DeepSupervisionLoss(kerasx.DiceLoss(smooth=0))
        >>> float(loss([[0, 0, 1, 1]], [[[1.0, 0.0], [0.0, 1.0]]]))
        0.0

    References:
        Lee, Xie, Gallagher, Zhang and Tu, "Deeply-supervised nets", 2015.
    """

    def __init__(
        self, loss: Any, *, channel_axis: int | str = "auto", name: str | None = None
    ) -> None:
        self.loss = parsers.parse(type(self).__name__, "loss", loss, as_loss)
        axes = set(_channel_axes(self.loss))
        self._follows_loss = bool(axes)
        if not axes or channel_axis != "auto":
            axes.add(image_channel_axis(channel_axis, type(self).__name__))
        if len(set(map(axis_at_rank, axes))) > 1:
            raise ValueError(f"{type(self).__name__}: give every term the same channel_axis.")
        self._channel_axis = min(axes, key=str)
        super().__init__(name or "deep_supervision_loss", self.loss.reduction)

    @backend.without_autograph
    def __call__(self, y_true: Any, y_pred: Any, sample_weight: Any = None) -> Tensor:
        return value_of(self.loss, *self._at_output_size(y_true, y_pred, sample_weight))

    @property
    def _wrapped_losses(self) -> list[Any]:
        return [self.loss]

    def _means(self, y_true: Any, y_pred: Any, sample_weight: Any) -> list[Mean]:
        return means_of(self.loss, *self._at_output_size(y_true, y_pred, sample_weight))

    def _at_output_size(self, y_true: Any, y_pred: Any, sample_weight: Any) -> tuple[Any, Any, Any]:
        checks = Checks(type(self).__name__)
        like = to_tensor(y_pred, "y_pred", checks)
        y_true = self._shrunk(y_true, "y_true", like, checks)
        if sample_weight is not None:
            sample_weight = self._shrunk(sample_weight, "sample_weight", like, checks)
        return y_true, y_pred, sample_weight

    def _shrunk(self, given: Any, role: str, like: Tensor, checks: Checks) -> Any:
        if isinstance(given, backend.ragged_types):
            raise checks.error(f"{role} is ragged. Pad it with an id that the loss ignores.")
        x, rank = to_tensor(given, role, checks, self.loss.dtype), len(like.shape)
        channel = axis_at_rank(self._channel_axis, rank)
        channel = None if channel is None else channel % rank
        spatial = [axis for axis in range(1, rank) if axis != channel]
        # Without a channel axis, the spatial ones follow the batch axis.
        own = spatial if len(x.shape) == rank else range(1, len(x.shape))
        for ours, theirs in zip(own, spatial, strict=False):
            old, new = x.shape[ours], like.shape[theirs]
            if old is not None and (old == new or (old == 1 and role == "sample_weight")):
                continue
            if old is not None and new is not None and old < new:
                raise checks.error(
                    f"{role} has shape {tuple(x.shape)}, which is smaller than y_pred's, "
                    f"{tuple(like.shape)}. Pass the labels at the size of the largest output."
                )
            if isinstance(old, int) and isinstance(new, int) and not _is_pooled(old, new):
                raise checks.error(
                    f"no whole factor shrinks {role}'s {old} positions to y_pred's {new}. If the "
                    "output is cropped, crop the labels alike, or use padding='same'."
                )
            old, new = ops.shape(x)[ours], ops.shape(like)[theirs]
            x = ops.take(x, (2 * ops.arange(new, dtype="int32") + 1) * old // (2 * new), axis=ours)
        return x

    def get_config(self) -> dict[str, Any]:
        axis = {} if self._follows_loss else {"channel_axis": self._channel_axis}
        return {"loss": serialized_loss(self.loss), **axis, "name": self.name}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        return cls(**{**config, "loss": keras.saving.deserialize_keras_object(config["loss"])})


def _is_pooled(old: int, new: int) -> bool:
    return any(new in (old // factor, -(-old // factor)) for factor in range(1, old + 1))


def _channel_axes(loss: Any) -> Iterator[ChannelAxis]:
    if hasattr(loss, "channel_axis"):
        yield loss.channel_axis
    for term in getattr(loss, "losses", ()):
        yield from _channel_axes(term)


def deep_supervision_loss(
    y_true: Any, y_pred: Any, sample_weight: Any = None, *, loss: Any
) -> Tensor:
    """Computes `DeepSupervisionLoss(loss)(y_true, y_pred, sample_weight)`.

    Args:
        y_true: Labels that are at least as large as `y_pred`.
        y_pred: `(batch, ..., channels)`.
        sample_weight: None, one weight per sample, or one per position of `y_true`.
        loss: Any loss, or a sum of losses.

    Examples:
        >>> loss = kerasx.CharbonnierLoss(epsilon=4)
        >>> large, small = np.full((1, 4, 4, 1), 3), np.zeros((1, 2, 2, 1))
        >>> float(kerasx.deep_supervision_loss(large, small, loss=loss))
        5.0
    """
    return DeepSupervisionLoss(loss)(y_true, y_pred, sample_weight)
