"""Word lattices: the best path and the n best."""

import heapq
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from asr.base.compiled import kernel
from asr.hmm.search.settings import SearchSettings


class Lattice(NamedTuple):
    """Arcs in order of target. Nodes are in topological order, from 0 to the one final node."""

    source: np.ndarray
    target: np.ndarray
    word: np.ndarray  # of the LM; -1 on the arcs into the final node
    frame: np.ndarray  # where the word's last phone begins
    acoustic: np.ndarray  # -log-likelihood
    graph: np.ndarray  # -log of the LM, pronunciation and silence probabilities

    @classmethod
    def build(cls, *columns: np.ndarray) -> "Lattice":
        kinds = [np.int32] * 4 + [np.float32] * 2
        return cls(*(np.array(column, kind) for column, kind in zip(columns, kinds, strict=True)))

    def rows(self) -> np.ndarray:
        """Stack the columns as float32 `[arcs, 6]`, the stored form."""
        return np.column_stack(self).astype(np.float32)

    def costs(self, settings: SearchSettings) -> np.ndarray:
        penalties = settings.word_penalty * (self.word >= 0)
        return self.acoustic / settings.lm_weight + self.graph + penalties

    def split(self, lengths: np.ndarray) -> tuple["Lattice", np.ndarray, np.ndarray]:
        """Replace each arc by a chain of `lengths` arcs, of which the first has its costs.

        Also return, for each new arc, the old one and its place in that one's chain.
        """
        arc = np.repeat(np.arange(len(lengths)), lengths)
        place = np.arange(len(arc)) - (np.cumsum(lengths) - lengths)[arc]
        is_first, is_last = place == 0, place == lengths[arc] - 1

        # The nodes inside an arc are numbered just before the one that it leads to.
        added = np.cumsum(np.bincount(self.target, lengths - 1)).astype(int)
        moved = np.arange(len(added)) + added
        inside = self.target[arc] + np.arange(len(arc)) - arc
        source = np.where(is_first, moved[self.source[arc]], inside - 1)
        target = np.where(is_last, moved[self.target[arc]], inside)

        costs = self.acoustic[arc] * is_first, self.graph[arc] * is_first
        columns = source, target, self.word[arc], self.frame[arc], *costs
        order = np.argsort(target, kind="stable")
        return Lattice.build(*(column[order] for column in columns)), arc[order], place[order]

    def forward(self, costs: np.ndarray, *, total: bool = False) -> np.ndarray:
        """Return the cost of the best path to each node, or with `total` of all paths to it."""
        return _sweep(self.source, self.target, costs, self.target[-1] + 1, total)

    def backward(self, costs: np.ndarray) -> np.ndarray:
        """Return the cost of the best path from each node to the end."""
        source, target = self.target[::-1].copy(), self.source[::-1].copy()
        return _sweep(source, target, costs[::-1].copy(), self.target[-1] + 1, False)


def best_path(lattice: Lattice, settings: SearchSettings) -> np.ndarray:
    """Return the word arcs of the cheapest path."""
    costs = lattice.costs(settings)
    arrivals = lattice.forward(costs)[lattice.source] + costs
    return _trace_back(lattice.source, lattice.target, arrivals)


def sampled_paths(
    lattice: Lattice, count: int, settings: SearchSettings, rng: np.random.Generator
) -> list[np.ndarray]:
    """Sample paths by their posteriors, and return the word arcs of each.

    With Gumbel noise on their costs, each arc into a node is the cheapest as often as it is likely.
    """
    costs = lattice.costs(settings)
    arrivals = lattice.forward(costs, total=True)[lattice.source] + costs
    drawn = (arrivals - rng.gumbel(size=len(costs)) for _ in range(count))
    return [_trace_back(lattice.source, lattice.target, each) for each in drawn]


def n_best(
    lattice: Lattice, count: int, settings: SearchSettings
) -> list[tuple[tuple[int, ...], float]]:
    """Return distinct word sequences and their costs, best first, by A* from the final node."""
    costs = lattice.costs(settings)
    before = lattice.forward(costs).tolist()
    first = np.searchsorted(lattice.target, np.arange(len(before) + 1)).tolist()
    arcs = list(zip(lattice.source.tolist(), lattice.word.tolist(), costs.tolist(), strict=True))
    words: tuple[int, ...] = ()
    queue = [(before[-1], len(before) - 1, words, 0.0)]
    seen = set()
    found: list[tuple[tuple[int, ...], float]] = []
    while queue and len(found) < count:
        _, node, words, cost = heapq.heappop(queue)
        if (node, words) in seen:
            continue
        seen.add((node, words))
        if node == 0:
            found.append((words, cost))
        for source, word, step in arcs[first[node] : first[node + 1]]:
            longer = (word, *words) if word >= 0 else words
            heapq.heappush(queue, (before[source] + cost + step, source, longer, cost + step))
    return found


def oracle_errors(lattices: Iterable[Lattice], reference: np.ndarray) -> int:
    """Return the edit distance from `reference` to the nearest path through joined `lattices`."""
    distances = np.arange(len(reference) + 1)
    for lattice in lattices:
        distances = _nearest(lattice, reference, distances)
    return int(distances[-1])


@kernel()
def _nearest(lattice: Lattice, reference: np.ndarray, start: np.ndarray) -> np.ndarray:
    """Carry the edit distances to each prefix of `reference` from the first node to the last."""
    table = np.full((lattice.target[-1] + 1, len(start)), 1 << 30, np.int32)
    for place in range(len(start)):
        table[0, place] = start[place]
    for arc, word in enumerate(lattice.word):
        before, after = table[lattice.source[arc]], table[lattice.target[arc]]
        for place in range(len(start)):
            distance = before[place] + (word >= 0)
            if place:
                matched = before[place - 1] + (word != reference[place - 1])
                distance = min(distance, matched, after[place - 1] + 1)
            after[place] = min(after[place], distance)
    return table[-1].astype(np.int64)


@kernel()
def _sweep(
    source: np.ndarray, target: np.ndarray, costs: np.ndarray, num_nodes: int, total: bool
) -> np.ndarray:
    reached = np.full(num_nodes, np.inf)
    reached[source[0]] = 0.0
    for arc in range(len(costs)):
        old, new = reached[target[arc]], reached[source[arc]] + costs[arc]
        reached[target[arc]] = -np.logaddexp(-old, -new) if total else min(old, new)
    return reached


@kernel()
def _trace_back(source: np.ndarray, target: np.ndarray, arrivals: np.ndarray) -> np.ndarray:
    """Return the word arcs of the path that takes the cheapest of the `arrivals` at each node."""
    best = np.full(target[-1] + 1, -1)
    for arc, node in enumerate(target):
        if best[node] < 0 or arrivals[arc] < arrivals[best[node]]:
            best[node] = arc
    path, arc = [], best[-1]
    while best[source[arc]] >= 0:
        arc = best[source[arc]]
        path.append(arc)
    return np.array(path[::-1], np.int64)
