"""Interpolated modified Kneser-Ney estimation (Chen and Goodman, 1998), on sorted arrays.

    p(w | h) = (c(hw) - D(c(hw))) / c(h) + gamma(h) p(w | h')

where h' is h less its oldest word, and gamma(h) is the share of c(h) that the discounts D took.
Below the highest order, c(hw) is the number of distinct words seen before hw. The unigrams are
interpolated with the uniform distribution.
"""

from array import array
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from asr.errors import AsrError
from asr.lm.builder import TrieBuilder, pack, unpack
from asr.lm.ngram import BOS, EOS, MAX_ORDER, NgramModel, Trie
from asr.text.normalize import UNKNOWN_WORD

BOS_ID, EOS_ID = 0, 1
FALLBACK_DISCOUNTS = (0.5, 1.0, 1.5)


class _Counts(NamedTuple):
    """The distinct n-grams of one order, sorted. `parent` and `suffix` index the order below."""

    parent: np.ndarray
    word: np.ndarray
    suffix: np.ndarray
    seen: np.ndarray


def estimate(
    sentences: Iterable[Sequence[str]], order: int = 3, vocabulary: Iterable[str] | None = None
) -> NgramModel:
    """With a `vocabulary`, other words count as `<UNK>`, and its unseen words get unigram mass."""
    if not 1 <= order <= MAX_ORDER:
        raise AsrError(f"the language model's order is {order}; choose one from 1 to {MAX_ORDER}")
    words, tokens = _number_words(sentences, vocabulary)
    if not len(tokens):
        raise AsrError("no words to estimate a language model from; give some text")
    return NgramModel(words, estimate_trie(tokens, len(words), order))


def estimate_trie(
    tokens: np.ndarray, num_words: int, order: int, discount_scale: float = 1.0
) -> Trie:
    """`tokens` is int32: sentences end to end, each between `BOS_ID` and `EOS_ID`."""
    levels = _count(tokens, num_words, order)
    builder = TrieBuilder([len(level.word) for level in levels])
    lower = np.array([1 / (num_words - 1)])
    for level in levels:
        above = slice(*builder.order_start[-2:])
        taken = discounts(level.seen, discount_scale)[np.minimum(level.seen, 3)]
        totals = np.bincount(level.parent, level.seen, len(lower))
        gamma = np.ones(len(lower))
        np.divide(np.bincount(level.parent, taken, len(lower)), totals, gamma, where=totals > 0)
        own = (level.seen - taken) / totals[level.parent]
        lower = own + gamma[level.parent] * lower[level.suffix]
        builder.backoff[above] = np.log(gamma)
        builder.add_level(above.start + level.parent, level.word, np.log(lower))
    builder.backoff[0] = 0.0
    builder.log_prob[1 + BOS_ID] = -np.inf
    return builder.trie


def discounts(counts: np.ndarray, scale: float = 1.0) -> np.ndarray:
    """D(0) to D(3+): D(k) = k - (k + 1) Y n[k + 1] / n[k], where Y = n[1] / (n[1] + 2 n[2]).

    n[k] n-grams were seen k times. Small or repetitive texts give values out of range, and then
    fixed ones are used. `scale` smooths more, or less, than the formula does.
    """
    n = np.bincount(np.minimum(counts, 5), minlength=6)
    k = np.arange(1, 4)
    values = np.array(FALLBACK_DISCOUNTS)
    if n[1:5].all():
        estimated = k - (k + 1) * n[1] / (n[1] + 2 * n[2]) * n[k + 1] / n[k]
        if (estimated > 0).all():
            values = estimated
    return np.concatenate([[0.0], np.minimum(values * scale, k)])


def _number_words(
    sentences: Iterable[Sequence[str]], vocabulary: Iterable[str] | None
) -> tuple[list[str], np.ndarray]:
    """The sorted vocabulary after `<s>` and `</s>`, and the text in its ids."""
    seen = {BOS: BOS_ID, EOS: EOS_ID}
    stream = array("i")
    for sentence in sentences:
        ids = [seen.setdefault(word, len(seen)) for word in sentence if word not in (BOS, EOS)]
        if ids:
            stream.extend((BOS_ID, *ids, EOS_ID))
    known = set(seen) if vocabulary is None else {*vocabulary, UNKNOWN_WORD}
    words = [BOS, EOS, *sorted(known - {BOS, EOS})]
    final = {word: index for index, word in enumerate(words)}
    renumber = np.array([final.get(word, final.get(UNKNOWN_WORD)) for word in seen], np.int32)
    return words, renumber[np.frombuffer(stream, np.int32)]


def _count(tokens: np.ndarray, num_words: int, order: int) -> list[_Counts]:
    """Every order's n-grams, with the counts that Kneser-Ney gives them."""
    root = np.zeros(num_words, np.int32)
    words = np.arange(num_words, dtype=np.int32)
    levels = [_Counts(root, words, root, np.bincount(tokens, minlength=num_words))]
    at_start = words == BOS_ID
    ending = tokens  # [tokens]: the n-gram of the last order that ends here, or -1
    for _ in range(1, order):
        places = 1 + np.flatnonzero((ending[:-1] >= 0) & (tokens[1:] != BOS_ID))
        keys, index, count = np.unique(
            pack(ending[places - 1], tokens[places]), return_inverse=True, return_counts=True
        )
        suffix = np.empty(len(keys), np.int32)
        suffix[index] = ending[places]
        # Nothing can come before <s>, so n-grams that start with it keep their plain counts.
        below = levels[-1].seen
        below[~at_start] = np.bincount(suffix, minlength=len(below))[~at_start]
        levels.append(_Counts(*unpack(keys), suffix, count))
        at_start = at_start[levels[-1].parent]
        ending = np.full(len(tokens), -1, np.int32)
        ending[places] = index
    levels[0].seen[BOS_ID] = 0
    return levels
