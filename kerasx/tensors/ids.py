"""Reads class ids of any dtype."""

from keras import ops

from kerasx.backend import Tensor, backend
from kerasx.tensors.checks import Checks
from kerasx.tensors.convert import both, cast, dtype_of, is_float, keep

_ID_ROUNDING = 1e-3
_FITS_INT32 = ("bool", "int8", "uint8", "int16", "uint16", "int32")


def comparable(ids: Tensor) -> Tensor:
    """`ids` in a dtype that can hold any class id, and in which a huge one does not wrap."""
    return cast(ids, "int32" if dtype_of(ids) in _FITS_INT32 else "float32")


def is_labelled(values: Tensor, ignored: tuple[int, ...]) -> Tensor | None:
    """False where `values` holds an ignored id."""
    labelled = None
    for class_id in ignored:
        if is_float(values):
            labelled = both(labelled, ~(abs(values - class_id) <= _ID_ROUNDING))
        else:
            # On torch, Keras's op would compare only 32 bits.
            labelled = both(labelled, values != class_id)
    return labelled


def read_ids(
    ids: Tensor, role: str, classes: int, active: Tensor | None, remedy: str, checks: Checks
) -> Tensor:
    """Checked int32 ids. They are in range even after a failed check, and 0 where not `active`."""
    may_be_fractional = is_float(ids)
    ids = keep(comparable(ids), active)
    if may_be_fractional:
        given, ids = ids, ops.round(ids)
        if checks.enabled:
            fractional = abs(given - ids) > _ID_ROUNDING
            example = backend.bounds(keep(abs(given), fractional)).high
            checks.require(
                ~(example > 0),
                f"{role} holds {{}}, but class ids are whole numbers. Resize masks by nearest "
                "neighbour, or use kerasx.one_hot before mixing or interpolating them.",
                example,
            )
    if checks.enabled:
        checks.require_within(
            checks.finite_bounds(ids, role),
            0,
            classes - 1,
            f"{role} holds {{}}, but the {classes} classes have ids 0..{classes - 1}. {remedy}",
        )
    return ops.clip(cast(ids, "int32"), 0, classes - 1)
