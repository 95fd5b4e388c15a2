"""A joint-sequence model: a Kneser-Ney n-gram over graphones, searched a letter at a time.

Words are read from their last letter to their first, which is slightly the better way in English.
"""

import math
import re
import unicodedata
from collections.abc import Sequence
from functools import partial
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import numpy as np

from asr.base.compiled import kernel, lean_kernel
from asr.base.parallel import thread_map
from asr.base.storage.formats import Format
from asr.corpus.text.alphabet import split_syllables
from asr.language.g2p.alignment import Spelling, align
from asr.language.lang.lexicon import Lexicon, Pronunciation
from asr.language.lm.kneser_ney import estimate_text
from asr.language.lm.ngram import BOS, EOS, Trie, advance, longest_match, lower_bound
from asr.language.lm.text import BOS_ID, EOS_ID, Text

ORDER = 7
DISCOUNT_SCALE = 1.1
BEAM = 10.0  # in natural log
MAX_HYPOTHESES = 40
G2P_MODEL = Format("g2p", 1)

_FIRST_GRAPHONE = 2  # its id in the n-gram, after `<s>` and `</s>`
MAX_LETTERS = 200
_BATCH = 2000  # words
_LIGATURE = re.compile(r"LATIN CAPITAL (?:LETTER|LIGATURE) (AE|OE)")
_BASE = 0x9E3779B97F4A7C15
_HYPOTHESIS = np.dtype(
    [
        ("score", "f8"),
        ("sound", "u8"),  # a hash of its phones; 0 for none
        ("state", "i4"),
        ("graphone", "i4"),
        ("previous", "i8"),  # its place in the beam of the letter before
    ]
)

Candidates = dict[tuple[str, ...], float]  # phones, and their log-probability


class _Graphones(NamedTuple):
    """The graphones, grouped by letter. One's phones turn a hash h into `h * shift + sound`."""

    first: np.ndarray  # [letters + 1]
    shift: np.ndarray  # uint64 [graphones]
    sound: np.ndarray

    @classmethod
    def of(cls, first: Sequence[int], phones: Sequence[Sequence[str]]) -> "_Graphones":
        ids = {phone: n for n, phone in enumerate(sorted({p for run in phones for p in run}), 1)}
        shift = [_BASE ** len(run) % 2**64 for run in phones]
        sound = [sum(ids[p] * _BASE**n for n, p in enumerate(run)) % 2**64 for run in phones]
        return cls(np.array(first), np.array(shift, np.uint64), np.array(sound, np.uint64))


class G2P:
    """Guesses pronunciations in the phones of the lexicon that it learnt from."""

    def __init__(self, graphones: Sequence[Spelling], trie: Trie | None) -> None:
        """Take `graphones` sorted by their letters, and the n-gram over them."""
        self._graphones, self._trie = graphones, trie
        self._phones = [()] * _FIRST_GRAPHONE + [phones for _, phones in graphones]
        first: dict[str, int] = {}
        for index, (letter, _) in enumerate(graphones, _FIRST_GRAPHONE):
            first.setdefault(letter, index)
        self._letters = {letter: number for number, letter in enumerate(first)}
        self._table = _Graphones.of([*first.values(), len(self._phones)], self._phones)

    @classmethod
    def train(cls, lexicon: Lexicon) -> "G2P":
        entries = [
            (split_syllables(word), variant.phones)
            for word in sorted(lexicon)
            for variant in lexicon[word]
        ]
        graphones, paths = align(entries)
        if not paths:
            return cls([], None)
        marks = ((0, 0), (BOS_ID, EOS_ID))
        sentences = [
            np.pad(path[:, ::-1] + _FIRST_GRAPHONE, ((0, 0), (1, 1)), constant_values=marks)
            for path in paths
        ]
        tokens = np.concatenate([stack.ravel() for stack in sentences]).astype(np.int32)
        text = Text([BOS, EOS, *map(str, graphones)], tokens)
        return cls(graphones, estimate_text(text, ORDER, discount_scale=DISCOUNT_SCALE).trie)

    def pronounce_all(
        self, words: Sequence[str], variants: int = 1, jobs: int = 1
    ) -> list[tuple[Pronunciation, ...]]:
        """Guess up to `variants` pronunciations of each word. The first has probability 1.

        There are none if the word has a letter or digit that the lexicon says nothing about.
        """
        parts = [
            [self._known_letters(part)[::-1] for part in split_syllables(word).split("-") if part]
            for word in words
        ]
        distinct = sorted({part for own in parts for part in own if part})
        batches = [distinct[start : start + _BATCH] for start in range(0, len(distinct), _BATCH)]
        found: dict[str, Candidates] = {"": {}}
        search = partial(self._search, variants=variants)
        for guesses in thread_map(search, batches, jobs) if batches[1:] else map(search, batches):
            found.update(guesses)
        return [_joined([found[part] for part in own], variants) for own in parts]

    def save(self, directory: Path) -> None:
        arrays = self._trie._asdict() if self._trie else {}
        G2P_MODEL.write_arrays(directory, arrays, graphones=self._graphones)

    @classmethod
    def load(cls, directory: Path) -> "G2P":
        arrays, fields = G2P_MODEL.read_arrays(directory)
        graphones = [(letter, tuple(phones)) for letter, phones in fields["graphones"]]
        return cls(graphones, Trie(**arrays) if arrays else None)

    def _known_letters(self, word: str) -> str:
        """Respell `word` in the lexicon's letters, dropping unknown marks. Return "" on failure."""
        if word.startswith("<") or len(word) > MAX_LETTERS:  # a tag, or a code
            return ""
        if self._letters.keys() >= set(word):
            return word
        letters = "".join(c if c in self._letters else _base_letters(c) for c in word)
        needed = [c for c in letters if c in self._letters or not _is_optional(c)]
        return "".join(needed) if all(c in self._letters for c in needed) else ""

    def _search(self, words: Sequence[str], variants: int) -> dict[str, Candidates]:
        """Find the guesses for sorted words that are spelt backwards."""
        assert self._trie is not None  # an empty model knows no letters, so gets no words
        edges = np.cumsum([0, *map(len, words)])
        letters = np.array([self._letters[letter] for letter in "".join(words)], np.int64)
        paths, scores = _search_words(self._trie, self._table, letters, edges, variants)
        found: dict[str, Candidates] = {word: {} for word in words}
        for word, start, own in zip(words, edges.tolist(), scores.tolist(), strict=False):
            for path, score in zip(paths[:, start : start + len(word)].tolist(), own, strict=True):
                if score > -math.inf:
                    runs = map(self._phones.__getitem__, reversed(path))
                    found[word][tuple(chain.from_iterable(runs))] = score
        return found


def _joined(parts: Sequence[Candidates], variants: int) -> tuple[Pronunciation, ...]:
    """Combine the guesses for the parts of a hyphenated word, and keep the best."""
    guesses = parts[0] if parts else {}
    for found in parts[1:]:
        joined = {a + b: x + y for a, x in guesses.items() for b, y in found.items()}
        guesses = dict(sorted(joined.items(), key=lambda guess: -guess[1])[:variants])
    best = max(guesses.values(), default=0.0)
    return tuple(Pronunciation(phones, math.exp(score - best)) for phones, score in guesses.items())


def _is_optional(character: str) -> bool:
    return unicodedata.combining(character) > 0 or unicodedata.category(character)[0] not in "LMN"


def _base_letters(character: str) -> str:
    """Decompose `É` into `E` and an accent. `Ø`, `Ł` and `Æ` decompose only by their names."""
    decomposed = unicodedata.normalize("NFKD", character)
    if decomposed != character:
        return "".join(map(_base_letters, decomposed))
    name = unicodedata.name(character, "")
    if ligature := _LIGATURE.fullmatch(name):
        return ligature[1]
    try:
        return unicodedata.lookup(name.partition(" WITH ")[0])
    except KeyError:
        return character


@kernel()
def _search_words(
    trie: Trie, graphones: _Graphones, letters: np.ndarray, edges: np.ndarray, variants: int
) -> tuple[np.ndarray, np.ndarray]:
    """Find the best guesses for words that lie end to end in `letters`, between `edges`.

    The words are sorted, and each starts from the beam of the letters that it shares with the last.
    Return their graphones, `[variants, letters]`, and `[words, variants]` log-probabilities of
    their phones, however aligned. Where a word has too few guesses, that is -inf.
    """
    longest, width = (edges[1:] - edges[:-1]).max(), max(MAX_HYPOTHESES, 4 * variants)
    beams = np.zeros((longest + 1, width), _HYPOTHESIS)
    beams[0, 0].state = 1 + BOS_ID
    sizes, totals = np.ones(len(beams), np.int64), np.zeros(width)
    listed = np.zeros(len(graphones.shift), np.bool_)
    paths = np.zeros((variants, len(letters)), np.int32)
    scores = np.zeros((len(edges) - 1, variants))
    for word in range(len(edges) - 1):
        start, length, last = edges[word], edges[word + 1] - edges[word], edges[max(word - 1, 0)]
        shared = 0
        while shared < min(length, start - last):
            if letters[start + shared] != letters[last + shared]:
                break
            shared += 1
        for depth in range(shared, length):
            old, new = beams[depth, : sizes[depth]], beams[depth + 1]
            sizes[depth + 1] = _extend(trie, graphones, letters[start + depth], old, new, listed)
        _sum_alignments(trie, beams[length, : sizes[length]], totals)
        for variant in range(len(paths)):
            best = totals[: sizes[length]].argmax()
            scores[word, variant], totals[best] = totals[best], -np.inf
            for depth in range(length, 0, -1):
                paths[variant, start + depth - 1] = beams[depth, best].graphone
                best = beams[depth, best].previous
    return paths, scores


@lean_kernel
def _extend(
    trie: Trie,
    graphones: _Graphones,
    letter: int,
    old: np.ndarray,
    new: np.ndarray,
    listed: np.ndarray,
) -> int:
    """Extend the beam `old` by a letter into `new`, best first, and return the new size.

    One walk down a history's back-offs scores all the letter's graphones, and can stop early.
    """
    first, stop = graphones.first[letter], graphones.first[letter + 1]
    size, cutoff = 0, -np.inf
    for place in range(len(old)):
        history, score = np.int64(old[place].state), old[place].score
        listed[first:stop] = False
        while score > cutoff:
            low, end = trie.first_child[history], trie.first_child[history + 1]
            for node in range(lower_bound(trie.word, low, end, first), end):
                graphone = np.int64(trie.word[node])
                if graphone >= stop:
                    break
                if not listed[graphone] and score + trie.log_prob[node] > cutoff:
                    size = _insert(new, size, score + trie.log_prob[node], graphone, place)
                    cutoff = max(new[0].score - BEAM, new[-1].score if size == len(new) else cutoff)
                listed[graphone] = True
            if history == 0:
                break
            history, score = np.int64(trie.suffix[history]), score + trie.backoff[history]
    while new[size - 1].score <= new[0].score - BEAM:
        size -= 1
    for place in range(size):
        kept = new[place]
        before, graphone = old[kept.previous], np.int64(kept.graphone)
        kept.state = advance(trie, np.int64(before.state), graphone)[1]
        kept.sound = before.sound * graphones.shift[graphone] + graphones.sound[graphone]
    return size


@lean_kernel
def _insert(beam: np.ndarray, size: int, score: float, graphone: int, previous: int) -> int:
    place = min(size, len(beam) - 1)
    while place and beam[place - 1].score < score:
        beam[place] = beam[place - 1]
        place -= 1
    beam[place].score, beam[place].graphone, beam[place].previous = score, graphone, previous
    return min(size + 1, len(beam))


@lean_kernel
def _sum_alignments(trie: Trie, beam: np.ndarray, totals: np.ndarray) -> None:
    """Sum the scores of hypotheses with the same phones into the first. Give the others -inf."""
    for place in range(len(beam)):
        totals[place], first = -np.inf, 0
        while beam[first].sound != beam[place].sound:
            first += 1
        if beam[place].sound:
            ending = longest_match(trie, np.int64(beam[place].state), np.int64(EOS_ID))[0]
            totals[first] = np.logaddexp(totals[first], beam[place].score + ending)
