"""Smaller models: by relative entropy (Stolcke, 1998), or by dropping the higher orders."""

import numpy as np

from asr.errors import AsrError
from asr.lm.builder import TrieBuilder, child_mass, leftover_mass
from asr.lm.ngram import NgramModel, Trie, advance_all


def truncate(model: NgramModel, order: int) -> NgramModel:
    """The model up to `order`, sharing its arrays."""
    if order < 1:
        raise AsrError(f"the language model's order is {order}; choose 1 or more")
    if order >= model.order:
        return model
    return NgramModel(model.words, model.trie.up_to(order))


def prune(model: NgramModel, threshold: float) -> NgramModel:
    """Drop each n-gram whose loss alone raises perplexity by a share less than `threshold`.

    The threshold means what that of SRILM's `ngram -prune` does. Unigrams stay, and so do the
    histories of n-grams that stay.
    """
    if threshold <= 0:
        return model
    trie = model.trie
    keep = _worth_keeping(model, threshold)
    orders = range(1, model.order + 1)
    builder = TrieBuilder([int(keep[trie.level(order)].sum()) for order in orders])
    moved = np.cumsum(keep, dtype=np.int32) - 1
    for order in orders:
        level, above = trie.level(order), trie.level(order - 1)
        kept, parents = keep[level], trie.parents(order)
        log_probs = trie.log_prob[level]
        backoffs = trie.backoff[level][kept] if order < model.order else 0.0
        builder.add_level(moved[parents[kept]], trie.word[level][kept], log_probs[kept], backoffs)
        if order > 1:
            leftover = leftover_mass(trie, order - 1)
            np.add.at(leftover, parents[~kept] - above.start, np.exp(log_probs[~kept], dtype=float))
            builder.renormalise(leftover[keep[above]])
    return NgramModel(model.words, builder.trie)


def _worth_keeping(model: NgramModel, threshold: float) -> np.ndarray:
    """bool [nodes]."""
    trie = model.trie
    keep = np.ones(len(trie.word), bool)
    log_history = trie.log_prob[trie.level(1)].astype(np.float64)
    log_history[model.bos] = log_history[model.eos]  # as many sentences start as end
    for order in range(2, model.order + 1):
        parents = trie.parents(order)
        log_history = log_history[parents - trie.order_start[order - 1]]
        with np.errstate(all="ignore"):
            loss = np.exp(log_history) * _relative_entropy(trie, order, parents)
        closed = np.isneginf(trie.backoff[parents])  # backing off there would admit new sentences
        keep[trie.level(order)] = closed | ~(loss < np.log1p(threshold))
        log_history += trie.log_prob[trie.level(order)]
    for order in range(model.order, 2, -1):
        keep[trie.parents(order)[keep[trie.level(order)]]] = True
    return keep


def _relative_entropy(trie: Trie, order: int, parents: np.ndarray) -> np.ndarray:
    """For each n-gram hw of the order, D(p(. | h) || p'(. | h)), where p' lacks only hw.

    D = p(w | h) log(p(w | h) / (bo'(h) p(w | h'))) + leftover(h) log(bo(h) / bo'(h))
    """
    level, above = trie.level(order), trie.level(order - 1)
    log_prob = trie.log_prob[level].astype(np.float64)
    log_lower, _ = advance_all(trie, trie.suffix[parents], trie.word[level].copy())
    _, lower_seen = child_mass(trie, above.start, above.stop)
    lower_unseen = np.maximum(1 - lower_seen[parents - above.start], 0)
    backoff = trie.backoff[parents].astype(np.float64)
    leftover = np.exp(backoff) * lower_unseen
    new_backoff = np.log((leftover + np.exp(log_prob)) / (lower_unseen + np.exp(log_lower)))
    own = np.exp(log_prob) * (log_prob - new_backoff - log_lower)
    return own + leftover * (backoff - new_backoff)
