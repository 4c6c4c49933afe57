"""Error bars for any of kerasx's metrics."""

from collections.abc import Mapping
from typing import Any

import keras
import numpy as np
from numpy.typing import NDArray

from kerasx.base.metric import Metric, Resampler
from kerasx.base.tensors import to_numpy
from kerasx.reporting.intervals import Bootstrap
from kerasx.reporting.table import Table

Array = NDArray[Any]


def bootstrap(
    metrics: Any,
    y_true: Any,
    y_pred: Any,
    *,
    baseline: Any = None,
    by: Any = None,
    clusters: Any = None,
    confidence: float = 0.95,
    num_resamples: int = 2000,
    seed: int = 0,
) -> Table:
    """Scores all the data, and gives each score a percentile bootstrap interval.

    A resample in which a metric has no score, such as one without positives, is left out.

    Args:
        metrics: One of kerasx's metrics, a list, or a dict by name. Their state stays as it is.
        y_true: All the labels, with a sample in each row.
        y_pred: All the predictions, as from `predict()`.
        baseline: A second prediction. The table then holds `y_pred`'s score minus this one's, and
            both are scored on the same resamples.
        by: A group for each sample, such as its hospital. Each group is resampled alone.
        clusters: An id for each sample, such as its patient's. Equal ids are drawn together.
        confidence: The share of such intervals that hold the true score.
        num_resamples: More make the interval's ends less random, but not the interval narrower.
        seed: The same seed gives the same interval.

    Returns:
        A `Table` with the columns `metric`, `value`, `low` and `high`, and with `by`, `group`.

    Examples:
        >>> table = kerasx.bootstrap(kerasx.Recall(), [1] * 50, [0.9] * 40 + [0.1] * 10)
        >>> print(table)
        metric  value   low  high
        recall    0.8  0.68   0.9
    """
    resampling = Bootstrap("bootstrap", confidence, num_resamples, seed)
    predictions = [_as_rows(x) for x in (y_pred, baseline) if x is not None]
    scorers = [_Scorer(x, _as_rows(y_true), predictions) for x in _fresh_copies(metrics)]
    keys, size = [key for x in scorers for key in x.keys], _sample_count(predictions[0])
    if len(set(keys)) < len(keys):
        raise ValueError(f"bootstrap: the metrics report {keys}. Give each its own name.")
    _, cluster_ids = _numbered(np.arange(size) if clusters is None else clusters, "clusters", size)
    groups, group_ids = _numbered(np.zeros(size) if by is None else by, "by", size)
    rows = []
    for number, group in enumerate(groups):
        is_member = group_ids == number
        drawn, places = np.unique(cluster_ids[is_member], return_inverse=True)

        def scores(counts: Array, is_member: Array = is_member, places: Array = places) -> Array:
            if clusters is not None or by is not None:
                counts, of_clusters = np.zeros((len(counts), size)), counts
                counts[:, is_member] = of_clusters[:, places]
            return np.concatenate([scorer(counts, is_member) for scorer in scorers], axis=1)

        values = scores(np.ones((1, len(drawn))))[0].tolist()
        intervals = resampling.intervals(scores, len(drawn), size)
        start = {} if by is None else {"group": group}
        found = zip(keys, values, intervals, strict=True)
        rows += [{**start, "metric": key, "value": x, **ends} for key, x, ends in found]
    return Table(rows)


class _Scorer:
    """One metric's scores of resamples, as (resamples, keys), minus those of any baseline."""

    def __init__(self, metric: Metric, y_true: Any, predictions: list[Any]) -> None:
        self._resamplers: list[tuple[Resampler, float]] = []
        sizes = {_sample_count(x) for x in (y_true, *predictions)}
        if len(sizes) > 1 or 0 in sizes:
            raise ValueError(
                "bootstrap: y_true, y_pred and any baseline must hold the same samples, and at "
                f"least one; they hold {sorted(sizes)}."
            )
        for y_pred in predictions:
            metric.reset_state()
            metric.update_state(y_true, y_pred)
            result = metric.result()
            logs = result if isinstance(result, dict) else {metric.name: result}
            whole, self.keys = np.array([to_numpy(x) for x in logs.values()], "float64"), list(logs)
            if whole.ndim > 1:
                raise _refusal(metric, "its result is no number")
            if np.isnan(metric._exact_total("weight")):
                raise ValueError(
                    f"bootstrap: a prediction holds NaN or infinity, for {metric.name}."
                )
            resampler = metric._resampler(y_true, y_pred)
            self._resamplers.append((resampler, metric._widening))
            again = resampler(np.ones((1, *sizes))).ravel()
            if not np.allclose(np.where(np.isnan(again), whole, again), whole, 1e-3, 1e-5, True):
                raise _refusal(metric, "its score depends on which samples share a batch")

    def __call__(self, counts: Array, is_member: Array) -> Array:
        ours, *theirs = (
            scores(counts if factor == 1 else is_member + factor * (counts - is_member))
            for scores, factor in self._resamplers
        )
        return (ours - theirs[0] if theirs else ours).reshape(len(counts), -1)


def _refusal(metric: Any, reason: str) -> ValueError:
    return ValueError(f"bootstrap: {type(metric).__name__} cannot be resampled, since {reason}.")


def _fresh_copies(metrics: Any) -> list[Metric]:
    given = (
        metrics if isinstance(metrics, Mapping) else dict(enumerate(keras.tree.flatten(metrics)))
    )
    copies = []
    for name, entry in given.items():
        metric = entry.metric_class() if hasattr(entry, "metric_class") else entry
        if not isinstance(metric, Metric):
            raise TypeError(
                f"bootstrap: it takes kerasx's metrics, such as kerasx.F1Score(); got {entry!r}. "
                "For a function of your own, there is kerasx.WholeSetScore."
            )
        if metric._cannot_resample:
            raise _refusal(metric, metric._cannot_resample)
        renamed = {"name": str(name)} if given is metrics else {}
        copies.append(type(metric).from_config(metric.get_config() | renamed))
    if not copies:
        raise ValueError("bootstrap: there are no metrics.")
    return copies


def _as_rows(x: Any) -> Any:
    """A pandas column would be sliced by its index."""
    return x.to_numpy() if hasattr(x, "to_numpy") else x


def _sample_count(x: Any) -> int:
    return len(next(iter(x.values())) if isinstance(x, Mapping) else x)


def _numbered(labels: Any, role: str, size: int) -> tuple[list[Any], Array]:
    """The distinct labels in order, and each sample's place among them."""
    labels = to_numpy(labels)
    if labels.shape not in ((size,), (size, 1)):
        raise ValueError(
            f"bootstrap: {role} has shape {labels.shape}, but needs a label for each of the {size} "
            "samples."
        )
    if any(x is None or x != x for x in labels.ravel().tolist()):
        raise ValueError(f"bootstrap: {role} lacks the label of a sample. Give each sample one.")
    distinct, places = np.unique(labels.ravel(), return_inverse=True)
    return distinct.tolist(), places
