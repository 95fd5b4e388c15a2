"""A text as an array of word ids, four bytes for each word."""

from array import array
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from asr.base.compiled import lean_kernel
from asr.corpus.text.normalize import UNKNOWN_WORD
from asr.language.lm.ngram import BOS, EOS

BOS_ID, EOS_ID = 0, 1


@dataclass(frozen=True)
class Text:
    words: Sequence[str]  # `<s>` and `</s>` first
    tokens: np.ndarray  # int32: sentences end to end, each between `BOS_ID` and `EOS_ID`

    @classmethod
    def of_sentences(cls, sentences: Iterable[Sequence[str]]) -> "Text":
        seen = {BOS: BOS_ID, EOS: EOS_ID}
        stream = array("i")
        for sentence in sentences:
            ids = [seen.setdefault(word, len(seen)) for word in sentence if word not in (BOS, EOS)]
            if ids:
                stream.extend((BOS_ID, *ids, EOS_ID))
        return cls(list(seen), np.array(stream, np.int32))

    def counts(self) -> dict[str, int]:
        """Count each word that occurs, without the sentence marks."""
        counts = tally(self.tokens, len(self.words)).tolist()
        return {word: n for word, n in zip(self.words[2:], counts[2:], strict=True) if n}

    def over(self, words: Sequence[str]) -> "Text":
        """Renumber the text in another vocabulary. A word outside it becomes `<UNK>`."""
        ids = {word: number for number, word in enumerate(words)}
        unknown = ids.get(UNKNOWN_WORD, -1)
        renumber = np.array([ids.get(word, unknown) for word in self.words], np.int32)
        return Text(words, renumber[self.tokens])

    def rewritten(self, parts: Callable[[str], Sequence[str]]) -> "Text":
        """Replace each word by its `parts`, of which there may be none."""
        ids = {BOS: BOS_ID, EOS: EOS_ID}
        lists = [[BOS], [EOS], *map(parts, self.words[2:])]
        flat = np.array([ids.setdefault(p, len(ids)) for found in lists for p in found], np.int32)
        first = np.cumsum([0, *map(len, lists)])
        out = np.empty(int(tally(self.tokens, len(lists)) @ np.diff(first)), np.int32)
        return Text(list(ids), out[: _rewrite(self.tokens, first, flat, out)])

    def hold_out(self, most: int) -> tuple["Text", "Text"]:
        """Return the rest, and up to `most` held-out sentences, at most a tenth of the text.

        They come in a few evenly spread runs: neighbouring sentences share names, and would make an
        LM of the rest look better than it is.
        """
        starts = np.append(np.flatnonzero(self.tokens == BOS_ID), len(self.tokens))
        sentences = len(starts) - 1
        wanted = min(most, sentences // 10)
        runs = min(wanted, 20)
        held = np.zeros(len(self.tokens), bool)
        for run in range(1, runs + 1):
            stop = run * sentences // runs
            held[starts[stop - wanted // runs] : starts[stop]] = True
        return Text(self.words, self.tokens[~held]), Text(self.words, self.tokens[held])

    def sentences(self) -> list[list[str]]:
        pieces = np.split(self.tokens, np.flatnonzero(self.tokens == BOS_ID))[1:]
        return [[self.words[token] for token in piece[1:-1].tolist()] for piece in pieces]


def tally(values: np.ndarray, size: int) -> np.ndarray:
    """Count `values`, which are below `size`. `np.bincount` would make a 64-bit copy of them."""
    counts = np.zeros(size, np.int64)
    np.add.at(counts, values, 1)
    return counts


@lean_kernel
def _rewrite(tokens: np.ndarray, first: np.ndarray, flat: np.ndarray, out: np.ndarray) -> int:
    size = 0
    for token in tokens:
        if token == EOS_ID and out[size - 1] == BOS_ID:  # nothing is left of the sentence
            size -= 1
            continue
        for place in range(first[token], first[token + 1]):
            out[size] = flat[place]
            size += 1
    return size
