"""Speech recognition from Python."""

import os
from collections.abc import Iterable
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from asr.base.errors import AsrError
from asr.corpus.audio.recording import Recording
from asr.corpus.audio.samples import from_array
from asr.experiment.location import refuse_stale_model
from asr.output.transcript import Transcript
from asr.recognition.alignment.aligner import align_audio
from asr.recognition.decoding.decoder import Decoder
from asr.recognition.decoding.loading import load_decoders
from asr.recognition.decoding.sources import Source
from asr.recognition.decoding.transcription import transcribe
from asr.recognition.live import Stream

PathLike = str | os.PathLike[str]
Audio = PathLike | ArrayLike


class Recognizer:
    """Transcribes or aligns audio with one model. Threads may share it.

    >>> recognizer = Recognizer.load("exp/an4/model")
    >>> recognizer.transcribe("yes.wav").text
    'YES'

    Audio is a file of any length, or an array of samples with its `sample_rate`, which must be
    given. Channels are mixed down unless `channel`, from 0, picks one. `track`, from 1,
    picks one of a file's audio tracks. Bad input raises `AsrError`.
    """

    def __init__(self, decoder: Decoder) -> None:
        """Wrap a decoder. This is not public: use `load`."""
        self._decoder = decoder

    @classmethod
    def load(
        cls,
        model: PathLike,
        *,
        gpu: int | None = None,
        rescore_lm: PathLike | None = None,
        neural_lm: PathLike | None = None,
        neural_lm_weight: float | None = None,
        beam: float | None = None,
        lm_weight: float | None = None,
        word_penalty: float | None = None,
        allow_code: bool = False,
        vad: bool = True,
        dereverb: bool = True,
    ) -> "Recognizer":
        """Open a model directory. The keywords are the flags of `asr decode`."""
        refuse_stale_model(Path(model))
        decoder, *_ = load_decoders(
            Path(model),
            None if gpu is None else str(gpu),
            rescore_lm=Path(rescore_lm) if rescore_lm else None,
            neural_lm=None if neural_lm is None else os.fspath(neural_lm),
            neural_lm_weight=neural_lm_weight,
            beam=beam,
            lm_weight=lm_weight,
            word_penalty=word_penalty,
            allow_code=allow_code,
            vad=vad,
            dereverb=dereverb,
        )
        return cls(decoder)

    @property
    def sample_rate(self) -> int:
        return self._decoder.model.sample_rate

    def transcribe(
        self,
        audio: Audio,
        sample_rate: int | None = None,
        *,
        channel: int | None = None,
        track: int | None = None,
        nbest: int = 0,
        diarize: bool | int = False,
    ) -> Transcript:
        """Find the words, with times and confidences, and up to `nbest` distinct alternatives.

        With `diarize`, each word has a `speaker`. Give the number of speakers, or True to find it.
        """
        source = self._source(audio, sample_rate, channel, track)
        return transcribe([self._decoder], source, nbest=nbest, diarize=diarize)

    def stream(
        self, sample_rate: int | None = None, *, channel: int | None = None, nbest: int = 0
    ) -> Stream:
        """Begin to recognise live audio. A recogniser can have many streams at once."""
        return Stream(self._decoder, self._stated(sample_rate), channel, nbest)

    def align(
        self,
        audio: Audio,
        text: str,
        sample_rate: int | None = None,
        *,
        channel: int | None = None,
        track: int | None = None,
        partial: bool = False,
        force: bool = False,
    ) -> Transcript:
        """Find the times of the words of `text`, and of their phones.

        Text that is not in the audio raises `AsrError`. With `partial` its words have None for
        times instead. `Transcript.untranscribed` lists the speech that is not in the text.
        With `force`, the words get their likeliest times however badly they fit.
        """
        source = self._source(audio, sample_rate, channel, track)
        return align_audio(self._decoder, source, text, partial=partial, force=force)

    def _stated(self, sample_rate: int | None) -> int:
        if sample_rate is None:
            raise AsrError(
                "samples do not say what their rate is; give it, as in `sample_rate=44100` "
                f"(they are resampled to the model's {self.sample_rate} Hz)"
            )
        return sample_rate

    def _source(
        self, audio: Audio, sample_rate: int | None, channel: int | None, track: int | None
    ) -> Source:
        if isinstance(audio, str | os.PathLike):
            name = os.fspath(audio)
            return Source(name, None, Recording(name, channel=channel, track=track))
        if track is not None:
            raise AsrError("an array has no tracks; leave out `track`, or pick a `channel`")
        rate = self._stated(sample_rate)

        def read(channel: int | None) -> Iterable[np.ndarray]:
            samples = from_array(audio, rate, self.sample_rate, channel)
            return np.array_split(samples, 1 + len(samples) // (30 * self.sample_rate))

        def channels() -> list[Iterable[np.ndarray]]:
            is_mixed = channel is None and len(shape := np.shape(audio)) == 2
            return [read(each) for each in range(min(shape) if is_mixed else 0)]

        return Source("the array", None, read(channel), unmixed=channels)
