"""Reads a CoNLL file: a word and its tag on each line, and a blank line after each sentence."""

import itertools
import re
from collections import Counter
from pathlib import Path
from typing import NamedTuple

# This is UTF-8, with or without the mark that some editors put first.
DEFAULT_ENCODING = "utf-8-sig"
TAG = re.compile(r"O|[BIMESLU]-.+", re.IGNORECASE)
HEADER_WORDS = ("word", "words", "token", "tokens", "form", "text")


class ConllError(ValueError):
    """The file cannot be read without guessing."""


class Sentence(NamedTuple):
    words: list[str]
    tags: list[str]  # in IOB2, whichever scheme the file has


def read_conll(path: Path, encoding: str = DEFAULT_ENCODING) -> list[Sentence]:
    """The word is a line's first column, after any ids and numbers, and the tag is its last."""
    try:
        # Files that were joined may have a byte order mark each.
        lines = path.read_text(encoding).replace("\ufeff", "").split("\n")
    except OSError as error:
        raise ConllError(f"cannot read {path}: {error.strerror}.") from None
    except (LookupError, UnicodeError) as error:
        raise ConllError(
            f"{path}: {error}. Save it as UTF-8, or name its encoding with --encoding."
        ) from None
    try:
        groups = _without_ids(_sentence_rows(lines))
        if 2 * sum(not row[0] for rows in groups for row in rows) >= sum(map(len, groups)):
            raise ConllError(
                "most lines have a tag, but no word. Put the word in the first column."
            )
    except ConllError as error:
        raise ConllError(f"{path}: {error}") from None
    return [sentence for sentence in map(_sentence, groups) if sentence.words]


def _sentence(rows: list[list[str]]) -> Sentence:
    """Leaves out blank tokens. An entity that began at one begins at its first word."""
    words, tags, begins = [], [], False
    for row, tag in zip(rows, _as_iob2([row[-1] for row in rows]), strict=True):
        begins = tag[0] == "B" or (begins and tag[0] == "I")
        if row[0]:
            words.append(row[0])
            tags.append(f"B{tag[1:]}" if begins else tag)
            begins = False
    return Sentence(words, tags)


def _cells(line: str) -> list[str]:
    """Where there are tabs, a word or a type may hold spaces."""
    return [x.strip() for x in line.rstrip().split("\t")] if "\t" in line.rstrip() else line.split()


def _sentence_rows(lines: list[str]) -> list[list[list[str]]]:
    """The cells of each sentence's lines."""
    rows = list(map(_cells, lines))
    widths = Counter(len(x) for x in rows if len(x) > 1 and TAG.fullmatch(x[-1]) and x[0] != "#")
    width = widths.most_common(1)[0][0] if widths else 2
    sentences: list[list[list[str]]] = [[]]
    heading = _heading_length(rows)
    for number, (line, cells) in enumerate(zip(lines, rows, strict=True), 1):
        if number <= heading or not cells or line.upper().startswith("-DOCSTART-"):
            sentences.append([])
        elif len(cells) == width and TAG.fullmatch(cells[-1]):
            sentences[-1].append(cells)
        elif (
            len(cells) == width - 1
            and TAG.fullmatch(cells[-1])
            and (line[0].isspace() or all(map(str.isdecimal, cells[:-1])))
        ):
            # Between spaces, a blank token leaves no cell.
            at = 0 if line[0].isspace() else -1
            sentences[-1].append([*cells[:at], "", *cells[at:]])
        elif sentences[-1] or not line.startswith("#"):
            raise ConllError(
                f"line {number}: {line[:60]!r} is not {width} columns, with a tab or spaces "
                "between them, that end in a tag such as O or B-PER. A comment starts with #, and "
                "stands before its sentence."
            )
    if not any(sentences):
        raise ConllError("it holds no line with a word and a tag.")
    return list(filter(None, sentences))


def _heading_length(rows: list[list[str]]) -> int:
    """The number of lines up to the columns' names, with any title above them, or 0."""
    for number, cells in enumerate(rows, 1):
        if len(cells) > 1 and TAG.fullmatch(cells[-1]):
            break
        if len(cells) > 1 and cells[0].lower() in HEADER_WORDS:
            return number
    return 0


def _without_ids(sentences: list[list[list[str]]]) -> list[list[list[str]]]:
    """Drops the columns before the word. A new id of a document or sentence starts a sentence."""
    rows = [row for sentence in sentences for row in sentence]
    if len(rows[0]) == 2:
        return sentences
    runs = [list(run) for x in sentences for _, run in itertools.groupby(x, lambda row: row[0])]
    # Words seldom repeat in a row, and ids nearly always do.
    if 2 * len(runs) <= len(rows):
        return _without_ids([[row[1:] for row in run] for run in runs])
    if not all(row[0].isdecimal() for row in rows):
        return sentences
    if len(rows[0]) > 3 and all(TAG.fullmatch(row[-2]) for row in rows):
        raise ConllError("it has two columns of tags, as for nested entities. Keep one.")
    return [[row[1:] for row in sentence] for sentence in sentences]


def _as_iob2(tags: list[str]) -> list[str]:
    """As in the CoNLL script, an I- tag that continues nothing starts an entity."""
    converted, open_type = [], None
    for tag in tags:
        prefix, kind = tag[0].upper(), tag[2:]
        continues = prefix in "IMEL" and kind.casefold() == open_type
        converted.append("O" if prefix == "O" else f"{'I' if continues else 'B'}-{kind}")
        open_type = kind.casefold() if prefix in "BIM" else None
    return converted


def tag_ids(sentences: list[Sentence]) -> tuple[list[str], list[list[int]]]:
    """The tags' names, and each sentence's ids. A type has its most common letter case."""
    spellings = Counter(tag[2:] for x in sentences for tag in x.tags if tag != "O")
    types = {kind.casefold(): kind for kind, _ in reversed(spellings.most_common())}
    names = ["O", *(f"{prefix}-{types[key]}" for key in sorted(types) for prefix in "BI")]
    ids = {name.casefold(): index for index, name in enumerate(names)}
    return names, [[ids[tag.casefold()] for tag in x.tags] for x in sentences]
