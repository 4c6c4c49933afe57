"""Sorts rows, so that other tensors can follow their order."""

from kerasx.runtime import Tensor, ops


def descending_order(values: Tensor) -> Tensor:
    """A stable argsort along the last axis, so that gradients at ties agree between backends."""
    return ops.argsort(-ops.stop_gradient(values), axis=-1)


def reorder(values: Tensor, order: Tensor) -> Tensor:
    return ops.take_along_axis(values, order, axis=-1)
