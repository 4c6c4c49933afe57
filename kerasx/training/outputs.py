"""Scores one output of a model alone, to find out which one has failed."""

from typing import Any

import keras

from kerasx.backend import private
from kerasx.checks.pairings import METRIC_ROLES, Output


def _live_metrics(model: keras.Model) -> list[keras.metrics.Metric]:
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
    live = _live_metrics(model)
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
