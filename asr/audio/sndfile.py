"""WAV, FLAC, MP3, Ogg, AIFF and SPHERE, through libsndfile.

The library believes a header that states too little, and quietly shortens one that states too much.
Either would lose speech unnoticed, so both are looked for here.
"""

import io
import math
import os
import re
from contextlib import ExitStack
from importlib.util import find_spec

import numpy as np
import soundfile

from asr.audio.reader import RUN_UP_SECONDS, Reader

_UNKNOWN_FRAMES = 2**62
# A program that writes to a pipe cannot know the length, and puts 0 or about 2**31 or 2**32.
_PLACEHOLDER_BYTES = 0x7F000000
_PADDING_BYTES = 1024
_LARGEST_OGG_PAGE = 65307
_SAMPLE_BYTES = {"PCM_16": 2, "PCM_24": 3, "PCM_32": 4, "FLOAT": 4, "DOUBLE": 8}
_SAMPLE_BYTES |= dict.fromkeys(["PCM_S8", "PCM_U8", "ULAW", "ALAW"], 1)
_BYTE_ORDER = dict.fromkeys(["WAV", "WAVEX", "W64", "RF64"], "LITTLE")
_BYTE_ORDER |= dict.fromkeys(["AIFF", "AU", "CAF"], "BIG")
# In the library's log of a header: `data : 320000 (should be 239990)`.
_WRONG_SIZE = re.compile(
    r"^ *(?:RIF[FX]|FORM|riff|Riff size|data|SSND|BODY|Data Size) *: (\d+) \(should be (\d+)\)",
    re.MULTILINE,
)


class _ForwardFile(soundfile.SoundFile):
    """`SoundFile` seeks after each read, which garbles MP3 and fails on FLAC with no length."""

    def seekable(self) -> bool:
        return False


class ByteRange(io.RawIOBase):
    """Part of a file, as a file: neither decoding library can be given a start and an end."""

    def __init__(self, descriptor: int, start: int, stop: int, name: str) -> None:
        self.descriptor, self.start, self.size, self.name = descriptor, start, stop - start, name
        self._at = 0

    def peek(self, at: int, count: int) -> bytes:
        return os.pread(self.descriptor, max(0, min(count, self.size - at)), self.start + at)

    def readinto(self, buffer: memoryview) -> int:  # type: ignore[override]
        content = self.peek(self._at, len(buffer))
        buffer[: len(content)] = content
        self._at += len(content)
        return len(content)

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._at = max(0, (0, self._at, self.size)[whence] + offset)
        return self._at

    def seekable(self) -> bool:
        return True

    def readable(self) -> bool:
        return True


def open_with_libsndfile(source: ByteRange, stack: ExitStack) -> Reader | None:
    """None for what PyAV must read."""
    if _is_uncounted_mp3(source) and find_spec("av"):
        return None
    try:
        return _SndfileReader(source, stack)
    except soundfile.LibsndfileError:
        return None


class _SndfileReader(Reader):
    def __init__(self, source: ByteRange, stack: ExitStack) -> None:
        self._source = source
        self._is_whole_file = source.size == os.fstat(source.descriptor).st_size
        # Given a descriptor, the library reads without calling back into Python for the GIL.
        opened = os.dup(source.descriptor) if self._is_whole_file else source
        is_vox = source.name.lower().endswith(".vox")  # which has no header
        layout = ("r", 8000, 1, "VOX_ADPCM", None, "RAW") if is_vox else ()
        file = stack.enter_context(_ForwardFile(opened, *layout))
        self._overstated_share = _overstated_share(file, source)
        if file.format in _BYTE_ORDER and file.subtype in _SAMPLE_BYTES:
            start = self._byte_position()
            end = start + file.frames * file.channels * _SAMPLE_BYTES[file.subtype]
            if source.size - end > _PADDING_BYTES:
                self._overstated_share = 0  # all samples are there; a tag after them is not
            if _holds_more(source, end):
                if file.frames:
                    self.doubt = "holds more than its header says, and all of it was read"
                file = stack.enter_context(_as_bare_samples(file, source, start))
        self._file, self.sample_rate, self.channels = file, file.samplerate, file.channels
        if file.frames < _UNKNOWN_FRAMES:
            self.seconds = file.frames / file.samplerate

    def read(self, frames: int) -> np.ndarray:
        block = self._file.read(min(frames, self._file.frames - self.position), "float32", True)
        self.position += len(block)
        is_compressed = self._file.subtype not in _SAMPLE_BYTES or self._file.format == "FLAC"
        if not len(block) and is_compressed and _holds_more(self._source, self._byte_position()):
            self.doubt = "holds more than its header says, which was not read; convert it to WAV"
        return block

    def seek_towards(self, frame: int) -> None:
        lossy = self._file.format in ("MP3", "OGG")
        landing = min(frame - lossy * RUN_UP_SECONDS * self.sample_rate, self._file.frames - 1)
        can_seek = self.seconds is not None and soundfile.SoundFile.seekable(self._file)
        if can_seek and landing > self.position:
            self.position = self._file.seek(landing)

    def missing_seconds(self) -> float:
        seconds = self.position / self.sample_rate
        if self._overstated_share:
            return self._overstated_share * seconds or math.inf
        return max(0, (self.seconds or 0) - seconds)

    def _byte_position(self) -> int:
        source = self._source
        return os.lseek(source.descriptor, 0, os.SEEK_CUR) if self._is_whole_file else source.tell()


def _overstated_share(file: soundfile.SoundFile, source: ByteRange) -> float:
    """The bytes that are missing, over those that are there."""
    if file.format == "NIST":
        stated = re.search(rb"sample_count -i (\d{1,18})", source.peek(0, 1024))
        return max(0, int(stated[1]) / max(file.frames, 1) - 1) if stated else 0
    if sizes := _WRONG_SIZE.findall(file.extra_info):
        declared, present = map(int, sizes[-1])
        is_placeholder = declared >= _PLACEHOLDER_BYTES and file.format != "RF64"
        return 0 if is_placeholder else max(0, declared / max(present, 1) - 1)
    if file.format == "OGG":  # live recorders omit the end-of-stream flag, but not half a page
        tail = source.peek(max(0, source.size - _LARGEST_OGG_PAGE), _LARGEST_OGG_PAGE)
        page = tail[max(0, tail.rfind(b"OggS\0")) :]
        segments = page[26] if len(page) > 26 else 0
        return math.inf if len(page) < 27 + segments + sum(page[27 : 27 + segments]) else 0
    return math.inf if "truncated file" in file.extra_info else 0


def _holds_more(source: ByteRange, at: int) -> bool:
    """Whether more than padding follows, and it is neither a chunk of metadata nor a tag."""
    left = source.size - at
    tail = source.peek(at, 24)
    chunk = re.match(rb"(?s)\0?[A-Za-z_][\w (]{3}(....)", tail)
    sizes = [int.from_bytes(chunk[1], order) for order in ("little", "big")] if chunk else [left]
    is_tag = tail.lstrip(b"\0").startswith((b"ID3", b"APETAGEX", b"LYRICS", b"LIST"))
    return left > _PADDING_BYTES and min(sizes) >= left and not is_tag


def _as_bare_samples(file: soundfile.SoundFile, source: ByteRange, start: int) -> _ForwardFile:
    samples = ByteRange(source.descriptor, source.start + start, source.start + source.size, "")
    order = _BYTE_ORDER[file.format] if file.endian == "FILE" else file.endian
    return _ForwardFile(samples, "r", file.samplerate, file.channels, file.subtype, order, "RAW")


def _is_uncounted_mp3(source: ByteRange) -> bool:
    """libsndfile stops at the length that it guesses, or at the end of the first joined file."""
    tag = source.peek(0, 10)
    tag_size = sum(byte << 7 * place for place, byte in enumerate(reversed(tag[6:])))
    start = 10 + tag_size if tag.startswith(b"ID3") else 0
    frame = source.peek(start, 64)
    if not tag.startswith((b"ID3", b"\xff")):
        return False
    counted = re.search(rb"(?s)(?:Xing|Info).{8}(....)", frame)
    return not counted or source.size - start - int.from_bytes(counted[1]) > _PADDING_BYTES
