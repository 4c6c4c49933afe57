"""Describes a model's outputs, and what `compile()` paired with each."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import keras

from kerasx.backend import private

METRIC_ROLES = ("metrics", "weighted_metrics")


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


def paired_objects(
    output: Output, compiled: dict[str, Any], roles: Sequence[str] = ("loss", *METRIC_ROLES)
) -> list[tuple[str, dict[str, Any]]]:
    arguments = (compiled.get(role) for role in roles)
    return list(_configs([output.entry_of(argument) for argument in arguments]))


def live_metrics(model: keras.Model) -> list[keras.metrics.Metric]:
    """The model's metric objects, with each of those from `compile()` as often as it was given."""
    return [x for metric in model.metrics for x in (metric, *getattr(metric, "metrics", ()))]


def score_alone(
    model: keras.Model,
    compiled: dict[str, Any],
    output: Output,
    y_true: Any,
    y_pred: Any,
    sample_weight: Any,
) -> None:
    """Runs the loss, and copies of the metrics, of one output. It raises whatever they raise."""
    # The model's own metrics supply the classes and functions that are not registered.
    live = live_metrics(model)
    known: list[Any] = [*map(type, live), *map(private.wrapped_function, live)]
    custom_objects = {x.__name__: x for x in known if hasattr(x, "__name__")}
    probe = keras.Model()
    if (loss := output.entry_of(model.loss)) is not None:
        probe.compile(loss=loss)
        probe.compute_loss(None, y_true, y_pred, sample_weight)
    for argument in METRIC_ROLES:
        if entry := output.entry_of(compiled.get(argument)):
            metrics = keras.saving.deserialize_keras_object(entry, custom_objects, safe_mode=False)
            probe.compile(**{argument: keras.tree.flatten(metrics)})
            probe.compute_metrics(None, y_true, y_pred, sample_weight)
