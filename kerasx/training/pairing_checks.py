"""Finds losses and metrics whose options do not fit the output that they are paired with."""

from collections.abc import Iterator
from typing import Any

import keras
import numpy as np
from numpy.typing import NDArray

from kerasx.backend import backend
from kerasx.base import parsers
from kerasx.base.loss import Loss
from kerasx.checks import ROUNDING
from kerasx.training.outputs import METRIC_ROLES, Output, live_metrics, paired_objects

# Fewer logits than this can all lie between 0 and 1 by chance.
_ENOUGH_LOGITS = 16
# Images that reach less than this share of their range suggest a wrong `max_val`.
_FAR_BELOW = 1 / 50


def _sums_to_one(values: NDArray[Any], axis: int | None) -> bool:
    has_classes = axis is not None and abs(axis) < values.ndim
    if not has_classes or values.shape[axis or -1] < 2 or values.min() < 0:
        return False
    return bool(np.allclose(values.sum(axis), 1, rtol=0, atol=ROUNDING))


def review_logits(
    output: Output, name: str, options: dict[str, Any], prediction: NDArray[Any]
) -> Iterator[str]:
    """Raises if probabilities are taken for logits, and yields advice if they may be."""
    if not options.get("from_logits") or not prediction.size:
        return
    activation = output.activation
    if activation is None and _sums_to_one(prediction, options.get("channel_axis", -1)):
        activation = "softmax"
    remedy = "Drop the activation, or pass from_logits=False."
    if activation in ("softmax", "sigmoid"):
        raise ValueError(f"{name} has from_logits=True, but the output is a {activation}. {remedy}")
    in_unit_range = prediction.min() > 0 and prediction.max() <= 1
    if activation is None and in_unit_range and prediction.size >= _ENOUGH_LOGITS:
        yield f"{name} has from_logits=True, but the output looks like a sigmoid. {remedy}"


def _uses_probabilities(options: dict[str, Any], prediction: NDArray[Any]) -> bool:
    """False for an object without `from_logits`, and for a metric that only takes an argmax."""
    takes_argmax = "sparse_y_pred" in options and _has_exclusive_classes(options, prediction)
    return "from_logits" in options and not takes_argmax and not options.get("sparse_y_pred")


def _has_exclusive_classes(options: dict[str, Any], prediction: NDArray[Any]) -> bool:
    axis = options.get("channel_axis")
    has_axis = axis is not None and 0 < abs(axis) < prediction.ndim
    return has_axis and prediction.shape[axis or -1] > 1 and options.get("multilabel") is False


def review_probabilities(
    objects: list[tuple[str, dict[str, Any]]], prediction: NDArray[Any]
) -> Iterator[str]:
    """Raises if objects disagree on what the output is, and yields advice if it is no softmax."""
    users = [
        (name, options) for name, options in objects if _uses_probabilities(options, prediction)
    ]
    by_kind = {options["from_logits"]: name for name, options in users}
    if len(by_kind) > 1:
        raise ValueError(
            f"{by_kind[True]} has from_logits=True, but {by_kind[False]} on the same output has "
            "from_logits=False. Give both the same."
        )
    for name, options in users:
        expects_softmax = not options["from_logits"] and _has_exclusive_classes(options, prediction)
        if (
            expects_softmax
            and prediction.size
            and not _sums_to_one(prediction, options["channel_axis"])
        ):
            yield (
                f"{name} takes the channels for mutually exclusive classes, but the output does "
                "not sum to 1 over them. Check the softmax's axis, channel_axis and multilabel."
            )


def review_range(name: str, options: dict[str, Any], highest: float) -> Iterator[str]:
    """Advice if true images, whose largest magnitude is `highest`, use little of their range."""
    width = options.get("max_val")
    low, high = options.get("value_range") or (0, width if isinstance(width, int | float) else 0)
    if 0 < highest < (high - low) * _FAR_BELOW:
        yield (
            f"{name} expects images that span {high - low:g}, but they reach only {highest:g}, so "
            "it scores them too well. Set max_val to the width of their range."
        )


def review_background(
    name: str, options: dict[str, Any], prediction: NDArray[Any]
) -> Iterator[str]:
    """Advice if a score per sample includes class 0, which is nearly always easy."""
    if name not in ("DiceScore", "JaccardScore", "F1Score") or not options.get("per_sample"):
        return
    has_classes = options["sparse_y_pred"] or _has_exclusive_classes(options, prediction)
    is_left_out = 0 in parsers.as_tuple(parsers.plain(options["ignore_class"]))
    choices = (options[key] for key in ("target_class_ids", "class_weights", "regions"))
    is_chosen = any(choices) or not options["average"]
    if has_classes and not is_left_out and not is_chosen:
        yield (
            f"{name} with per_sample=True counts class 0. If that is the background, it lifts "
            "each sample's score. Pass target_class_ids: the other classes, or all to keep it."
        )


def review_mask(output: Output, compiled: dict[str, Any]) -> Iterator[str]:
    """Advice for an output that has a Keras mask, if its metrics will not get it in training."""
    if not backend.drops_masks_in_training:
        return
    losses = keras.tree.flatten(output.entry_of(compiled.get("loss")))
    if any(isinstance(x, str) and _reads_masks(x) for x in losses):
        return
    for name, options in paired_objects(output, compiled, METRIC_ROLES):
        if "check_values" in options and options.get("ignore_class") is None:
            yield (
                f"the output has a mask, but on JAX {name} will not get it in training, and will "
                "score the padding. Use a kerasx loss on this output, which carries the mask "
                "over, or mark the padding in the labels and pass ignore_class."
            )


def _reads_masks(serialized_text: str) -> bool:
    """Whether a text in a serialized loss names one of kerasx's classes, or a subclass of one."""
    registered = keras.saving.get_registered_object(serialized_text)
    return isinstance(registered, type) and issubclass(registered, Loss)


def refuse_shared_metrics(
    model: keras.Model, outputs: list[Output], compiled: dict[str, Any]
) -> None:
    """Raises for a metric object that was compiled twice, and so pools what it gets."""
    metrics = live_metrics(model)
    for metric in metrics:
        if sum(other is metric for other in metrics) > 1:
            places = [
                f"{role}= of output {output.name!r}"
                for output in outputs
                for role in METRIC_ROLES
                for _, options in paired_objects(output, compiled, [role])
                if options.get("name") == metric.name
            ]
            if len(places) > 1:
                raise ValueError(
                    f"preflight: one {type(metric).__name__} object is in {' and '.join(places)}, "
                    "so each would show their pooled score. Make an object for each."
                )
