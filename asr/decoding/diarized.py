"""Transcription in which each word gets a speaker."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from asr.decoding.decoder import Decoder
from asr.decoding.transcription import Source, recognize_all
from asr.diarization.channels import frame_powers, personal_channels, without_crosstalk
from asr.diarization.clustering import MAX_SPEAKERS
from asr.diarization.encoder import load_encoder
from asr.diarization.spectrogram import Spectrogram
from asr.diarization.voices import speakers_by_voice
from asr.errors import AsrError
from asr.output.transcript import Transcript, Word


def diarize_all(
    decoders: Sequence[Decoder],
    sources: Sequence[Source],
    count: int | None = None,
    *,
    jobs: int = 1,
    on_progress: Callable[[], object] = lambda: None,
) -> Iterator[tuple[str, Transcript | AsrError]]:
    """As `transcribe_all`, with `count` speakers in each source, or as many as are found."""
    if count is not None and not 1 <= count <= MAX_SPEAKERS:
        raise AsrError(f"cannot tell {count} speakers apart; give from 1 to {MAX_SPEAKERS}")
    diarizer = _Diarizer(decoders, count, jobs)
    for source in sources:
        result: Transcript | AsrError
        try:
            result = decoders[0].model.finish(diarizer.transcribe(source))
        except AsrError as error:
            result = error
        on_progress()
        yield source.id, result


class _Diarizer:
    def __init__(self, decoders: Sequence[Decoder], count: int | None, jobs: int) -> None:
        self._decoders, self._count, self._jobs = decoders, count, jobs
        self._rate = decoders[0].model.front_end.features.sample_rate

    def transcribe(self, source: Source) -> Transcript:
        if len(channels := source.channels()) > 1:
            powers = np.array([frame_powers(blocks, self._rate) for blocks in channels])
            if (personal := personal_channels(powers)) and self._count in (None, len(personal)):
                return self._by_channel(source, personal, powers[personal])
        return self._by_voice(source)

    def _by_channel(self, source: Source, personal: list[int], powers: np.ndarray) -> Transcript:
        channels, said = source.channels(), []
        for speaker, channel in enumerate(personal):
            heard = self._recognize(source._replace(samples=channels[channel]))
            said += [(word, speaker) for word in without_crosstalk(heard.words, speaker, powers)]
        return _labelled(heard, sorted(said, key=lambda pair: pair[0].start or 0.0))

    def _by_voice(self, source: Source) -> Transcript:
        encoder, spectrogram = load_encoder(), Spectrogram(self._rate)
        heard = self._recognize(source._replace(samples=spectrogram.listen(source.samples)))
        speakers = speakers_by_voice(heard.words, spectrogram.frames(), encoder, self._count)
        return _labelled(heard, list(zip(heard.words, speakers, strict=True)))

    def _recognize(self, source: Source) -> Transcript:
        ((_, result),) = recognize_all(
            self._decoders, [source._replace(speaker=None)], jobs=self._jobs
        )
        if isinstance(result, AsrError):
            raise result
        return result


def _labelled(transcript: Transcript, said: Sequence[tuple[Word, int]]) -> Transcript:
    """Speakers are numbered from 1, in the order of their first words."""
    order = list(dict.fromkeys(speaker for _, speaker in said))
    words = (replace(word, speaker=f"Speaker {order.index(speaker) + 1}") for word, speaker in said)
    return replace(transcript, words=tuple(words))
