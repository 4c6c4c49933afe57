"""Lets a plot take either a metric that has seen the data, or the data itself."""

from collections.abc import Callable
from typing import Any, TypeVar

from kerasx.base.metric import Metric
from kerasx.checks import Checks

Kind = TypeVar("Kind", bound=Metric)


def read_metric(
    kind: type[Kind],
    make: Callable[..., Kind],
    y_true: Any,
    y_pred: Any,
    sample_weight: Any,
    options: dict[str, Any],
    checks: Checks,
) -> Kind:
    """`y_true` itself if it is of this `kind`, and otherwise `make(**options)` after one update."""
    if isinstance(y_true, kind):
        if y_pred is not None or sample_weight is not None or options:
            raise checks.error(
                f"a {type(y_true).__name__} has its own data and options, so pass nothing else "
                "but path."
            )
        return y_true
    if y_pred is None:
        raise TypeError(
            f"{checks.owner}: pass a kerasx.{make.__name__}, or both y_true and y_pred; got only "
            f"a {type(y_true).__name__}."
        )
    metric = make(**options)
    metric.update_state(y_true, y_pred, sample_weight)
    return metric
