"""Checks that a metric keeps kerasx's promises."""

import functools
import itertools
from typing import Any

import keras
import numpy as np

from kerasx.base.tensors import to_numpy
from kerasx.base.whole_set import WholeSetMetric
from kerasx.testing import invariants, label_checks, remedies
from kerasx.testing.common import (
    Names,
    assert_same,
    call_with_unknown_sizes,
    rebuilt,
    run_checks,
    tensor,
    through_file,
)
from kerasx.testing.label_checks import Example, masked, passing_model, read_example


def _result(metric: Any) -> Any:
    return keras.tree.map_structure(to_numpy, metric.result())


def _value(metric: Any, y_true: Any, y_pred: Any, weights: Any = None, mask: Any = None) -> Any:
    metric.reset_state()
    metric.update_state(y_true, masked(y_pred, mask), weights)
    return _result(metric)


def _evaluated(model: keras.Model, example: Example, metric: Any) -> Any:
    batch_size = -(-len(example.y_pred) // 2)
    logs = model.evaluate(example.y_pred, example.y_true, batch_size, 0, return_dict=True)
    expected = _value(metric, *example)
    actual = (
        {key: logs[key] for key in expected} if isinstance(expected, dict) else logs[metric.name]
    )
    return actual, expected


def _compiled(metric: Any, example: Example, **options: Any) -> keras.Model:
    model = passing_model(example)
    model.compile(loss=_NoLoss(), metrics=[rebuilt(metric)], **options)
    return model


@keras.saving.register_keras_serializable("kerasx.testing")
class _NoLoss(keras.losses.Loss):  # type: ignore[misc]
    def call(self, y_true: Any, y_pred: Any) -> Any:
        return keras.ops.zeros(())


def _file(metric: Any, example: Example) -> None:
    model = _compiled(metric, example, run_eagerly=True)
    _evaluated(model, example, metric)
    actual, expected = _evaluated(through_file(model), example, metric)
    assert_same(actual, expected, "after loading")


def _jit(metric: Any, example: Example) -> None:
    for jit in (False, True):
        actual, expected = _evaluated(_compiled(metric, example, jit_compile=jit), example, metric)
        assert_same(actual, expected, f"with jit_compile={jit}")


def _unknown_sizes(metric: Any, example: Example) -> None:
    expected = _value(metric, *example)
    metric.reset_state()

    def update(y_true: Any, y_pred: Any) -> None:
        metric.update_state(y_true, y_pred)

    call_with_unknown_sizes(update, *map(tensor, example))
    assert_same(_result(metric), expected, "with unknown sizes")


def _parts(example: Example) -> list[tuple[Any, ...]]:
    """Uneven batches with fractional weights, then the whole."""
    whole = (*example, np.linspace(0.25, 2, len(example.y_pred), dtype=np.float32))
    cuts = itertools.pairwise([0, 1, len(example.y_pred)])
    return [*(tuple(array[start:stop] for array in whole) for start, stop in cuts), whole]


def _batch_splits(metric: Any, example: Example) -> None:
    *parts, whole = _parts(example)
    for arguments, name in (2, "in uneven batches"), (3, "in uneven, weighted batches"):
        expected = _value(metric, *whole[:arguments])
        metric.reset_state()
        for part in reversed(parts):
            metric.update_state(*part[:arguments])
        assert_same(_result(metric), expected, name)


def _merging(metric: Any, example: Example) -> None:
    """By `merge_state` if there is one, and by adding variables, as distributed training does."""
    *parts, whole = _parts(example)
    expected = _value(metric, *whole)
    others = [rebuilt(metric) for _ in parts]
    for other, part in zip(others, parts, strict=True):
        other.update_state(*part)
    if hasattr(metric, "merge_state"):
        merged = rebuilt(metric)
        merged.merge_state([*others, rebuilt(metric)])
        assert_same(_result(merged), expected, "after merge_state")
    if isinstance(metric, WholeSetMetric):
        return  # Each replica has its own part of the variables, which these objects would share.
    for total, *variables in zip(metric.variables, *(x.variables for x in others), strict=True):
        total.assign(sum(to_numpy(variable) for variable in variables))
    assert_same(_result(metric), expected, "after adding the variables")


def _reset(metric: Any, example: Example) -> None:
    fresh = _result(rebuilt(metric))
    _value(metric, *example)
    metric.reset_state()
    for name, result in ("before any data", fresh), ("after reset_state", _result(metric)):
        if any(np.any(value != 0) for value in keras.tree.flatten(result)):
            raise AssertionError(f"the result {name} is {result}, not 0")


_CHECKS: dict[str, Any] = {
    "config": functools.partial(label_checks.check_config, _value),
    "file": _file,
    "jit": _jit,
    "unknown_sizes": _unknown_sizes,
    "mixed_precision": functools.partial(label_checks.check_mixed_precision, _value),
    "label_forms": functools.partial(label_checks.check_label_forms, _value),
    "ignored_content": functools.partial(label_checks.check_ignored_content, _value),
    "minus_infinity": functools.partial(invariants.check_minus_infinity, _value),
    "remedies": functools.partial(remedies.check_remedies, _value),
    "batch_splits": _batch_splits,
    "merging": _merging,
    "reset": _reset,
    "wholly_ignored": functools.partial(invariants.check_wholly_ignored, _value),
    "ragged": functools.partial(invariants.check_ragged, _value),
    "data_format": functools.partial(invariants.check_data_format, _value),
    "copy": functools.partial(invariants.check_copy, _value),
    "empty_batch": functools.partial(invariants.check_empty_batch, _value),
    "repeated_call": functools.partial(invariants.check_repeated_call, _value),
}
METRIC_CHECKS = tuple(_CHECKS)


def check_metric(
    metric: keras.metrics.Metric,
    y_true: Any = None,
    y_pred: Any = None,
    *,
    only: Names | None = None,
    skip: Names = (),
) -> dict[str, str]:
    """Holds a metric to kerasx's promises on the active backend. It resets the metric.

    Args:
        metric: Any `keras.metrics.Metric` that is registered for saving.
        y_true: Labels for an example of at least two samples. By default, ids of three classes.
        y_pred: Its predictions, channels last. By default, probabilities of shape (4, 5, 6, 3).
        only: The checks to run, out of `METRIC_CHECKS`; all by default.
        skip: Checks to leave out.

    Returns:
        The checks that do not apply to this object, example or backend, each with the reason.

    Raises:
        AssertionError: With every check that failed, and why.

    Examples:
        >>> kerasx.testing.check_metric(kerasx.F1Score(), only="merging")
        {}
    """
    if not isinstance(metric, keras.metrics.Metric):
        raise TypeError(f"check_metric: metric must be a Metric instance; got {metric!r}.")
    example = read_example("check_metric", y_true, y_pred)
    try:
        return run_checks(
            "check_metric", _CHECKS, only, skip, label_checks.channels_last(metric), example
        )
    finally:
        metric.reset_state()
