"""Batches that lack what a loss needs, such as a triplet: see `Checks.require_often`."""

from typing import Any

from kerasx.backend import Tensor, backend, ops, private
from kerasx.base.arithmetic import ratio
from kerasx.base.tensors import cast, dtype_of
from kerasx.checks import Checks, PassCheck
from kerasx.checks.call import as_signs, tally
from kerasx.checks.compiled import running_pass

_ENOUGH_BATCHES = 20
_LEAST_SHARE = 0.05


def _is_rare(without: float, held: float) -> bool:
    return without + held >= _ENOUGH_BATCHES and held < _LEAST_SHARE * (without + held)


def in_its_pass(value: Tensor, y_pred: Any, checks: Checks) -> Tensor:
    """Tallies a training batch. In an evaluation, it returns the value that Keras should get."""
    # `torch.compile` gets here only without checks, and must not meet Python's stack.
    if checks._need is None or (backend.is_compiling() and not backend.is_tracing()):
        return value
    held, message = checks._need
    if message is not None:
        tally(checks, PassCheck(message, _is_rare, in_training_only=True), lambda: (~held, held))
    running, method = running_pass()
    is_evaluation = method in ("evaluate", "test_on_batch") and not private.in_symbolic_scope()
    if running is None or not is_evaluation or len(value.shape):
        return value
    size = ops.cast(ops.shape(y_pred)[0], "float32")
    sizes = as_signs(~held, held) * size
    added = sizes, sizes * cast(value, "float32")
    before = [running.add_up((checks.owner, message, at), x) for at, x in enumerate(added)]
    if any(x is None for x in before):
        return value
    # Keras weights each batch by its size, and so does any sum of losses. The changes of all steps
    # add up to the last excess, which turns that mean into the one over the batches that count.
    change = _excess(*(x + y for x, y in zip(before, added, strict=True))) - _excess(*before)
    return value + cast(ratio(change, size), dtype_of(value))


def _excess(sizes: Tensor, totals: Tensor) -> Tensor:
    """How much the total grows if the batches that lack something get the mean of the others."""
    return ops.where(
        (sizes[0] > 0) & (sizes[1] > 0), sizes[0] * totals[1] / sizes[1] - totals[0], 0.0
    )
