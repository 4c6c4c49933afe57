"""The state of metrics as plain arrays, which can travel and be summed."""

import json
import re
import warnings
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import keras
import numpy as np
from keras import ops
from numpy.typing import NDArray

from kerasx.core.convert import is_float, to_numpy
from kerasx.core.metric import Metric

Arrays: TypeAlias = dict[str, NDArray[Any]]

# The key of the metrics' names and options, which are JSON in an array of bytes.
_HEADER = "metrics"
_MERGE = "merge_metric_states"
# These say nothing about what a metric counts.
_INCIDENTAL = ("name", "check_values", "module", "shared_object_id")


class _Part(NamedTuple):
    """One metric's share of a state."""

    name: str
    options: dict[str, Any]
    totals: Arrays


def metric_state(metrics: Any) -> Arrays:
    """What metrics have counted so far, as a dict of numeric arrays that needs no pickle.

    Args:
        metrics: A metric, several, or a model after `fit()` or `evaluate()`, whose loss is then
            included. kerasx's and Keras's own metrics are taken. A class with an `update_state`
            of its own must declare `additive_state = True`.

    Raises:
        ValueError: With the name of a metric whose state is not known to be additive.
    """
    return _pack([_part(metric, "metric_state") for metric in _flatten(metrics, "metric_state")])


def merge_metric_states(
    states: Iterable[Mapping[str, Any]], *, into: Any = None, names: Sequence[str] | None = None
) -> Arrays:
    """The sum of states from `metric_state`, in 64 bits, which is a state again.

    Args:
        states: States of the same metrics in the same order. A generator is read once.
        into: Metrics or a model, as for `metric_state`. The sum replaces their state, so that
            their results are those of all the data. After an error they are unchanged.
        names: What errors call the clients. By default their positions, from 0.

    >>> first, second, pooled = kerasx.Recall(), kerasx.Recall(), kerasx.Recall()
    >>> first.update_state([1, 1, 1], [0.9, 0.8, 0.7])
    >>> second.update_state([1], [0.2])
    >>> _ = kerasx.merge_metric_states(map(kerasx.metric_state, [first, second]), into=pooled)
    >>> float(pooled.result())
    0.75
    """
    if isinstance(states, Mapping):
        raise TypeError(f"{_MERGE}: states must hold several states; got one dict. Pass [state].")
    merged: list[Any] = []
    for index, state in enumerate(states):
        if names is not None and index >= len(names):
            raise ValueError(f"{_MERGE}: there are more states than the {len(names)} names.")
        client = f"client {index if names is None else names[index]}"
        parts = _unpack(state, client)
        if index == 0:
            merged, first = parts, client
        else:
            _check_alike(parts, merged, client, first)
            merged = [_add(*pair, client) for pair in zip(merged, parts, strict=True)]
        for part in parts:
            if not all(np.isfinite(total).all() for total in part.totals.values()):
                warnings.warn(
                    f"{_MERGE}: {part.name!r} of {client} holds NaN or infinity, and so does the "
                    "sum. Run kerasx.preflight on that client's data.",
                    stacklevel=2,
                )
    if not merged:
        raise ValueError(f"{_MERGE}: there is no state to merge.")
    if into is not None:
        _load(merged, _flatten(into, _MERGE), first)
    return _pack(merged)


def _is_from_keras(value: Any) -> bool:
    return str(getattr(value, "__module__", "")).startswith("keras.")


def _flatten(metrics: Any, owner: str) -> list[keras.metrics.Metric]:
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
    return flat


def _part(metric: keras.metrics.Metric, owner: str) -> _Part:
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
        totals = {x.name: np.asarray(metric._exact_total(x.name)) for x in metric.variables}
    else:
        totals = {str(at): _widen(to_numpy(x)) for at, x in enumerate(metric.variables)}
    return _Part(metric.name, _options(metric, owner), totals)


def _widen(values: Any) -> NDArray[Any]:
    return np.array(values, np.float64 if is_float(values) else np.int64)


def _options(metric: keras.metrics.Metric, owner: str) -> dict[str, Any]:
    """What two metrics must share to be merged, as it comes back from JSON."""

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

    with warnings.catch_warnings(action="ignore"):  # about lambdas
        text = json.dumps(metric.get_config(), default=plain)
    options = {"class": keras.saving.get_registered_name(type(metric))}
    if type(metric) in (keras.metrics.Mean, keras.metrics.Sum):
        # Only the name says what these hold, but for the numbers that Keras adds to names.
        options["quantity"] = re.sub(r"_\d+(?=_|$)", "", metric.name)
    return {**options, **json.loads(text, object_hook=essential)}


def _pack(parts: list[_Part]) -> Arrays:
    header = json.dumps([[part.name, part.options, list(part.totals)] for part in parts])
    state: Arrays = {_HEADER: np.frombuffer(header.encode(), np.uint8).copy()}
    for index, part in enumerate(parts):
        state.update({f"{index}.{key}": total for key, total in part.totals.items()})
    return state


def _unpack(state: Any, client: str) -> list[_Part]:
    try:
        header = json.loads(np.asarray(state[_HEADER]).tobytes())
        return [
            _Part(name, dict(options), {key: _widen(state[f"{index}.{key}"]) for key in keys})
            for index, (name, options, keys) in enumerate(header)
        ]
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        raise ValueError(
            f"{_MERGE}: what {client} gave is not a whole result of metric_state ({error!r})."
        ) from error


def _check_alike(parts: list[_Part], expected: list[_Part], subject: str, other: str) -> None:
    if len(parts) != len(expected):
        raise ValueError(
            f"{_MERGE}: {subject} has the metrics {[part.name for part in parts]}, but {other} "
            f"has {[part.name for part in expected]}. Use the same metrics everywhere."
        )
    for part, like in zip(parts, expected, strict=True):
        for key in {**like.options, **part.options}:
            ours, theirs = part.options.get(key), like.options.get(key)
            # As text, NaN equals itself.
            if json.dumps(ours, sort_keys=True) != json.dumps(theirs, sort_keys=True):
                raise ValueError(
                    f"{_MERGE}: {part.name!r} of {subject} has {key}={ours!r}, but {like.name!r} "
                    f"of {other} has {theirs!r}. Use the same metrics, in the same order."
                )


def _shapes(part: _Part) -> dict[str, tuple[int, ...]]:
    return {key: total.shape for key, total in part.totals.items()}


def _is_unmade(part: _Part, full: _Part) -> bool:
    """Whether `part` is of a metric that has seen no data, and so lacks variables of `full`."""
    is_empty = not any(total.any() for total in part.totals.values())
    return is_empty and _shapes(part).items() <= _shapes(full).items()


def _other_shapes(part: _Part, subject: str, expected: _Part) -> ValueError:
    return ValueError(
        f"{_MERGE}: {part.name!r} of {subject} has state of shapes {_shapes(part)}, not "
        f"{_shapes(expected)}. Use the same number of classes everywhere."
    )


def _add(merged: _Part, part: _Part, client: str) -> _Part:
    if _is_unmade(part, merged):
        return merged
    if _is_unmade(merged, part):
        return merged._replace(totals=part.totals)
    if _shapes(part) != _shapes(merged):
        raise _other_shapes(part, client, merged)
    sums = {key: np.asarray(total + part.totals[key]) for key, total in merged.totals.items()}
    return merged._replace(totals=sums)


def _load(parts: list[_Part], metrics: list[keras.metrics.Metric], client: str) -> None:
    held = [_part(metric, _MERGE) for metric in metrics]
    _check_alike(held, parts, "into", client)
    for metric, current, part in zip(metrics, held, parts, strict=True):
        if _is_unmade(part, current) or (isinstance(metric, Metric) and not metric.variables):
            continue
        if _shapes(current) != _shapes(part):
            if not _is_unmade(current, part):
                raise _other_shapes(current, "into", part)
            raise ValueError(
                f"{_MERGE}: {metric.name!r} makes its variables in its first update. Update it "
                "once with any example, which the sum then replaces."
            )
        for variable, total in zip(metric.variables, part.totals.values(), strict=True):
            if not is_float(variable) and (total.astype(variable.dtype) != total).any():
                raise ValueError(
                    f"{_MERGE}: the counts of {metric.name!r} reach {total.max()}, which its "
                    f"{variable.dtype} state cannot hold. The kerasx metrics count to 2**48."
                )
    for metric, part in zip(metrics, parts, strict=True):
        metric.reset_state()
        if not isinstance(metric, Metric):
            for key, total in part.totals.items():
                variable = metric.variables[int(key)]
                variable.assign(total.astype(variable.dtype))
        elif part.totals:
            metric._add([{key: _split(x, metric.dtype) for key, x in part.totals.items()}])


def _split(total: NDArray[Any], dtype: str) -> Any:
    """A float64 total as the pair of floats in which a kerasx metric keeps it."""
    rounded = total.astype(dtype)
    return ops.convert_to_tensor(np.stack([rounded, total - rounded]).astype(dtype), dtype)
