"""The state of metrics as plain arrays, which can travel and be summed."""

import json
import re
import warnings
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple, TypeAlias

import keras
import numpy as np
from numpy.typing import NDArray

from kerasx.base.metric import Metric, totals_in
from kerasx.base.row_store import split_rows
from kerasx.base.rows_metric import RowsMetric
from kerasx.base.tensors import is_float, to_numpy

Arrays: TypeAlias = dict[str, NDArray[Any]]

# The key of the metrics' names and options, which are JSON in an array of bytes.
_HEADER = "metrics"
MERGE = "merge_metric_states"  # Errors in a state that is being merged start with this name.
# These say nothing about what a metric counts.
_INCIDENTAL = ("name", "check_values", "module", "shared_object_id")


class MetricTotals(NamedTuple):
    """One metric's name, options and sums."""

    name: str
    options: dict[str, Any]
    totals: Arrays


def metric_state(metrics: Any) -> Arrays:
    """What metrics have counted so far, as a dict of numeric arrays that needs no pickle.

    Args:
        metrics: A metric, several, or a model after `fit()` or `evaluate()`, whose loss is then
            included. kerasx's and Keras's own metrics are taken. A class with an `update_state`
            of its own must declare `additive_state = True`, to say that each of its variables is a
            sum over the examples. A lambda is refused, since clients cannot compare it.

    Returns:
        A dict of arrays in the shapes of the metrics' sums, for `merge_metric_states`. For a metric
        that keeps rows, such as a rank correlation, it holds the data itself.

    Raises:
        ValueError: With the name of a metric whose state is not known to be additive.

    Examples:
        >>> mean = keras.metrics.Mean()
        >>> mean.update_state([2.0, 4.0])
        >>> state = kerasx.metric_state(mean)
        >>> float(state["0.0"]), float(state["0.1"])
        (6.0, 2.0)
    """
    return pack_state(
        [totals_of(metric, "metric_state") for metric in flatten_metrics(metrics, "metric_state")]
    )


def _is_from_keras(value: Any) -> bool:
    return str(getattr(value, "__module__", "")).startswith("keras.")


def flatten_metrics(metrics: Any, owner: str) -> list[keras.metrics.Metric]:
    if isinstance(metrics, keras.Model):
        metrics = metrics.metrics
    elif isinstance(metrics, str) or not isinstance(metrics, Iterable):
        metrics = [metrics]
    flat = []
    for metric in metrics.values() if isinstance(metrics, Mapping) else metrics:
        if not isinstance(metric, keras.metrics.Metric):
            raise TypeError(f"{owner}: expected metric objects or a model; got {metric!r}.")
        # Keras keeps the metrics of compile() in a metric of its own.
        if not (_is_from_keras(type(metric)) and hasattr(metric, "metrics")):
            flat.append(metric)
        elif getattr(metric, "built", True):
            flat.extend(metric.metrics)
        else:
            raise ValueError(
                f"{owner}: the model has not made its metrics yet. Call evaluate() on any example."
            )
    if not flat:
        raise ValueError(f"{owner}: there are no metrics. A model must be compiled to have some.")
    # The state of a metric's function is that of its class.
    return [getattr(metric, "_streamed", metric) for metric in flat]


def totals_of(metric: keras.metrics.Metric, owner: str) -> MetricTotals:
    # Every variable of a metric says "sum" unless told otherwise, so that alone proves nothing.
    known = isinstance(metric, Metric) or _is_from_keras(type(metric).update_state)
    summed = all(variable.aggregation == "sum" for variable in metric.variables)
    if not (summed and getattr(metric, "additive_state", known)):
        raise ValueError(
            f"{owner}: the state of {metric.name!r} ({type(metric).__name__}) is not known to be "
            "additive, so a sum over clients could be wrong. If each of its variables is a sum "
            "over the examples, give its class the attribute additive_state = True."
        )
    if isinstance(metric, Metric):
        totals = metric._snapshot()
        if not isinstance(metric, RowsMetric):
            totals = split_rows(totals)[0]  # Its sums suffice, and rows are users' data.
    else:
        totals = {str(at): _widen(to_numpy(x)) for at, x in enumerate(totals_in(metric))}
    return MetricTotals(metric.name, _options(metric, owner), totals)


def _widen(values: Any) -> NDArray[Any]:
    return np.array(values, np.float64 if is_float(values) else np.int64)


def _options(metric: keras.metrics.Metric, owner: str) -> dict[str, Any]:
    """The options that two metrics must share to be merged, as they come back from JSON."""

    def essential(config: dict[str, Any]) -> dict[str, Any]:
        if config.get("class_name") == "__lambda__":
            raise ValueError(
                f"{owner}: {metric.name!r} wraps a lambda, which cannot be compared between "
                "clients. Define the function with def."
            )
        return {key: value for key, value in config.items() if key not in _INCIDENTAL}

    def plain(value: Any) -> Any:
        if hasattr(value, "shape"):
            return to_numpy(value).tolist()
        return keras.saving.serialize_keras_object(value)

    # Keras warns about a lambda, which `essential` then refuses with a clearer message.
    with warnings.catch_warnings(action="ignore"):
        text = json.dumps(metric.get_config(), default=plain)
    options = {"class": keras.saving.get_registered_name(type(metric))}
    if type(metric) in (keras.metrics.Mean, keras.metrics.Sum):
        # Only its name says what a plain mean measures. The suffix that Keras may add is dropped.
        options["quantity"] = re.sub(r"_\d+(?=_|$)", "", metric.name)
    return {**options, **json.loads(text, object_hook=essential)}


def pack_state(parts: list[MetricTotals]) -> Arrays:
    header = json.dumps([[part.name, part.options, list(part.totals)] for part in parts])
    state: Arrays = {_HEADER: np.frombuffer(header.encode(), np.uint8).copy()}
    for index, part in enumerate(parts):
        state.update({f"{index}.{key}": total for key, total in part.totals.items()})
    return state


def unpack_state(state: Any, client: str) -> list[MetricTotals]:
    try:
        header = json.loads(np.asarray(state[_HEADER]).tobytes())
        return [
            MetricTotals(
                name, dict(options), {key: _widen(state[f"{index}.{key}"]) for key in keys}
            )
            for index, (name, options, keys) in enumerate(header)
        ]
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        raise ValueError(
            f"{MERGE}: what {client} gave is not a whole result of metric_state ({error!r})."
        ) from error
