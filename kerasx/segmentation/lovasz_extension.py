"""The Lovász extension of the Jaccard loss."""

from kerasx.backend import Tensor, ops
from kerasx.base.arithmetic import descending_order, ratio, reorder
from kerasx.base.tensors import cast, dtype_of


def lovasz_extension(errors: Tensor, truth: Tensor, weights: Tensor | None) -> Tensor:
    """Along the last axis: each error, times what it adds to the Jaccard loss of all larger ones.

    Only `errors` get a gradient.
    """
    order = descending_order(errors)
    missed = reorder(ops.stop_gradient(truth), order)
    false_alarms = 1 - missed
    if weights is not None:
        weights = reorder(weights, order)
        missed, false_alarms = missed * weights, false_alarms * weights
    return ops.sum(reorder(errors, order) * _jaccard_steps(missed, false_alarms), axis=-1)


def _jaccard_steps(missed: Tensor, false_alarms: Tensor) -> Tensor:
    """How far `intersection / union` falls with each further mistake.

    It uses a closed form, since on a large image the ratio's differences are mostly rounding error.
    """
    support = ops.sum(missed, axis=-1, keepdims=True)
    intersection = ops.maximum(support - ops.cumsum(missed, axis=-1), 0)
    unions = ops.cumsum(ops.concatenate([support, false_alarms], axis=-1), axis=-1)
    before, after = unions[..., :-1], unions[..., 1:]
    # With nothing true, the first false alarm takes the ratio from 1 to 0.
    first_alarm = cast(false_alarms > 0, dtype_of(false_alarms))
    return ratio(missed + false_alarms * ratio(intersection, after), before, first_alarm)
