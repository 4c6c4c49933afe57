"""Finds and compares the entities in sequences of tag ids, with tensor operations."""

from typing import Any, NamedTuple

import numpy as np

from kerasx.backend import Tensor, backend, ops
from kerasx.base.tensors import cast
from kerasx.sequences.compaction import Compaction
from kerasx.sequences.tag_schemes import tag_tables

# The bits of the table that says what lies between two tags.
_CONTINUES, _BAD_START, _BAD_END = 1, 2, 4


class _Entities(NamedTuple):
    """Each is (batch, length). A token outside of any entity counts as one of its own."""

    types: Tensor
    starts: Tensor
    ends: Tensor
    is_malformed: Tensor  # it starts or ends its entity against the scheme


def _type_ids(tags: tuple[str, ...], scheme: str) -> Any:
    return tag_tables(tags, scheme, "").type_ids


def _between(tags: tuple[str, ...], scheme: str) -> Any:
    tables = tag_tables(tags, scheme, "")
    broken = _BAD_START * ~tables.may_start + _BAD_END * ~tables.may_end[:, None]
    return np.where(tables.continues, _CONTINUES, broken).ravel()


def _entities(ids: Tensor, tags: tuple[str, ...], scheme: str) -> _Entities:
    """`ids` holds `len(tags)` after a sequence's end."""
    type_ids, between = (
        ops.constant(make, tags, scheme, like=ids, dtype="int32") for make in (_type_ids, _between)
    )
    framed = ops.pad(ids - len(tags), [[0, 0], [1, 1]]) + len(tags)
    gaps = ops.take(between, framed[:, :-1] * (len(tags) + 1) + framed[:, 1:], axis=0)
    before, after = gaps[:, :-1], gaps[:, 1:]
    is_malformed = ((before & _BAD_START) | (after & _BAD_END)) > 0
    types = ops.take(type_ids, ids, axis=0)
    return _Entities(types, before != _CONTINUES, after != _CONTINUES, is_malformed)


def _starts_without(faults: Tensor, entities: _Entities) -> Tensor:
    """True at the first token of each entity that has no fault."""
    numbers = ops.cumsum(cast(entities.starts, "int32"), axis=1) - 1
    per_entity = ops.count_ids(numbers, cast(faults, "float32"), ops.shape(faults)[1])
    return entities.starts & (ops.pick(per_entity, numbers) == 0)


@backend.compiled
def count_entities(
    truth: Tensor,
    prediction: Tensor,
    real: Tensor | None,
    tags: tuple[str, ...],
    scheme: str,
    strict: bool,
) -> Tensor:
    """(batch, 3, types) int32: the entities that match, the true ones and the predicted ones."""
    pair = [cast(x, "int32") for x in (truth, prediction)]
    if real is not None:
        compaction = Compaction.of(real)
        pair = [ops.where(compaction.is_filled, compaction.packed(x), len(tags)) for x in pair]
    true, predicted = (_entities(x, tags, scheme) for x in pair)
    differs = (true.types != predicted.types) | (true.starts != predicted.starts)
    differs = differs | (true.ends != predicted.ends)
    counted = [true.starts, predicted.starts]
    if strict:
        differs = differs | true.is_malformed | predicted.is_malformed
        counted = [_starts_without(x.is_malformed, x) for x in (true, predicted)]
    types = len(tag_tables(tags, scheme, "").types)
    flags = zip([_starts_without(differs, true), *counted], (true, true, predicted), strict=True)
    counts = [ops.count_ids(ops.where(x, of.types, types), None, types + 1) for x, of in flags]
    return ops.stack(counts, 1)[..., :types]
