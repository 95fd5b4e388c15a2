"""Open any recording as a stream of frames: through libsndfile, or else through ffmpeg."""

import io
import os
import shutil
import subprocess
import tempfile
import weakref
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import IO, Any

import numpy as np
import soundfile

from asr.audio.headers import inspect_header
from asr.audio.recording import Recording
from asr.errors import AsrError

_UNKNOWN_FRAMES = 2**62
_SKIP_BLOCK = 1 << 16
# Lossy decoders need earlier frames to get a frame right, so a seek lands this much before it.
_RUN_UP_SECONDS = 1
# MP3's highest bit rate over its lowest: how far a length guessed from one frame can fall short.
_MP3_RATE_RATIO = 40
# Keeps a playlist that is named like audio from making ffmpeg open a URL.
_FFMPEG_OPTIONS = ("-v", "error", "-protocol_whitelist", "file")


class _ForwardFile(soundfile.SoundFile):
    """`SoundFile` seeks after each read, which garbles MP3 and fails on FLAC with no length."""

    def seekable(self) -> bool:
        return False


@dataclass
class Reader:
    """An open recording."""

    file: soundfile.SoundFile
    frames: int | None  # in the whole recording, where the header says so exactly
    is_truncated: Callable[[], bool] = lambda: False  # to be asked at the end of the audio
    position: int = 0
    seconds_estimate: float | None = None  # from a container that does not count frames

    def read(self, frames: int) -> np.ndarray:
        """Up to `frames` more frames, as float32 `[frames, channels]`."""
        block = self.file.read(frames, "float32", always_2d=True)
        self.position += len(block)
        return block

    def advance_to(self, frame: int) -> None:
        """Stops early at the end of the recording."""
        lossy = self.file.format in ("MP3", "OGG")
        landing = frame - lossy * _RUN_UP_SECONDS * self.file.samplerate
        if self.frames is not None and min(landing, self.frames) > self.position:
            self.position = self.file.seek(min(landing, self.frames))
        while self.position < frame and len(self.read(min(_SKIP_BLOCK, frame - self.position))):
            pass

    def count_frames(self) -> int:
        """The length of the recording, by reading to its end where the header has none."""
        if self.frames is not None:
            return self.frames
        self.advance_to(_UNKNOWN_FRAMES)
        return self.position


@contextmanager
def open_recording(
    recording: Recording, start: float = 0.0, *, estimate_length: bool = False
) -> Iterator[Reader]:
    """Yield a reader that stands `start` seconds in. Every fault becomes an `AsrError`."""
    name = recording.source
    if not name:
        raise AsrError("no audio is listed for this utterance; add it, or remove its transcript")
    try:
        output = _run_command(name) if recording.is_command else None  # its file lives with it
        path = output.path if output else Path(name)
        _check_file(path, name)
        with ExitStack() as stack:
            reader = _open_with_libsndfile(path, stack)
            if reader is None:
                reader = stack.enter_context(_open_with_ffmpeg(path, name, start))
                reader.seconds_estimate = _probe_seconds(path) if estimate_length else None
            reader.advance_to(round(start * reader.file.samplerate))
            yield reader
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
    with path.open("rb") as stream:
        if not stream.read(1):
            raise AsrError(f"{name}: the audio is empty (0 bytes); copy or record it again")


def _open_with_libsndfile(path: Path, stack: ExitStack) -> Reader | None:
    try:
        file = stack.enter_context(_ForwardFile(os.fsencode(path)))
    except (soundfile.LibsndfileError, TypeError):  # TypeError: named `.raw`, so it wants a rate
        return None
    header = inspect_header(path, file.format)
    if header.streamed_from is not None and "ADPCM" not in file.subtype:
        samples = stack.enter_context(_FileView(path, start=header.streamed_from))
        layout = (file.samplerate, file.channels, file.subtype, "LITTLE", "RAW")
        file = stack.enter_context(_ForwardFile(samples, "r", *layout))
    elif header.length_is_guess:  # libsndfile would stop at its guess, and lose the rest
        view = stack.enter_context(_FileView(path, stretch=_MP3_RATE_RATIO))
        return Reader(stack.enter_context(_ForwardFile(view)), None)
    frames = file.frames if file.frames < _UNKNOWN_FRAMES else None
    return Reader(file, frames, lambda: header.truncated)


class _FileView(io.FileIO):
    """A file from byte `start` on, which claims to be `stretch` times as long as it is."""

    def __init__(self, path: Path, start: int = 0, stretch: int = 1) -> None:
        super().__init__(path)
        self._start = start
        self._real_length = path.stat().st_size - start
        self._length = self._real_length * stretch
        self.seek(0)

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        origin = (0, self.tell(), self._length)[whence]
        return super().seek(self._start + max(0, origin + offset)) - self._start

    def readinto(self, buffer: Any) -> int | None:
        if self.tell() <= self._real_length:
            return super().readinto(buffer)
        buffer[:] = bytes(len(buffer))  # an MP3 decoder looks for a tag at the claimed end
        return len(buffer)

    def tell(self) -> int:
        return super().tell() - self._start


@contextmanager
def _open_with_ffmpeg(path: Path, name: str, start: float) -> Iterator[Reader]:
    if shutil.which("ffmpeg") is None:
        raise AsrError(
            f"{name}: not readable as WAV, FLAC, MP3, Ogg or uncompressed SPHERE; if it is audio "
            "in another format, install ffmpeg, which is then used to read it"
        )
    landing = max(0, int(start) - _RUN_UP_SECONDS)
    command = ["ffmpeg", "-nostdin", *_FFMPEG_OPTIONS, *(["-ss", str(landing)] if landing else [])]
    command += ["-i", f"file:{path}", "-map", "0:a:0", "-c:a", "pcm_f32be", "-f", "au", "-"]
    with (
        tempfile.TemporaryFile() as errors,
        subprocess.Popen(command, stdout=subprocess.PIPE, stderr=errors) as process,
    ):
        assert process.stdout is not None

        def complained() -> bool:
            return bool(process.wait() or _last_line(errors))

        try:
            file = _ForwardFile(os.dup(process.stdout.fileno()))
        except soundfile.LibsndfileError:
            raise AsrError(
                f"{name}: not audio, or damaged (ffmpeg: {_last_line(errors)}); check the file"
            ) from None
        try:
            yield Reader(file, None, complained, position=landing * file.samplerate)
        finally:
            process.kill()
            file.close()


def _probe_seconds(path: Path) -> float | None:
    command = ["ffprobe", *_FFMPEG_OPTIONS, "-select_streams", "a:0", "-of", "csv=p=0"]
    command += ["-show_entries", "stream=duration", f"file:{path}"]
    try:
        return float(subprocess.run(command, capture_output=True, check=False).stdout)
    except (FileNotFoundError, ValueError):
        return None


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
