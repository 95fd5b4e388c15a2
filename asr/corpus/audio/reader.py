"""The interface of audio readers, and libsndfile's reader: WAV, FLAC, MP3, Ogg, AIFF, SPHERE."""

import io
import math
import os
import re
from abc import ABC, abstractmethod
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import soundfile

from asr.base.errors import AsrError
from asr.corpus.audio.recording import TELEPHONE_CODINGS, Recording

# Lossy decoders need earlier frames to get a frame right, so a seek lands this much before it.
RUN_UP_SECONDS = 1
_SKIP_BLOCK = 1 << 16
_LONGEST_METADATA = 1 << 22  # bytes
_HEADERS = (b"RIFF", b"RF64", b"FORM", b".snd", b"NIST", b"caff", b"fLaC", b"OggS")

_UNKNOWN_FRAMES = 2**62
# A program that writes to a pipe cannot know the length, and puts 0 or about 2**31 or 2**32.
_PLACEHOLDER_BYTES = 0x7F000000
_PADDING_BYTES = 1024
_BYTES = {"PCM_U8": 1, "ULAW": 1, "ALAW": 1, "PCM_16": 2, "PCM_24": 3, "PCM_32": 4, "FLOAT": 4}
_LARGEST_OGG_PAGE = 65307
_SAMPLE_COUNT = re.compile(rb"sample_count -i (\d{1,18})")
# Only its log tells that the library shortened a file: `data : 320000 (should be 239990)`.
_WRONG_SIZE = re.compile(
    r"(?m)^ *(?:data|riff|Riff size|SSND|BODY|Data Size) *: (\d+) \(should be (\d+)"
)


class Reader(ABC):
    """An open file, as a stream of frames. Its faults are known only after the last read."""

    sample_rate: int
    channels: int
    seconds: float | None = None  # as the header states or suggests it
    tracks = track = 1  # how many audio tracks the file has, and which is read
    position = 0  # in frames
    doubt: str | None = None  # a fault to warn of, to follow "the file"
    is_incomplete = False  # whether that fault lost audio

    @abstractmethod
    def read(self, frames: int) -> np.ndarray:
        """Read up to `frames` more frames, as float32 `[frames, channels]`; none at the end."""

    @abstractmethod
    def seek_towards(self, frame: int) -> None:
        """Move on to `frame` or somewhere before it, if that is quicker than reading."""

    @abstractmethod
    def missing_seconds(self) -> float:
        """Return the stated length less what was read; infinite for a cut of unknown length."""

    def advance_to(self, frame: int) -> None:
        """Move on to `frame`, or to the end of the file if that comes first."""
        self.seek_towards(frame)
        while self.position < frame and len(self.read(min(_SKIP_BLOCK, frame - self.position))):
            pass


def check_track(recording: Recording, count: int) -> None:
    if recording.track is not None and not 1 <= recording.track <= count:
        raise AsrError(
            f"{recording.source}: there is no audio track {recording.track} among its {count}; "
            "choose another, counting from 1"
        )


def refuse_joined(file: io.FileIO, name: str, end: int) -> None:
    """Refuse a file in which another begins after byte `end`, where both libraries stop."""
    head, rest = _peek(file, 0, 12), _peek(file, end, _LONGEST_METADATA)
    is_mp3 = head.startswith((b"ID3", b"\xff"))  # whose every frame begins alike
    opening = re.escape(head[:4]) + b"...." + re.escape(head[8:])
    if not is_mp3 and re.search(opening, rest, re.DOTALL):
        raise AsrError(
            f"{name}: several files joined with `cat`, of which players read only the first; "
            "give them separately, or join them with sox or ffmpeg"
        )


def has_header(file: io.FileIO) -> bool:
    """Look for a known header. Libraries would take mu-law silence for the start of an MP3."""
    return _peek(file, 0, 4) in _HEADERS


class _ForwardFile(soundfile.SoundFile):
    """`SoundFile` seeks after each read, which garbles MP3 and fails on FLAC with no length."""

    def seekable(self) -> bool:
        return False


class SndfileReader(Reader):
    def __init__(self, file: io.FileIO, name: str, stack: ExitStack) -> None:
        layout: tuple[object, ...] = ()
        suffix = Path(file.name).suffix
        if suffix in TELEPHONE_CODINGS and not has_header(file):
            subtype, sample_rate = TELEPHONE_CODINGS[suffix]
            layout = ("r", sample_rate, 1, subtype, None, "RAW")
        sound = stack.enter_context(_ForwardFile(os.dup(file.fileno()), *layout))
        self._sound, self._file, self._name = sound, file, name
        self.sample_rate, self.channels = sound.samplerate, sound.channels
        self.is_wav = sound.format in ("WAV", "WAVEX", "RF64")
        self._is_broken = False
        if sound.frames < _UNKNOWN_FRAMES:
            self.seconds = sound.frames / sound.samplerate

    def stops_early(self) -> bool:
        """Tell whether PyAV reads more: of MP3 with no length, chained Ogg, or unclosed WAV."""
        sound, file, name = self._sound, self._file, self._name
        if sound.format == "MP3":
            tag = _peek(file, 0, 10)
            tag_size = sum(byte << 7 * place for place, byte in enumerate(reversed(tag[6:])))
            start = 10 + tag_size if tag.startswith(b"ID3") else 0
            counted = re.search(rb"(?s)(?:Xing|Info).{8}(....)", _peek(file, start, 64))
            return not counted or _size(file) - start - int.from_bytes(counted[1]) > _PADDING_BYTES
        if sound.format == "OGG":  # a page has its stream's serial number there
            return _last_ogg_page(file)[14:18] != _peek(file, 14, 4)
        if not self.is_wav or sound.subtype not in _BYTES:
            return False
        stated = sound.frames * sound.channels * _BYTES[sound.subtype]
        return _holds_more(file, name, file.tell() + stated)

    def read(self, frames: int) -> np.ndarray:
        wanted = 0 if self._is_broken else min(frames, self._sound.frames - self.position)
        block = np.empty((wanted, self.channels), np.float32)
        try:
            block = self._sound.read(out=block)
        except soundfile.LibsndfileError:  # FLAC that is cut short: what came before is decoded
            block, self._is_broken = block[: self._sound.tell() - self.position], True
        self.position += len(block)
        has_ended = not (len(block) or self._is_broken)
        if has_ended and _holds_more(self._file, self._name, self._file.tell()):
            self.doubt = "holds more than its header says, which was not read; convert it to WAV"
            self.is_incomplete = True
        return block

    def seek_towards(self, frame: int) -> None:
        lossy = self._sound.format in ("MP3", "OGG")
        landing = min(frame - lossy * RUN_UP_SECONDS * self.sample_rate, self._sound.frames - 1)
        can_seek = self.seconds is not None and soundfile.SoundFile.seekable(self._sound)
        if can_seek and landing > self.position:
            self.position = self._sound.seek(landing)

    def missing_seconds(self) -> float:
        kind, log = self._sound.format, self._sound.extra_info
        seconds = self.position / self.sample_rate
        if kind == "NIST" and (count := _SAMPLE_COUNT.search(_peek(self._file, 0, 1024))):
            return int(count[1]) / self.sample_rate - seconds
        if sizes := _WRONG_SIZE.findall(log):
            stated, present = map(int, sizes[-1])
            if present < stated and (stated < _PLACEHOLDER_BYTES or kind == "RF64"):
                return (stated / max(present, 1) - 1) * seconds or math.inf
        if kind == "OGG":  # live recorders omit the end-of-stream flag, but not half a page
            page = _last_ogg_page(self._file)
            segments = page[26] if len(page) > 26 else 0
            return math.inf if len(page) < 27 + segments + sum(page[27 : 27 + segments]) else 0
        is_unknown = "truncated file" in log or (self._is_broken and self.seconds is None)
        return math.inf if is_unknown else (self.seconds or 0) - seconds


def _holds_more(file: io.FileIO, name: str, at: int) -> bool:
    """Tell whether more follows byte `at` than padding, a chunk of metadata or a tag."""
    if (left := _size(file) - at) <= _PADDING_BYTES:
        return False
    refuse_joined(file, name, at)
    tail = _peek(file, at, 24)
    chunk = re.match(rb"(?s)\0?[A-Za-z_][\w (]{3}(....)", tail)
    sizes = [int.from_bytes(chunk[1], order) for order in ("little", "big")] if chunk else [left]
    is_tag = tail.lstrip(b"\0").startswith((b"ID3", b"APETAGEX", b"LYRICS", b"LIST"))
    return min(sizes) >= left and not is_tag


def _last_ogg_page(file: io.FileIO) -> bytes:
    tail = _peek(file, max(0, _size(file) - _LARGEST_OGG_PAGE), _LARGEST_OGG_PAGE)
    return tail[max(0, tail.rfind(b"OggS\0")) :]


def _peek(file: io.FileIO, at: int, count: int) -> bytes:
    return os.pread(file.fileno(), count, at)


def _size(file: io.FileIO) -> int:
    return os.fstat(file.fileno()).st_size
