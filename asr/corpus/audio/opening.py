"""Open a `Recording` with libsndfile where that can read all of it, or else with PyAV."""

import atexit
import io
import os
import re
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import lru_cache
from importlib.util import find_spec
from pathlib import Path
from typing import IO

import soundfile

from asr.base.errors import AsrError
from asr.corpus.audio.embedded import clip_in, read_clip
from asr.corpus.audio.reader import Reader, SndfileReader, check_track, has_header
from asr.corpus.audio.recording import UNKNOWN_RAW_SUFFIXES, Recording


@contextmanager
def open_recording(recording: Recording) -> Iterator[Reader]:
    """Open a recording. Every fault, also in reading it, becomes an `AsrError`."""
    name = recording.source
    if not name:
        raise AsrError("no audio is listed for this utterance; add it, or remove its transcript")
    try:
        with _open_file(recording) as file, ExitStack() as stack:
            yield _open_reader(file, recording, stack)
    except soundfile.LibsndfileError as error:
        raise AsrError(
            f"{name}: the audio is damaged or truncated ({error.error_string}); copy it again"
        ) from None
    except OSError as error:
        raise AsrError(f"{name}: {error.strerror}; check the path and its permissions") from None


def is_missing(recording: Recording) -> bool:
    """Tell whether the file that should give the audio is not there."""
    clip = clip_in(recording.source)
    return not (recording.is_command or os.path.exists(clip[0] if clip else recording.source))  # noqa: PTH110


def _open_file(recording: Recording) -> io.FileIO:
    name = recording.source
    if clip := not recording.is_command and clip_in(name):
        file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        file.write(read_clip(*clip))
        file.seek(0)
    else:
        output = _run_command(name) if recording.is_command else None  # its file lives with it
        path = output.name if output else name
        if not os.path.isfile(path):  # noqa: PTH113 (this runs for every utterance)
            if is_missing(recording):
                raise AsrError(f"{name}: the audio file is missing; check the path")
            raise AsrError(f"{name}: a folder or a pipe, not an audio file; name a file")
        file = io.FileIO(path)
    if not os.fstat(file.fileno()).st_size:
        file.close()
        raise AsrError(f"{name}: the audio is empty (0 bytes); copy or record it again")
    # FFmpeg takes a hint from the suffix, and would take `%d` for a series of pictures.
    suffix = "" if recording.is_command else Path(name).suffix.lower()
    file.name = "audio" + re.sub(r"[^.\w]", "", suffix)
    return file


def _open_reader(file: io.FileIO, recording: Recording, stack: ExitStack) -> Reader:
    name = recording.source
    if Path(file.name).suffix in UNKNOWN_RAW_SUFFIXES and not has_header(file):
        raise AsrError(
            f"{name}: has no header to give its sample rate and coding; add one, as in "
            "`sox -t raw -r 16000 -e signed -b 16 -c 1 IN OUT.wav`"
        )
    try:
        reader = SndfileReader(file, name, stack)
    except soundfile.LibsndfileError:  # a format that it cannot read
        reader = None
    if reader and not (reader.stops_early() and find_spec("av")):
        check_track(recording, 1)
        return reader
    try:
        from asr.corpus.audio.pyav import PyAvReader
    except ImportError:
        raise AsrError(
            f"{name}: not readable as WAV, FLAC, MP3, Ogg, AIFF or uncompressed SPHERE; if it is "
            "audio in another format, run `pip install av`"
        ) from None
    whole = PyAvReader(file, recording, stack, is_unclosed=bool(reader and reader.is_wav))
    if reader and reader.is_wav and reader.seconds:
        whole.doubt = "holds more than its header says, and all of it was read"
    return whole


@lru_cache(maxsize=8)  # the segments of one recording mostly come one after another
def _run_command(command: str) -> IO[bytes]:
    """Return a file of the command's output, which is deleted when nothing refers to it."""
    output = tempfile.NamedTemporaryFile(prefix="asr-audio-")  # noqa: SIM115
    with tempfile.TemporaryFile() as errors:
        shell = ["bash", "-o", "pipefail", "-c", command]
        if status := subprocess.call(shell, stdin=subprocess.DEVNULL, stdout=output, stderr=errors):
            errors.seek(0)
            last = errors.read().decode(errors="replace").strip().rpartition("\n")[2][:200]
            raise AsrError(f"{command}: exit status {status} ({last}); correct it in wav.scp")
    return output


atexit.register(_run_command.cache_clear)
