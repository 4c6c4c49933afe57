"""Refuses metrics whose results would overwrite each other in Keras's logs.

Keras numbers metrics of one name, as in `dice_score_1`, but does not look at the keys of a dict
result. It asks all of a step's metrics for their results in a row, which is when they are compared.
"""

import threading
from typing import Any, NamedTuple

from kerasx.backend import private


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
        shared = (is_dict or other.is_dict) and keys & other.keys
        # Outside of a model, each result goes where its caller puts it.
        if shared and private.is_in_model():
            raise ValueError(
                f"{metric._owner}: two metrics both report {min(shared)!r}, and Keras would log "
                "only one. Give each metric its own name=."
            )
    _step.logged += (_Logged(id(metric), metric.name, output, keys, is_dict),)
