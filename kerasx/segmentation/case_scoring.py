"""Applies metrics to one case, and splits their results by class."""

import math
from typing import Any, NamedTuple, TypeAlias

import keras
import numpy as np

from kerasx.backend import backend
from kerasx.base.channel_axes import axis_at_rank
from kerasx.base.metric import Metric
from kerasx.base.tensors import read_array, to_numpy
from kerasx.checks import Checks
from kerasx.classwise.count_metric import CountMetric
from kerasx.classwise.metric import ClasswiseMetric
from kerasx.segmentation.case_metric import CaseMetric
from kerasx.segmentation.surface_search import Array

# A class id, a region's name, or None for a score of the whole case.
ClassKey: TypeAlias = int | str | None
Columns: TypeAlias = dict[str, dict[ClassKey, float]]

# Smaller cases are all padded to one size.
_LEAST_POSITIONS = 1 << 15


class Case(NamedTuple):
    """One scan of a study. The arrays have no batch axis.

    Args:
        id: A name or number that no other case has.
        y_true: The labels, in a form that the metrics take.
        y_pred: The prediction, likewise.
        spacing: This scan's pixel size, which replaces that of any metric that has one.

    Examples:
        >>> kerasx.Case("patient 7", np.zeros((4, 4)), np.zeros((4, 4, 3))).spacing is None
        True
    """

    id: Any
    y_true: Any
    y_pred: Any
    spacing: Any = None


def takes_flat_cases(metric: keras.metrics.Metric) -> bool:
    return isinstance(metric, ClasswiseMetric)


def score_case(
    case: Case, metrics: dict[str, keras.metrics.Metric], names: dict[ClassKey, Any]
) -> Columns:
    """Also adds the names of the classes to `names`."""
    checks = Checks("score_cases")
    truth = read_array(case.y_true, "y_true", checks)[None]
    prediction = read_array(case.y_pred, "y_pred", checks)[None]
    if all(map(takes_flat_cases, metrics.values())) and np.isneginf(prediction).any():
        # A logit may rule its class out. As a probability, it fails the metric's own check.
        prediction = np.maximum(prediction, np.finfo("float32").min, dtype="float32")
    if not np.isfinite(prediction).all():
        raise checks.error("y_pred holds NaN or infinity.")
    columns: Columns = {}
    for column, metric in metrics.items():
        changes = {"name": column} if isinstance(metric, Metric) else {}
        if case.spacing is not None and hasattr(metric, "spacing"):
            changes["spacing"] = case.spacing
        if isinstance(metric, ClasswiseMetric):
            columns[column] = _by_class(metric, changes, truth, prediction, names)
        else:
            results = _whole_case(_copy(metric, changes), truth, prediction, column)
            columns |= {key: {None: score} for key, score in results.items()}
    if any(None in column for column in columns.values()):
        names[None] = "all"
    return columns


def _copy(metric: Any, changes: dict[str, Any]) -> Any:
    return type(metric).from_config(metric.get_config() | changes)


def _one_number(result: Any, column: str) -> float:
    if (values := to_numpy(result)).size != 1:
        raise ValueError(f"{column} gives an array of shape {values.shape}, and not one score.")
    return float(values.item())


def _whole_case(metric: Any, truth: Array, prediction: Array, column: str) -> dict[str, float]:
    result = metric(truth, prediction)
    results = result if isinstance(result, dict) else {column: result}
    # A kerasx metric reports 0 if nothing has counted.
    is_blank = isinstance(metric, Metric) and not metric._exact_total("weight")
    return {key: math.nan if is_blank else _one_number(x, key) for key, x in results.items()}


def _by_class(
    metric: ClasswiseMetric,
    changes: dict[str, Any],
    truth: Array,
    prediction: Array,
    names: dict[ClassKey, Any],
) -> dict[ClassKey, float]:
    """The case goes in flat and padded, so that JAX compiles for only a few lengths."""
    truth, prediction, shape = _flat(metric, truth, prediction)
    changes = {**changes, "channel_axis": -1}
    if metric._is_mean_of_classes:
        changes |= {"average": None} | (
            {"per_sample": True} if isinstance(metric, CountMetric) else {}
        )
    scorer, size = _copy(metric, changes), math.prod(shape)
    if size and (length := backend.padded_length(max(size, _LEAST_POSITIONS))) > size:
        margins = [(0, 0), (0, length - size), (0, 0)]
        truth, prediction = np.pad(truth, margins, "edge"), np.pad(prediction, margins, "edge")
    is_real = None
    if isinstance(scorer, CaseMetric):
        scorer._case_shape = shape  # type: ignore[assignment]
    elif truth.shape[1] > size:
        is_real = (np.arange(truth.shape[1]) < size)[None]
    scores = scorer._score_batch(truth, prediction, is_real)
    if not metric._is_mean_of_classes:
        return {None: _one_number(scores, scorer.name)}
    channels = (
        scorer.num_classes if getattr(scorer, "sparse_y_pred", False) else prediction.shape[-1]
    )
    channels = len(scorer.regions) if scorer.regions else channels
    keys = [scorer.regions[x][0] if scorer.regions else x for x in scorer._select(channels).ids]
    # One metric's class_names serve all.
    named: dict[Any, Any] = dict(zip(keys, scorer._scored_names(channels), strict=True))
    if len(scorer.class_names or ()) == channels > 1 and not scorer.regions:
        named |= enumerate(scorer.class_names)
    names |= {key: name for key, name in named.items() if names.get(key, key) == key}
    return dict(zip(keys, to_numpy(scores).astype(float).ravel().tolist(), strict=True))


def _flat(metric: Any, truth: Array, prediction: Array) -> tuple[Array, Array, tuple[int, ...]]:
    """Both as (1, positions, channels), and the shape of the positions."""
    axis = axis_at_rank(metric.channel_axis, max(truth.ndim, prediction.ndim))
    shapes = f"{truth.shape[1:]} and y_pred {prediction.shape[1:]}"
    holds_ids = getattr(metric, "sparse_y_pred", False) and (
        truth.ndim > prediction.ndim or prediction.shape[axis or -1] != 1
    )
    prediction = (
        prediction[..., None] if axis is None or holds_ids else np.moveaxis(prediction, axis, -1)
    )
    truth = (
        np.moveaxis(truth, axis or -1, -1) if truth.ndim == prediction.ndim else truth[..., None]
    )
    shape = prediction.shape[1:-1]
    if truth.shape[1:-1] != shape:
        raise ValueError(
            f"{metric._owner}: y_true has shape {shapes}, whose positions differ with "
            f"channel_axis={axis}. A case has no batch axis."
        )
    is_ids = prediction.dtype.kind in "biu" and truth.shape[-1] > 1 and len(shape) < 3
    if is_ids and not (holds_ids or metric.multilabel) and prediction.sum(-1).max(initial=0) > 1:
        raise ValueError(
            f"{metric._owner}: y_pred seems to hold class ids. Give the metric sparse_y_pred=True "
            "and num_classes or, for a binary mask, channel_axis=None."
        )
    size = math.prod(shape)
    return (
        truth.reshape(1, size, truth.shape[-1]),
        prediction.reshape(1, size, prediction.shape[-1]),
        shape,
    )
