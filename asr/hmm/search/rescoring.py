"""Swaps a lattice's LM scores for those of another n-gram model, of any order."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from asr.base.compiled import kernel
from asr.corpus.text.normalize import UNKNOWN_WORD
from asr.hmm.search.lattice import Lattice
from asr.hmm.search.settings import SearchSettings
from asr.language.lm.ngram import NgramModel, Trie, advance

_BEAM = 8.0  # among the LM histories that reach one node
_MAX_HISTORIES = 32  # for each node
_WORST = -25.0  # the log-probability of a word that the new LM rules out, or lacks

# A new node is an old node with a state of each LM. New arcs are copies of old ones.
_ARC = np.dtype(
    [
        ("source", "i4"),
        ("target", "i4"),  # or -1, if it is pruned
        ("original", "i4"),
        ("old_state", "i4"),  # after its word
        ("new_state", "i4"),
        ("change", "f8"),  # what the new LM adds to the graph cost
        ("arrival", "f8"),  # the cost of the best path that ends with it
    ],
    align=True,
)


class _Side(NamedTuple):
    """The old or the new LM, as the kernels read it."""

    trie: Trie
    start: int
    words: np.ndarray  # for each arc, its word as this LM numbers it, or -1


class NgramRescorer:
    def __init__(self, old: NgramModel, new: NgramModel) -> None:
        self.old, self.new = old, new
        unknown = new.words.index(UNKNOWN_WORD) if UNKNOWN_WORD in new.words else -1
        self._new_ids = np.arange(len(old.words))
        if old.words != new.words:
            self._new_ids = np.array([new.word_ids.get(word, unknown) for word in old.words])
        # The words that the new LM lacks share its unknown word's probability.
        self._is_unknown = self._new_ids == unknown
        self._unknown_cost = np.log(max(1, self._is_unknown.sum()))

    def __call__(self, lattices: Sequence[Lattice], settings: SearchSettings) -> list[Lattice]:
        return [self._rescored(lattice, settings) for lattice in lattices]

    def _rescored(self, lattice: Lattice, settings: SearchSettings) -> Lattice:
        words = np.where(lattice.word < 0, self.old.eos, lattice.word).astype(np.int64)
        graph = lattice.graph + self._unknown_cost * self._is_unknown[words]
        costs = lattice._replace(graph=graph).costs(settings)
        old = _Side(self.old.trie, self.old.start_state, words)
        new = _Side(self.new.trie, self.new.start_state, self._new_ids[words])
        arcs = _expand(lattice, costs, old, new)
        kept = np.flatnonzero(arcs["target"] >= 0)
        arcs = arcs.take(kept[np.argsort(arcs["target"][kept], kind="stable")])
        word, frame, acoustic = (column[arcs["original"]] for column in lattice[2:5])
        graph = graph[arcs["original"]] + arcs["change"]
        return Lattice.build(arcs["source"], arcs["target"], word, frame, acoustic, graph)


@kernel()
def _expand(lattice: Lattice, costs: np.ndarray, old: _Side, new: _Side) -> np.ndarray:
    """Split each node by the LM states that reach it. Return the new arcs."""
    source, target = lattice.source, lattice.target
    first = np.zeros(target[-1] + 2, np.int64)  # the new nodes of each old one
    first[1] = 1
    arcs = np.empty(_MAX_HISTORIES * len(source), _ARC)
    nodes = np.empty(_MAX_HISTORIES * len(first), _ARC)  # the best arc into each
    nodes[0].old_state, nodes[0].new_state, nodes[0].arrival = old.start, new.start, 0.0
    begin = count = 0
    for index in range(len(source)):
        for node in range(first[source[index]], first[source[index] + 1]):
            arc = arcs[count]
            before, arc.old_state = _score(old, np.int64(nodes[node].old_state), index)
            after, arc.new_state = _score(new, np.int64(nodes[node].new_state), index)
            if target[index] == target[-1]:
                arc.old_state = arc.new_state = 0
            arc.source, arc.target, arc.original, arc.change = node, -1, index, before - after
            arc.arrival = nodes[node].arrival + costs[index] + before - after
            count += 1
        if index + 1 == len(source) or target[index + 1] != target[index]:
            first[target[index] + 1] = _merge(arcs[begin:count], nodes, first[target[index]])
            begin = count
    return arcs[:count]


@kernel()
def _score(side: _Side, state: int, arc: int) -> tuple[float, int]:
    if side.words[arc] < 0:
        return _WORST, 0
    score, following = advance(side.trie, state, side.words[arc])
    return max(score, _WORST), following


@kernel()
def _merge(arcs: np.ndarray, nodes: np.ndarray, first: int) -> int:
    """Make a node, from number `first` on, for each pair of LM states that `arcs` reach.

    Arcs beyond `_BEAM` or `_MAX_HISTORIES` keep the target -1. Return the new count of nodes.
    """
    for node in range(first, first + _MAX_HISTORIES):
        best = -1
        for place, arc in enumerate(arcs):
            if arc.target < 0 and (best < 0 or arc.arrival < arcs[best].arrival):
                best = place
        if best < 0 or (node > first and arcs[best].arrival > nodes[first].arrival + _BEAM):
            return node
        nodes[node] = arcs[best]
        for arc in arcs:
            if arc.old_state == nodes[node].old_state and arc.new_state == nodes[node].new_state:
                arc.target = node
    return first + _MAX_HISTORIES
