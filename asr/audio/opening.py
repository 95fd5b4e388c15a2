"""From a `Recording` to readers: one, or one for each of the files that were joined to make it."""

import os
import re
import subprocess
import tempfile
import weakref
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import lru_cache
from itertools import pairwise
from pathlib import Path
from typing import IO

import soundfile

from asr.audio.reader import Reader
from asr.audio.recording import Recording
from asr.audio.sndfile import ByteRange, open_with_libsndfile
from asr.errors import AsrError

# How a file of each container begins, in too many bytes to occur among samples by chance. Both
# libraries stop where a second file begins. MP3 and other bare streams can simply be read on.
_BEGINNINGS = [
    re.compile(pattern, re.DOTALL)
    for pattern in (
        *(rb"RIFF....WAVE", rb"RF64....WAVE", rb"riff\x2e\x91\xcf\x11", rb"RIFF....AVI "),
        *(rb"FORM....AIF[FC]", rb"caff\0\x01\0\0", rb"\.snd\0\0\0", rb"NIST_1A\n"),
        *(rb"fLaC[\0\x80]\0\0\x22", rb"OggS\0\x02\0{8}", rb"\0\0\0.ftyp"),
        *(rb"\x1a\x45\xdf\xa3.{1,40}(?:webm|matroska)", rb"\x30\x26\xb2\x75\x8e\x66\xcf\x11"),
    )
]
_LONGEST_BEGINNING = 64
_SMALLEST_PART = 256  # each stream of one Ogg file has a first page
_SCAN_BYTES = 1 << 18


@contextmanager
def open_recording(recording: Recording) -> Iterator[Iterator[Reader]]:
    """Yield the parts, each open until the next is taken. Every fault becomes an `AsrError`."""
    name = recording.source
    if not name:
        raise AsrError("no audio is listed for this utterance; add it, or remove its transcript")
    try:
        output = _run_command(name) if recording.is_command else None  # its file lives with it
        path = output.path if output else Path(name)
        _check_file(path, name)
        with path.open("rb", buffering=0) as stream, ExitStack() as stack:
            status = path.stat()
            bounds = _part_bounds(path, status.st_size, status.st_ctime_ns)
            kind = "audio" + re.sub(
                r"[^.\w]", "", path.suffix
            )  # all that a library sees of the name
            parts = (ByteRange(stream.fileno(), *pair, kind) for pair in bounds)
            yield (_open_part(part, name, stack) for part in parts)
    except soundfile.LibsndfileError as error:
        raise AsrError(
            f"{name}: the audio is damaged or truncated ({error.error_string}); copy it again"
        ) from None
    except OSError as error:
        raise AsrError(f"{name}: {error.strerror}; check the path and its permissions") from None


def _check_file(path: Path, name: str) -> None:
    if not path.exists():
        raise AsrError(f"{name}: the audio file is missing; check the path")
    if not path.is_file():
        raise AsrError(f"{name}: a folder or a pipe, not an audio file; name a file")
    if not path.stat().st_size:
        raise AsrError(f"{name}: the audio is empty (0 bytes); copy or record it again")


def _open_part(part: ByteRange, name: str, stack: ExitStack) -> Reader:
    stack.close()  # the part before
    if reader := open_with_libsndfile(part, stack):
        return reader
    try:
        from asr.audio.pyav import PyAvReader
    except ImportError:
        raise AsrError(
            f"{name}: not readable as WAV, FLAC, MP3, Ogg, AIFF or uncompressed SPHERE; if it is "
            "audio in another format, run `pip install av`"
        ) from None
    return PyAvReader(part, name, stack)


@lru_cache(maxsize=1024)
def _part_bounds(path: Path, size: int, changed: int) -> list[tuple[int, int]]:
    """The first and last byte of each file that `cat` joined. `changed` is for the cache."""
    starts = [0]
    with path.open("rb") as stream:
        head = stream.read(_LONGEST_BEGINNING)
        if beginning := next((kind for kind in _BEGINNINGS if kind.match(head)), None):
            for offset in range(0, size, _SCAN_BYTES):
                stream.seek(offset)
                for match in beginning.finditer(stream.read(_SCAN_BYTES + _LONGEST_BEGINNING)):
                    if (
                        starts[-1] + _SMALLEST_PART
                        <= offset + match.start()
                        <= size - _SMALLEST_PART
                    ):
                        starts.append(offset + match.start())
    return list(pairwise([*starts, size]))


class _CommandOutput:
    """A temporary file that is deleted with this object."""

    def __init__(self) -> None:
        descriptor, name = tempfile.mkstemp(prefix="asr-audio-")
        os.close(descriptor)
        self.path = Path(name)
        weakref.finalize(self, self.path.unlink, missing_ok=True)


@lru_cache(maxsize=8)  # the segments of one recording mostly come one after another
def _run_command(command: str) -> _CommandOutput:
    output = _CommandOutput()
    with output.path.open("wb") as stream, tempfile.TemporaryFile() as errors:
        shell = ["bash", "-o", "pipefail", "-c", command]
        status = subprocess.call(shell, stdin=subprocess.DEVNULL, stdout=stream, stderr=errors)
        if status:
            raise AsrError(
                f"{command}: exit status {status} ({_last_line(errors)}); correct it in wav.scp"
            )
    return output


def _last_line(stream: IO[bytes]) -> str:
    stream.seek(0)
    return stream.read().decode(errors="replace").strip().rpartition("\n")[2][:200]
