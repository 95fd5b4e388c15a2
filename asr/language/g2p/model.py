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

import numpy as np

from asr.base.parallel import thread_map
from asr.base.storage.formats import Format
from asr.corpus.text.alphabet import split_syllables
from asr.language.g2p.alignment import Spelling, align
from asr.language.g2p.search import Graphones, search_words
from asr.language.lang.lexicon import Lexicon, Pronunciation
from asr.language.lm.kneser_ney import estimate_text
from asr.language.lm.ngram import BOS, EOS, Trie
from asr.language.lm.text import BOS_ID, EOS_ID, Text

ORDER = 7
DISCOUNT_SCALE = 1.1
G2P_MODEL = Format("g2p", 1)

_FIRST_GRAPHONE = 2  # its id in the n-gram, after `<s>` and `</s>`
MAX_LETTERS = 200
_BATCH = 2000  # words
_LIGATURE = re.compile(r"LATIN CAPITAL (?:LETTER|LIGATURE) (AE|OE)")

Candidates = dict[tuple[str, ...], float]  # phones, and their log-probability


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
        self._table = Graphones.of([*first.values(), len(self._phones)], self._phones)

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
        assert self._trie is not None  # as some letter has a reading
        edges = np.cumsum([0, *map(len, words)])
        letters = np.array([self._letters[letter] for letter in "".join(words)], np.int64)
        paths, scores = search_words(self._trie, self._table, letters, edges, variants)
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
