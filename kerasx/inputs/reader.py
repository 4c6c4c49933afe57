"""The one reader of every loss and metric: convert, channels last, same sizes, masks and weights.

Labels, values, images, spots and instances each add only a *shape rule*: a function of the options
and the two shapes, which raises if they do not fit, and returns their `Layout`.
"""

from collections.abc import Callable, Hashable
from typing import Any, NamedTuple, TypeAlias, TypeVar

from kerasx.backend import Tensor, backend, ops
from kerasx.base.channel_axes import FIRST, ChannelAxis, axis_at_rank
from kerasx.base.tensors import (
    both,
    cast,
    keep,
    move_channels_last,
    rounded_away,
    to_tensor,
    with_trailing_axes,
)
from kerasx.checks import Checks
from kerasx.inputs.weights import UNWEIGHTED, GivenWeights, Weighting, align_weights

Shape: TypeAlias = tuple[Any, ...]
Result = TypeVar("Result")
# What rounding to float32 takes from the truth and from the prediction. None is nothing.
Remainders: TypeAlias = tuple[Tensor | None, Tensor | None]

_MOST_RECALLED = 256


class Layout(NamedTuple):
    """What follows from a call's shapes and options alone."""

    true_axis: int | None  # where the channels came: -1 if last, and None if there is no such axis
    predicted_axis: int | None
    truth: Shape  # with the channels last
    prediction: Shape
    shapes: str  # both as they came, for messages
    is_static: bool  # whether all sizes are known numbers
    shared_axes: int  # so many leading axes have the same sizes in both
    weights_per_channel: bool = False
    lacks_batch_axis: bool = False


class Pair(NamedTuple):
    """Views of shape (samples, ..., channels), in their own dtypes. No value has been looked at."""

    truth: Tensor
    prediction: Tensor
    weights: GivenWeights


class WeightedPair(NamedTuple):
    """The same after the checks, for objects that need no form of their own."""

    truth: Tensor
    prediction: Tensor
    weighting: Weighting


def read_pair(
    options: Any,
    rule: Callable[[Any, Shape, Shape], Layout],
    y_true: Any,
    y_pred: Any,
    sample_weight: Any,
    checks: Checks,
    mask: Tensor | None = None,
) -> Pair:
    """`options` is the loss or metric. Pass a `mask` only if `padded_arguments` has run already."""
    shifts = options._takes_only_errors
    pair, remainders = read_unshifted(
        options, rule, y_true, y_pred, sample_weight, checks, mask, with_remainders=shifts
    )
    if not shifts:
        return pair
    return Pair(*about_truth(pair.truth, pair.prediction, remainders), pair.weights)


def read_unshifted(
    options: Any,
    rule: Callable[[Any, Shape, Shape], Layout],
    y_true: Any,
    y_pred: Any,
    sample_weight: Any,
    checks: Checks,
    mask: Tensor | None = None,
    *,
    with_remainders: bool,
) -> tuple[Pair, Remainders]:
    """`read_pair` for a reader that must see the truth itself, whatever the object takes."""
    axis, dtype, checks._options = options.channel_axis, options._sum_dtype, options
    if mask is None and backend.ragged_types:
        y_true, y_pred, sample_weight, mask = padded_arguments(
            y_true, y_pred, sample_weight, axis, checks
        )
    elif mask is None:
        mask = backend.mask_of(y_pred)
    truth = to_tensor(y_true, "y_true", checks, dtype)
    prediction = to_tensor(y_pred, "y_pred", checks, dtype)
    try:
        layout = recall(options, rule, tuple(truth.shape), tuple(prediction.shape))
    except ValueError as error:
        if axis != FIRST or len(prediction.shape) < 4:
            raise
        raise checks.error(
            "it follows Keras's image_data_format, so the channels come first. If they are last, "
            f"pass channel_axis=-1. As it is, {str(error).partition(': ')[2]}"
        ) from None
    if axis == FIRST:
        axis = axis_at_rank(axis, len(prediction.shape))
    truth = _channels_last(truth, layout.true_axis)
    prediction = _channels_last(prediction, layout.predicted_axis)
    remainders: Remainders = None, None
    if with_remainders and dtype == "float32" and layout.is_static:
        remainders = (
            _remainder(y_true, layout.true_axis, layout),
            _remainder(y_pred, layout.predicted_axis, layout),
        )
    if layout.lacks_batch_axis:
        if sample_weight is not None:
            sample_weight = to_tensor(sample_weight, "sample_weight", checks, dtype)[None]
        truth, prediction, mask = (
            truth[None],
            prediction[None],
            None if mask is None else mask[None],
        )
    if not layout.is_static:
        message = "y_true and y_pred have different sizes. Resize or crop one of them."
        truth = with_same_sizes(checks, truth, prediction, layout.shared_axes, message)

    if mask is None and sample_weight is None:
        return Pair(truth, prediction, UNWEIGHTED), remainders
    weights = align_weights(
        prediction, sample_weight, mask, axis, checks, dtype, per_label=layout.weights_per_channel
    )
    return Pair(truth, prediction, weights), remainders


def _remainder(x: Any, axis: int | None, layout: Layout) -> Tensor | None:
    if (rest := rounded_away(x)) is None:
        return None
    rest = _channels_last(rest, axis)
    return rest[None] if layout.lacks_batch_axis else rest


def about_truth(truth: Tensor, prediction: Tensor, remainders: Remainders) -> tuple[Tensor, Tensor]:
    """Shifts both by the truth, so that float32 keeps a small error between two large numbers."""
    true_rest, rest = remainders
    if (true_rest is None and rest is None) or truth.shape[-1] not in (1, prediction.shape[-1]):
        return truth, prediction
    truth, prediction = cast(truth, "float32"), cast(prediction, "float32")
    shift = keep(ops.stop_gradient(truth), ops.isfinite(truth))
    truth, prediction = truth - shift, prediction - shift
    return (
        truth if true_rest is None else truth + true_rest,
        prediction if rest is None else prediction + rest,
    )


def recall(options: Any, work_out: Callable[..., Result], *arguments: Hashable) -> Result:
    """`work_out(options, *arguments)`, which eager calls remember until an option is set."""
    if backend.is_compiling():
        return work_out(options, *arguments)
    key, recalled = (work_out, arguments), options._recalled
    result: Result | None = recalled.get(key)
    if result is None:
        result = work_out(options, *arguments)
        if len(recalled) >= _MOST_RECALLED:
            recalled.clear()
        # A dict of class weights may change in place.
        if not any(isinstance(getattr(options, x.name), dict) for x in options._options()):
            recalled[key] = result
    return result


def line_up(options: Any, true_shape: Shape, shape: Shape, channel_axis: ChannelAxis) -> Layout:
    """The start of every shape rule. `channel_axis` is that of the prediction, of this `shape`.

    The truth has a channel axis too, or one axis less. Any other truth is left for the rule.
    """
    checks = Checks(options._owner)
    axis = _channel_position(shape, "y_pred", channel_axis, checks)
    prediction = _shape_with_channels_last(shape, axis)
    true_axis = None if len(true_shape) == len(prediction) - 1 else -1
    if len(true_shape) == len(prediction) and len(shape) > 1:
        true_axis = _channel_position(true_shape, "y_true", options.channel_axis or -1, checks)
    return Layout(
        true_axis,
        axis,
        _shape_with_channels_last(true_shape, true_axis),
        prediction,
        f"y_true has shape {true_shape} and y_pred {shape}",
        is_static=all(isinstance(size, int) for size in (*true_shape, *shape)),
        shared_axes=len(prediction) - 1,
    )


def channels_last(x: Tensor, role: str, channel_axis: ChannelAxis, checks: Checks) -> Tensor:
    """For a single tensor, such as a layer's input."""
    return _channels_last(x, _channel_position(tuple(x.shape), role, channel_axis, checks))


def _channel_position(shape: Shape, role: str, given: ChannelAxis, checks: Checks) -> int | None:
    axis = axis_at_rank(given, len(shape))
    if not shape:
        raise checks.error(f"{role} is a scalar, but needs a batch axis.")
    if axis is None or len(shape) == 1:
        return None
    if not -len(shape) < axis < len(shape):
        raise checks.error(
            f"channel_axis={axis} is not an axis after the batch axis of {role}, which has shape "
            f"{shape}."
        )
    return -1 if axis == len(shape) - 1 else axis


def _shape_with_channels_last(shape: Shape, axis: int | None) -> Shape:
    sizes = list(shape)
    channels = 1 if axis is None or not sizes else sizes.pop(axis)
    return *sizes, channels


def _channels_last(x: Tensor, axis: int | None) -> Tensor:
    if axis is None:
        return ops.expand_dims(x, -1)
    return x if axis == -1 else move_channels_last(x, axis)


def deep_supervision_hint(true_sizes: Any, predicted_sizes: Any) -> str:
    """A remedy for labels that are a whole multiple too large. For others it is empty."""
    pairs = [(x, y) for x, y in zip(true_sizes, predicted_sizes, strict=False) if x and y]
    is_multiple = all(x % y == 0 for x, y in pairs) and any(x > y for x, y in pairs)
    if not is_multiple or len(true_sizes) != len(predicted_sizes):
        return ""
    return (
        " For an output at a lower resolution, wrap the loss in kerasx.DeepSupervisionLoss, and "
        "give metrics only to the full-size output."
    )


def with_same_sizes(checks: Checks, x: Tensor, other: Tensor, axes: int, message: str) -> Tensor:
    """Checks that the first `axes` sizes agree, where they are known only at run time.

    Go on with the returned `x`. Otherwise, in a graph, an operation on it may fail first.
    """
    unknown = [a for a in range(axes) if x.shape[a] is None or other.shape[a] is None]
    for axis in set(range(axes)).difference(unknown):
        # JAX exports each input with symbols of its own, and joins no axes of different symbols.
        if (ours := x.shape[axis]) != (theirs := other.shape[axis]):
            checks.require(ops.convert_to_tensor(ours - theirs) == 0, message)
            x = ops.take(x, ops.arange(theirs), axis)
    if not unknown:
        return x
    ours, theirs = sizes_at_run_time(x), sizes_at_run_time(other)
    same, at_once = ops.all([ops.equal(ours[a], theirs[a]) for a in unknown]), Checks(checks.owner)
    # The call's own checks get it too, so that their `enforce` guards the gradient with it.
    for each in (checks, at_once):
        each.require(same, message)
    return at_once.enforce(x)


def sizes_at_run_time(x: Tensor) -> tuple[Any, ...]:
    """The shape of `x`, for a check, read from an empty slice.

    TensorFlow's optimizer infers the sizes of `x` itself from the operations that use it later, and
    would drop the check as always true.
    """
    return tuple(ops.shape(ops.expand_dims(x, -1)[..., :0]))[:-1]


def padded_arguments(
    y_true: Any, y_pred: Any, sample_weight: Any, channel_axis: ChannelAxis, checks: Checks
) -> tuple[Any, Any, Any, Tensor | None]:
    """The arguments with ragged ones padded, and the mask, which is false at any padding."""
    mask = backend.mask_of(y_pred)
    if not any(isinstance(x, backend.ragged_types) for x in (y_true, y_pred, sample_weight)):
        return y_true, y_pred, sample_weight, mask
    present = None
    if isinstance(y_pred, backend.ragged_types):
        y_pred, present = ops.padded(y_pred)
    sizes = tuple(ops.shape(to_tensor(y_pred, "y_pred", checks)))

    def padded(x: Tensor) -> tuple[Tensor, Tensor]:
        lacks_first_channels = axis_at_rank(channel_axis, len(sizes)) == 1 and len(x.shape) < len(
            sizes
        )
        return ops.padded(x, (sizes[0], *sizes[2:]) if lacks_first_channels else sizes)

    if isinstance(y_true, backend.ragged_types):
        y_true, labelled = padded(y_true)
        if present is not None:
            rank = min(len(present.shape), len(labelled.shape))
            checks.require(
                ops.all(_leading(present, rank) == _leading(labelled, rank)),
                "y_true and y_pred are ragged, and their rows differ in length.",
            )
        present = labelled
    if isinstance(sample_weight, backend.ragged_types):
        sample_weight, weighed = padded(sample_weight)
        present = weighed if present is None else present
    if mask is not None and present is not None:
        mask = with_trailing_axes(mask, len(present.shape))
        present = with_trailing_axes(present, len(mask.shape))
    return y_true, y_pred, sample_weight, both(mask, present)


def _leading(mask: Tensor, rank: int) -> Tensor:
    return ops.any(mask, axis=list(range(rank, len(mask.shape))))
