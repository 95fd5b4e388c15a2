"""The lines of a lexicon or a word list, in the layouts that toolkits and spreadsheets write."""

import csv
import re
import sys
from collections import Counter
from pathlib import Path
from typing import NamedTuple

from asr.console import log
from asr.errors import AsrError
from asr.lang.spellings import examples
from asr.storage.textfile import read_lines

MAX_PRONUNCIATION = 200  # phones

_COMMENT = re.compile(r"^\s*(?:#|;;|; |//).*|\s(?:#(?:\s|[^\W\d]{2}|$)|;;).*")
_VARIANT_NUMBER = re.compile(r"(?<=.)\(\d+\)$")
_NUMBER = re.compile(r"[-+]?(?:\d+[.,]?\d*|[.,]\d+)(?:[eE][-+]?\d+)?", re.ASCII)
_HEADER = re.compile(
    r"(?:words?|orthography|spelling|graphemes?)(?: (?:prob|probability))?"
    r" (?:phones|phonemes|pronunciations?|pron|transcription|ipa)",
    re.IGNORECASE,
)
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
    before_delimiter: int  # how many of them share the word's column


def read_entries(path: Path, *, bare_words: bool) -> list[Entry]:
    """`bare_words` says that lines without phones are expected."""
    lines = [
        (number, text)
        for number, line in read_lines(path)
        if (text := _COMMENT.sub("", line).strip()).strip(",;\t ")
    ]
    rows = _without_heading(path, _split(path, lines, bare_words), bare_words)
    return _take_probabilities(path, _without_phrases(path, rows, bare_words))


def _split(path: Path, lines: list[tuple[int, str]], bare_words: bool) -> list[_Row]:
    """Cut each line into its word and the fields after it."""
    delimiter = _delimiter([text for _, text in lines], bare_words)
    rows = []
    for number, text in lines:
        cells = _cells(text, delimiter)
        word, *fields = " ".join(cells).split()
        if len(fields) > MAX_PRONUNCIATION:
            raise AsrError(
                f"{path}:{number}: over {MAX_PRONUNCIATION} phones for one word; put one entry on "
                "each line"
            )
        if len(fields) > 1 and fields[0] in ("[]", f"[{word}]"):  # HTK's output symbol
            del fields[0]
        before_delimiter = len(cells[0].split()) - 1 if len(cells) > 1 else 0
        rows.append(_Row(number, word, list(map(sys.intern, fields)), before_delimiter))
    return rows


def _without_phrases(path: Path, rows: list[_Row], bare_words: bool) -> list[_Row]:
    """`NEW YORK<tab>N UW ...` must not give `NEW` the phone `YORK`. A stray tab is harmless."""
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
        log.warning("%s: left out, as they are several words: %s", path, examples(phrases))
    return kept


def _delimiter(lines: list[str], bare_words: bool) -> str:
    """A spreadsheet's, if it follows the word on most lines; otherwise a tab."""
    for delimiter in ",;|":
        after_word = re.compile(rf"[^\s,;|]+ ?[{delimiter}]")
        found = sum(bool(after_word.match(line)) for line in lines)
        if (found * 2 > len(lines) and found > 1) or (found and bare_words):
            return delimiter
    return "\t"


def _cells(text: str, delimiter: str) -> list[str]:
    """At least one, and none blank. In a file of tabs, `"` may be X-SAMPA's stress mark."""
    cells = text.split(delimiter)
    quoted = text.startswith('"') if delimiter == "\t" else '"' in text
    if quoted and len(cells) > 1 and len(text) < csv.field_size_limit():
        cells = next(csv.reader([text], delimiter=delimiter, skipinitialspace=True))
    return [cell for cell in cells if cell.strip()] or [text]


def _without_heading(path: Path, rows: list[_Row], bare_words: bool) -> list[_Row]:
    """Drop a row of column names with what stands above it, or a title on its own."""
    for index, row in enumerate(rows[:5]):
        if _HEADER.fullmatch(" ".join([row.word, *row.fields])):
            log.info("%s:%d: taken as the header; the entries start below it", path, row.line)
            return rows[index + 1 :]
    if bare_words or len(rows) < 10:
        return rows
    # A title's words would be phones that nothing else uses, in a file where no entry is like that.
    uses = Counter(field for row in rows for field in set(row.fields))
    strange = [all(uses[field] == 1 for field in row.fields) for row in rows]
    if strange[0] and len("".join(rows[0].fields)) > 4 and sum(strange) <= 1 + len(rows) // 100:
        log.warning("%s:%d: taken as a title, as no entry has such phones", path, rows[0].line)
        return rows[1:]
    return rows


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
