"""Audio to decode: a recording, a stretch of one, or samples from a program."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import zip_longest
from pathlib import Path

import numpy as np

from asr.base.console import log
from asr.base.errors import AsrError
from asr.base.parallel import thread_map
from asr.corpus.audio.opening import open_recording
from asr.corpus.audio.recording import WHOLE, Recording, Span
from asr.corpus.audio.samples import bandwidth, count_channels, stream_audio
from asr.corpus.paths import is_video
from asr.corpus.utterance import Utterance
from asr.features.fbank import FRAME_LENGTH_MS, FRAMES_PER_SECOND, FeatureSettings, fbank
from asr.features.segmentation import IN_VIEW, Segment, segment
from asr.recognition.decoding.vad import speech_pieces
from asr.recognition.diarization import frame_powers
from asr.recognition.model.front_end import FrontEnd

_SHORT_FRAMES = 15 * FRAMES_PER_SECOND  # a file of up to this length is a word or a sentence
_WORD_FRAMES = range(8, 60)  # sound of this length is too brief for either test of speech
_RATE = 8000
_STEP = 50  # frames
_SOUNDING = 10 ** (-25 / 10)  # of the loudest track's usual power
_MOST_OVERLAP = 1 / 3

_NARROW = 0.6  # audio with less than this share of the training bandwidth gets a warning


@dataclass(eq=False, slots=True)
class Source:
    """Audio that is opened only when it is read. Reading sets the last four fields."""

    id: str
    speaker: str | None  # None adapts to each piece of the audio on its own
    audio: Recording | Iterable[np.ndarray] = ()  # a file, or blocks at the model's rate
    span: Span = WHOLE
    unmixed: Callable[[], list[Iterable[np.ndarray]]] = list  # the channels that the blocks mix
    pieces: Iterable[Segment] | None = None  # in place of audio, filterbanks that are cut already
    is_marked: bool = False  # somebody marked `span` as speech
    seconds: float = 0.0
    left_out: float = 0.0  # seconds of sound in which no speech was detected
    truncated: bool = False  # some of the audio is lost
    error: AsrError | None = None  # why `read_pieces` could not read it to its end

    @classmethod
    def of(cls, utterance: Utterance) -> "Source":
        speaker = None if utterance.speaker == utterance.id else utterance.speaker
        span = utterance.span
        return cls(utterance.id, speaker, utterance.recording, span, is_marked=span != WHOLE)

    def speech(self, front_end: FrontEnd, vad: bool, jobs: int = 1) -> Iterator[Segment]:
        """Yield the pieces between silences, and with `vad` leave out their music and noise.

        The detector can be wrong, so it may not empty a short file or a marked stretch.
        """
        if self.pieces is not None:
            yield from self.pieces
            return
        rate, audio = front_end.features.sample_rate, AudioBuffer(front_end.features)

        def detect(piece: Segment) -> tuple[Segment, list[Segment]]:
            return piece, list(speech_pieces(piece, rate, front_end.detector)) if vad else [piece]

        pieces = audio.segments(self.checked_samples(front_end))
        rejected, has_speech, cut = [], False, 0
        for piece, parts in thread_map(detect, pieces, jobs) if jobs > 1 else map(detect, pieces):
            cut += len(piece.frames) - sum(len(part.frames) for part in parts)
            has_speech = has_speech or bool(parts)
            if not has_speech and (self.is_marked or piece.start < _SHORT_FRAMES):
                rejected.append(piece)
            yield from parts
        is_short = self.seconds * FRAMES_PER_SECOND <= _SHORT_FRAMES
        if has_speech or not (self.is_marked or is_short):
            self.left_out = cut / FRAMES_PER_SECOND
        elif rejected:
            yield from rejected
        elif is_short and _is_steady_speech(whole := audio.piece(0, IN_VIEW), front_end):
            yield whole

    def samples(self, rate: int) -> Iterable[np.ndarray]:
        return self._read(self.audio, rate) if isinstance(self.audio, Recording) else self.audio

    def checked_samples(self, front_end: FrontEnd) -> Iterator[np.ndarray]:
        """Yield the model's samples. At their end, set `seconds` and warn of a narrow band."""
        rate, expected = front_end.features.sample_rate, front_end.bandwidth
        count, widest = 0, 0.0
        for block in self.samples(rate):
            if widest < _NARROW * expected and (not count or len(block) > rate):
                widest = max(widest, bandwidth(block, rate))
            count += len(block)
            yield block
        self.seconds = count / rate
        if count and widest < _NARROW * expected:
            log.warning(
                "%s: the audio reaches %.1f kHz and the model was trained on %.1f kHz, so expect "
                "more errors; use a wider-band recording, or train a model on audio like this",
                self.id,
                widest / 1000,
                expected / 1000,
            )

    def channels(self, rate: int) -> list[Iterable[np.ndarray]]:
        """Open each of the channels that `samples` mixes."""
        if not isinstance(self.audio, Recording):
            return self.unmixed()
        count = count_channels(self.audio) if self.audio.channel is None else 0
        return [self._read(replace(self.audio, channel=n), rate) for n in range(count)]

    def _read(self, recording: Recording, rate: int) -> Iterator[np.ndarray]:
        mark = partial(setattr, self, "truncated", True)
        tracks = _personal_tracks(recording) if self.span == WHOLE else [recording]
        streams = [stream_audio(track, rate, self.span, on_truncated=mark) for track in tracks]
        yield from _summed(streams) if len(streams) > 1 else streams[0]


def _is_steady_speech(piece: Segment, front_end: FrontEnd) -> bool:
    """Tell a word that is all vowel from the silence and hiss for which `segment` takes it."""
    if len(piece.frames) < _WORD_FRAMES.start or not np.ptp(piece.frames):
        return False
    parts = speech_pieces(piece, front_end.features.sample_rate, front_end.detector)
    return len(piece.frames) in _WORD_FRAMES or any(parts)


def _personal_tracks(recording: Recording) -> list[Recording]:
    """Find a video's default track, and those that sound mostly while it is silent.

    Screen and call recorders give each person a track.
    A dub, a commentary or another mix sounds together with the default track, and is left out.
    """
    if recording.track or recording.is_command or not is_video(Path(recording.source)):
        return [recording]
    with suppress(AsrError):  # which is raised again when it is read
        with open_recording(recording) as reader:
            numbers = sorted(range(1, reader.tracks + 1), key=lambda n: n != reader.track)
        tracks = [replace(recording, track=number) for number in numbers]
        if len(tracks) > 1 and len(chosen := _taking_turns(tracks)) > 1:
            return chosen
    return [recording]


def _taking_turns(tracks: list[Recording]) -> list[Recording]:
    frames = [frame_powers(stream_audio(track, _RATE), _RATE) for track in tracks]
    length = (max(map(len, frames)) // _STEP + 1) * _STEP
    padded = np.array([np.pad(own, (0, length - len(own))) for own in frames])
    powers = padded.reshape(len(tracks), -1, _STEP).mean(2)
    taken, *others = powers > _SOUNDING * np.percentile(powers.max(0), 95)
    chosen = tracks[:1]
    for track, sounds in zip(tracks[1:], others, strict=True):
        if (sounds & taken).sum() < _MOST_OVERLAP * min(sounds.sum(), taken.sum()):
            chosen.append(track)
            taken = taken | sounds
    return chosen


def _summed(streams: Iterable[Iterable[np.ndarray]]) -> Iterator[np.ndarray]:
    """Add streams whose blocks have any sizes. A stream that has ended is silent."""
    for blocks in zip_longest(*map(_even_blocks, streams), fillvalue=np.empty(0, np.float32)):
        length = max(map(len, blocks))
        yield np.sum([np.pad(block, (0, length - len(block))) for block in blocks], axis=0)


def _even_blocks(blocks: Iterable[np.ndarray], size: int = 1 << 18) -> Iterator[np.ndarray]:
    pending = np.empty(0, np.float32)
    for block in blocks:
        pending = np.concatenate([pending, block])
        while len(pending) >= size:
            yield pending[:size]
            pending = pending[size:]
    if len(pending):
        yield pending


class AudioBuffer:
    """The latest samples of a recording, and their filterbanks, from its frame `start` on."""

    def __init__(self, features: FeatureSettings) -> None:
        self.start, self.frames = 0, np.empty((0, features.num_bins), np.float32)
        self._features, self._samples = features, np.empty(0, np.float32)
        self._shift = features.sample_rate // FRAMES_PER_SECOND
        self._overlap = features.sample_rate * FRAME_LENGTH_MS // 1000 - self._shift

    def extend(self, samples: np.ndarray) -> np.ndarray:
        """Add samples, and return the frames that they complete."""
        self._samples = np.concatenate([self._samples, samples])
        new = fbank(self._samples[len(self.frames) * self._shift :], self._features)
        self.frames = np.concatenate([self.frames, new])
        return new

    def samples_needed(self, num_frames: int) -> int:
        """Count the samples that would complete that many more frames."""
        return (len(self.frames) + num_frames) * self._shift + self._overlap - len(self._samples)

    def drop(self, num_frames: int) -> None:
        self.start += num_frames
        self.frames = self.frames[num_frames:]
        self._samples = self._samples[num_frames * self._shift :]

    def piece(self, first: int, stop: int) -> Segment:
        """Make a piece of `frames[first:stop]`, with a copy of its samples."""
        frames = self.frames[first:stop]
        samples = self._samples[first * self._shift :][: len(frames) * self._shift + self._overlap]
        return Segment(self.start + first, frames, samples.copy())

    def segments(self, blocks: Iterable[np.ndarray]) -> Iterator[Segment]:
        """Take all of a recording's samples, and yield the pieces between its silences."""
        for start, frames, _ in segment(map(self._advance, blocks)):
            first = start - self.start
            yield self.piece(first, first + len(frames))

    def _advance(self, samples: np.ndarray) -> np.ndarray:
        self.drop(max(0, len(self.frames) - IN_VIEW))  # `segment` looks no further back
        return self.extend(samples)
