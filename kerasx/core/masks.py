"""Reads and attaches Keras masks, and reads masks that users pass as booleans or numbers."""

import functools
from typing import Any

import keras

from kerasx.core.checks import Checks
from kerasx.core.convert import cast, dtype_of, is_float, to_tensor
from kerasx.runtime import Tensor, ops, trainer


class _MaskReader(keras.layers.Layer):  # type: ignore[misc]
    """Returns its input's mask. A layer call is the only public way to get it on every backend."""

    def __init__(self) -> None:
        super().__init__(autocast=False, name="kerasx_mask_reader")
        self.built = True

    def call(self, inputs: Tensor, mask: Tensor | None = None) -> list[Tensor]:
        return [] if mask is None else [mask]

    def compute_mask(self, inputs: Tensor, previous_mask: Tensor | None) -> None:
        return None


class _MaskWriter(keras.layers.Layer):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__(autocast=False, name="kerasx_mask_writer")
        self.built = True

    def call(self, inputs: list[Tensor]) -> Tensor:
        return inputs[0]

    def compute_mask(self, inputs: list[Tensor], previous_mask: Any) -> Tensor:
        return inputs[1]


_READER, _WRITER = _MaskReader(), _MaskWriter()


def attach_mask(x: Tensor, mask: Tensor) -> Tensor:
    """Gives `x` a Keras mask."""
    return _WRITER([x, mask])


def read_mask(y_pred: Any) -> Tensor | None:
    """Returns the Keras mask of `y_pred`. Call this first: any operation, even a cast, drops it."""
    masks = _READER(y_pred) if trainer.may_have_mask(y_pred) else []
    if not masks:
        return None
    trainer.keep_mask(y_pred, functools.partial(attach_mask, mask=masks[0]))
    return masks[0]


def ragged_as_masked(x: Any) -> Any:
    """Pads ragged features, and gives them a Keras mask. Anything else stays as it is."""
    if not (ops.is_ragged(x) and is_float(x)):
        return x
    dense, present = ops.padded(x)
    # From nested lists, the axis of the features counts as ragged too.
    has_features = len(present.shape) == len(dense.shape)
    return attach_mask(dense, ops.any(present, axis=-1) if has_features else present)


_ADDITIVE_REMEDY = "True means real. For an additive mask of 0 and -inf, pass mask == 0."


def read_flags(mask: Any, role: str, checks: Checks, remedy: str = _ADDITIVE_REMEDY) -> Tensor:
    """Converts a mask to booleans, and checks that a numeric one holds only 0 and 1."""
    mask = to_tensor(mask, role, checks)
    if dtype_of(mask) == "bool":
        return mask
    mask = cast(mask, "float32")
    if checks.enabled:
        strays = ops.where((mask == 0) | (mask == 1), 0.0, mask)
        bounds = ops.bounds(strays)
        checks.require(
            bounds.finite & (bounds.low >= 0) & (bounds.high <= 0),
            f"{role} holds {{}}, but must hold only True and False, or 1 and 0. {remedy}",
            ops.where(bounds.low < 0, bounds.low, bounds.high),
        )
    return ops.not_equal(mask, 0)
