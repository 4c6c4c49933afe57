"""Lets the count metrics of one output share a batch's counts, which saves a pass over the scores.

Keras updates each metric on its own with the same tensors, so the cache holds only the last batch.
"""

import threading
import weakref
from collections.abc import Callable, Hashable, Sequence
from typing import Any

from kerasx.backend import Tensor, ops, per_backend
from kerasx.base.metric import Measured


class _LastBatch(threading.local):
    key: Any = None
    # The references are weak, so that the cache keeps no batch or metric alive.
    tensors: Sequence[weakref.ref[Tensor]] = ()
    served: Sequence[weakref.ref[Any]] = ()
    counts: Measured


_last = _LastBatch()


def cached_counts(
    metric: object,
    options: Hashable,
    y_pred: Any,
    others: Sequence[Any],
    count: Callable[[], Measured],
) -> Measured:
    """Returns `count()`, or what another metric with equal `options` got for the same tensors."""
    tensors, revisions = [y_pred, *(x for x in others if x is not None)], []
    for x in tensors:
        # A copy of the prediction would cost as much as the work that the cache saves.
        seen = revision(x, may_copy=x is not y_pred) if ops.is_tensor(x) else None
        if seen is None:
            return count()
        revisions.append(seen)
    key = (options, [x is None for x in others], revisions)
    is_same_batch = _last.key == key and all(
        last() is x for last, x in zip(_last.tensors, tensors, strict=True)
    )
    # A metric that comes again counts again, so that timing one in a loop measures real work.
    if not is_same_batch or any(served() is metric for served in _last.served):
        _last.counts = count()
        _last.key, _last.tensors, _last.served = key, list(map(weakref.ref, tensors)), ()
    _last.served = (*_last.served, weakref.ref(metric))
    return _last.counts


@per_backend
def revision(x: Tensor, *, may_copy: bool) -> Any:
    """A cache key that changes when `x` is modified. None disables caching."""
    return None
