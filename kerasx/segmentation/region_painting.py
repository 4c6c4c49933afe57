"""Paints a channel per region back into class ids."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kerasx.base import parsers
from kerasx.base.channel_axes import image_channel_axis
from kerasx.base.tensors import read_array
from kerasx.checks import ROUNDING, Checks
from kerasx.inputs.decisions import cutoff_for
from kerasx.inputs.labels import named_regions


def from_regions(
    y_pred: Any,
    regions: Any,
    *,
    threshold: Any = 0.5,
    from_logits: bool = False,
    class_ids: Any = None,
    channel_axis: int | str = "auto",
) -> NDArray[np.int32]:
    """Turns the output of a model with a channel per region into class ids.

    Regions with more classes are painted first, and smaller ones over them. What none claims is 0.

    Args:
        y_pred: Probabilities, logits or booleans, `(..., regions)`.
        regions: As for a loss or metric, in the order of the channels.
        threshold: A channel means yes above this probability: one number, or one per region.
        from_logits: `y_pred` holds logits.
        class_ids: The id that each region paints. By default, its lowest class that no smaller
            region has.
        channel_axis: The axis of the regions. By default it follows Keras's `image_data_format`.

    Returns:
        An int32 array in the shape of `y_pred`, without its channel axis.

    Examples:
        >>> regions = {"whole": (1, 2, 3), "core": (1, 3), "enhancing": (3,)}
        >>> kerasx.from_regions([[0, 0, 0], [1, 0, 0], [1, 1, 0], [1, 1, 1]], regions).tolist()
        [0, 2, 1, 3]
    """
    checks = Checks("from_regions")
    members = [set(x) for _, x in parsers.parse(checks.owner, "regions", regions, named_regions)]
    scores = read_array(y_pred, "y_pred", checks)
    axis = image_channel_axis(channel_axis, checks.owner)
    if not -scores.ndim <= axis < scores.ndim or scores.shape[axis] != len(members):
        raise checks.error(
            f"y_pred has shape {scores.shape}, but needs a channel for each of the {len(members)} "
            f"regions at channel_axis={axis}."
        )
    if not (scores < math.inf).all():
        raise checks.error("y_pred holds NaN or infinity.")
    from_logits = parsers.parse(checks.owner, "from_logits", from_logits, parsers.flag)
    if (
        not from_logits
        and scores.size
        and not -ROUNDING <= scores.min() <= scores.max() <= 1 + ROUNDING
    ):
        raise checks.error("y_pred leaves [0, 1]. If it holds logits, pass from_logits=True.")
    several = parsers.one_or_several(parsers.fraction)
    threshold = parsers.parse(checks.owner, "threshold", threshold, several)
    cutoffs = np.broadcast_to(
        cutoff_for(threshold, len(members), from_logits, checks), len(members)
    )
    paints = _paints(members, class_ids, checks)
    channels = np.moveaxis(scores, axis, 0)
    ids = np.zeros(channels.shape[1:], np.int32)
    for index in sorted(range(len(members)), key=lambda at: -len(members[at])):
        ids[channels[index] > float(cutoffs[index])] = paints[index]
    return ids


def _paints(members: list[set[int]], class_ids: Any, checks: Checks) -> tuple[int, ...]:
    if class_ids is None:
        own = [ids.difference(*(x for x in members if len(x) < len(ids))) for ids in members]
        return tuple(min(alone or ids) for alone, ids in zip(own, members, strict=True))
    paints: tuple[int, ...] = parsers.parse(
        checks.owner, "class_ids", class_ids, parsers.sequence(parsers.integer(0))
    )
    if len(paints) != len(members):
        raise checks.error(
            f"class_ids has {len(paints)} ids, but there are {len(members)} regions."
        )
    return paints
