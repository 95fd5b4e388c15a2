"""Decodes part of the tuning set from its stored features."""

from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

import numpy as np

from asr.console import progress
from asr.corpus.transcripts import read_transcripts
from asr.decoding.decoder import Decoder
from asr.decoding.transcription import ADAPTATION_FRAMES
from asr.features.fbank import FRAMES_PER_SECOND
from asr.features.store import group_by_speaker
from asr.parallel import round_robin_map
from asr.pipeline.corpus import Catalog
from asr.pipeline.experiment import Experiment
from asr.pipeline.features import features_of
from asr.text.normalize import normalize_words

Result = TypeVar("Result")


def scored_words(words: Sequence[str]) -> list[str]:
    """As `asr.score` would read them, which splits a lexicon's `WELL-KNOWN`."""
    return normalize_words(" ".join(words))


def references_of(exp: Experiment, name: str) -> dict[str, list[str]]:
    texts = read_transcripts(exp.root / "data" / name / "text")
    return {key: normalize_words(text) for key, text in texts.items()}


class DevSet:
    """About `minutes` of the tuning set, spread evenly over it."""

    def __init__(self, exp: Experiment, minutes: float) -> None:
        name = Catalog.load(exp).tuning
        self._store = features_of(exp, name)
        fbank, references = self._store.fbank, references_of(exp, name)
        share = min(1.0, minutes * 60 * FRAMES_PER_SECOND / fbank.lengths.sum())
        places = np.linspace(0, len(fbank) - 1, max(1, round(share * len(fbank)))).round()
        self.references = {fbank.ids[int(p)]: references[fbank.ids[int(p)]] for p in places}

    def map_scores(
        self,
        decoders: Sequence[Decoder],
        function: Callable[[np.ndarray], Result],
        jobs: int,
    ) -> Iterator[tuple[str, Result]]:
        """Each id, with what `function` makes of its speaker-adapted scores."""

        def one_speaker(decoder: Decoder, ids: list[str]) -> list[tuple[str, Result]]:
            scores = decoder.speaker_scores([self._store.normalized(key) for key in ids])
            return list(zip(ids, map(function, scores), strict=True))

        batches = list(self._batches())
        results = round_robin_map(one_speaker, decoders, batches, jobs)
        for pairs in progress(results, "decoding dev", total=len(batches)):
            yield from pairs

    def _batches(self) -> Iterator[list[str]]:
        speakers = {key: self._store.speakers[key] for key in self.references}
        for ids in group_by_speaker(speakers).values():
            parts = 1 + sum(len(self._store.fbank[key]) for key in ids) // ADAPTATION_FRAMES
            yield from filter(None, (ids[part::parts] for part in range(parts)))
