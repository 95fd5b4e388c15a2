"""Transcribes any number of recordings of any length, in parallel and in bounded memory."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from asr.audio.samples import stream_audio
from asr.corpus.utterance import Utterance
from asr.decoding.decoder import Decoder, Hypothesis
from asr.decoding.filterbanks import FilterbankStream
from asr.errors import AsrError
from asr.features.normalize import speech_mean
from asr.features.segmentation import Segment
from asr.output.transcript import Alternative, Transcript
from asr.parallel import round_robin_map
from asr.text.normalize import join_words

ADAPTATION_FRAMES = 60_000  # of one speaker are adapted to at a time
MAX_NBEST = 1000


class Source(NamedTuple):
    id: str
    speaker: str | None  # None adapts to each piece of the audio on its own
    samples: Iterable[np.ndarray]  # blocks at the model's rate


@dataclass
class _Batch:
    """Pieces of one speaker, and the sources that have no more to come: their length, or error."""

    pieces: list[tuple[str, Segment]] = field(default_factory=list)
    finished: dict[str, float | AsrError] = field(default_factory=dict)
    num_frames: int = 0


def sources_of(utterances: Iterable[Utterance], sample_rate: int) -> list[Source]:
    return [
        Source(
            u.id,
            None if u.speaker == u.id else u.speaker,
            stream_audio(u.recording, sample_rate, u.span),
        )
        for u in utterances
    ]


def transcribe_all(
    decoders: Sequence[Decoder], sources: Sequence[Source], *, jobs: int = 1, nbest: int = 0
) -> Iterator[tuple[str, Transcript | AsrError]]:
    """Each source's transcript, or why it has none, in order. `decoders` take turns."""
    if not 0 <= nbest <= MAX_NBEST:
        raise AsrError(f"cannot list the {nbest} best transcripts; ask for at most {MAX_NBEST}")

    def decode(decoder: Decoder, batch: _Batch) -> tuple[_Batch, list[Hypothesis]]:
        if not batch.pieces:
            return batch, []
        pieces = [piece for _, piece in batch.pieces]
        mean = speech_mean(piece.frames for piece in pieces)
        scores = decoder.speaker_scores([decoder.model.front_end.frames(p, mean) for p in pieces])
        return batch, [decoder.hypothesis(next(scores), piece.start, nbest) for piece in pieces]

    parts: dict[str, list[Hypothesis]] = defaultdict(list)
    results: dict[str, Transcript | AsrError] = {}
    given = 0
    batches = _batches(decoders[0], sources)
    for batch, hypotheses in round_robin_map(decode, decoders, batches, jobs):
        for (key, _), hypothesis in zip(batch.pieces, hypotheses, strict=True):
            parts[key].append(hypothesis)
        for key, end in batch.finished.items():
            found = parts.pop(key, [])
            results[key] = end if isinstance(end, AsrError) else _joined(found, end, nbest)
        while given < len(sources) and sources[given].id in results:
            yield sources[given].id, results.pop(sources[given].id)
            given += 1


def _batches(decoder: Decoder, sources: Sequence[Source]) -> Iterator[_Batch]:
    groups = defaultdict(list)
    for source in sources:
        groups[source.speaker or (source.id,)].append(source)
    for group in groups.values():
        batch = _Batch()
        for key, speaker, samples in group:
            filterbanks = FilterbankStream(key, samples, decoder.model.front_end)
            try:
                for piece in filterbanks.segments():
                    if batch.num_frames > (0 if speaker is None else ADAPTATION_FRAMES):
                        yield batch
                        batch = _Batch()
                    batch.pieces.append((key, piece))
                    batch.num_frames += len(piece.frames)
                batch.finished[key] = filterbanks.seconds
            except AsrError as error:
                batch.finished[key] = error
        yield batch


def _joined(parts: Sequence[Hypothesis], seconds: float, nbest: int) -> Transcript:
    """The n best for the whole are the n cheapest distinct ways to take one from each part."""
    best = {"": 0.0}
    for part in parts if nbest else ():
        ways = [(b + c, text, words) for text, b in best.items() for words, c in part.alternatives]
        best = {}
        for cost, text, words in sorted(ways, key=lambda way: way[0]):
            if len(best) < nbest:
                best.setdefault(" ".join([text, *words]).strip(), cost)
    alternatives = [Alternative(join_words(text.split()), 0.0 - c) for text, c in best.items()]
    words_found = tuple(word for part in parts for word in part.words)
    return Transcript(words_found, seconds, tuple(alternatives[:nbest]))
