"""What tags such as B-PER mean: where entities start and end, and which tag may follow which."""

import functools
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from kerasx.base import parsers

# Each scheme's prefixes, as those of IOBES: begin, inside, end and single.
_PREFIXES = {
    "IOB2": {"B": "B", "I": "I"},
    "IOB1": {"B": "B", "I": "I"},
    "IOBES": {"B": "B", "I": "I", "E": "E", "S": "S"},
    "BILOU": {"B": "B", "I": "I", "L": "E", "U": "S"},
    "BMES": {"B": "B", "M": "I", "E": "E", "S": "S"},
    "IOE2": {"I": "I", "E": "E"},
}
scheme_parser = parsers.one_of(*_PREFIXES)
_names = parsers.sequence(parsers.text, distinct=True)


def tag_names(value: Any) -> tuple[str, ...]:
    names: tuple[str, ...] = _names(value)
    if len(names) < 2:
        raise ValueError("at least two names")
    return names


class TagTables(NamedTuple):
    """By tag id. One more id, the last, stands for what lies before and after a sequence.

    The matrices are indexed by a tag and the next one.
    """

    types: tuple[str, ...]
    type_ids: NDArray[np.int_]  # `len(types)` outside of an entity
    continues: NDArray[np.bool_]  # both are in one entity, as the CoNLL script reads them
    may_start: NDArray[np.bool_]  # the scheme lets the second start an entity there
    may_end: NDArray[np.bool_]  # the scheme lets an entity end with this tag

    @property
    def allowed(self) -> NDArray[np.bool_]:
        return self.continues | (self.may_end[:, None] & self.may_start)


@functools.lru_cache(maxsize=32)
def tag_tables(tags: tuple[str, ...], scheme: str, owner: str) -> TagTables:
    parts = [_split(tag, scheme, owner) for tag in (*tags, "O")]
    types = tuple(dict.fromkeys(kind for prefix, kind in parts if prefix != "O"))
    prefixes = np.array([prefix for prefix, _ in parts])
    type_ids = np.array([len(types) if x == "O" else types.index(kind) for x, kind in parts])

    def has(letters: str) -> NDArray[np.bool_]:
        return np.isin(prefixes, list(letters))

    after_own_type = has("BI")[:, None] & (type_ids[:, None] == type_ids)
    may_start = np.broadcast_to(has("OIE" if scheme == "IOE2" else "OBS"), after_own_type.shape)
    if scheme == "IOB1":
        # B only parts an entity from one of the same type.
        may_start = has("OI") | (has("B") & after_own_type)
    may_end = has("OBI" if scheme in ("IOB1", "IOB2") else "OES")
    if types and not may_end[type_ids < len(types)].any():
        raise ValueError(f"{owner}: no tag can end an entity in scheme={scheme!r}. Is it IOB2?")
    return TagTables(types, type_ids, after_own_type & has("IE"), may_start, may_end)


def _split(tag: str, scheme: str, owner: str) -> tuple[str, str]:
    """The prefix, as in IOBES, and the type."""
    if tag == "O" or tag.strip("[]<>_").upper() == "PAD":
        return "O", ""
    prefix, _, kind = tag.partition("-")
    if prefix not in _PREFIXES[scheme]:
        raise ValueError(
            f"{owner}: the tag {tag!r} does not fit scheme={scheme!r}, whose tags are 'O' or start "
            f"with {', '.join(f'{x}-' for x in _PREFIXES[scheme])}. The schemes are "
            f"{', '.join(_PREFIXES)}."
        )
    return _PREFIXES[scheme][prefix], kind or "entity"
