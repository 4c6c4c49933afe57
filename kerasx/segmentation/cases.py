"""Scores a study case by case."""

import inspect
import math
import warnings
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import keras

from kerasx.backend import backend
from kerasx.checks.passes import Pass
from kerasx.inputs.batches import batch_count
from kerasx.segmentation.case_scoring import Case, ClassKey, Columns, score_case, takes_flat_cases
from kerasx.segmentation.report import Report

# Other metrics compile for each shape on JAX, which is told to forget after this many.
_SHAPES_KEPT = 8
# An iterator that does nothing but raise must not run for ever.
_ERRORS_IN_A_ROW = 100


def score_cases(cases: Iterable[Any], metrics: Any, *, verbose: int | bool = True) -> Report:
    """Scores each case and class with each metric. Only one case is in memory at a time.

    A case that fails is named in a warning and gets a row with the reason, and the others go on.

    Columns line up by class id or region. A metric of the whole case, such as `PSNR`, fills a row
    of the class `"all"`.

    On JAX, class-wise metrics get each case flat and padded to one of a few lengths, so new sizes
    compile nothing. With other metrics, JAX's compiled code is dropped after every eight sizes,
    your model's too.

    Args:
        cases: Any iterable, such as a generator that loads and predicts one case after another.
            Each is a `Case`, or a tuple or dict of its fields. Their sizes may differ.
        metrics: A list of metric objects, whose names head the columns, or a dict of them by
            column. They are copied, and their `average` is not used.
        verbose: Whether to show a progress bar.

    Returns:
        A `Report`, with a row for each case and class.

    Examples:
        >>> case = kerasx.Case("first", [[1, 1], [0, 0]], [[1, 0], [0, 0]], spacing=(1, 2))
        >>> ids = {"sparse_y_pred": True, "num_classes": 2}
        >>> metrics = [kerasx.Recall(**ids), kerasx.HausdorffDistance(**ids)]
        >>> kerasx.score_cases([case], metrics, verbose=False).rows[1]
        {'case': 'first', 'class': 1, 'recall': 0.5, 'hausdorff_distance': 2.0}
    """
    by_column = _read_metrics(metrics)
    compiles = not all(map(takes_flat_cases, by_column.values()))
    progress = keras.utils.Progbar(batch_count(cases), verbose=int(bool(verbose)), unit_name="case")
    scores: dict[Any, Columns] = {}
    names: dict[ClassKey, Any] = {}
    failures: dict[Any, str] = {}
    shapes, count = set(), 0
    in_pixels: list[Any] = []
    whole = Pass()
    for given in _or_errors(cases):
        count += 1
        name = f"number {count}"
        try:
            if isinstance(given, Exception):
                raise ValueError(f"it could not be read: {given!r}")
            case = _read_case(given)
            if case.id in scores or case.id in failures:
                raise ValueError(f"an earlier case has the id {case.id!r} too.")
            name = case.id
            with whole.running():
                scores[name] = score_case(case, by_column, names)
            in_pixels += [name] * (case.spacing is None)
            shapes.add(getattr(case.y_pred, "shape", count))
        except Exception as error:  # Each backend has exceptions of its own.
            failures[name] = str(error) or repr(error)
        # The next case must not be loaded beside this one.
        given = case = None  # type: ignore[assignment]
        if compiles and len(shapes) >= _SHAPES_KEPT:
            backend.forget_compilations()
            shapes.clear()
        progress.update(count, finalize=False)
    progress.target = max(count, 1)
    progress.update(count, finalize=True)
    whole.judge()
    needs_spacing = any(getattr(x, "spacing", 0) is None for x in by_column.values())
    if needs_spacing and len(in_pixels) < len(scores):
        for name in in_pixels:
            del scores[name]
            failures[name] = "it has no spacing, unlike other cases. Give every case its spacing."
    for name, reason in failures.items():
        warnings.warn(f"score_cases: case {name} failed: {reason}", stacklevel=2)
    return _as_report(scores, names, failures)


def _or_errors(cases: Any) -> Iterator[Any]:
    """Yields the exception in place of a case that the user's code fails to make."""
    is_indexed = not hasattr(cases, "__iter__") and batch_count(cases) is not None
    iterator = map(cases.__getitem__, range(len(cases))) if is_indexed else iter(cases)
    errors = 0
    while errors < _ERRORS_IN_A_ROW:
        try:
            yield next(iterator)
            errors = 0
        except StopIteration:
            return
        except Exception as error:
            if inspect.isgenerator(iterator):
                error = RuntimeError(f"{error!r} ended the generator, so no later case was read")
            errors += 1
            yield error


def _read_case(given: Any) -> Case:
    try:
        case = Case(**given) if isinstance(given, Mapping) else Case(*given)
    except TypeError:
        raise TypeError(
            "a case must be a kerasx.Case, or a tuple or dict of id, y_true, y_pred and spacing."
        ) from None
    if getattr(case.id, "ndim", 0) or isinstance(case.id, list):
        raise TypeError("a case must start with its id, such as a name or a number.")
    return case


def _read_metrics(metrics: Any) -> dict[str, keras.metrics.Metric]:
    def as_object(metric: Any) -> keras.metrics.Metric:
        metric = metric.metric_class() if hasattr(metric, "metric_class") else metric
        if not isinstance(metric, keras.metrics.Metric):
            raise TypeError(
                f"score_cases: metrics must hold objects such as DiceScore(); got {metric!r}."
            )
        return metric

    if isinstance(metrics, Mapping):
        pairs = [(str(name), as_object(metric)) for name, metric in metrics.items()]
    else:
        pairs = [(x.name, x) for x in map(as_object, keras.tree.flatten(metrics))]
    names = [name for name, _ in pairs]
    if not names or len({*names, "case", "class", "failure"}) < len(names) + 3:
        raise ValueError(
            f"score_cases: needs metrics, each with a name of its own, other than 'case', "
            f"'class' and 'failure'; got {names}. Pass name=, or a dict of metrics."
        )
    return dict(pairs)


def _as_report(
    scores: dict[Any, Columns],
    names: dict[ClassKey, Any],
    failures: dict[Any, str],
) -> Report:
    """Every case gets a row for every class, and every row all columns."""
    # Class ids come first, in order, and then regions in the order given, and then the whole case.
    scored = {key for case in scores.values() for column in case.values() for key in column}
    classes = sorted(
        filter(scored.__contains__, names),
        key=lambda key: (key is None, key if isinstance(key, int) else math.inf),
    )
    blank = dict.fromkeys((name for case in scores.values() for name in case), math.nan)
    rows = [
        {"case": case_id, "class": names[key], **blank}
        | {name: column[key] for name, column in found.items() if key in column}
        for case_id, found in scores.items()
        for key in classes
    ]
    if failures:
        rows = [row | {"failure": ""} for row in rows]
        rows += [{"case": x, "class": "", **blank, "failure": y} for x, y in failures.items()]
    return Report(rows, failures)
