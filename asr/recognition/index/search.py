"""Find each place in an index where a word or phrase was probably said."""

import math
import unicodedata
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cache, cached_property, partial
from itertools import islice, product
from pathlib import Path
from typing import NamedTuple

import numpy as np

from asr.base.errors import AsrError
from asr.corpus.text.normalize import is_unspaced
from asr.hmm.phones import PhoneSet, split_stress
from asr.recognition.decoding.confusions import BOUNDARY
from asr.recognition.index.matching import Pattern, matches
from asr.recognition.index.store import SYMBOLS, Document, read_shards
from asr.recognition.model.vocabulary import NOT_WORDS, Vocabulary

MAX_TERM_LETTERS = 200
_MOST_VARIANTS = 3
_TERMS_AT_ONCE = 200  # each has a table as long as the vocabulary

# The factors for a unit that is heard as another, or that one side lacks
_OTHER_STRESS, _OTHER_ACCENT, _OTHER_UNIT = 0.8, 0.15, 0.015
_LOST_UNIT, _LOST_BOUNDARY = 0.02, 0.1
_LEAST_SCORE = 1e-4
_EXACT_UNITS = 2  # with an error, a term this short is any other word; its score is its posterior
# A match of units is right with these log odds: a constant, and weights for the log of its score
# and for the log of its number of units. They were fitted on Mboshi's dev set.
_CALIBRATION = (-4.77, 0.94, 4.77)


class Hit(NamedTuple):
    term: str
    document: Document
    start: float  # seconds into the document's audio file
    end: float
    score: float  # a probability


class _Query(NamedTuple):
    pattern: Pattern
    by_units: bool

    def probability(self, score: float) -> float:
        num_units = len(self.pattern.missing) - 2  # less its boundaries
        if not self.by_units or num_units <= _EXACT_UNITS:
            return min(score, 1.0)
        features = 1, math.log(min(score, 1.0)), math.log(num_units)
        return 1 / (1 + math.exp(-np.dot(_CALIBRATION, features)))


class _Symbols:
    """Turns a search term into patterns over one model's words or units."""

    def __init__(self, directory: Path) -> None:
        fields = SYMBOLS.read(directory / "symbols.json")
        self._vocabulary = Vocabulary.load(directory)
        self._phones = PhoneSet(fields["units"])
        self._word_ids = {word: number for number, word in enumerate(fields["words"])}

    def queries(self, term: str) -> list[_Query]:
        """Match a term by its words if the model can write them all, and else by its units."""
        if len(term) > MAX_TERM_LETTERS:
            raise AsrError(
                f"{term[:30]!r}…: a term may have {MAX_TERM_LETTERS} letters; look for a part of it"
            )
        words = self._vocabulary.words(term)
        if not words or NOT_WORDS.intersection(words):
            raise AsrError(f"{term!r}: has no word to look for; write it as it is said")
        if all(word in self._word_ids for word in words):
            return [_Query(self._of_words([self._word_ids[word] for word in words]), False)]
        said = [self._pronunciations(word) for word in words]
        if not all(said):
            mute = words[said.index([])]
            raise AsrError(
                f"{term!r}: the model cannot say {mute}; spell it in the model's letters"
            )
        variants = islice(product(*said), _MOST_VARIANTS)
        spelled = (np.append(np.concatenate(each), BOUNDARY) for each in variants)
        return [_Query(self._of_units(units, is_unspaced(words[0])), True) for units in spelled]

    def _pronunciations(self, word: str) -> list[list[int]]:
        """Spell `word` as a boundary and units, less a few that the model has never heard."""
        ids, vocabulary = self._phones.unit_ids, self._vocabulary
        if vocabulary.graphemic and word not in vocabulary.lexicon:
            # A guess would try each known letter in a new one's place.
            ways = [vocabulary.spell(word)]
        else:
            guessed = vocabulary.guess([word], _MOST_VARIANTS)
            ways = [each.phones for each in vocabulary.lexicon.get(word) or guessed.get(word, ())]
        known = [([ids[unit] for unit in way if unit in ids], way) for way in ways]
        return [[BOUNDARY, *units] for units, way in known if 2 * len(units) > len(way)]

    def _of_words(self, words: Sequence[int]) -> Pattern:
        kinds = np.zeros(len(self._word_ids), np.int32)
        kinds[words] = 1 + np.arange(len(words))
        similarity = (np.arange(1 + len(words))[:, None] == kinds[words]).astype(np.float32)
        never = np.zeros(1 + len(words), np.float32)
        return Pattern(kinds, similarity, never, never[1:], _LEAST_SCORE)

    def _of_units(self, units: np.ndarray, has_no_spaces: bool) -> Pattern:
        kinds = np.arange(len(self._phones.units), dtype=np.int32)
        lost = np.where(kinds == BOUNDARY, _LOST_BOUNDARY, _LOST_UNIT).astype(np.float32)
        similarity = np.ascontiguousarray(self._similarity[:, units])
        if len(units) - 2 <= _EXACT_UNITS:
            lost[:], similarity[similarity < _OTHER_ACCENT / 2] = 0, 0
        if has_no_spaces:
            lost[BOUNDARY] = 1
        return Pattern(kinds, similarity, lost, lost[units], _LEAST_SCORE)

    @cached_property
    def _similarity(self) -> np.ndarray:
        phones = np.array([split_stress(unit)[0] for unit in self._phones.units])
        letters = np.array(list(map(_without_accents, phones.tolist())))
        table = np.where(letters[:, None] == letters, _OTHER_ACCENT, _OTHER_UNIT).astype(np.float32)
        table[phones[:, None] == phones] = _OTHER_STRESS
        table[BOUNDARY] = table[:, BOUNDARY] = 0
        np.fill_diagonal(table, 1)
        return table


def _without_accents(unit: str) -> str:
    plain = (c for c in unicodedata.normalize("NFD", unit) if not unicodedata.combining(c))
    return "".join(plain) or unit


class Index:
    def __init__(self, folder: Path) -> None:
        self.refused: dict[str, str] = {}  # each term that a model cannot look for, and why
        self._folder = folder

    def find(self, *terms: str, least: float = 0.0) -> dict[str, list[Hit]]:
        """Find each term's hits of probability `least` or more, the likeliest first.

        The index is read a shard at a time, and once for many terms.
        """
        found: dict[str, list[Hit]] = {}
        for first in range(0, len(terms), _TERMS_AT_ONCE):
            found |= self._scan(terms[first : first + _TERMS_AT_ONCE], least)
        return found

    def _scan(self, terms: Sequence[str], least: float) -> dict[str, list[Hit]]:
        found: dict[str, list[Hit]] = {term: [] for term in terms}
        queries = cache(partial(self._queries, terms))
        for shard, later in read_shards(self._folder):
            wanted = np.array([not later.replaces(d, d.start, d.end) for d in shard.documents])
            tier = cache(shard.tier)
            for term, query in queries(shard.vocabulary) if wanted.any() else ():
                slots, bounds = tier("units" if query.by_units else "words")
                for number, first, last, score in matches(slots, bounds, wanted, query.pattern):
                    if (probability := query.probability(score)) < least:
                        continue
                    document = shard.documents[number]
                    times = slots.times[first, 0], slots.times[last, 1]
                    start, end = sorted(document.start + float(time) for time in times)
                    if not later.replaces(document, start, min(end, document.end)):
                        found[term].append(Hit(term, document, start, end, probability))
        return {term: list(_distinct(hits)) for term, hits in found.items()}

    def _queries(self, terms: Sequence[str], vocabulary: Path) -> list[tuple[str, _Query]]:
        symbols, queries = _Symbols(vocabulary), []
        for term in terms:
            try:
                queries += [(term, query) for query in symbols.queries(term)]
            except AsrError as error:
                self.refused[term] = str(error)
        return queries


def _distinct(hits: Sequence[Hit]) -> Iterator[Hit]:
    """Yield the likeliest hit at each place. Pronunciations and segments may overlap there."""
    taken: dict[tuple[object, ...], list[Hit]] = defaultdict(list)
    for hit in sorted(hits, key=lambda hit: (-hit.score, hit.document.id, hit.start)):
        middle, recording = (hit.start + hit.end) / 2, (hit.document.audio, hit.document.signal)
        if not any(other.start < middle < other.end for other in taken[recording, int(middle)]):
            for second in range(int(hit.start), int(hit.end) + 1):
                taken[recording, second].append(hit)
            yield hit
