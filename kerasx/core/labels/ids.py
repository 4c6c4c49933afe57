"""Reads class ids of any dtype."""

import math
from typing import NamedTuple

from kerasx.core.checks import Checks, require_finite, require_within
from kerasx.core.convert import both, cast, dtype_of, is_float, keep
from kerasx.runtime import Tensor, ops
from kerasx.runtime.findings import Bounds

ID_ROUNDING = 1e-3
_FITS_INT32 = ("bool", "int8", "uint8", "int16", "uint16", "int32")


class IdExtremes(NamedTuple):
    """What the checks need to know about class ids."""

    rounded: Bounds
    fractional: Bounds | None  # of the magnitudes of ids that are no whole numbers; else 0


def comparable(ids: Tensor) -> Tensor:
    """Casts ids to a dtype that can hold any class id, and in which a huge one does not wrap."""
    if dtype_of(ids) == "int64":
        return ids
    return cast(ids, ops.id_dtype() if dtype_of(ids) in _FITS_INT32 else "float32")


def is_labelled(values: Tensor, ignored: tuple[int, ...]) -> Tensor | None:
    """False where `values` holds an ignored id."""
    labelled = None
    for class_id in ignored:
        if is_float(values):
            labelled = both(labelled, ~(abs(values - class_id) <= ID_ROUNDING))
        else:
            # On torch, Keras's op would compare only 32 bits.
            labelled = both(labelled, values != class_id)
    return labelled


def clean_ids(
    ids: Tensor, classes: int, active: Tensor | None, *, measure: bool
) -> tuple[Tensor, IdExtremes | None]:
    """Rounds and clips ids into range, and zeroes them where not `active`.

    With `measure`, it also returns the extremes from before that, for `check_ids`.
    """
    may_be_fractional, fractional = is_float(ids), None
    ids = keep(comparable(ids), active)
    if may_be_fractional:
        given, ids = ids, ops.round(ids)
        if measure:
            fractional = ops.bounds(keep(abs(given), abs(given - ids) > ID_ROUNDING))
    extremes = IdExtremes(ops.bounds(ids), fractional) if measure else None
    return ops.clip(cast(ids, ops.id_dtype()), 0, classes - 1), extremes


def check_ids(
    extremes: IdExtremes | None, role: str, classes: int, remedy: str, checks: Checks
) -> None:
    if extremes is None:
        return
    if extremes.fractional is not None:
        require_within(
            checks,
            extremes.fractional,
            -math.inf,
            0,
            f"{role} holds {{}}, but class ids are whole numbers. Resize masks by nearest "
            "neighbour, or use kerasx.one_hot before mixing or interpolating them.",
        )
    require_within(
        checks,
        require_finite(checks, extremes.rounded, role),
        0,
        classes - 1,
        f"{role} holds {{}}, but the {classes} classes have ids 0..{classes - 1}. {remedy}",
    )


def read_ids(
    ids: Tensor, role: str, classes: int, active: Tensor | None, remedy: str, checks: Checks
) -> Tensor:
    """Checked ids. They are in range even after a failed check, and 0 where not `active`."""
    ids, extremes = clean_ids(ids, classes, active, measure=checks.enabled)
    check_ids(extremes, role, classes, remedy, checks)
    return ids
