"""Reads a CoNLL file: a word and its tag on each line, and a blank line after each sentence."""

import itertools
import re
from collections import Counter
from pathlib import Path
from typing import NamedTuple

# This is UTF-8, with or without the mark that some editors put first.
DEFAULT_ENCODING = "utf-8-sig"
TAG = re.compile(r"O|[BIESLU]-\S+", re.IGNORECASE)
HEADER_WORDS = ("word", "words", "token", "tokens", "form", "text")


class ConllError(ValueError):
    """The file cannot be read without guessing."""


class Sentence(NamedTuple):
    words: list[str]
    tags: list[str]  # in IOB2, whichever scheme the file has


def read_conll(path: Path, encoding: str = DEFAULT_ENCODING) -> list[Sentence]:
    """The word is a line's first column, and the tag its last. Tabs or spaces part them."""
    try:
        lines = path.read_text(encoding).split("\n")
    except OSError as error:
        raise ConllError(f"cannot read {path}: {error.strerror}.") from None
    except (LookupError, UnicodeError) as error:
        raise ConllError(
            f"{path}: {error}. Save it as UTF-8, or name its encoding with --encoding."
        ) from None
    rows = [_row(line, number, path) for number, line in enumerate(lines, 1)]
    groups = (list(group) for is_word, group in itertools.groupby(rows, bool) if is_word)
    sentences = [
        Sentence([x for x, _ in group], _as_iob2([x for _, x in group])) for group in groups
    ]
    if not sentences:
        raise ConllError(f"{path} holds no line with a word and a tag.")
    return sentences


def _row(line: str, number: int, path: Path) -> tuple[str, str] | None:
    """A word and its tag, or None for a line between sentences."""
    cells = line.split()
    if not cells or cells[0].upper() == "-DOCSTART-":
        return None
    if len(cells) > 1 and TAG.fullmatch(cells[-1]):
        return cells[0], cells[-1]
    if line.startswith("#") or (number == 1 and cells[0].lower() in HEADER_WORDS):
        return None
    raise ConllError(
        f"{path}, line {number}: {line[:60]!r} is not a word and then a tag such as O or B-PER, "
        "with a tab or spaces between them. Remove the line, or start it with # if it is a comment."
    )


def _as_iob2(tags: list[str]) -> list[str]:
    """As in the CoNLL script, an I- tag that continues nothing starts an entity."""
    converted, open_type = [], None
    for tag in tags:
        prefix, kind = tag[0].upper(), tag[2:]
        continues = prefix in "IEL" and kind.casefold() == open_type
        converted.append("O" if prefix == "O" else f"{'I' if continues else 'B'}-{kind}")
        open_type = kind.casefold() if prefix in "BI" else None
    return converted


def tag_ids(sentences: list[Sentence]) -> tuple[list[str], list[list[int]]]:
    """The tags' names, and each sentence's ids. A type has its most common letter case."""
    spellings = Counter(tag[2:] for x in sentences for tag in x.tags if tag != "O")
    types = {kind.casefold(): kind for kind, _ in reversed(spellings.most_common())}
    names = ["O", *(f"{prefix}-{types[key]}" for key in sorted(types) for prefix in "BI")]
    ids = {name.casefold(): index for index, name in enumerate(names)}
    return names, [[ids[tag.casefold()] for tag in x.tags] for x in sentences]
