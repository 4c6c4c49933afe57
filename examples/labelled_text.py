"""Reads a table of texts and labels, as people and spreadsheets save it."""

import csv
import itertools
import re
import unicodedata
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

# This is UTF-8, with or without the mark that spreadsheets put first.
DEFAULT_ENCODING = "utf-8-sig"
SEPARATORS = ",;\t|"
TEXT_NAMES = ("text", "sentence", "review", "message", "comment", "content")
LABEL_NAMES = ("label", "class", "category", "topic", "sentiment", "target")
MISSING = ("", "#n/a", "n/a", "na", "nan", "null", "\\n")
# Terminal colour codes, NUL, the end-of-file mark of DOS, and zero-width spaces.
INVISIBLE = re.compile(r"\x1b\[[0-9;]*m|[\0\x1a\u200b\ufeff]")
# The header may come under a title and notes.
HEADER_LINES = 50


class TableError(ValueError):
    """The file cannot be read without guessing."""


class LabelledText(NamedTuple):
    texts: list[str]
    labels: list[str]
    notes: list[str]  # what was assumed or left out


class Header(NamedTuple):
    line: int
    separator: str
    names: list[str]
    text: int
    label: int


def read_labelled_text(
    path: Path,
    text_column: str | None = None,
    label_column: str | None = None,
    encoding: str = DEFAULT_ENCODING,
) -> LabelledText:
    """The table's rows in order. Runs of white space become one space."""
    notes: list[str] = []
    try:
        with path.open(encoding=encoding) as file:
            lines = file.readlines()
        header = _find_header(lines, text_column, label_column)
        texts, labels = _read_rows(lines, header, notes)
    except OSError as error:
        raise TableError(f"cannot read {path}: {error.strerror}.") from None
    except (LookupError, UnicodeError) as error:
        raise TableError(
            f"{path}: {error}. Save the table as CSV in UTF-8, or name its encoding with "
            "--encoding, such as utf-16 or cp1252."
        ) from None
    except TableError as error:
        raise TableError(f"{path}: {error}") from None
    return LabelledText(texts, _unify(labels, notes), notes)


def _clean(cell: str) -> str:
    return " ".join(unicodedata.normalize("NFC", INVISIBLE.sub("", cell)).split())


def _key(name: str) -> str:
    return _clean(name.replace("_", " ")).casefold().strip("#*: ")


def _column(names: list[str], given: str | None, usual: tuple[str, ...]) -> list[int]:
    """The columns of the given name, or else of the usual names. The first of those wins alone."""
    for wanted in [(_key(given),)] if given else [usual[:1], usual]:
        if found := [at for at, name in enumerate(names) if name in wanted]:
            return found
    return []


def _find_header(lines: list[str], text_column: str | None, label_column: str | None) -> Header:
    for number, line in enumerate(lines[:HEADER_LINES], 1):
        for separator in SEPARATORS:
            cells = next(csv.reader([line[:10_000]], delimiter=separator, skipinitialspace=True))
            names = list(map(_key, cells))
            text = _column(names, text_column, TEXT_NAMES)
            label = _column(names, label_column, LABEL_NAMES)
            if not text or not label:
                continue
            if len(text) > 1 or len(label) > 1 or text == label:
                raise TableError(
                    f"line {number} has the columns {cells}, which leaves open which is the text "
                    "and which the label. Name them with --text-column and --label-column."
                )
            return Header(number, separator, names, text[0], label[0])
    first = next((line.strip() for line in lines if line.strip()), "")
    raise TableError(
        f"no header names the columns {text_column or 'text'!r} and {label_column or 'label'!r}, "
        f"separated by a comma, semicolon, tab or |; the file begins {first[:80]!r}. Add such a "
        "line, or name the columns with --text-column and --label-column."
    )


def _records(lines: list[str], header: Header, quoting: int) -> Iterator[tuple[int, list[str]]]:
    """Each record under the header, with the line on which it starts."""
    csv.field_size_limit(max(csv.field_size_limit(), sum(map(len, lines))))
    reader = csv.reader(
        lines[header.line :],
        delimiter=header.separator,
        quoting=quoting,
        skipinitialspace=True,
        strict=True,
    )
    start = header.line + 1
    try:
        for cells in reader:
            yield start, list(map(_clean, cells))
            start = header.line + reader.line_num + 1
    except csv.Error as error:
        raise TableError(
            f"line {start} has a stray quote ({error}). Put the whole text in quotes, and double "
            "those inside it."
        ) from None


def _quoted_records(lines: list[str], header: Header) -> list[tuple[int, list[str]]]:
    try:
        return list(_records(lines, header, csv.QUOTE_MINIMAL))
    except TableError:
        # Spaces after a closing quote are harmless, but strict reading refuses them.
        padded = re.compile(rf'" +(?={re.escape(header.separator)}|$)')
        return list(_records([padded.sub('"', x) for x in lines], header, csv.QUOTE_MINIMAL))


def _refuse_joined_rows(
    records: list[tuple[int, list[str]]], lines: list[str], header: Header, notes: list[str]
) -> None:
    """Raises if a quoted text spans lines that have labels of their own, and so are rows."""
    # A text may hold the separator, so a label after it is counted from the end of the line.
    place = header.label - len(header.names) * (header.label > header.text)
    rows = [line.split(header.separator) for line in lines]
    candidates = [_key(x[place].strip('" \n')) if len(x) >= len(header.names) else "" for x in rows]
    labels = {_key(cells[header.label]) for _, cells in records if len(cells) > header.label}
    repeated = {label for label, count in Counter(candidates).items() if count > 1}
    starts = [line for line, _ in records]
    for start, stop in itertools.pairwise([*starts, len(lines) + 1]):
        found = candidates[start - 1 : stop - 1]
        is_table = len(found) > 1 and all(found)
        # A line of a letter, such as "Regards,", is often repeated too, and is no row.
        is_full = all(cell.strip('" \n') for row in rows[start - 1 : stop - 1] for cell in row)
        known = labels | repeated if is_table and is_full else labels
        if (is_table and header.separator == "\t") or sum(x in known for x in found if x) > 1:
            raise TableError(
                f"a quote opens on line {start} and closes on line {stop - 1}, which would make "
                "one text of several rows. Put each text that holds a quote in quotes, and double "
                "those inside it."
            )
        if is_table:
            notes.append(f"Read lines {start} to {stop - 1} as one row, since quotes join them.")


def _read_rows(lines: list[str], header: Header, notes: list[str]) -> tuple[list[str], list[str]]:
    try:
        records = _quoted_records(lines, header)
        _refuse_joined_rows(records, lines, header, notes)
    except TableError:
        if header.separator != "\t":
            raise
        # Tab-separated files often have no quoting, and a text may well begin with a quote.
        records = list(_records(lines, header, csv.QUOTE_NONE))
        notes.append("Quotes were read as part of the text.")
    width = max(at for at, name in enumerate(header.names) if name) + 1
    texts, labels, incomplete = [], [], []
    for line, cells in records:
        if not any(cells) or list(map(_key, cells)) == header.names:
            continue
        if any(cells[width:]):
            raise TableError(
                f"line {line} has more cells than the header's {width}. Put a text that holds "
                f"{header.separator!r} in quotes."
            )
        cells += [""] * (width - len(cells))
        if cells[header.text] and cells[header.label].casefold() not in MISSING:
            texts.append(cells[header.text])
            labels.append(cells[header.label])
        else:
            incomplete.append(line)
    if not texts:
        raise TableError(f"no row under the header on line {header.line} has a text and a label.")
    if incomplete:
        notes.append(
            f"Left out {len(incomplete)} rows without a text or a label, the first on line "
            f"{incomplete[0]}."
        )
    return texts, labels


def _unify(labels: list[str], notes: list[str]) -> list[str]:
    """Gives labels such as Sport and sport, or 1 and 1.0, their most common spelling."""
    by_key: dict[str, str] = {}
    spelling = {}
    for label, _ in Counter(labels).most_common():
        key = unicodedata.normalize("NFKC", label).casefold().removesuffix(".")
        key = re.sub(r"^(-?\d+)[.,]0{1,2}$", r"\1", key)
        spelling[label] = by_key.setdefault(key, label)
        if spelling[label] != label:
            notes.append(f"Read the label {label!r} as {spelling[label]!r}.")
    return [spelling[label] for label in labels]
