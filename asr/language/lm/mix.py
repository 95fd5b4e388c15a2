"""Mixing models into one."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from asr.base.compiled import lean_kernel
from asr.language.lm.builder import NO_MASS, TrieBuilder, in_blocks, pack
from asr.language.lm.ngram import NgramModel, Trie, advance, longest_match


class _Component(NamedTuple):
    """One model of a mixture, followed down the mixture's trie an order at a time."""

    trie: Trie
    log_weight: float
    own_id: np.ndarray  # int32 [the mixture's words]; -1 for those that it lacks
    states: np.ndarray  # int32 [the mixture's states]: its own state at each


def mix(models: list[NgramModel], weights: Sequence[float], jobs: int = 1) -> NgramModel:
    """Build one back-off model for the weighted sum of `models`, over the words of all.

    The mixture of two is exact on every n-gram that either lists; the others back off. A word that
    a model lacks gets nothing from it. The smallest go first, so the largest is gone through once.
    `models` is emptied, so that each one's memory can be freed as soon as it is mixed in.
    """
    parts = sorted(zip(models, weights, strict=True), key=lambda part: -sum(part[0].counts))
    models.clear()
    mixed, total = parts.pop()
    while parts:
        before, total = total, total + parts[-1][1]
        words, builder = _mix_two(parts.pop()[0], mixed, before / total, jobs)
        builder.link_suffixes()
        builder.renormalise()
        mixed = NgramModel(words, builder.trie)
    return mixed


def _mix_two(
    first: NgramModel, second: NgramModel, second_weight: float, jobs: int
) -> tuple[list[str], TrieBuilder]:
    """Mix two models; `second` should be the smaller. The caller finishes the highest order."""
    ids = {word: n for n, word in enumerate(dict.fromkeys([*first.words, *second.words]))}
    orders = range(1, max(first.order, second.order) + 1)
    sizes = [sum(first.counts[k - 1 : k] + second.counts[k - 1 : k]) for k in orders]
    builder = TrieBuilder(sizes, jobs)
    one, other = (
        _Component(
            model.trie,
            float(np.log(weight)) if weight else -np.inf,
            np.array([model.word_ids.get(word, -1) for word in ids], np.int32),
            np.zeros(len(builder.arrays.backoff), np.int32),
        )
        for model, weight in ((first, 1 - second_weight), (second, second_weight))
    )
    mixed_id = np.array([ids[word] for word in second.words], np.int32)
    places = np.zeros(1, np.int32)  # where the nodes of `second`'s last order are in the mixture
    for order in orders:
        builder.link_suffixes()
        builder.renormalise()
        keys = np.zeros(0, np.int64)
        if order <= second.order:
            words = second.trie.word[second.trie.level(order)]
            keys = pack(places[second.trie.parents(order)], mixed_id[words])
        ranked, places = np.argsort(keys, kind="stable"), np.empty(len(keys), np.int32)
        _unite(one, order, keys, ranked, builder.arrays, places)
        builder.order = order
        in_blocks(_mix_children, builder.trie, order - 1, jobs, one, other, builder.arrays)
    return list(ids), builder


@lean_kernel
def _unite(
    lm: _Component, order: int, keys: np.ndarray, ranked: np.ndarray, out: Trie, places: np.ndarray
) -> None:
    """Merge `lm`'s n-grams of that order with `keys`, as the next order of `out`.

    `keys[ranked]` is sorted, and `places` gets the node of each key.
    """
    node, taken, end_of_list = out.order_start[order], 0, np.int64(1) << 31
    for state in range(out.order_start[order - 1], out.order_start[order]):
        out.first_child[state] = node
        own, child, stop = lm.states[state], 0, 0
        if order < len(lm.trie.order_start) - 1 and own >= lm.trie.order_start[order - 1]:
            child, stop = lm.trie.first_child[own], lm.trie.first_child[own + 1]
        while True:
            listed = np.int64(lm.trie.word[child]) if child < stop else end_of_list
            keyed = end_of_list
            if taken < len(keys) and keys[ranked[taken]] >> 32 == state:
                keyed = keys[ranked[taken]] & 0xFFFFFFFF
            if listed == end_of_list and keyed == end_of_list:
                break
            out.word[node] = min(listed, keyed)
            if listed <= keyed:
                child += 1
            if keyed <= listed:
                places[ranked[taken]] = node
                taken += 1
            node += 1
    out.first_child[out.order_start[order]] = out.order_start[order + 1] = node


@lean_kernel
def _mix_children(
    trie: Trie, first: int, stop: int, one: _Component, other: _Component, out: Trie
) -> None:
    are_states = len(trie.order_start) < len(out.order_start)  # as a higher order is to come
    for state in range(first, stop):
        total = 0.0
        for node in range(trie.first_child[state], trie.first_child[state + 1]):
            word = np.int64(trie.word[node])
            probability = np.exp(_follow(one, state, word, node if are_states else -1))
            probability += np.exp(_follow(other, state, word, node if are_states else -1))
            out.log_prob[node], total = np.log(probability), total + probability
        if state and total > 1 - 2 * NO_MASS:  # no mass is left from which to compute a weight
            out.backoff[state] = max(
                one.log_weight + one.trie.backoff[one.states[state]],
                other.log_weight + other.trie.backoff[other.states[state]],
            )


@lean_kernel
def _follow(lm: _Component, state: int, word: int, node: int) -> float:
    """Return the weighted log p(`word` | the mixture's `state`). Store its state for `node`."""
    own_state, own_word = np.int64(lm.states[state]), np.int64(lm.own_id[word])
    if own_word < 0:
        return -np.inf
    if node < 0:
        return lm.log_weight + longest_match(lm.trie, own_state, own_word)[0]
    score, lm.states[node] = advance(lm.trie, own_state, own_word)
    return lm.log_weight + score
