"""What libsndfile does not tell about a file: a header without a length, or data cut short."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

# A program that writes WAV to a pipe cannot know the length, and puts 0 or about 2**31 or 2**32.
_PLACEHOLDER_LENGTH = 0x7FFF0000
_UNKNOWN_LENGTH = 0xFFFFFFFF
_LARGEST_OGG_PAGE = 65307


@dataclass(frozen=True)
class Header:
    truncated: bool = False
    streamed_from: int | None = None  # the byte where samples start, in a WAV with no length
    length_is_guess: bool = False  # an MP3 that does not count its frames


def inspect_header(path: Path, kind: str) -> Header:
    """`kind` is libsndfile's name for the format."""
    size = path.stat().st_size
    with path.open("rb") as stream:
        if kind in ("WAV", "WAVEX"):
            return _inspect_wav(stream, size)
        if kind == "NIST":
            return _inspect_sphere(stream, size)
        if kind == "MP3":
            return _inspect_mp3(stream)
        if kind == "OGG":
            return _inspect_ogg(stream, size)
    return Header()


def _inspect_wav(stream: BinaryIO, size: int) -> Header:
    if stream.read(12)[:4] != b"RIFF":
        return Header()
    while len(chunk := stream.read(8)) == 8:
        declared = int.from_bytes(chunk[4:], "little")
        if chunk[:4] == b"data":
            start = stream.tell()
            present = size - start
            blank = declared == 0 and stream.read(4) not in (b"", b"LIST", b"id3 ", b"ID3 ")
            if (
                blank
                or declared == _UNKNOWN_LENGTH
                or declared >= max(_PLACEHOLDER_LENGTH, present)
            ):
                return Header(streamed_from=start)
            return Header(truncated=declared > present + 1)  # some writers count a missing pad byte
        stream.seek(declared + declared % 2, 1)
    return Header()


def _inspect_sphere(stream: BinaryIO, size: int) -> Header:
    fields = dict(re.findall(rb"(\w+) -i (\d+)", stream.read(1024)))
    declared = 1
    for name in (b"sample_count", b"sample_n_bytes", b"channel_count"):
        declared *= int(fields.get(name, 1))
    return Header(truncated=declared > size - 1024)


def _inspect_mp3(stream: BinaryIO) -> Header:
    tag = stream.read(10)
    tag_size = sum(byte << 7 * place for place, byte in enumerate(reversed(tag[6:])))
    stream.seek(10 + tag_size if tag.startswith(b"ID3") else 0)
    return Header(length_is_guess=not re.search(rb"Xing|Info", stream.read(64)))


def _inspect_ogg(stream: BinaryIO, size: int) -> Header:
    """Cut short if the last page is incomplete. Live recorders omit the end-of-stream flag."""
    stream.seek(max(0, size - _LARGEST_OGG_PAGE))
    tail = stream.read()
    page = tail[max(0, tail.rfind(b"OggS\0")) :]
    segments = page[26] if len(page) > 26 else 0
    return Header(truncated=len(page) < 27 + segments + sum(page[27 : 27 + segments]))
