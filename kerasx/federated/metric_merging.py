"""Adds up the metric states of several clients, and loads the sum into metrics."""

import json
import warnings
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import keras
import numpy as np

from kerasx.base.metric import Metric, totals_in
from kerasx.base.row_store import ROWS
from kerasx.base.tensors import is_float
from kerasx.federated.metric_state import (
    MERGE,
    Arrays,
    MetricTotals,
    flatten_metrics,
    pack_state,
    totals_of,
    unpack_state,
)


def merge_metric_states(
    states: Iterable[Mapping[str, Any]], *, into: Any = None, names: Sequence[str] | None = None
) -> Arrays:
    """The sum of states from `metric_state`, in 64 bits, which is a state again.

    Metrics are paired by position, and must have the same class, options and number of classes. The
    counts of kerasx's metrics stay whole up to 2^48, and Keras's own are rounded once to their
    dtype. State that holds NaN gives NaN, and a warning that names the client. A loss that pools
    the batch depends on how the batches were cut, as it does in `evaluate()`.

    Args:
        states: States of the same metrics in the same order. A generator is read once.
        into: Metrics or a model, as for `metric_state`. The sum replaces their state, so that
            their results are those of all the data. After an error they are unchanged.
        names: What errors call the clients. By default their positions, from 0.

    Returns:
        A dict of arrays, in the form that `metric_state` gives.

    Examples:
        >>> first, second, pooled = kerasx.Recall(), kerasx.Recall(), kerasx.Recall()
        >>> first.update_state([1, 1, 1], [0.9, 0.8, 0.7])
        >>> second.update_state([1], [0.2])
        >>> _ = kerasx.merge_metric_states(map(kerasx.metric_state, [first, second]), into=pooled)
        >>> float(pooled.result())
        0.75
    """
    if isinstance(states, Mapping):
        raise TypeError(f"{MERGE}: states must hold several states; got one dict. Pass [state].")
    merged: list[Any] = []
    for index, state in enumerate(states):
        if names is not None and index >= len(names):
            raise ValueError(f"{MERGE}: there are more states than the {len(names)} names.")
        client = f"client {index if names is None else names[index]}"
        parts = unpack_state(state, client)
        if index == 0:
            merged, first = parts, client
        else:
            _check_alike(parts, merged, client, first)
            merged = [_add(*pair, client) for pair in zip(merged, parts, strict=True)]
        for part in parts:
            if not all(np.isfinite(total).all() for total in part.totals.values()):
                warnings.warn(
                    f"{MERGE}: {part.name!r} of {client} holds NaN or infinity, and so does the "
                    "sum. Run kerasx.preflight on that client's data.",
                    stacklevel=2,
                )
    if not merged:
        raise ValueError(f"{MERGE}: there is no state to merge.")
    if into is not None:
        _load(merged, flatten_metrics(into, MERGE), first)
    return pack_state(merged)


def _check_alike(
    parts: list[MetricTotals], expected: list[MetricTotals], subject: str, other: str
) -> None:
    if len(parts) != len(expected):
        raise ValueError(
            f"{MERGE}: {subject} has the metrics {[part.name for part in parts]}, but {other} "
            f"has {[part.name for part in expected]}. Use the same metrics everywhere."
        )
    for part, like in zip(parts, expected, strict=True):
        for key in {**like.options, **part.options}:
            ours, theirs = part.options.get(key), like.options.get(key)
            # As text, NaN equals itself.
            if json.dumps(ours, sort_keys=True) != json.dumps(theirs, sort_keys=True):
                raise ValueError(
                    f"{MERGE}: {part.name!r} of {subject} has {key}={ours!r}, but {like.name!r} "
                    f"of {other} has {theirs!r}. Use the same metrics, in the same order."
                )


def _shapes(part: MetricTotals) -> dict[str, tuple[int, ...]]:
    return {key: x.shape[key.startswith(ROWS) :] for key, x in part.totals.items()}


def _lacks_state(part: MetricTotals, full: MetricTotals) -> bool:
    """Whether `part`'s metric has seen no data, and so has not made the variables of `full`."""
    is_empty = not any(total.any() for total in part.totals.values())
    return is_empty and _shapes(part).items() <= _shapes(full).items()


def _shape_error(part: MetricTotals, subject: str, expected: MetricTotals) -> ValueError:
    return ValueError(
        f"{MERGE}: {part.name!r} of {subject} has state of shapes {_shapes(part)}, not "
        f"{_shapes(expected)}. Use the same number of classes everywhere."
    )


def _add(merged: MetricTotals, part: MetricTotals, client: str) -> MetricTotals:
    if _lacks_state(part, merged):
        return merged
    if _lacks_state(merged, part):
        return merged._replace(totals=part.totals)
    if _shapes(part) != _shapes(merged):
        raise _shape_error(part, client, merged)
    pairs = {key: (total, part.totals[key]) for key, total in merged.totals.items()}
    sums = {
        key: np.concatenate(x) if key.startswith(ROWS) else np.asarray(sum(x))
        for key, x in pairs.items()
    }
    return merged._replace(totals=sums)


def _load(parts: list[MetricTotals], metrics: list[keras.metrics.Metric], client: str) -> None:
    held = [totals_of(metric, MERGE) for metric in metrics]
    _check_alike(held, parts, "into", client)
    for metric, current, part in zip(metrics, held, parts, strict=True):
        if _lacks_state(part, current) or (isinstance(metric, Metric) and not metric.variables):
            continue
        if _shapes(current) != _shapes(part):
            if not _lacks_state(current, part):
                raise _shape_error(current, "into", part)
            raise ValueError(
                f"{MERGE}: {metric.name!r} makes its variables in its first update. Update it "
                "once with any example, which the sum then replaces."
            )
        variables = [] if isinstance(metric, Metric) else totals_in(metric)
        for variable, total in zip(variables, part.totals.values(), strict=False):
            if not is_float(variable) and (total.astype(variable.dtype) != total).any():
                raise ValueError(
                    f"{MERGE}: the counts of {metric.name!r} reach {total.max()}, which its "
                    f"{variable.dtype} state cannot hold. The kerasx metrics count to 2**48."
                )
    for metric, part in zip(metrics, parts, strict=True):
        metric.reset_state()
        if not isinstance(metric, Metric):
            for key, total in part.totals.items():
                variable = totals_in(metric)[int(key)]
                variable.assign(total.astype(variable.dtype))
        elif part.totals:
            metric._absorb([dict(part.totals)])
