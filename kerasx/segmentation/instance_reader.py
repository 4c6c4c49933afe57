"""Reads maps of instance ids, which may be large and sparse, without ever merging two."""

import math
from typing import Any, ClassVar

import numpy as np

from kerasx.backend import Tensor, ops
from kerasx.base import parsers
from kerasx.base.channel_axes import ChannelAxis, channel_axis_option
from kerasx.base.options import CommonOptions, option
from kerasx.base.tensors import both, cast, dtype_of, is_float, keep
from kerasx.checks import Checks, nan_unless_finite, require_finite, require_within
from kerasx.inputs.batch import VOID_REMEDY, comparable, is_labelled
from kerasx.inputs.labels import class_layout, ignore_class_option
from kerasx.inputs.reader import Layout, Shape, WeightedPair, padded_arguments, read_pair
from kerasx.inputs.weights import checked_weighting
from kerasx.segmentation.components import CONNECTIVITY_DOC
from kerasx.segmentation.instance_matching import VOID_WEIGHT
from kerasx.segmentation.instance_numbering import decided

# From here on, a dtype rounds neighbouring whole numbers to one.
_FIRST_INEXACT = {"bfloat16": 2**8, "float16": 2**11, "float32": 2**24, "float64": 2**53}
_RENUMBERED_VOID = -(2**24)
_PREDICTION_REMEDY = "The background is 0. For logits, pass connectivity=1 and from_logits=True."


class InstanceOptions(CommonOptions):
    """The options that say what a map of instance ids means."""

    channel_axis: ChannelAxis = channel_axis_option()
    ignore_class: Any = ignore_class_option()
    connectivity: int | None = option(
        None,
        doc=f"If given, each connected set of equal ids is one object, and `y_pred` may be a mask "
        f"or a model's scores. Objects of different channels never match. {CONNECTIVITY_DOC}",
        parser=parsers.optional(parsers.integer(1)),
    )
    threshold: float = option(
        0.5,
        doc="With `connectivity`, a single channel means yes if its probability is above this.",
        parser=parsers.fraction,
    )
    from_logits: bool = option(
        False, doc="With `connectivity`, `y_pred` holds logits.", parser=parsers.flag
    )

    _inputs_doc: ClassVar[str] = """
    Call arguments:
        y_true: A map of instance ids per sample, `(batch, ...)` or `(batch, ..., 1)`.
        y_pred: Likewise. Its ids need not be those of `y_true`. With `connectivity`, also scores,
            `(batch, ..., channels)`.
        sample_weight: None, one weight per sample, `(batch,)`, or per position, `(batch, ...)`.
    """

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.connectivity is None and (self.from_logits or self.threshold != 0.5):
            raise ValueError(
                f"{self._owner}: threshold and from_logits are for scores, whose objects must be "
                "numbered first. Pass connectivity too, such as connectivity=1."
            )
        if 0 in parsers.as_tuple(self.ignore_class):
            raise ValueError(
                f"{self._owner}: ignore_class=0 would hide every object that is predicted on the "
                "background. Leave it out: id 0 is never scored as an object."
            )


def _layout(options: InstanceOptions, true_shape: Shape, shape: Shape) -> Layout:
    axis, error = options.channel_axis, Checks(options._owner).error
    if len(shape) > len(true_shape) and 1 not in shape[1:]:
        raise error(
            f"y_true has shape {true_shape} and y_pred {shape}, but both must hold one instance id "
            "per position. For scores, pass connectivity."
        )
    layout = class_layout(options, true_shape, shape, classes_of_ids=1)
    if len(layout.prediction) < (3 if axis is None else 4):
        raise error(
            f"y_pred has shape {shape}, but must be a batch of maps. For one map, pass ids[None]; "
            "for a batch of 1-D signals without channels, channel_axis=None."
        )
    if axis is not None and len(layout.prediction) > len(shape) > 3:
        raise error(
            f"y_pred has shape {shape}, which could be volumes or one-hot maps. For volumes of "
            "ids, pass channel_axis=None or add a channel axis of 1."
        )
    return layout


def read_instances(
    options: InstanceOptions, y_true: Any, y_pred: Any, sample_weight: Any, checks: Checks
) -> tuple[WeightedPair, bool]:
    """The ids may be anything where they do not count, and ignored ones weigh `VOID_WEIGHT`.

    Also returns whether they are the classes of a prediction with several channels.
    """
    y_true, y_pred, sample_weight, mask = padded_arguments(
        y_true, y_pred, sample_weight, options.channel_axis, checks
    )
    has_classes = False
    if options.connectivity is not None:
        y_true, y_pred, has_classes = decided(options, y_true, y_pred, checks)
    y_true, ignored = _renumbered(y_true, parsers.as_tuple(options.ignore_class))
    truth, prediction, given = read_pair(
        options, _layout, y_true, _renumbered(y_pred, ())[0], sample_weight, checks, mask
    )
    labelled = _labelled(truth, ignored) if ignored else None
    weighting = checked_weighting(given, prediction, options._sum_dtype, checks, labelled)
    active = weighting.active
    if is_float(prediction):
        nan_unless_finite(checks, ops.bounds(keep(comparable(prediction), active)))
    if checks.enabled:
        _check_ids(truth, "y_true", active, VOID_REMEDY, checks)
        finite = ops.isfinite(prediction) if is_float(prediction) else None
        _check_ids(prediction, "y_pred", both(active, finite), _PREDICTION_REMEDY, checks)
    # NumPy has no bfloat16.
    truth, prediction = (
        cast(ids, "float32") if dtype_of(ids) == "bfloat16" else ids for ids in (truth, prediction)
    )
    if labelled is not None:
        by_position = ops.where(both(~labelled, given.mask), VOID_WEIGHT, weighting.by_position)
        weighting = weighting._replace(by_position=by_position)
    return WeightedPair(truth, checks.enforce(prediction), weighting), has_classes


def _labelled(ids: Tensor, ignored: tuple[int, ...]) -> Tensor | None:
    """Like `is_labelled`, but exact for integers that float32 would round."""
    dtype = dtype_of(ids)
    if "int" not in dtype:
        # JAX takes no Python integer beyond 32 bits.
        floats: tuple[Any, ...] = tuple(map(float, ignored))
        return is_labelled(cast(ids, "float64" if dtype == "float64" else "float32"), floats)
    limits = np.iinfo(dtype)
    possible = np.array([each for each in ignored if limits.min <= each <= limits.max], dtype)
    # Backends have few operations on unsigned types. As signed ones, both sides wrap alike.
    signed = "int64" if limits.bits == 64 else "int32"
    return is_labelled(cast(ids, signed), tuple(possible.astype(signed).tolist()))


def _renumbered(ids: Any, ignored: tuple[int, ...]) -> tuple[Any, tuple[int, ...]]:
    """Renumbers an array's objects if a 32-bit tensor would merge some of their ids.

    Returns the ids, and those among them that are to be ignored.
    """
    if ops.is_tensor(ids):
        return ids, ignored
    try:
        array = np.asarray(ids)
    except (TypeError, ValueError):
        return ids, ignored  # `to_tensor` will explain the error.
    if array.dtype.kind not in "iu" and array.dtype != np.float64:
        return ids, ignored
    limit = _FIRST_INEXACT["float32"] if array.dtype.kind == "f" else 2**31
    if not (array >= limit).any():
        return array, ignored
    void = np.isin(array, ignored)
    objects = (array > 0) & ~void
    if array.dtype.kind == "f":
        objects &= (array == np.round(array)) & (array < _FIRST_INEXACT["float64"])
    # Mistakes stay as they are, for the checks to find.
    small = array.astype(np.float32)
    small[objects] = 1 + np.unique(array[objects], return_inverse=True)[1]
    small[void] = _RENUMBERED_VOID
    return small, (_RENUMBERED_VOID,) if ignored else ()


def _check_ids(ids: Tensor, role: str, active: Tensor | None, remedy: str, checks: Checks) -> None:
    dtype = dtype_of(ids)
    values = keep(comparable(ids), active)
    bounds = require_finite(checks, ops.bounds(values), role)
    message = f"{role} holds {{}}, but instance ids cannot be negative. {remedy}"
    require_within(checks, bounds, 0, math.inf, message)
    if dtype not in _FIRST_INEXACT:
        return
    checks.require(
        ~bounds.finite | (bounds.high < float(_FIRST_INEXACT[dtype])),
        f"{role} holds {{}}, but {dtype} cannot tell ids from {_FIRST_INEXACT[dtype]} on apart. "
        "Keep them in an integer dtype.",
        bounds.high,
    )
    example = ops.bounds(keep(abs(values), values != ops.round(values))).high
    checks.require(
        ~(example > 0),
        f"{role} holds {{}}, but instance ids are whole numbers. Resize maps by nearest neighbour; "
        "for probabilities pass connectivity, and for logits from_logits=True too.",
        example,
    )
