"""The one reader of text that people wrote, however their editor saved it."""

import codecs
import gzip
import io
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from asr.errors import AsrError

MAX_LINE_CHARACTERS = 1_000_000


def open_bytes(path: Path) -> IO[bytes]:
    """Open a file or a pipe, undoing gzip whatever the name. The stream has `peek`."""
    try:
        stream = path.open("rb")
    except (FileNotFoundError, NotADirectoryError):
        raise AsrError(f"{path}: no such file; check the path") from None
    except IsADirectoryError:
        raise AsrError(f"{path}: is a folder; name a file") from None
    if stream.peek(2)[:2] != b"\x1f\x8b":
        return stream
    unzipped = gzip.GzipFile(fileobj=stream)
    unzipped.myfileobj = stream  # type: ignore[assignment]  # closed with it
    return io.BufferedReader(unzipped, 1 << 16)


def sniff_encoding(head: bytes) -> str:
    """UTF-8, or UTF-16/32 by byte-order mark, or unmarked UTF-16 by where the zero bytes are."""
    if head.startswith((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE)):
        return "utf-32"
    if head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return "utf-16"
    even, odd = head[0::2].count(0), head[1::2].count(0)
    if max(even, odd) > len(head) // 8 and min(even, odd) < max(even, odd) / 4:
        return "utf-16-be" if even > odd else "utf-16-le"
    return "utf-8-sig"


def read_lines(path: Path, *, keep_blank: bool = False) -> Iterator[tuple[int, str]]:
    """Yield `(line number, line)` without the line ending, for LF, CRLF and CR files alike."""
    number = 0
    try:
        with open_bytes(path) as raw:
            encoding = sniff_encoding(raw.peek(512)[:512])  # type: ignore[attr-defined]
            # Either lets a fault through to `_check_line`, which knows the line that holds it.
            errors = "surrogateescape" if encoding == "utf-8-sig" else "surrogatepass"
            stream = io.TextIOWrapper(raw, encoding, errors)
            while line := stream.readline(MAX_LINE_CHARACTERS + 2):
                number += 1
                # Files joined with `cat` have marks inside; DOS editors end a file with Ctrl-Z.
                line = line.removesuffix("\n").lstrip("\ufeff").rstrip("\x1a")
                _check_line(line, path, number)
                if keep_blank or line.strip():
                    yield number, line
    except UnicodeError:
        raise AsrError(f"{path}:{number + 1}: broken UTF-16; save the file as UTF-8") from None
    except (EOFError, gzip.BadGzipFile, zlib.error):
        raise AsrError(f"{path}: the gzip data is damaged or cut short; copy it again") from None


def read_text(path: Path) -> str:
    return "".join(f"{line}\n" for _, line in read_lines(path, keep_blank=True))


def _check_line(line: str, path: Path, number: int) -> None:
    if len(line) > MAX_LINE_CHARACTERS:
        raise AsrError(
            f"{path}:{number}: the line is over {MAX_LINE_CHARACTERS:,} characters; "
            "put one entry on each line"
        )
    if "\0" in line:
        raise AsrError(f"{path}:{number}: binary data, not text; check that this is the right file")
    if not line.isascii():
        try:
            line.encode()
        except UnicodeEncodeError:
            raise AsrError(
                f"{path}:{number}: not UTF-8 or UTF-16, and other encodings cannot be told "
                "apart; save the file as UTF-8"
            ) from None
