"""The lines of a lexicon or a word list, in the layouts that toolkits and spreadsheets write."""

import csv
import re
import sys
from collections import Counter
from itertools import accumulate, chain, islice
from pathlib import Path
from typing import NamedTuple

from asr.base.console import log
from asr.base.errors import AsrError, some
from asr.base.storage.textfile import read_lines
from asr.corpus.text.normalize import is_unspaced

MAX_PRONUNCIATION = 200  # phones
MAX_LISTED_WORD = 200  # characters

_COMMENT = re.compile(r"^\s*(?:#|;;|; |//).*|\s(?:#(?:\s|[^\W\d]{2}|$)|;;).*")
_VARIANT_NUMBER = re.compile(r"(?<=.)\(\d+\)$")
_NUMBER = re.compile(r"[-+]?(?:\d+[.,]?\d*|[.,]\d+)(?:[eE][-+]?\d+)?", re.ASCII)
_COLUMN_NAMES = [
    re.compile(names, re.IGNORECASE)
    for names in (
        "words?|orthography|spelling|graphemes?",
        "prob|probability",
        "phones|phonemes|pronunciations?|pron|transcription|ipa",
    )
]
_BOUNDARY_MARKS = {".", "-", "+", "|", "_", "ˈ", "ˌ"}
_MAX_HEADING_LINES = 5
_NUMERIC_COLUMNS = 4  # MFA and Kaldi may follow the probability with three about silence


class Entry(NamedTuple):
    line: int
    spelling: str  # as written, less a variant's `(2)`
    phones: tuple[str, ...]
    probability: float


class _Row(NamedTuple):
    line: int
    word: str
    fields: list[str]
    before_delimiter: int  # how many fields are in the word's own column


def read_entries(path: Path, encoding: str | None, *, bare_words: bool) -> list[Entry]:
    """Parse and check a file's entries. With `bare_words`, lines without phones are expected."""
    written = dict(read_lines(path, encoding))
    stripped = {number: _COMMENT.sub("", line).strip(" \xa0") for number, line in written.items()}
    lines = {number: text for number, text in stripped.items() if re.search(r"[^\s,;]", text)}
    delimiter = _delimiter(list(lines.values()), bare_words)
    table = _under_header(path, {n: _cells(text, delimiter) for n, text in lines.items()})
    rows = [_split(path, number, cells) for number, cells in table.items()]
    rows = _without_phrases(path, rows, bare_words)
    if bare_words:
        for row in rows:
            _check_listed_word(path, row, in_columns=len(table[row.line]) > 1)
    else:
        _check_for_prose(path, rows)
    entries = _take_probabilities(path, rows)
    _check_columns(path, entries, table)
    _check_symbols(path, entries, written)
    return entries


def _delimiter(lines: list[str], bare_words: bool) -> str:
    """Pick a spreadsheet's delimiter if it is in the header or after most words, or else a tab.

    `csv.Sniffer` cannot serve: it picks the space between the phones, or one of the phones.
    """
    for delimiter in ",;|":
        names = [name.strip(' "') for name in "".join(lines[:1]).split(delimiter)]
        if all(any(map(kind.fullmatch, names)) for kind in _COLUMN_NAMES[::2]):
            return delimiter
        after_word = re.compile(rf"\s*[^\s,;|]+ ?[{delimiter}]")
        found = sum(bool(after_word.match(line)) for line in lines)
        if (found * 2 > len(lines) and found > 1) or (found and bare_words):
            return delimiter
    return "\t"


def _cells(text: str, delimiter: str) -> list[str]:
    """Split a line. With tabs, only a leading `"` quotes, as it is X-SAMPA's stress mark."""
    quoted = text.startswith('"') if delimiter == "\t" else '"' in text
    if quoted and delimiter in text and len(text) < csv.field_size_limit():
        return next(csv.reader([text], delimiter=delimiter, skipinitialspace=True))
    return text.split(delimiter)


def _under_header(path: Path, table: dict[int, list[str]]) -> dict[int, list[str]]:
    """Drop blank cells, any header, and the columns that a header shows to be of no use."""
    for number, cells in islice(table.items(), _MAX_HEADING_LINES):
        names = [cell.strip() for cell in cells] if cells[1:] else cells[0].split()
        places = [
            [at for at, n in enumerate(names) if kind.fullmatch(n)][:1] for kind in _COLUMN_NAMES
        ]
        if places[0] and places[2] and (cells[1:] or len(names) == sum(map(len, places))):
            log.info("%s:%d: taken as the header; the entries start below it", path, number)
            table = {line: row for line, row in table.items() if line > number}
            if (order := list(chain(*places))) != list(range(len(names))):
                table = {n: [row[at] for at in order if at < len(row)] for n, row in table.items()}
            for line, row in table.items():
                if row and not row[0].strip() and "".join(row).strip():
                    raise AsrError(f"{path}:{line}: phones without a word; add it")
            break
    return {n: filled for n, row in table.items() if (filled := list(filter(str.strip, row)))}


def _split(path: Path, number: int, cells: list[str]) -> _Row:
    word, *fields = " ".join(cells).split()
    if len(fields) > MAX_PRONUNCIATION:
        raise AsrError(
            f"{path}:{number}: over {MAX_PRONUNCIATION} phones for one word; put one entry on "
            "each line"
        )
    if len(fields) > 1 and fields[0] in ("[]", f"[{word}]"):  # HTK's output symbol
        del fields[0]
    before_delimiter = len(cells[0].split()) - 1 if len(cells) > 1 else 0
    return _Row(number, word, list(map(sys.intern, fields)), before_delimiter)


def _check_listed_word(path: Path, row: _Row, *, in_columns: bool) -> None:
    """Refuse a line such as `Plan B`, which without columns may be a name or a word and a phone."""
    word, fields = row.word, row.fields
    if len(word) > MAX_LISTED_WORD:
        raise AsrError(
            f"{path}:{row.line}: a word of {len(word):,} characters, and the limit is "
            f"{MAX_LISTED_WORD}; put one word on each line"
        )
    if in_columns or not fields or is_unspaced(word) or word.upper() == "".join(fields).upper():
        return
    are_letters = all(len(field) == 1 and field.isalpha() for field in fields)
    are_initials = are_letters and len(word) == 1 and "".join([word, *fields]).isupper()
    too_few = len(word) > (3 * len(fields) - 2 if are_letters else 4 * len(fields))
    if are_initials or too_few:
        raise AsrError(
            f"{path}:{row.line}: {' '.join([word, *fields])!r} may be several words; put one "
            "word on each line, or a tab between a word and its phones"
        )


def _check_for_prose(path: Path, rows: list[_Row]) -> None:
    """Detect titles and notes, whose words would become long phones that no other line has."""
    uses = Counter(
        field for row in rows for field in set(row.fields) if not _NUMBER.fullmatch(field)
    )
    longest = max([2, *(len(field) for field, count in uses.items() if count > 1)])
    doubtful = [
        row for row in rows if any(uses[f] == 1 and len(f) > longest + 1 for f in row.fields)
    ]
    are_few = 0 < len(doubtful) <= min(_MAX_HEADING_LINES, len(rows) - 1)
    if are_few and doubtful[0] is rows[0]:
        raise AsrError(
            f"{path}:{rows[0].line}: looks like a title, as no other line has such phones; put # "
            "before it, or move it down if it is an entry"
        )
    if doubtful:
        log.warning(
            "%s: these lines have phones that no other has; if they are notes, put # before "
            "them: %s",
            path,
            some([f"{row.line} ({' '.join(row.fields)[:40]})" for row in doubtful]),
        )


def _check_columns(path: Path, entries: list[Entry], table: dict[int, list[str]]) -> None:
    """Refuse a column after the phones, which may be a variant or a gloss."""
    columns = {}
    for entry in entries:
        sizes = [len(cell.split()) for cell in reversed(table[entry.line][1:])]
        columns[entry.line] = sum(
            before < len(entry.phones) for before in accumulate([0, *sizes[:-1]])
        )
    if any(columns[entry.line] < len(entry.phones) and table[entry.line][1:] for entry in entries):
        for line in (line for line, count in columns.items() if count > 1):
            raise AsrError(
                f"{path}:{line}: a further column after the phones; give each pronunciation its "
                "own line, or name the columns in a first line, such as word, phones, notes"
            )


def _check_symbols(path: Path, entries: list[Entry], written: dict[int, str]) -> None:
    phones = {phone for entry in entries for phone in entry.phones}
    for entry in entries:
        after = written[entry.line].partition(" # ")[2].split()
        are_phones = len(after) > 1 and 3 * sum(f in phones for f in after) >= 2 * len(after)
        if entry.phones and are_phones:
            raise AsrError(
                f"{path}:{entry.line}: phones follow a `#`, which begins a comment; remove the "
                "mark if it is a boundary, or else the comment"
            )
    if marks := sorted(phones & _BOUNDARY_MARKS):
        remedy = "remove those that mark boundaries or stress"
        log.warning("%s: %s taken as phones; %s", path, " ".join(marks), remedy)


def _without_phrases(path: Path, rows: list[_Row], bare_words: bool) -> list[_Row]:
    """Drop entries of several words, so that `NEW YORK<tab>N UW` gives `NEW` no phone `YORK`."""
    phones = {field for row in rows for field in row.fields[row.before_delimiter :]}
    kept, phrases = [], []
    for row in rows:
        head = row.fields[: row.before_delimiter]
        if all(field in phones or _NUMBER.fullmatch(field) for field in head):
            kept.append(row)
            continue
        phrases.append(repr(" ".join([row.word, *head])))
        if bare_words:
            raise AsrError(
                f"{path}:{row.line}: {phrases[0]} is several words; put one on each line"
            )
    if phrases:
        log.warning("%s: left out, as they are several words: %s", path, some(phrases))
    return kept


def _take_probabilities(path: Path, rows: list[_Row]) -> list[Entry]:
    """Tell leading numbers from phones, which in X-SAMPA and some lexicons are digits too."""
    firsts = [row.fields[0] for row in rows if row.fields]
    has_column = any(map(_is_decimal, firsts)) or (len(firsts) > 1 and set(firsts) == {"1"})
    numbered = sum(bool(_NUMBER.fullmatch(first)) for first in firsts) if has_column else 0
    uses = Counter(field for row in rows for field in row.fields)
    last_phones = {row.fields[-1] for row in rows if row.fields}

    def is_number(field: str, column: int) -> bool:
        if not has_column or not _NUMBER.fullmatch(field):
            return False
        if _is_decimal(field) or (column == 0 and numbered == len(firsts)):
            return True
        return field in ("0", "1") and field not in last_phones

    entries = []
    for line, word, fields, _ in rows:
        numbers = 0
        while numbers < min(len(fields), _NUMERIC_COLUMNS) and is_number(fields[numbers], numbers):
            numbers += 1
        probability = float(fields[0].replace(",", ".")) if numbers else 1.0
        # Where nearly every line has a number, a `nan` or `n/a` in its place is no phone.
        unreadable = fields and not numbers and numbered > 0.9 * len(rows) and uses[fields[0]] == 1
        if unreadable or not 0 < probability <= 1:
            raise AsrError(
                f"{path}:{line}: the probability of {word!r} is {fields[0]}; give one above 0 and "
                "at most 1"
            )
        spelling = _VARIANT_NUMBER.sub("", word)
        entries.append(Entry(line, spelling, tuple(fields[numbers:]), probability))
    return entries


def _is_decimal(field: str) -> bool:
    return not field.isdecimal() and _NUMBER.fullmatch(field) is not None
