"""The one reader of text that people wrote, however their editor saved it.

Unicode is recognised. An old code page never is: the user names it with `--encoding`, and like a
locale it then holds for the whole process. It applies only to files that are not Unicode, so the
files that we wrote, and UTF-8 files in a folder of older ones, read as they always do.
"""

import argparse
import codecs
import gzip
import io
import json
import zlib
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from asr.console import log
from asr.errors import AsrError

MAX_LINE_CHARACTERS = 1_000_000

_code_page: str | None = None


def add_encoding_argument(parser: argparse._ActionsContainer) -> None:
    """The command passes its value to `use_encoding`."""
    parser.add_argument(
        "--encoding",
        type=_codec_name,
        metavar="NAME",
        help="of text files that are not UTF-8 or UTF-16, such as cp1252, latin-1 or gbk",
    )


def use_encoding(name: str | None) -> None:
    global _code_page
    _code_page = None if name is None or name.startswith("utf") else name


def code_page() -> str | None:
    """What `use_encoding` was given. It belongs in the key of anything cached from text."""
    return _code_page


def not_decodable() -> str:
    """What to say of a line in which `open_text` left surrogates."""
    fault = f"neither Unicode nor {_code_page}" if _code_page else "not UTF-8 or UTF-16"
    return f"{fault}; name the file's code page, as in --encoding cp1252, or save it as UTF-8"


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


@contextmanager
def open_text(path: Path) -> Iterator[IO[str]]:
    """Bytes that cannot be decoded come as surrogates, so that the caller can name their line."""
    try:
        with open_bytes(path) as raw:
            encoding = _unicode_form(raw.peek(512)[:512])  # type: ignore[attr-defined]
            source = raw
            if encoding == "utf-8" and _code_page:
                source = raw if path.is_file() else io.BytesIO(raw.read())  # a pipe cannot rewind
                encoding = encoding if _is_utf8(path, source) else _code_page
                source.seek(0)
            wide = encoding.startswith(("utf-16", "utf-32"))
            yield io.TextIOWrapper(source, encoding, "surrogatepass" if wide else "surrogateescape")
    except UnicodeDecodeError:
        raise AsrError(f"{path}: broken UTF-16, or not text; save the file as UTF-8") from None
    except (EOFError, gzip.BadGzipFile, zlib.error):
        raise AsrError(f"{path}: the gzip data is damaged or cut short; copy it again") from None


def read_lines(path: Path, *, keep_blank: bool = False) -> Iterator[tuple[int, str]]:
    """Yield `(line number, line)` without the line ending, for LF, CRLF and CR files alike."""
    with open_text(path) as stream:
        for number, line in enumerate(
            iter(lambda: stream.readline(MAX_LINE_CHARACTERS + 2), ""), 1
        ):
            # Files joined with `cat` have marks inside; DOS editors end a file with Ctrl-Z.
            line = line.removesuffix("\n").lstrip("\ufeff").rstrip("\x1a")
            _check_line(line, path, number)
            if keep_blank or line.strip():
                yield number, line


def read_text(path: Path) -> str:
    return "".join(f"{line}\n" for _, line in read_lines(path, keep_blank=True))


def _unicode_form(head: bytes) -> str:
    """The standard library's answer, except for UTF-16 that has no byte-order mark.

    That may begin with a letter of any script, where the library expects ASCII. charset-normalizer
    cannot serve: held to Unicode, it refuses phonetic text as noise, and without that check it
    takes Windows-1252 for UTF-16.
    """
    even, odd = head[0::2].count(0), head[1::2].count(0)
    form = json.detect_encoding(head)
    if form == "utf-8" and max(even, odd) > max(len(head) // 8, 4 * min(even, odd)):
        return "utf-16-be" if even > odd else "utf-16-le"
    return form


def _is_utf8(path: Path, stream: IO[bytes]) -> bool:
    """A line of another encoding is now and then valid UTF-8, but a whole file is not."""
    lines = (line for line in stream if not line.isascii())
    valid = Counter(line.decode(errors="ignore").encode() == line for line in lines)
    if 4 * valid[True] > valid[False] > 0:
        log.warning(
            "%s: read as %s, but %d of its lines look like UTF-8 and may be garbled; save the "
            "whole file in one encoding",
            *(path, _code_page, valid[True]),
        )
    return set(valid) == {True}


def _codec_name(text: str) -> str:
    try:
        name = codecs.lookup(text).name
        if name.startswith("utf") or b"a-b \\u\n".decode(name) == "a-b \\u\n":
            return name
    except (LookupError, UnicodeError):
        pass
    raise argparse.ArgumentTypeError(f"expected a code page such as cp1252 or gbk, got {text!r}")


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
            raise AsrError(f"{path}:{number}: {not_decodable()}") from None
