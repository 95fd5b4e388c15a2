"""Smaller models: by relative entropy (Stolcke, 1998), or by dropping the higher orders."""

import numpy as np

from asr.base.compiled import lean_kernel
from asr.language.lm.builder import TrieBuilder, child_mass, in_blocks
from asr.language.lm.ngram import NgramModel, Trie, longest_match

# Assuming that no word is less likely than e^-30, dropping an n-gram hw costs at most 30 p(h).
_MOST_ENTROPY = 30.0


def truncate(model: NgramModel, order: int) -> NgramModel:
    """Drop the orders above `order`. The result shares the model's arrays."""
    return NgramModel(model.words, model.trie.up_to(order)) if order < model.order else model


def prune(
    model: NgramModel, threshold: float, max_ngrams: int | None = None, jobs: int = 1
) -> NgramModel:
    """Drop each n-gram whose loss alone raises perplexity by a share less than `threshold`.

    The threshold means what that of SRILM's `ngram -prune` does. It is raised as far as is needed
    to leave at most `max_ngrams`. Unigrams stay, and so do the histories of n-grams that stay.
    """
    total = sum(model.counts)
    room = total if max_ngrams is None else max_ngrams
    if model.order == 1 or (threshold <= 0 and total <= room):
        return model
    least = np.float32(np.log1p(threshold) if threshold > 0 else -np.inf)
    worth = _worth(model, float(least), jobs)
    kept = np.flatnonzero(worth >= least).astype(np.int32)
    if len(kept) - 1 > room:
        values = worth[kept]
        kept = kept[(values > -np.partition(-values, room + 1)[room + 1]) | np.isposinf(values)]
    del worth
    return model if len(kept) - 1 == total else subset(model, kept, jobs)


def subset(model: NgramModel, kept: np.ndarray, jobs: int) -> NgramModel:
    """Build the model that has only the sorted nodes `kept`, with new back-off weights."""
    trie = model.trie
    levels = np.split(kept, np.searchsorted(kept, trie.order_start[1:-1]))[1:]
    builder = TrieBuilder([len(nodes) for nodes in levels], jobs)
    for order, nodes in enumerate(levels, 1):
        parents = np.searchsorted(kept, trie.parents_of(nodes).astype(np.int32))
        backoffs = trie.backoff[nodes] if order < model.order else 0.0
        builder.add_level(parents, trie.word[nodes], trie.log_prob[nodes], backoffs)
        builder.renormalise()
    return NgramModel(model.words, builder.trie)


def _worth(model: NgramModel, least: float, jobs: int) -> np.ndarray:
    """Return, for each node, the most entropy lost by dropping it or an n-gram that extends it."""
    trie, unigrams = model.trie, model.trie.level(1)
    worth = np.full(len(trie.word), np.inf, np.float32)
    log_history = np.empty(len(trie.backoff), np.float32)
    log_history[unigrams] = trie.log_prob[unigrams]
    log_history[1 + model.bos] = log_history[1 + model.eos]  # as many sentences start as end
    for order in range(1, model.order):
        in_blocks(_weigh_children, trie, order, jobs, log_history, least, worth)
    for order in range(model.order - 1, 1, -1):
        in_blocks(_inherit, trie, order, jobs, worth)
    return worth


@lean_kernel
def _weigh_children(
    trie: Trie, first: int, stop: int, log_history: np.ndarray, least: float, worth: np.ndarray
) -> None:
    """Compute p(h) D(p(. | h) || p'(. | h)) for each n-gram hw, where p' lacks only hw.

    D = p(w | h) log(p(w | h) / (bo'(h) p(w | h'))) + leftover(h) log(bo(h) / bo'(h))
    """
    for state in range(first, stop):
        children = range(trie.first_child[state], trie.first_child[state + 1])
        if trie.first_child[state] < len(log_history):
            for node in children:
                log_history[node] = log_history[state] + trie.log_prob[node]
        history, backoff = np.exp(np.float64(log_history[state])), np.float64(trie.backoff[state])
        if backoff == -np.inf:  # backing off from a closed list would admit new sentences
            continue
        if history * _MOST_ENTROPY < least:
            for node in children:
                worth[node] = 0.0
            continue
        lower_unseen = max(1 - child_mass(trie, state)[1], 0.0)
        leftover, shorter = np.exp(backoff) * lower_unseen, np.int64(trie.suffix[state])
        for node in children:
            log_prob = np.float64(trie.log_prob[node])
            log_lower = longest_match(trie, shorter, np.int64(trie.word[node]))[0]
            own = np.exp(log_prob)
            new_backoff = np.log(leftover + own) - np.log(lower_unseen + np.exp(log_lower))
            loss = own * (log_prob - new_backoff - log_lower) + leftover * (backoff - new_backoff)
            if np.isfinite(loss):
                worth[node] = history * loss


@lean_kernel
def _inherit(trie: Trie, first: int, stop: int, worth: np.ndarray) -> None:
    for state in range(first, stop):
        for node in range(trie.first_child[state], trie.first_child[state + 1]):
            worth[state] = max(worth[state], worth[node])
