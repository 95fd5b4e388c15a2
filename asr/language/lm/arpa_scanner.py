"""The text of an ARPA file, turned into arrays a block at a time.

A kernel parses the ordinary lines, and stops at any other. Python then reads or refuses that line,
so the kernel needs no error messages.
"""

import math
from collections.abc import Iterator
from pathlib import Path
from typing import IO, NamedTuple

import numpy as np

from asr.base.compiled import kernel
from asr.base.errors import AsrError
from asr.base.storage.textfile import MAX_LINE_CHARACTERS

BLOCK_CHARACTERS = 1 << 18
BATCH_NGRAMS = 1 << 14
LOG10_ZERO = -99.0  # what ARPA files write for a probability of zero
_ROUNDING = 1e-3  # toolkits round a log-probability of zero to a little above it

_NEWLINE, _TAB, _SPACE, _PLUS, _MINUS, _POINT, _ZERO, _NINE, _LOWER_E = b"\n\t +-.09e"
_HASH_FACTOR, _HASH_MASK = 1_000_003, (1 << 40) - 1


class Entries(NamedTuple):
    """N-grams of one order, as the file has them. Logarithms are to base 10."""

    words: np.ndarray  # int32 [n, order], positions among the file's unigrams
    log_prob: np.ndarray  # float32 [n]
    backoff: np.ndarray  # float32 [n]


class WordTable(NamedTuple):
    """A hash table from the UTF-8 bytes of a word to its position among the unigrams."""

    text: np.ndarray  # uint8: every word, each followed by a space
    start: np.ndarray  # int64 [words + 1], offsets into `text`
    slots: np.ndarray  # int32 [a power of two]: a position or -1, probed linearly

    @classmethod
    def of(cls, words: list[bytes]) -> "WordTable":
        start = np.cumsum([0, *(len(word) + 1 for word in words)], dtype=np.int64)
        text = np.frombuffer(b" ".join(words) + b" ", np.uint8)
        spellings = cls(text, start, np.full(2 << len(words).bit_length(), -1, np.int32))
        _fill_slots(spellings)
        return spellings


class Scanner:
    """Reads an ARPA file's lines and n-grams, and knows the line number for errors."""

    def __init__(self, path: Path, stream: IO[str]) -> None:
        self.path = path
        self.line_number = 0
        self._stream = stream
        self._block = b""  # whole lines, each with its newline
        self._offset = 0

    def error(self, message: str) -> AsrError:
        return AsrError(f"{self.path}:{max(self.line_number, 1)}: {message}")

    def peek_line(self) -> bytes:
        """Return the next non-blank line, stripped, without consuming it; empty at the end."""
        while self._has_text():
            end = self._block.index(b"\n", self._offset)
            if line := self._block[self._offset : end].strip(b" \t\v\f\x1a"):
                return line
            self._offset = end + 1
            self.line_number += 1
        return b""

    def next_line(self) -> bytes | None:
        """Read the line that `peek_line` shows; None at the end of the file."""
        if not (line := self.peek_line()):
            return None
        self._offset = self._block.index(b"\n", self._offset) + 1
        self.line_number += 1
        if b"\0" in line:
            raise self.error("binary data; give the language model as ARPA text")
        return line

    def next_entry(self, order: int) -> tuple[float, list[bytes], float] | None:
        """Read an n-gram's log-probability, words and back-off. Return None at a section's end."""
        if self.peek_line().startswith(b"\\") or (line := self.next_line()) is None:
            return None
        fields = line.split()
        if len(fields) not in (order + 1, order + 2):
            raise self.error(
                f"expected a log-probability, {order} word(s) and perhaps a back-off weight, but "
                f"found {len(fields)} field(s); if the file was cut short, copy it again"
            )
        log_prob = self._number(fields[0])
        if log_prob > _ROUNDING:
            raise self.error(f"{log_prob} is above 0, so not a log-probability; correct the line")
        backoff = self._number(fields[-1]) if len(fields) == order + 2 else 0.0
        return log_prob, fields[1 : order + 1], backoff

    def entries(self, order: int, spellings: WordTable) -> Iterator[Entries]:
        """Yield the rest of a section in batches. Each batch is overwritten by the next."""
        numbers = np.empty((2, BATCH_NGRAMS), np.float32)
        batch = Entries(np.empty((BATCH_NGRAMS, order), np.int32), *numbers)
        filled = 0
        while self._has_text():
            block = np.frombuffer(self._block, np.uint8)
            self._offset, stop = _scan(block, self._offset, spellings, batch, filled)
            self.line_number += stop - filled
            filled = stop
            if filled < BATCH_NGRAMS and self._offset < len(block):
                if (entry := self.next_entry(order)) is None:
                    break
                batch.log_prob[filled], words, batch.backoff[filled] = entry
                batch.words[filled] = [self._position(word, spellings) for word in words]
                filled += 1
            if filled == BATCH_NGRAMS:
                yield batch
                filled = 0
        yield Entries(*(array[:filled] for array in batch))

    def _position(self, word: bytes, spellings: WordTable) -> int:
        slot, _ = _find_slot(np.frombuffer(word + b" ", np.uint8), 0, spellings)
        if spellings.slots[slot] < 0:
            raise self.error(
                f"{word.decode(errors='replace')[:50]!r} is not among the 1-grams; add it there, "
                "or correct the line"
            )
        return spellings.slots[slot]

    def _number(self, field: bytes) -> float:
        try:
            value = float(field.replace(b",", b"."))  # a toolkit run under a European locale
        except ValueError:
            value = math.nan
        if not value < -LOG10_ZERO:
            shown = field.decode(errors="replace")[:50]
            raise self.error(f"expected a logarithm, but found {shown!r}; correct the line")
        return max(value, LOG10_ZERO)

    def _has_text(self) -> bool:
        if self._offset < len(self._block):
            return True
        text = self._stream.read(BLOCK_CHARACTERS) + self._stream.readline(MAX_LINE_CHARACTERS)
        if len(text) - text.rfind("\n") > MAX_LINE_CHARACTERS:
            self.line_number += text.count("\n") + 1
            raise self.error(
                f"the line is over {MAX_LINE_CHARACTERS:,} characters; give the language model "
                "as ARPA text"
            )
        if text and not text.endswith("\n"):
            text += "\n"
        self._block, self._offset = text.encode(errors="surrogatepass"), 0
        return bool(text)


@kernel()
def _fill_slots(spellings: WordTable) -> None:
    for position in range(len(spellings.start) - 1):
        slot, _ = _find_slot(spellings.text, spellings.start[position], spellings)
        spellings.slots[slot] = position


@kernel()
def _find_slot(text: np.ndarray, start: int, spellings: WordTable) -> tuple[int, int]:
    """Return the slot of the word at `start`, empty if the table lacks it, and the word's end."""
    code, end = 0, start
    while text[end] != _SPACE and text[end] != _TAB and text[end] != _NEWLINE:
        code = (code + text[end]) * _HASH_FACTOR & _HASH_MASK
        end += 1
    mask = len(spellings.slots) - 1
    slot = (code ^ code >> 17) & mask
    while spellings.slots[slot] >= 0:
        position = spellings.slots[slot]
        known, i = spellings.start[position], start
        if spellings.start[position + 1] - known - 1 == end - start:
            while i < end and text[i] == spellings.text[known + i - start]:
                i += 1
            if i == end:
                break
        slot = (slot + 1) & mask
    return slot, end


@kernel()
def _skip_blanks(text: np.ndarray, at: int) -> int:
    while text[at] == _SPACE or text[at] == _TAB:
        at += 1
    return at


@kernel()
def _read_decimal(text: np.ndarray, at: int) -> tuple[float, int]:
    """Parse the signed decimal at `at`. Return it (NaN for no digits or too many) and its end."""
    sign = -1.0 if text[at] == _MINUS else 1.0
    if text[at] == _MINUS or text[at] == _PLUS:
        at += 1
    value, scale, digits, fraction = 0.0, 1.0, 0, False
    while _ZERO <= text[at] <= _NINE or (text[at] == _POINT and not fraction):
        if text[at] == _POINT:
            fraction = True
        else:
            value = 10 * value + (text[at] - _ZERO)
            scale *= 10 if fraction else 1
            digits += 1
        at += 1
    return (sign * value / scale if 0 < digits < 40 else np.nan), at


@kernel()
def _read_number(text: np.ndarray, at: int) -> tuple[float, int]:
    """Parse the field at `at`. Return its number, or NaN, and where the next field starts."""
    value, at = _read_decimal(text, at)
    if text[at] == _LOWER_E:
        exponent, at = _read_decimal(text, at + 1)
        value *= 10.0**exponent if exponent == np.floor(exponent) else np.nan
    if text[at] != _SPACE and text[at] != _TAB and text[at] != _NEWLINE:
        return np.nan, at
    return (LOG10_ZERO if value < LOG10_ZERO else value), _skip_blanks(text, at)


@kernel()
def _scan(
    text: np.ndarray, offset: int, spellings: WordTable, batch: Entries, row: int
) -> tuple[int, int]:
    """Parse lines from `offset` into `batch` from `row` on. Return the new offset and row."""
    while offset < len(text) and row < len(batch.words):
        log_prob, at = _read_number(text, _skip_blanks(text, offset))
        if not log_prob <= _ROUNDING:
            break
        for column in range(batch.words.shape[1]):
            slot, at = _find_slot(text, at, spellings)
            if spellings.slots[slot] < 0:
                return offset, row
            batch.words[row, column] = spellings.slots[slot]
            at = _skip_blanks(text, at)
        backoff = 0.0
        if text[at] != _NEWLINE:
            backoff, at = _read_number(text, at)
        if text[at] != _NEWLINE or not backoff < -LOG10_ZERO:
            break
        batch.log_prob[row], batch.backoff[row] = log_prob, backoff
        offset, row = at + 1, row + 1
    return offset, row
