"""What the values of an output say about it, beyond what the model's structure shows."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kerasx.base import parsers
from kerasx.base.channel_axes import axis_at_rank
from kerasx.checks import ROUNDING
from kerasx.checks.pairings import Activation, Output

# Fewer logits than this can all lie between 0 and 1 by chance.
_ENOUGH_LOGITS = 16


def _softmax_axes(values: NDArray[Any]) -> list[int]:
    """Those along which the values sum to 1, counted from the end."""
    if not values.size or values.min() < 0:
        return []
    axes = (axis for axis in range(1 - values.ndim, 0) if values.shape[axis] > 1)
    return [x for x in axes if np.allclose(values.sum(x), 1, rtol=0, atol=ROUNDING)]


def with_seen_activation(output: Output, values: NDArray[Any]) -> Output:
    axes = _softmax_axes(values)
    # A constant may be an untrained model's logit or sigmoid.
    if output.activation.name or not axes or np.ptp(values) <= ROUNDING:
        return output
    return output._replace(activation=Activation("softmax", tuple(axes) if len(axes) == 1 else ()))


def advice_for(subject: Any, output: Output, values: NDArray[Any]) -> Iterator[str]:
    """On what may be a mistake, but may also be meant."""
    options = subject.get_config() if hasattr(subject, "get_config") else {}
    name, axis = type(subject).__name__, axis_at_rank(options.get("channel_axis"), values.ndim)
    has_axis = axis is not None and 0 < abs(axis) < values.ndim and values.shape[axis] > 1
    has_classes = has_axis and options.get("multilabel") is False
    takes_argmax = "sparse_y_pred" in options and (has_classes or options["sparse_y_pred"])
    if options.get("from_logits") and not takes_argmax and not output.activation.name:
        if values.size >= _ENOUGH_LOGITS and values.min() > 0 and values.max() <= 1:
            yield (
                f"{name} has from_logits=True, but the output looks like a sigmoid. Pass "
                "from_logits=False, or drop the activation."
            )
    elif has_classes and not (takes_argmax or options.get("score_range") or _softmax_axes(values)):
        yield (
            f"{name} takes the channels for mutually exclusive classes, but the output does not "
            "sum to 1 over them. End the model in a softmax, or pass multilabel=True."
        )
    if takes_argmax and name in ("DiceScore", "JaccardScore", "F1Score") and options["per_sample"]:
        is_left_out = 0 in parsers.as_tuple(options["ignore_class"]) or not options["average"]
        choices = (options[key] for key in ("target_class_ids", "class_weights", "regions"))
        if not is_left_out and not any(choices):
            yield (
                f"{name} with per_sample=True counts class 0. If that is the background, it lifts "
                "each sample's score. Pass target_class_ids: the other classes, or all to keep it."
            )
