"""Leaving out the n-grams that were seen only once, which spell out a text's sentences.

A model holds probabilities, not counts. So the n-grams that a text repeats are noted when it is
read, as 64-bit hashes of their words: `hash(h w) = hash(h) * _BASE + hash(w)`. Such hashes stay
valid however models are mixed, pruned and renumbered.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import xxhash

from asr.base.storage.formats import Format
from asr.corpus.text.normalize import UNKNOWN_WORD
from asr.language.lm.builder import distinct
from asr.language.lm.ngram import NgramModel
from asr.language.lm.prune import subset, truncate
from asr.language.lm.text import BOS_ID, Text

REPEATED = Format("repeated-ngrams", 1)
SHORTEST = 3  # words; shorter n-grams stay, however rare

_BASE = np.uint64(0x9E3779B97F4A7C15)
_FOLDER = "repeated"


@dataclass(frozen=True, eq=False)
class Repeated:
    """N-grams of `SHORTEST` words or more that are known to have been seen at least twice."""

    hashes: np.ndarray = field(default_factory=lambda: np.zeros(0, np.uint64))  # sorted

    @classmethod
    def in_text(cls, text: Text, order: int) -> "Repeated":
        """Collect the n-grams up to `order` that occur at least twice in `text`."""
        words, tokens = _word_hashes(text.words), text.tokens
        starting_at = words[tokens]  # the hash of the n-gram at each place
        in_one_sentence = np.ones(len(tokens), bool)
        found = cls()
        for length in range(2, order + 1):
            last = tokens[length - 1 :]
            starting_at, in_one_sentence = starting_at[:-1], in_one_sentence[:-1]
            starting_at *= _BASE
            starting_at += words[last]
            in_one_sentence &= last != BOS_ID
            if length >= SHORTEST:
                found |= cls(_duplicates(starting_at[in_one_sentence]))
        return found

    @classmethod
    def evident_in(cls, model: NgramModel) -> "Repeated":
        """Infer repeated n-grams from a model without counts. It finds none of the highest order.

        If it lists both `a b c x` and `a b c y`, or both `x a b c` and `y a b c`, then `a b c` was
        seen twice. The unknown word is no evidence: it may be `x`, in another copy of one text.
        """
        trie, found = model.trie, cls()
        words, unknown = _word_hashes(model.words), model.word_ids.get(UNKNOWN_WORD, -1)
        whole, first = words, np.arange(len(words), dtype=np.int32)
        less_first = np.zeros_like(words)
        for order in range(2, model.order + 1):
            parents, last = trie.parents(order), trie.word[trie.level(order)]
            first, less_last = first[parents], whole[parents]
            whole = less_last * _BASE + words[last]
            less_first = less_first[parents] * _BASE + words[last]
            if order > SHORTEST:
                found |= cls(_duplicates(less_last[last != unknown]))
                found |= cls(_duplicates(less_first[first != unknown]))
        return found

    def __or__(self, other: "Repeated") -> "Repeated":
        return Repeated(distinct([self.hashes, other.hashes]))

    def holds(self, hashes: np.ndarray) -> np.ndarray:
        if not len(self.hashes):
            return np.zeros(len(hashes), bool)
        return self.hashes.take(self.hashes.searchsorted(hashes), mode="clip") == hashes

    def save(self, directory: Path) -> None:
        """Write the hashes to a subfolder of `directory`, if there are any."""
        if len(self.hashes):
            REPEATED.write_arrays(directory / _FOLDER, {"hashes": self.hashes})

    @classmethod
    def load(cls, directory: Path) -> "Repeated":
        """Read what `save` wrote. It is empty if nothing was counted, as for an ARPA file."""
        if not (directory / _FOLDER / "meta.json").is_file():
            return cls()
        return cls(**REPEATED.read_arrays(directory / _FOLDER)[0])


def without_singletons(model: NgramModel, repeated: Repeated, jobs: int = 1) -> NgramModel:
    """Drop each n-gram of `SHORTEST` words or more that is not known to be repeated.

    Back-off weights are set again, so they reveal nothing about those dropped. A closed list of
    phrases stays whole, as it could recognise nothing otherwise.
    """
    if model.order < SHORTEST or is_closed(model):
        return model
    trie = model.trie
    kept = np.ones(len(trie.word), bool)
    hashes = words = _word_hashes(model.words)
    for order in range(2, model.order + 1):
        hashes = hashes[trie.parents(order)] * _BASE + words[trie.word[trie.level(order)]]
        if order >= SHORTEST:
            kept[trie.level(order)] = repeated.holds(hashes)
    for order in range(model.order, SHORTEST, -1):  # an n-gram's history is at least as common
        kept[trie.level(order - 1)][trie.parents(order)[kept[trie.level(order)]]] = True
    if kept.all():
        return model
    nodes = np.flatnonzero(kept).astype(np.int32)
    highest = int(np.searchsorted(trie.order_start, nodes[-1], "right")) - 1
    return subset(truncate(model, highest), nodes, jobs)


def is_closed(model: NgramModel) -> bool:
    """Return whether the model is a list of phrases, in which no reachable history backs off."""
    trie, longer = model.trie, slice(model.trie.order_start[2], len(model.trie.backoff))
    ends = trie.word[longer] == model.eos
    starts_closed = np.isneginf(trie.backoff[model.start_state])
    return bool(starts_closed and (np.isneginf(trie.backoff[longer]) | ends).all())


def _word_hashes(words: Sequence[str]) -> np.ndarray:
    return np.array([xxhash.xxh3_64_intdigest(word.encode()) for word in words], np.uint64)


def _duplicates(values: np.ndarray) -> np.ndarray:
    """Return the values that occur more than once, in order. Sort `values` in place."""
    values.sort()
    return distinct([values[1:][values[1:] == values[:-1]]])
