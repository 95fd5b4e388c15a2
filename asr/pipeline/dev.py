"""Decodes part of the tuning set as `asr.decode` would, but from its stored features."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TypeVar

import numpy as np

from asr.console import progress
from asr.corpus.transcripts import read_kaldi_text
from asr.decoding.decoder import Decoder
from asr.decoding.filterbanks import FilterbankStream
from asr.decoding.speakers import Scored, Speech, map_pieces
from asr.decoding.transcription import sources_of
from asr.errors import AsrError
from asr.features.fbank import FRAMES_PER_SECOND
from asr.features.segmentation import Segment, segment
from asr.model.front_end import FrontEnd
from asr.pipeline.corpus import Catalog, utterances_of
from asr.pipeline.experiment import Experiment
from asr.pipeline.features import features_of
from asr.text.normalize import normalize_words

Result = TypeVar("Result")


def scored_words(words: Sequence[str]) -> list[str]:
    """As `asr.score` would read them, which splits a lexicon's `WELL-KNOWN`."""
    return normalize_words(" ".join(words))


def references_of(exp: Experiment, name: str) -> dict[str, list[str]]:
    texts = read_kaldi_text(exp.root / "data" / name / "text")
    return {key: normalize_words(text) for key, text in texts.items()}


class DevSet:
    """About `minutes` of the tuning set, spread evenly over it."""

    def __init__(self, exp: Experiment, minutes: float) -> None:
        self._exp, self._name = exp, Catalog.load(exp).tuning
        self._store = features_of(exp, self._name)
        fbank, references = self._store.fbank, references_of(exp, self._name)
        share = min(1.0, minutes * 60 * FRAMES_PER_SECOND / fbank.lengths.sum())
        places = np.linspace(0, len(fbank) - 1, max(1, round(share * len(fbank)))).round()
        self.references = {fbank.ids[int(p)]: references[fbank.ids[int(p)]] for p in places}

    @property
    def num_frames(self) -> int:
        return sum(len(self._store.fbank[key]) for key in self.references)

    def map_pieces(
        self,
        function: Callable[[Decoder, Scored], Result],
        decoders: Sequence[Decoder],
        jobs: int,
    ) -> Iterator[tuple[str, list[Result]]]:
        """Each id, with what `function` makes of each piece of its speech."""
        speeches = self._speeches(decoders[0].model.front_end)
        with progress(None, "decoding dev", total=len(speeches)) as bar:
            for key, results in map_pieces(function, decoders, speeches, jobs, bar.update):
                if isinstance(results, AsrError):
                    remedy = f"if the corpus changed or moved, run `{self._exp.command(1)}`"
                    raise AsrError(f"{results}; {remedy}")
                yield key, results

    def map_scores(
        self, decoders: Sequence[Decoder], function: Callable[[np.ndarray], Result], jobs: int
    ) -> Iterator[tuple[str, Result]]:
        """Each id, with what `function` makes of the scores of all its pieces together."""
        none = np.empty((0, decoders[0].model.tree.num_pdfs), np.float32)
        for key, scores in self.map_pieces(lambda _, piece: piece.scores, decoders, jobs):
            yield key, function(np.concatenate([none, *scores]))

    def _speeches(self, front_end: FrontEnd) -> list[Speech]:
        """The audio is read only for a front end that needs it."""
        if front_end.needs_samples:
            wanted = (u for u in utterances_of(self._exp, self._name) if u.id in self.references)
            return [
                Speech(key, speaker, _from_audio(key, samples, front_end))
                for key, speaker, samples in sources_of(wanted, front_end.features.sample_rate)
            ]
        speakers = ((key, self._store.speakers[key]) for key in self.references)
        return [
            Speech(key, None if speaker == key else speaker, segment([self._store.fbank[key]]))
            for key, speaker in speakers
        ]


def _from_audio(key: str, samples: Iterable[np.ndarray], front_end: FrontEnd) -> Iterator[Segment]:
    yield from FilterbankStream(key, samples, front_end).segments()  # which is freed at its end
