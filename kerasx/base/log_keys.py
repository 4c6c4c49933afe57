"""Warns of metrics whose results would overwrite each other in Keras's logs.

Keras numbers metrics of one name, as in `dice_score_1`, but does not look at the keys of a dict
result. It asks all of a step's metrics for their results in a row, which is when they are compared.
"""

import threading
from typing import Any, NamedTuple

from kerasx.checks import warn_of_ambiguity


class _Logged(NamedTuple):
    metric: int
    name: str
    output: int
    keys: frozenset[str]
    is_dict: bool


class _Step(threading.local):
    logged: tuple[_Logged, ...] = ()


_step = _Step()


def start_step() -> None:
    _step.logged = ()


def note_result(metric: Any, output: int, result: Any) -> None:
    """`output` is the same number for all metrics that were given the same prediction."""
    if any(x.metric == id(metric) for x in _step.logged):
        return
    is_dict = isinstance(result, dict)
    namesakes = sum((x.name, x.output) == (metric.name, output) for x in _step.logged)
    keys = frozenset(result if is_dict else [f"{metric.name}_{namesakes}"] if namesakes else [])
    for other in _step.logged:
        if (is_dict or other.is_dict) and (shared := keys & other.keys):
            warn_of_ambiguity(
                metric._owner,
                f"two metrics may both be logged as {min(shared)!r}, and Keras would keep only "
                "one. Give each metric its own name=.",
            )
    _step.logged += (_Logged(id(metric), metric.name, output, keys, is_dict),)
