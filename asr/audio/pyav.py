"""M4A, WebM, video and all else that libsndfile cannot read, through PyAV."""

import io
import math
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from fractions import Fraction

import av
import numpy as np

from asr.audio.reader import RUN_UP_SECONDS, Reader, refuse_joined
from asr.audio.recording import Recording
from asr.errors import AsrError

# With no protocol allowed, a playlist or a concat list can open neither a file nor a URL.
_OPTIONS = {"protocol_whitelist": "none"}
# These state their length. For others, such as bare AAC, it is estimated from the bit rate.
_STATE_LENGTH = {"mov", "matroska", "asf", "avi", "caf", "flv", "wv", "ape", "tta", "flac"}
_END_WITH_FIRST_FILE = {"mov", "matroska", "asf", "avi", "wav", "w64", "aiff", "caf"}
_LENGTH_ROUNDING_SECONDS = 0.25  # encoders' padding, and the last frame of a video


class PyAvReader(Reader):
    def __init__(
        self, file: io.FileIO, recording: Recording, stack: ExitStack, is_unclosed: bool
    ) -> None:
        """`is_unclosed` is for a WAV file whose recorder never wrote its length."""
        self._file, name = file, recording.source
        self._name = name
        file.seek(0)
        options = _OPTIONS | ({"ignore_length": "1"} if is_unclosed else {})
        try:
            opened = av.open(file, "r", container_options=options, metadata_errors="ignore")
        except av.FFmpegError as error:
            raise AsrError(
                f"{name}: not audio, or damaged or truncated ({error.strerror}); check the file"
            ) from None
        self._container = stack.enter_context(opened)
        if not opened.streams.audio or opened.streams.audio[0].codec_context is None:
            raise AsrError(f"{name}: holds no audio that can be decoded; check the file")
        self._stream = opened.streams.audio[0]
        self._is_cut, self._latest = False, 0.0  # the end of any stream's packets, in seconds
        self._kind, self._last_byte = opened.format.name.partition(",")[0], 0
        self._frames = self._decode()
        first = next(self._frames, None)
        if first is None:
            raise AsrError(f"{name}: not audio, or damaged (nothing decodes); check the file")
        self.sample_rate, self.channels = first.sample_rate, first.layout.nb_channels
        self._layout, self._origin = first.layout, first.time or 0.0
        self._converters: dict[tuple[str, str, int], av.AudioResampler] = {}
        self._pending = self._convert(first)
        self._stated = 0.0
        if self._kind in _STATE_LENGTH:
            self._stated = (opened.duration or 0) / av.time_base
            if self._stream.duration and self._stream.time_base:
                self.seconds = float(self._stream.duration * self._stream.time_base)

    def read(self, frames: int) -> np.ndarray:
        pieces, count = [self._pending], len(self._pending)
        while count < frames and (frame := next(self._frames, None)) is not None:
            pieces.append(self._convert(frame))
            count += len(pieces[-1])
        block, self._pending = np.split(np.concatenate(pieces), [frames])
        self.position += len(block)
        return block

    def seek_towards(self, frame: int) -> None:
        landing = frame / self.sample_rate - RUN_UP_SECONDS
        times_may_jump = av.format.Flags.ts_discont in av.format.Flags(self._container.format.flags)
        if times_may_jump or not RUN_UP_SECONDS < landing < 2**31:
            return
        # A seek lands on a key frame, which in a few containers lies after the time asked for.
        for seconds in (landing, 0):
            with suppress(av.FFmpegError):  # a format that cannot seek stays where it is
                time = Fraction(self._origin + seconds) / (self._stream.time_base or 1)
                self._container.seek(int(time), stream=self._stream)
                self._frames = self._decode()
                first = next(self._frames, None)
                if first is not None and first.time is not None:
                    self.position = round((first.time - self._origin) * self.sample_rate)
                    self._pending = self._convert(first)
                    if self.position <= frame:
                        break
        # The packets just after a seek may lack those that they build on.
        self.doubt, self.is_incomplete = None, False

    def missing_seconds(self) -> float:
        missing = self._stated - self._latest
        if missing > _LENGTH_ROUNDING_SECONDS:
            return missing
        return math.inf if self._is_cut else 0

    def _decode(self) -> Iterator[av.AudioFrame]:
        """Past any packets that are damaged, to the end of the file."""
        try:
            for packet in self._container.demux():
                if packet.pts is not None and packet.time_base:
                    end = float((packet.pts + (packet.duration or 0)) * packet.time_base)
                    self._latest = max(self._latest, end)
                self._last_byte = max(self._last_byte, (packet.pos or 0) + packet.size)
                if packet.stream is self._stream:
                    yield from self._decode_packet(packet)
        except (av.FFmpegError, IndexError):  # IndexError: a stream that the header did not list
            self._is_cut = True
        if self._kind in _END_WITH_FIRST_FILE and self._last_byte:
            refuse_joined(self._file, self._name, self._last_byte)

    def _decode_packet(self, packet: av.Packet) -> list[av.AudioFrame]:
        try:
            frames = self._stream.decode(packet)
            damaged = packet.is_corrupt and self._kind != "wav"  # whose last packet is short
        except av.FFmpegError:
            is_tag = any(mark in bytes(packet) for mark in (b"ID3", b"TAG"))  # between joined MP3s
            frames, damaged = [], not is_tag
        if damaged and not self.doubt:
            self.doubt = f"is damaged or truncated near {self._latest:.1f} s; the rest was read"
            self.is_incomplete = self.position > 0  # a capture may begin inside a packet
        return frames

    def _convert(self, frame: av.AudioFrame) -> np.ndarray:
        """As the first frame's layout and rate, which a broadcast or a joined file may change."""
        kind = (frame.format.name, frame.layout.name, frame.sample_rate)
        if kind not in self._converters:
            self._converters[kind] = av.AudioResampler("flt", self._layout, self.sample_rate)
        frame.pts = None
        pieces = [piece.to_ndarray()[0] for piece in self._converters[kind].resample(frame)]
        return np.concatenate([np.empty(0, np.float32), *pieces]).reshape(-1, self.channels)
