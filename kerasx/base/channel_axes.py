"""The option `channel_axis`, whose default follows Keras's `image_data_format`."""

import functools
from typing import Any, TypeAlias

import keras

from kerasx.base import parsers
from kerasx.base.options import option

# An axis, None if there is no such axis, "auto" before it is parsed, or `FIRST`.
ChannelAxis: TypeAlias = int | str | None

FIRST = "channels_first"
# With fewer axes, a batch holds rows or tokens, to which Keras's setting does not apply.
_IMAGE_RANK = 4


def channel_axis_parser(value: Any) -> ChannelAxis:
    """Reads Keras's setting now, so that the object is saved with it."""
    if not isinstance(value, str):
        return parsers.channel_axis(value)
    if value not in ("auto", FIRST):
        raise ValueError('an axis such as 1 or -1, None, or "auto"')
    return FIRST if FIRST in (value, keras.config.image_data_format()) else -1


def axis_at_rank(channel_axis: ChannelAxis, rank: int = _IMAGE_RANK) -> int | None:
    """Where the channels of a batch with `rank` axes are."""
    if isinstance(channel_axis, str):
        return 1 if rank >= _IMAGE_RANK else -1
    return channel_axis


def image_channel_axis(given: Any, owner: str, rank: int = _IMAGE_RANK) -> int:
    """Parses the argument of a function whose input must have channels."""
    axis = axis_at_rank(parsers.parse(owner, "channel_axis", given, channel_axis_parser), rank)
    if axis is None:
        raise TypeError(f"{owner}: channel_axis must be an axis, such as 1 or -1; got None.")
    return axis


channel_axis_option = functools.partial(
    option,
    "auto",
    doc="The axis of the channels, or None if there is no such axis. By default the last or, for "
    "four or more axes, where Keras's `image_data_format` puts them when the object is made.",
    parser=channel_axis_parser,
)
