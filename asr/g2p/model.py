"""A joint-sequence model: a Kneser-Ney n-gram over graphones, searched a letter at a time.

Words are read from their last letter to their first, which is slightly the better way in English.
"""

import math
import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from asr.g2p.alignment import Spelling, align
from asr.lang.graphemes import is_sounded, split_syllables
from asr.lang.lexicon import Lexicon, Pronunciation
from asr.lm.kneser_ney import BOS_ID, EOS_ID, estimate_trie
from asr.lm.ngram import Trie, advance_all

ORDER = 7
DISCOUNT_SCALE = 1.1
BEAM = 10.0  # in natural log
MAX_HYPOTHESES = 40

_FIRST_GRAPHONE = 2  # its id in the n-gram, after `<s>` and `</s>`
_LIGATURE = re.compile(r"LATIN CAPITAL (?:LETTER|LIGATURE) (AE|OE)")


class G2P:
    """Guesses pronunciations in the phones of the lexicon that it learnt from."""

    def __init__(self, graphones: Sequence[Spelling], trie: Trie | None) -> None:
        self._trie = trie
        self._phones = {i: phones for i, (_, phones) in enumerate(graphones, _FIRST_GRAPHONE)}
        readings = defaultdict(list)
        for index, (letter, _) in enumerate(graphones, _FIRST_GRAPHONE):
            readings[letter].append(index)
        self._readings = {letter: np.array(ids, np.int32) for letter, ids in readings.items()}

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
        trie = estimate_trie(tokens, _FIRST_GRAPHONE + len(graphones), ORDER, DISCOUNT_SCALE)
        return cls(graphones, trie)

    def pronounce(self, word: str, variants: int = 1) -> tuple[Pronunciation, ...]:
        """Up to `variants` guesses for a normalised word, the best first and with probability 1.

        There are none if the word has a letter or digit that the lexicon says nothing about.
        """
        guesses: dict[tuple[str, ...], float] = {(): 0.0}
        for part in filter(None, split_syllables(word).split("-")):
            letters = self._known_letters(part)
            found = self._search(letters, max(MAX_HYPOTHESES, 4 * variants)) if letters else {}
            joined = {a + b: x + y for a, x in guesses.items() for b, y in found.items()}
            guesses = dict(sorted(joined.items(), key=lambda guess: -guess[1])[:variants])
        best = max(guesses.values(), default=0.0)
        return tuple(
            Pronunciation(phones, math.exp(score - best))
            for phones, score in guesses.items()
            if phones
        )

    def _known_letters(self, word: str) -> str:
        """`word` in the lexicon's letters, less the marks that it lacks; "" if that cannot be."""
        if word.startswith("<"):  # a tag, such as the unknown word
            return ""
        letters = "".join(c if c in self._readings else _base_letters(c) for c in word)
        needed = [c for c in letters if c in self._readings or not _is_optional(c)]
        return "".join(needed) if all(c in self._readings for c in needed) else ""

    def _search(self, letters: str, width: int) -> dict[tuple[str, ...], float]:
        """Each pronunciation in the beam, with its log-probability summed over alignments."""
        assert self._trie is not None  # as some letter has a reading
        states, scores = np.array([1 + BOS_ID], np.int32), np.zeros(1)
        paths = np.zeros((1, 0), np.int32)
        for letter in reversed(letters):
            readings = self._readings[letter]
            source = np.repeat(np.arange(len(states)), len(readings))
            graphones = np.tile(readings, len(states))
            gains, states = advance_all(self._trie, states[source], graphones)
            scores = scores[source] + gains
            close = np.flatnonzero(scores > scores.max() - BEAM)
            kept = close[np.argsort(-scores[close], kind="stable")[:width]]
            states, scores = states[kept], scores[kept]
            paths = np.column_stack([graphones[kept], paths[source[kept]]])
        scores += advance_all(self._trie, states, np.full(len(states), EOS_ID, np.int32))[0]
        found: dict[tuple[str, ...], float] = {}
        for path, score in zip(paths.tolist(), scores.tolist(), strict=True):
            if phones := tuple(phone for graphone in path for phone in self._phones[graphone]):
                found[phones] = float(np.logaddexp(found.get(phones, -np.inf), score))
        return found


def _is_optional(character: str) -> bool:
    return unicodedata.combining(character) > 0 or not is_sounded(character)


def _base_letters(character: str) -> str:
    """`É` is `E` and an accent. Only the names of `Ø`, `Ł` and `Æ` say what they are made of."""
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
