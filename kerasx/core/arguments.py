"""The first look at a loss's or metric's arguments, before any of them is converted."""

from typing import Any, NamedTuple

import keras
import numpy as np

from kerasx.core.checks import Checks, warn_of_ambiguity
from kerasx.core.convert import both, to_tensor, with_trailing_axes
from kerasx.core.masks import read_mask
from kerasx.runtime import Tensor, ops


class Arguments(NamedTuple):
    """As they came, but that ragged tensors are padded. `mask` is false at any padding."""

    y_true: Any
    y_pred: Any
    sample_weight: Any
    mask: Tensor | None


def read_arguments(
    options: Any, y_true: Any, y_pred: Any, sample_weight: Any, checks: Checks
) -> Arguments:
    """`options` is the loss or metric, which has a `channel_axis`."""
    arguments = Arguments(y_true, y_pred, sample_weight, read_mask(y_pred))
    warn_of_data_format(options, y_pred, checks)
    if any(map(ops.is_ragged, arguments)):
        return _padded(arguments, options.channel_axis, checks)
    return arguments


def warn_of_data_format(options: Any, images: Any, checks: Checks) -> None:
    """Following the setting would change the results of programs that keep their labels last."""
    is_first = keras.config.image_data_format() == "channels_first"
    if is_first and "channel_axis" in options._left_out:
        shape = images.shape if hasattr(images, "shape") else np.array(images, object).shape
        if len(shape) >= 4:
            warn_of_ambiguity(
                checks.owner,
                'Keras\'s image_data_format is "channels_first", but the channels are read from '
                "the last axis. Pass channel_axis=1, or channel_axis=-1 if that is right.",
            )


def _padded(arguments: Arguments, channel_axis: int | None, checks: Checks) -> Arguments:
    y_true, y_pred, sample_weight, mask = arguments
    present = None
    if ops.is_ragged(y_pred):
        y_pred, present = ops.padded(y_pred)
    sizes = tuple(ops.shape(to_tensor(y_pred, "y_pred", checks)))

    def padded(x: Tensor) -> tuple[Tensor, Tensor]:
        lacks_first_channels = channel_axis == 1 and len(x.shape) < len(sizes)
        return ops.padded(x, (sizes[0], *sizes[2:]) if lacks_first_channels else sizes)

    if ops.is_ragged(y_true):
        y_true, labelled = padded(y_true)
        if present is not None:
            rank = min(len(present.shape), len(labelled.shape))
            checks.require(
                ops.all(_leading(present, rank) == _leading(labelled, rank)),
                "y_true and y_pred are ragged, and their rows differ in length.",
            )
        present = labelled
    if ops.is_ragged(sample_weight):
        sample_weight, weighed = padded(sample_weight)
        present = weighed if present is None else present
    if mask is not None and present is not None:
        mask = with_trailing_axes(mask, len(present.shape))
        present = with_trailing_axes(present, len(mask.shape))
    return Arguments(y_true, y_pred, sample_weight, both(mask, present))


def _leading(mask: Tensor, rank: int) -> Tensor:
    return ops.any(mask, axis=list(range(rank, len(mask.shape))))
