"""Reads batches of sequences, and the masks that say which tokens count."""

from typing import Any

from kerasx.core.checks import Checks
from kerasx.core.convert import cast, dtype_of, sizes_agree, to_tensor
from kerasx.runtime import Tensor, ops

_ADDITIVE_REMEDY = "True means real. For an additive mask of 0 and -inf, pass mask == 0."


def sequence_width(shape: Any, role: str, checks: Checks) -> int:
    """The number of features in a shape of (batch, length, features)."""
    if len(shape) != 3 or not isinstance(shape[-1], int):
        raise checks.error(
            f"{role} has shape {tuple(shape)}, but must be (batch, length, features), with a known "
            "number of features. For a single sequence, pass x[None]; embed token ids first."
        )
    return shape[-1]


def read_flags(mask: Any, role: str, checks: Checks, remedy: str = _ADDITIVE_REMEDY) -> Tensor:
    """A mask of booleans, or of numbers that all are 0 or 1, as booleans."""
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


def one_per_token(
    x: Tensor, role: str, sequences: Tensor, checks: Checks, *, has_width: bool = False
) -> Tensor:
    """`x`, checked to have the shape (batch, length) of `sequences`, before any width."""
    shape = tuple(x.shape[:-1] if has_width else x.shape)
    if not sizes_agree(shape, sequences.shape[:2]):
        raise checks.error(
            f"{role} has shape {shape}, but must be (batch, length), which is "
            f"{tuple(sequences.shape[:2])}."
        )
    return checks.with_same_sizes(x, sequences, 2, f"{role} must have one value per token.")


def read_padding(mask: Any, role: str, sequences: Tensor, checks: Checks) -> Tensor | None:
    """(batch, length) booleans, true at real tokens. None stays None."""
    if mask is None:
        return None
    return one_per_token(read_flags(mask, role, checks), role, sequences, checks)
