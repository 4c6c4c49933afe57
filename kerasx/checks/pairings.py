"""What `compile()` paired with each of a model's outputs, and whether it fits that output."""

import functools
from collections.abc import Iterator
from typing import Any, NamedTuple

import keras

from kerasx.backend import private

METRIC_ROLES = ("metrics", "weighted_metrics")
# With a method of its own, a model may change an output before a loss or metric sees it.
_STEPS = ("compute_loss", "compute_metrics", "train_step", "test_step")
# After these of Keras's layers, probabilities are still probabilities.
_KEEP_AXES = ("Activation", "Identity", "Dropout", "Cast")
_MOVE_VALUES = ("Reshape", "Flatten", "Permute", "Cropping", "Transpose", "Squeeze", "ExpandDims")
_RESAMPLE = ("UpSampling", "Resiz", "AveragePool", "MaxPool", "GlobalAverage", "GlobalMax")


class Activation(NamedTuple):
    name: str | None = None  # "softmax" or "sigmoid"; None if the model shows neither
    axes: tuple[int, ...] = ()  # those of a softmax, counted from the end, if they are known


class Output(NamedTuple):
    name: str
    layer_name: str | None
    position: int
    siblings: int  # the number of outputs
    shape: tuple[Any, ...] | None
    activation: Activation

    def entry_of(self, given: Any) -> Any:
        """This output's part of labels or of an argument of `compile()`."""
        if isinstance(given, dict) and "class_name" not in given:
            return given.get(self.name, given.get(self.layer_name))
        if not isinstance(given, list | tuple) or self.siblings == 1:
            return given
        return given[self.position] if len(given) == self.siblings else None


class Reading(NamedTuple):
    """How an object reads an output."""

    owner: str
    from_logits: bool | None  # None if that makes no difference, as to an argmax
    class_axis: int | None = None  # that of mutually exclusive classes, counted from the end
    has_choice: bool = True  # whether `from_logits` is an option


def describe_outputs(model: keras.Model, predictions: Any = None) -> list[Output]:
    """In the order of `keras.tree.flatten(predictions)`, which a Functional model need not pass."""
    symbols = getattr(model, "outputs", None)
    if predictions is None:
        # A subclassed model shows its outputs only by the structure of its losses.
        shown = model.loss if not symbols else symbols[0] if len(symbols) == 1 else model.output
        predictions = () if shown is None else shown
    paths = [path for path, _ in keras.tree.flatten_with_path(predictions)]
    symbols = symbols if symbols and len(symbols) == len(paths) else [None] * len(paths)
    names = getattr(model, "output_names", None) or [None] * len(paths)
    outputs = []
    for position, (path, layer_name, x) in enumerate(zip(paths, names, symbols, strict=False)):
        key = path[0] if path and isinstance(path[0], str) else None
        name = key or layer_name or (str(position) if path else model.name)
        shown = (None, Activation()) if x is None else (tuple(x.shape), _activation_of(x))
        outputs.append(Output(name, layer_name, position, len(paths), *shown))
    return outputs


def _activation_of(x: Any) -> Activation:
    if (step := private.step_behind(x)) is None:
        return Activation()
    operation, inputs = step.operation, keras.tree.flatten([step.args, step.kwargs])
    index = next(at for at, output in enumerate(step.outputs) if output is x)
    if isinstance(operation, keras.layers.TimeDistributed):
        return _activation_in(operation.layer, index, len(x.shape) - 1)
    if not _is_from(type(operation), "keras", "kerasx") and not isinstance(operation, keras.Model):
        return Activation()
    found, kind = _activation_in(operation, index, len(x.shape)), type(operation).__name__
    is_linear = getattr(operation, "activation", None) in (None, keras.activations.linear)
    if kind in _KEEP_AXES and is_linear:
        return _activation_of(inputs[0])
    if kind in ("Average", "Maximum", "Minimum") or kind.startswith(_MOVE_VALUES + _RESAMPLE):
        names = {_activation_of(y).name for y in inputs if isinstance(y, keras.KerasTensor)}
        return Activation(names.pop() if len(names) == 1 else None)
    return found


def _activation_in(operation: Any, index: int, rank: int) -> Activation:
    if isinstance(operation, keras.Model):
        inner = getattr(operation, "outputs", None)
        return _activation_of(inner[index]) if inner else Activation()
    given = getattr(operation, "activation", type(operation))
    if isinstance(operation, keras.layers.Lambda) and not operation.arguments:
        given = operation.function if _is_from(operation.function, "keras") else None
    name = str(getattr(given, "__name__", given)).lower()
    if name != "softmax":
        return Activation(name if name == "sigmoid" else None)
    axis = getattr(operation, "axis", -1)
    axes = range(rank) if axis is None else keras.tree.flatten(axis)
    return Activation(name, tuple(x % rank - rank for x in axes))


def _is_from(value: Any, *packages: str) -> bool:
    return str(getattr(value, "__module__", "")).partition(".")[0] in packages


def paired_objects(model: keras.Model, output: Output) -> list[Any]:
    """The losses and metrics that are given this output as it is, terms of sums too."""
    arguments = private.compile_arguments(model)
    entries = [output.entry_of(arguments.get(role)) for role in ("loss", *METRIC_ROLES)]
    return list(_unwrapped(entries))


def _unwrapped(given: Any) -> Iterator[Any]:
    for x in keras.tree.flatten(given):
        x = private.wrapped_function(x) or (x.func if isinstance(x, functools.partial) else x)
        methods = (getattr(type(x), name, None) for name in ("update_state", "__call__", "call"))
        is_object = isinstance(x, keras.losses.Loss | keras.metrics.Metric)
        if not is_object or all(_is_from(y, "keras", "kerasx") for y in filter(None, methods)):
            yield x
            yield from _unwrapped(list(getattr(x, "_wrapped_losses", ())))


def reading_of_keras(given: Any) -> Reading | None:
    """That of one of Keras's own losses or metrics, if it has `from_logits`."""
    if isinstance(given, str):
        return Reading(given, False) if given.endswith("crossentropy") else None
    config = given.get_config() if _is_from(type(given), "keras") else {}
    return Reading(type(given).__name__, config["from_logits"]) if "from_logits" in config else None


def refuse_misreading(output: Output, reading: Reading) -> None:
    name, axes = output.activation
    start = f"{reading.owner}: output {output.name!r} is a {name}"
    if name and reading.from_logits:
        if not reading.has_choice:
            raise ValueError(f"{start}, but logits are needed. Drop the activation.")
        raise ValueError(
            f"{start}, but from_logits is True. Pass from_logits=False, or drop the activation."
        )
    if axes and reading.class_axis is not None and axes != (reading.class_axis,):
        raise ValueError(
            f"{start} over axis {', '.join(map(str, axes))}, but the classes are on axis "
            f"{reading.class_axis}. End the model in keras.layers.Softmax({reading.class_axis}), "
            "or pass the softmax's axis as channel_axis."
        )
    if axes and output.shape and all(output.shape[axis] == 1 for axis in axes):
        raise ValueError(f"{start} of one value, which is always 1. End the model in a sigmoid.")


class Pairings:
    """Holds each object's reading to the output that it is paired with, and to the others'."""

    def __init__(self, model: keras.Model, outputs: list[Output] | None = None) -> None:
        self.arguments = private.compile_arguments(model)
        outputs = describe_outputs(model) if outputs is None else outputs
        _refuse_lost_results(model, outputs)
        are_usual = all(getattr(type(model), x) is getattr(keras.Model, x) for x in _STEPS)
        self._objects = {x: paired_objects(model, x) for x in outputs} if are_usual else {}
        self._readings: dict[Output, Reading] = {}
        for output, objects in self._objects.items():
            losses = (x for x in objects if isinstance(x, str | keras.losses.Loss))
            if reading := next(filter(None, map(reading_of_keras, losses)), None):
                self._readings[output] = reading

    def review(self, subject: Any, shape: tuple[Any, ...], reading: Reading) -> None:
        """`shape` is that of the prediction. An object that `compile()` did not get is let be."""
        for output in self._outputs_of(subject):
            sizes = zip((output.shape or shape)[1:], shape[1:], strict=False)
            if len(output.shape or shape) != len(shape) or any(
                x and y and x != y for x, y in sizes
            ):
                continue
            refuse_misreading(output, reading)
            if reading.from_logits is None:
                continue
            other = self._readings.setdefault(output, reading)
            if other.from_logits != reading.from_logits:
                raise ValueError(
                    f"{reading.owner}: from_logits is {reading.from_logits}, but {other.owner} on "
                    f"the same output has from_logits={other.from_logits}. Give both the same."
                )

    def _outputs_of(self, subject: Any) -> list[Output]:
        paired = self._objects.items()
        return [x for x, objects in paired if any(y is subject for y in objects)] or [
            # A function makes a new object in each call.
            x
            for x, objects in paired
            if any(type(subject) is getattr(y, "loss_class", None) for y in objects)
            or any(type(subject) is getattr(y, "metric_class", None) for y in objects)
        ]


def _refuse_lost_results(model: keras.Model, outputs: list[Output]) -> None:
    arguments, places = private.compile_arguments(model), dict[int, str]()
    for output in outputs:
        for role in METRIC_ROLES:
            for metric in keras.tree.flatten(output.entry_of(arguments.get(role))):
                if not (isinstance(metric, keras.metrics.Metric) and hasattr(metric, "_owner")):
                    continue
                place = f"{role}= of output {output.name!r}"
                if places.setdefault(id(metric), place) != place:
                    raise ValueError(
                        f"one {metric._owner} object is in {places[id(metric)]} and {place}, so "
                        "each would show their pooled score. Make an object for each."
                    )
                if metric.name == "loss" and len(outputs) == 1:
                    raise ValueError(
                        f"{metric._owner}: Keras would log it in place of the model's loss. Give "
                        'it another name than "loss".'
                    )
