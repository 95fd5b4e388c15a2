"""Builds a trie one order at a time, for reading, pruning and mixing LMs."""

from collections.abc import Callable, Sequence
from itertools import pairwise

import numpy as np

from asr.base.compiled import lean_kernel
from asr.base.parallel import thread_map
from asr.language.lm.ngram import Trie, advance_all, longest_match

# Probabilities are float32, so a sum of them that comes this close to one may well be one.
NO_MASS = 1e-6
_NODES_IN_A_BLOCK = 1 << 18


class TrieBuilder:
    """Arrays with room for `sizes[k - 1]` n-grams of order k. Untouched room takes no memory."""

    def __init__(self, sizes: Sequence[int], jobs: int = 1) -> None:
        nodes, states = 1 + sum(sizes), 1 + sum(sizes[:-1])
        self.arrays = Trie(  # writable, and as long as they may become
            word=np.empty(nodes, np.int32),
            log_prob=np.empty(nodes, np.float32),
            backoff=np.zeros(states, np.float32),
            first_child=np.zeros(states + 1, np.int32),
            suffix=np.zeros(states, np.int32),
            order_start=np.array([0, 1] + [0] * len(sizes), np.int64),
        )
        self.arrays.word[0], self.arrays.log_prob[0] = -1, 0.0
        self.order = 0  # the highest that has been added
        self._highest, self._jobs = len(sizes), jobs

    @property
    def trie(self) -> Trie:
        """Return the orders added so far, as a trie of their own."""
        return self.arrays.up_to(self.order).read_only()

    def add_level(
        self,
        parents: np.ndarray,
        words: np.ndarray,
        log_probs: np.ndarray | float,
        backoffs: np.ndarray | float = 0.0,
    ) -> slice:
        """Add the next order, sorted by (parent node, word), and return its nodes."""
        arrays, self.order = self.arrays, self.order + 1
        above, start = arrays.order_start[self.order - 1 : self.order + 1]
        arrays.order_start[self.order + 1] = start + len(words)
        level = arrays.level(self.order)
        arrays.word[level], arrays.log_prob[level] = words, log_probs
        arrays.first_child[above] = start
        np.add.at(arrays.first_child[1:], parents.astype(np.int32, copy=False), np.int32(1))
        first_child = arrays.first_child[above : start + 1]
        np.cumsum(first_child, out=first_child)
        if self.order < self._highest:
            arrays.backoff[level] = backoffs
        self.link_suffixes()
        return level

    def link_suffixes(self) -> None:
        """Fill `suffix` for the order below the last added, whose nodes have just become states."""
        if self.order > 2:
            in_blocks(_link_suffixes, self.trie, self.order - 2, self._jobs, self.arrays.suffix)

    def backed_off(self, parents: np.ndarray, words: np.ndarray) -> np.ndarray:
        """Return log p(word | parent) for the last order, as if those n-grams were not listed."""
        lower, _ = advance_all(self.trie, self.arrays.suffix[parents], words.astype(np.int32))
        return lower + self.arrays.backoff[parents]

    def renormalise(self, least_leftover: float = 0.0) -> None:
        """Set the back-off weights of the states whose children were added last.

        bo(h) = leftover(h) / (1 - sum of p(w | h') over the children w of h), where the leftover is
        what the children leave of one; they are scaled down if that is under `least_leftover`.
        Where they leave nothing, as in a file that was never normalised, the weight stays as it
        is. Where they are all the words that there are, they are scaled to sum to one.
        """
        if self.order > 1:
            arguments = self.arrays, least_leftover
            in_blocks(_renormalise, self.trie, self.order - 1, self._jobs, *arguments)


def in_blocks(
    work: Callable[..., None], trie: Trie, order: int, jobs: int, *arguments: object
) -> None:
    """Call `work(trie, first, stop, *arguments)` on blocks of the states of one order.

    The blocks have about equally many children.
    """
    states = trie.level(order)
    first_child = trie.first_child[states.start : states.stop + 1]
    marks = np.arange(first_child[0], first_child[-1], _NODES_IN_A_BLOCK, dtype=np.int32)[1:]
    edges = [states.start, *(states.start + first_child.searchsorted(marks)).tolist(), states.stop]
    blocks = list(pairwise(edges))
    if len(blocks) == 1:
        work(trie, *blocks[0], *arguments)
    else:
        list(thread_map(lambda block: work(trie, *block, *arguments), blocks, jobs))


def pack(parents: np.ndarray, words: np.ndarray) -> np.ndarray:
    """Pack parents and words into int64 keys that sort as nodes do."""
    return parents.astype(np.int64) << 32 | words


def unpack(keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return (keys >> 32).astype(np.int32), keys.astype(np.int32)


def distinct(groups: Sequence[np.ndarray]) -> np.ndarray:
    """Return the sorted union of some arrays of keys."""
    keys = np.concatenate(groups)
    keys.sort()
    return keys[np.append(True, keys[1:] != keys[:-1])[: len(keys)]]


@lean_kernel
def child_mass(trie: Trie, state: int) -> tuple[float, float]:
    """Sum p(w | h) and p(w | h') over the children w of state h."""
    own, lower, shorter = 0.0, 0.0, np.int64(trie.suffix[state])
    for node in range(trie.first_child[state], trie.first_child[state + 1]):
        own += np.exp(np.float64(trie.log_prob[node]))
        lower += np.exp(longest_match(trie, shorter, np.int64(trie.word[node]))[0])
    return own, lower


@lean_kernel
def _renormalise(trie: Trie, first: int, stop: int, out: Trie, least: float) -> None:
    for state in range(first, stop):
        own, lower = child_mass(trie, state)
        kept = min(own, 1 - least) if least else own
        if lower >= 1 - NO_MASS:
            kept = 1.0
        elif 1 - kept > NO_MASS:
            out.backoff[state] = np.log((1 - kept) / (1 - lower))
        if kept != own and own > 0:
            for node in range(trie.first_child[state], trie.first_child[state + 1]):
                out.log_prob[node] += np.log(kept / own)


@lean_kernel
def _link_suffixes(trie: Trie, first: int, stop: int, suffix: np.ndarray) -> None:
    """Fill `suffix` for the children of states `first:stop`, whose own suffixes are known."""
    for parent in range(first, stop):
        shorter = np.int64(suffix[parent])
        for node in range(trie.first_child[parent], trie.first_child[parent + 1]):
            suffix[node] = longest_match(trie, shorter, np.int64(trie.word[node]))[1]
