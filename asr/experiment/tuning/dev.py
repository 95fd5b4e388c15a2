"""Decodes part of a dev set as `asr.decode` would: in pieces, and adapted to each speaker."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import chain
from typing import TypeVar

import numpy as np

from asr.base.errors import AsrError
from asr.corpus.audio.samples import audio_info
from asr.corpus.text.rule import TextRule
from asr.corpus.utterance import Utterance
from asr.experiment.folder import Experiment
from asr.features.fbank import FRAMES_PER_SECOND
from asr.features.segmentation import segment
from asr.recognition.decoding.decoder import Decoder, Scored
from asr.recognition.decoding.pipeline import decode_sources
from asr.recognition.decoding.sources import Source
from asr.recognition.model.vocabulary import stored_rule

Result = TypeVar("Result")


def references_of(exp: Experiment, name: str) -> dict[str, list[str]]:
    texts, rule = exp.texts(name), stored_rule(exp.paths.lang)
    return {key: rule.words(text) for key, text in texts.items()}


class Dev:
    """About `minutes` of a set of utterances, spread evenly over it."""

    _utterances: Sequence[Utterance]
    _remedy = ""  # for audio that cannot be read

    def __init__(
        self,
        references: Mapping[str, list[str]],
        num_frames: Mapping[str, int],
        minutes: float,
        rule: TextRule,
    ) -> None:
        ids = list(num_frames)
        share = min(1.0, minutes * 60 * FRAMES_PER_SECOND / max(1, sum(num_frames.values())))
        places = np.linspace(0, len(ids) - 1, max(1, round(share * len(ids)))).round()
        self.references = {ids[int(place)]: references[ids[int(place)]] for place in places}
        self.num_frames = sum(num_frames[key] for key in self.references)
        self._rule = rule

    def scored_words(self, words: Sequence[str]) -> list[str]:
        """Split words as `asr.score` would, which makes two of a lexicon's `WELL-KNOWN`."""
        return self._rule.words(" ".join(words))

    def decode(
        self,
        search: Callable[[Decoder, list[Scored]], Sequence[Result]],
        decoders: Sequence[Decoder],
        jobs: int,
    ) -> Iterator[tuple[str, list[Result]]]:
        """Yield each id, with what `search` makes of the pieces of its speech."""
        sources = self._sources(decoders[0].model.front_end.encoder is not None)
        for source, found in decode_sources(decoders, sources, search, jobs, "decoding dev"):
            if isinstance(found, AsrError):
                raise AsrError(f"{found}{self._remedy}")
            yield source.id, found

    def hypotheses(self, decoder: Decoder, jobs: int) -> dict[str, list[str]]:
        """Find the words that `asr.decode` would give, as they are scored."""

        def search(decoder: Decoder, pieces: list[Scored]) -> list[list[str]]:
            return [decoder.best_words(x, decoder.model.search) for x in decoder.lattices(pieces)]

        found = self.decode(search, [decoder], jobs)
        return {key: self.scored_words(list(chain(*pieces))) for key, pieces in found}

    def _sources(self, needs_samples: bool) -> list[Source]:
        return [Source.of(u) for u in self._utterances if u.id in self.references]


class DevSet(Dev):
    """An experiment's tuning set.

    Its audio is read, so that the speech detector cuts it as in `asr decode`. Where the audio is
    out of reach, as in an experiment copied to another machine, the stored filterbanks serve uncut.
    """

    def __init__(self, exp: Experiment, minutes: float, name: str | None = None) -> None:
        name = name or exp.catalog.tuning
        self._store, self._exp, self._name = exp.features(name), exp, name
        self._remedy = f"; if the corpus changed or moved, run `{exp.command(1)}`"
        lengths = dict(zip(self._store.fbank.ids, self._store.fbank.lengths.tolist(), strict=True))
        super().__init__(references_of(exp, name), lengths, minutes, stored_rule(exp.paths.lang))

    def _sources(self, needs_samples: bool) -> list[Source]:
        try:
            self._utterances = self._exp.utterances(self._name)
            audio_info(self._utterances[0].recording)
        except AsrError as error:
            if needs_samples:
                raise AsrError(f"{error}{self._remedy}") from None
            fbank, speakers = self._store.fbank, self._store.speakers
            return [
                Source(k, None if speakers[k] == k else speakers[k], pieces=segment([fbank[k]]))
                for k in self.references
            ]
        return super()._sources(needs_samples)


class DevCorpus(Dev):
    """A user's utterances, for a model that is outside any experiment."""

    def __init__(self, utterances: Sequence[Utterance], minutes: float, rule: TextRule) -> None:
        references, lengths = {}, {}
        for utterance in utterances:
            if utterance.text is None:
                fault = utterance.fault or "has no transcript; add one, or leave it out"
                raise AsrError(f"{utterance.id}: {fault}")
            references[utterance.id] = rule.words(utterance.text)
            end = utterance.end or audio_info(utterance.recording).seconds
            lengths[utterance.id] = round((end - utterance.start) * FRAMES_PER_SECOND)
        self._utterances = utterances
        super().__init__(references, lengths, minutes, rule)
