"""Lets the metrics on one output measure a batch once, if they would all measure the same."""

import threading
import weakref
from collections.abc import Callable, Hashable, Sequence
from typing import Any

from kerasx.runtime import Tensor, execution, ops


class _LastBatch(threading.local):
    key: Any = None
    tensors: Sequence[weakref.ref[Tensor]] = ()
    readers: tuple[int, ...] = ()
    result: Any = None


_last = _LastBatch()


def measured_once(
    reader: object, method: Hashable, y_pred: Any, others: Sequence[Any], measure: Callable[[], Any]
) -> Any:
    """`measure()`, or its result for another `reader` with this `method` and these very tensors."""
    tensors, revisions = [y_pred, *(x for x in others if x is not None)], []
    for x in tensors:
        # A copy of the prediction would cost as much as the work that it saves.
        revisions.append(
            execution.revision(x, may_copy=x is not y_pred) if ops.is_tensor(x) else None
        )
        if revisions[-1] is None:
            return measure()
    key = (method, [x is None for x in others], revisions)
    seen = [id(reference()) for reference in _last.tensors]
    # A reader that comes again does the work again, as a benchmark must.
    if seen != list(map(id, tensors)) or _last.key != key or id(reader) in _last.readers:
        _last.result = measure()
        _last.key, _last.tensors, _last.readers = key, list(map(weakref.ref, tensors)), ()
    _last.readers += (id(reader),)
    return _last.result
