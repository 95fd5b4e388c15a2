"""LMs from users' lists: new words as unigrams, and closed lists of phrases."""

import math
from collections.abc import Iterable, Sequence

import numpy as np

from asr.base.errors import AsrError
from asr.language.lm.builder import TrieBuilder, pack, unpack
from asr.language.lm.ngram import BOS, EOS, NgramModel, Trie

# A new word is reached only by backing off, which costs it about a factor of three.
NEW_WORD_PROBABILITY = 2e-4
MAX_NEW_WORDS_MASS = 0.2
MAX_APPENDED_MASS = 0.05
_LEAST_LEFTOVER = 1e-3  # the share of the new mass which every history sets aside for backing off


def add_words(model: NgramModel, words: Iterable[str], *, jobs: int = 1) -> NgramModel:
    """Make each of `words` a likely enough unigram, at the other words' expense."""
    vocabulary, unigrams, raised = _raise_unigrams(model, words)
    if not raised.any():
        return model
    mass = unigrams[raised].sum()
    unigrams[~raised] *= (1 - mass) / unigrams[~raised].sum()
    trie, builder = model.trie, TrieBuilder([len(vocabulary), *model.counts[1:]], jobs)
    with np.errstate(divide="ignore"):
        builder.add_level(np.zeros(len(vocabulary)), np.arange(len(vocabulary)), np.log(unigrams))
    for order in range(2, model.order + 1):
        level, parents = trie.level(order), trie.parents(order)
        parents += builder.arrays.order_start[order - 1]
        builder.add_level(parents, trie.word[level], trie.log_prob[level])
        # In a tiny vocabulary a history may list every word, and have nothing left for new ones.
        builder.renormalise(_LEAST_LEFTOVER * mass)
    return NgramModel(vocabulary, builder.trie)


def append_words(model: NgramModel, words: Iterable[str]) -> tuple[NgramModel, list[int]] | None:
    """Add words without lowering any other's probability, so that an existing graph stays valid.

    Also return the ids of the words that were added or raised. The probabilities then sum to a
    little over one; if that would be by more than `MAX_APPENDED_MASS`, the result is None.
    """
    vocabulary, unigrams, raised = _raise_unigrams(model, words)
    if unigrams[raised].sum() > MAX_APPENDED_MASS:
        return None
    trie, added = model.trie, len(vocabulary) - len(model.words)
    bigrams, zeros = int(trie.order_start[2]), np.zeros(added, int)  # new unigrams go before those
    word = np.insert(trie.word, bigrams, np.arange(len(model.words), len(vocabulary)))
    log_prob = np.insert(trie.log_prob, bigrams, zeros)
    log_prob[1 + np.flatnonzero(raised)] = np.log(unigrams[raised])
    backoff, first_child, suffix = trie.backoff, trie.first_child[:2].copy(), trie.suffix
    if model.order > 1:
        backoff, suffix = np.insert(backoff, bigrams, zeros), np.insert(suffix, bigrams, zeros)
        first_child = np.insert(trie.first_child, bigrams, zeros + trie.first_child[bigrams])
        np.add(suffix, added, out=suffix, where=suffix >= bigrams)
    first_child[1:] += added
    order_start = trie.order_start + added * (np.arange(len(trie.order_start)) >= 2)
    wider = Trie(word, log_prob, backoff, first_child, suffix, order_start)
    return NgramModel(vocabulary, wider), np.flatnonzero(raised).tolist()


def _raise_unigrams(
    model: NgramModel, words: Iterable[str]
) -> tuple[list[str], np.ndarray, np.ndarray]:
    """Return the vocabulary with `words`, its unigram probabilities, and a mask of those raised.

    Each gets at least `NEW_WORD_PROBABILITY`, or the median word's if a small vocabulary makes
    that more. A long list shares `MAX_NEW_WORDS_MASS`.
    """
    trie, chosen = model.trie, set(words) - {BOS, EOS}
    if chosen and np.isneginf(trie.backoff[model.start_state]):
        raise AsrError(
            "the language model accepts only a closed list of phrases, so new words could never "
            "be said; add them to the phrases"
        )
    vocabulary = [*model.words, *sorted(chosen.difference(model.words))]
    unigrams = np.zeros(len(vocabulary))
    unigrams[: len(model.words)] = np.exp(trie.log_prob[trie.level(1)], dtype=float)
    probability = max(NEW_WORD_PROBABILITY, float(np.median(unigrams[unigrams > 0])))
    probability = min(probability, MAX_NEW_WORDS_MASS / max(len(chosen), 1))
    raised = np.array([word in chosen for word in vocabulary]) & (unigrams < probability)
    return vocabulary, np.where(raised, probability, unigrams), raised


def phrase_model(phrases: Sequence[Sequence[str]]) -> NgramModel:
    """Build an LM that accepts exactly one of `phrases`. One listed twice is twice as likely.

    Its histories reach back to `<s>`, and none that a sentence can reach backs off. The unigrams
    are uniform, and never used.
    """
    phrases = [[word for word in phrase if word not in (BOS, EOS)] for phrase in phrases]
    if not any(phrases):
        raise AsrError("no phrases; put one on each line")
    words = [BOS, EOS, *sorted(set().union(*phrases))]
    ids = {word: index for index, word in enumerate(words)}
    lengths = np.array([len(phrase) + 1 for phrase in phrases])
    tokens = np.array([ids[word] for phrase in phrases for word in (*phrase, EOS)])

    sizes = [int((lengths > depth).sum()) for depth in range(lengths.max())]
    builder = TrieBuilder([len(words), *sizes])
    builder.add_level(np.zeros(len(words)), np.arange(len(words)), -math.log(len(words) - 1))
    start = 1 + ids[BOS]
    builder.arrays.log_prob[start] = builder.arrays.backoff[start] = -np.inf

    # For each unfinished phrase: its next token's position, its node, and that node's count.
    position = np.cumsum(lengths) - lengths
    node, total = np.full(len(phrases), start), np.full(len(phrases), len(phrases))
    for _ in sizes:
        keys, first, branch, counts = np.unique(pack(node, tokens[position]), True, True, True)
        parents, following = unpack(keys)
        backoffs = np.where(following == ids[EOS], 0.0, -np.inf)
        level = builder.add_level(parents, following, np.log(counts / total[first]), backoffs)
        going_on = tokens[position] != ids[EOS]
        position, branch = position[going_on] + 1, branch[going_on]
        node, total = level.start + branch, counts[branch]
    return NgramModel(words, builder.trie)
