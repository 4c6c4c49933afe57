"""Reads batches of sequences, and the masks that say which tokens count."""

from typing import Any

from kerasx.backend import Tensor, backend, ops
from kerasx.base.tensors import fixed_size, sizes_agree
from kerasx.checks import Checks
from kerasx.inputs.reader import with_same_sizes
from kerasx.inputs.weights import read_flags


def sequence_width(shape: Any, role: str, checks: Checks, *, takes_choices: bool = False) -> int:
    """The number of features in a shape of (batch, length, features)."""
    if len(shape) not in (3, 3 + takes_choices) or (width := fixed_size(shape[-1])) is None:
        other = " or (batch, choices, length, features)" if takes_choices else ""
        raise checks.error(
            f"{role} has shape {tuple(shape)}, but must be (batch, length, features){other}, with "
            "a known number of features. For a single sequence, pass x[None]; embed token ids "
            "first."
        )
    return width


def one_per_token(
    x: Tensor,
    role: str,
    sequences: Tensor,
    checks: Checks,
    *,
    has_width: bool = False,
    axes: int = 2,
) -> Tensor:
    """Checks that `x` is (batch, length) like `sequences`, plus a last axis if `has_width`.

    With three `axes`, both begin with (batch, choices, length).
    """
    shape = tuple(x.shape[:-1] if has_width else x.shape)
    if not sizes_agree(shape, sequences.shape[:axes]):
        layout = "(batch, length)" if axes == 2 else "(batch, choices, length)"
        raise checks.error(
            f"{role} has shape {shape}, but must be {layout}, which is "
            f"{tuple(sequences.shape[:axes])}."
        )
    return with_same_sizes(checks, x, sequences, axes, f"{role} must have one value per token.")


def says_no_padding(mask: Any) -> bool:
    """Whether `mask` is False, of which JAX's `remat` makes a traced scalar."""
    return mask is False or (ops.is_tensor(mask) and mask.shape == () and backend.is_traced(mask))


def read_padding(
    mask: Any, role: str, sequences: Tensor, checks: Checks, *, axes: int = 2
) -> Tensor | None:
    """(batch, length) booleans, true at real tokens. None and False give None."""
    if mask is None or says_no_padding(mask):
        return None
    return one_per_token(read_flags(mask, role, checks), role, sequences, checks, axes=axes)
