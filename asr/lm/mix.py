"""Adapting a model: mixing in another, or adding words."""

from collections.abc import Iterable

import numpy as np

from asr.errors import AsrError
from asr.lm.builder import TrieBuilder, distinct, leftover_mass, pack, unpack
from asr.lm.ngram import BOS, EOS, NgramModel, advance_all

# A new word is reached only by backing off, which costs it about a factor of three.
NEW_WORD_PROBABILITY = 2e-4
MAX_NEW_WORDS_MASS = 0.2
_LEAST_LEFTOVER = 1e-3  # the share of that mass which every history sets aside for backing off


class _Component:
    """One model of a mixture, followed down the mixture's trie an order at a time."""

    def __init__(self, model: NgramModel, weight: float, word_ids: dict[str, int]) -> None:
        self._trie, self._order = model.trie, model.order
        self._log_weight = np.log(weight) if weight else -np.inf
        self._mixed_id = np.array([word_ids[word] for word in model.words], np.int32)
        self._own_id = np.array([model.word_ids.get(word, -1) for word in word_ids], np.int32)
        # For the last order: where its nodes are in the mixture's, and its state at each of those.
        self._places = np.zeros(1, np.int64)
        self._states = np.zeros(1, np.int32)

    def keys(self, order: int) -> np.ndarray:
        """Its n-grams of the next order, as (place of the history, word) in the mixture."""
        if order > self._order:
            return np.zeros(0, np.int64)
        parents = self._trie.parents(order) - self._trie.order_start[order - 1]
        return pack(self._places[parents], self._mixed_id[self._trie.word[self._trie.level(order)]])

    def descend(self, order: int, keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Its weighted log-probabilities and back-offs for the mixture's n-grams of that order."""
        parents, words = unpack(keys)
        self._places = np.searchsorted(keys, self.keys(order))
        scores, self._states = advance_all(self._trie, self._states[parents], self._own_id[words])
        return self._log_weight + scores, self._log_weight + self._trie.backoff[self._states]


def interpolate(first: NgramModel, second: NgramModel, second_weight: float) -> NgramModel:
    """One back-off model for (1 - weight) first + weight second, over the words of both.

    The mixture is exact on every n-gram that either lists; the others back off. A word that a
    model lacks gets nothing from it.
    """
    if not 0 <= second_weight <= 1:
        raise AsrError(f"the interpolation weight is {second_weight}; choose one from 0 to 1")
    words = list(dict.fromkeys([*first.words, *second.words]))
    ids = {word: index for index, word in enumerate(words)}
    parts = [_Component(first, 1 - second_weight, ids), _Component(second, second_weight, ids)]
    orders = range(1, max(first.order, second.order) + 1)
    builder = TrieBuilder([sum(first.counts[k - 1 : k] + second.counts[k - 1 : k]) for k in orders])
    for order in orders:
        keys = distinct([part.keys(order) for part in parts])
        log_probs, backoffs = np.logaddexp(*(np.array(part.descend(order, keys)) for part in parts))
        parents, last_words = unpack(keys)
        builder.add_level(builder.order_start[-2] + parents, last_words, log_probs, backoffs)
        builder.renormalise()
    return NgramModel(words, builder.trie)


def add_words(
    model: NgramModel, words: Iterable[str], *, probability: float | None = None
) -> NgramModel:
    """Give each of `words` at least `probability` as a unigram, at the other words' expense.

    By default that is `NEW_WORD_PROBABILITY`, or the median word's if a small vocabulary makes
    that more. A long list shares `MAX_NEW_WORDS_MASS`.
    """
    trie = model.trie
    wanted = sorted(set(words) - {BOS, EOS})
    if not wanted:
        return model
    if np.isneginf(trie.backoff[model.start_state]):
        raise AsrError(
            "the language model accepts only a closed list of phrases, so new words could never "
            "be said; add them to the phrases"
        )
    vocabulary = [*model.words, *(word for word in wanted if word not in model.word_ids)]
    unigrams = np.zeros(len(vocabulary))
    unigrams[: len(model.words)] = np.exp(trie.log_prob[trie.level(1)], dtype=float)
    if probability is None:
        probability = max(NEW_WORD_PROBABILITY, float(np.median(unigrams[unigrams > 0])))
    elif not probability > 0:
        raise AsrError(f"the probability of a new word is {probability}; choose one above 0")
    probability = min(probability, MAX_NEW_WORDS_MASS / len(wanted))
    chosen = set(wanted)
    raised = np.array([word in chosen for word in vocabulary]) & (unigrams < probability)
    mass = probability * raised.sum()
    unigrams = np.where(raised, probability, unigrams * (1 - mass) / unigrams[~raised].sum())
    return _with_unigrams(model, vocabulary, unigrams, _LEAST_LEFTOVER * mass)


def _with_unigrams(
    model: NgramModel, words: list[str], unigrams: np.ndarray, least_leftover: float
) -> NgramModel:
    """Replace the unigrams by `unigrams` [words], where `words` extends the model's vocabulary."""
    trie, added = model.trie, len(words) - len(model.words)
    builder = TrieBuilder([len(words), *model.counts[1:]])
    with np.errstate(divide="ignore"):
        builder.add_level(np.zeros(len(words)), np.arange(len(words)), np.log(unigrams))
    for order in range(2, model.order + 1):
        level, parents = trie.level(order), trie.parents(order)
        leftover = leftover_mass(trie, order - 1)
        # In a tiny vocabulary a history may list every word, and have nothing left for new ones.
        given_up = np.maximum(least_leftover - leftover, 0)
        shrink = np.log1p(-given_up)[parents - trie.order_start[order - 1]]
        leftover += given_up * (1 - leftover)
        if order == 2:
            leftover = np.concatenate([leftover, np.ones(added)])
        else:
            parents += added
        builder.add_level(parents, trie.word[level], trie.log_prob[level] + shrink)
        builder.renormalise(leftover)
    return NgramModel(words, builder.trie)
