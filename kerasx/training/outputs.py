"""What `compile()` paired with each output of a model, and which pairings are mistakes."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import keras
import numpy as np
from numpy.typing import NDArray

from kerasx.core.checks import ROUNDING

# Fewer logits than this can all lie between 0 and 1 by chance.
_TELLING_SIZE = 16
_FAR_BELOW = 1 / 50


class Output(NamedTuple):
    name: str
    layer_name: str | None
    position: int
    siblings: int  # the number of outputs
    activation: str | None  # None if the model does not show it

    def entry_of(self, given: Any) -> Any:
        """This output's part of labels or of an argument of `compile()`."""
        if isinstance(given, dict) and "class_name" not in given:
            return given.get(self.name, given.get(self.layer_name))
        if not isinstance(given, list | tuple) or self.siblings == 1:
            return given
        return given[self.position] if len(given) == self.siblings else None


def describe_outputs(model: keras.Model, predictions: Any) -> list[Output]:
    """In the order of `keras.tree.flatten(predictions)`."""
    paths = [path for path, _ in keras.tree.flatten_with_path(predictions)]
    names = getattr(model, "output_names", None) or [None] * len(paths)
    outputs = []
    for position, (path, layer_name) in enumerate(zip(paths, names, strict=True)):
        key = path[0] if path and isinstance(path[0], str) else None
        name = key or layer_name or (str(position) if path else model.name)
        activation = _final_activation(model, layer_name)
        outputs.append(Output(name, layer_name, position, len(paths), activation))
    return outputs


def _final_activation(layer: Any, output_name: str | None = None) -> str | None:
    if isinstance(layer, keras.Sequential):
        return _final_activation(layer.layers[-1])
    if isinstance(layer, keras.Model):
        names = [output_name] if output_name else getattr(layer, "output_names", None) or []
        found = [inner for inner in layer.layers if [inner.name] == names]
        return _final_activation(found[0]) if found else None
    if isinstance(layer, keras.layers.TimeDistributed):
        return _final_activation(layer.layer)
    if isinstance(layer, keras.layers.Softmax):
        return "softmax"
    name = getattr(getattr(layer, "activation", None), "__name__", None)
    # A linear Activation layer only casts what came before it.
    return None if name == "linear" and isinstance(layer, keras.layers.Activation) else name


def _configs(serialized: Any) -> Iterator[tuple[str, dict[str, Any]]]:
    """The class name and options of each object in a serialized argument, terms of sums too."""
    if isinstance(serialized, dict):
        if isinstance(serialized.get("config"), dict):
            yield serialized["class_name"], serialized["config"]
        serialized = list(serialized.values())
    if isinstance(serialized, list | tuple):
        for part in serialized:
            yield from _configs(part)


def paired_objects(output: Output, compiled: dict[str, Any]) -> list[tuple[str, dict[str, Any]]]:
    arguments = (compiled.get(key) for key in ("loss", "metrics", "weighted_metrics"))
    return list(_configs([output.entry_of(argument) for argument in arguments]))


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
    if activation is None and in_unit_range and prediction.size >= _TELLING_SIZE:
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
    low, high = options.get("value_range") or (0, options.get("max_val") or 0)
    if 0 < highest < (high - low) * _FAR_BELOW:
        yield (
            f"{name} expects images that span {high - low:g}, but they reach only {highest:g}, so "
            "it scores them too well. Set max_val to the width of their range."
        )
