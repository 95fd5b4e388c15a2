"""Rescores a lattice with a language model that sees whole histories, such as a transformer.

Such a model has no states to merge paths on, and a lattice has too many paths to score each. So
paths that reach a node with the same last few words are merged, and go on with the history of the
best of them (Liu, Wang, Chen, Gales and Woodland, 2014). The histories form a tree, which the model
scores all at once. Paths are taken best first, until a budget is spent.
"""

import heapq
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Annotated, NamedTuple, Protocol

import msgspec
import numpy as np

from asr.base.storage.settings import NonNegative
from asr.corpus.text.alphabet import join_syllables
from asr.features.fbank import FRAMES_PER_SECOND
from asr.hmm.search.lattice import Lattice
from asr.hmm.search.settings import SearchSettings
from asr.language.lang.subwords import WORD_START

HISTORY = 3  # words
_ARCS_PER_NODE = 4  # of the budget


class TextModel(Protocol):
    @property
    def words_per_second(self) -> int:
        """Return the budget of words to score for each second of audio."""

    def costs(self, parents: Sequence[int], words: Sequence[str | None]) -> np.ndarray:
        """Return `-log p` of each node's text, in a prefix tree whose node 0 is the empty text.

        A node is its parent, which comes earlier, and then its word. None ends the sentence.
        """


class NeuralLattice(NamedTuple):
    lattice: Lattice
    costs: np.ndarray  # the text model's, for each arc


@dataclass(frozen=True)
class NeuralWeights:
    """A path's new graph cost is `weight * neural + graph_weight * old + word_penalty * words`."""

    weight: NonNegative = 0.5
    graph_weight: NonNegative = 0.7
    word_penalty: Annotated[float, msgspec.Meta(ge=-100, le=100)] = 0.0

    def apply(self, scored: NeuralLattice) -> Lattice:
        lattice, costs = scored
        graph = self.weight * costs + self.graph_weight * lattice.graph
        graph += self.word_penalty * (lattice.word >= 0)
        return lattice._replace(graph=graph.astype(np.float32))


@dataclass(frozen=True)
class NeuralRescorer:
    model: TextModel
    weights: NeuralWeights
    tokens: Sequence[str]  # what the lattices' word ids stand for
    pieces: bool  # whether those are pieces of words
    written: Callable[[str], str]  # how a word is usually written

    def __call__(self, lattices: Sequence[Lattice], settings: SearchSettings) -> list[Lattice]:
        scored = self.score(lattices, settings) if self.weights.weight else map(_unscored, lattices)
        return list(map(self.weights.apply, scored))

    def score(self, lattices: Sequence[Lattice], settings: SearchSettings) -> list[NeuralLattice]:
        """Expand the likeliest part of each lattice by history, and add the text model's costs.

        The sentences of all of them make one tree, so the model gets them in full batches.
        """
        texts, expansions = _Texts(self.tokens, self.pieces), {}
        for place, lattice in enumerate(lattices):
            if len(lattice.word) != lattice.target[-1]:  # or there is one path, and no choice
                budget = self.model.words_per_second * (1 + lattice.frame[-1] / FRAMES_PER_SECOND)
                expansions[place] = _Expansion(lattice, lattice.costs(settings), texts)
                expansions[place].grow(settings.lattice_beam, budget)
        if not expansions:
            return list(map(_unscored, lattices))
        costs = self.model.costs(texts.parents, [w and self.written(w) for w in texts.words])
        return [
            expansions[place].scored(lattice, costs) if place in expansions else _unscored(lattice)
            for place, lattice in enumerate(lattices)
        ]


def _unscored(lattice: Lattice) -> NeuralLattice:
    return NeuralLattice(lattice, np.zeros(len(lattice.word)))


class _Texts:
    """A prefix tree of sentences. With subwords, an unfinished word is scored as if complete."""

    def __init__(self, tokens: Sequence[str], pieces: bool) -> None:
        self.parents = [-1]
        self.words: list[str | None] = [None]
        self.last_words: list[tuple[str | None, ...]] = [()]
        self._tokens, self._pieces = tokens, pieces
        self._children: dict[tuple[int, str | None], int] = {}

    def extend(self, text: int, token: int) -> int:
        word = None if token < 0 else self._tokens[token]
        if word is not None and self._pieces:
            if text and not word.startswith(WORD_START):
                text, word = self.parents[text], f"{self.words[text]}{word}"
            word = join_syllables(word.removeprefix(WORD_START))
        child = self._children.setdefault((text, word), len(self.words))
        if child == len(self.words):
            self.parents.append(text)
            self.words.append(word)
            self.last_words.append((*self.last_words[text], word)[-HISTORY:])
        return child


class _Expansion:
    """A new node is an old one with the last words before it. New arcs are copies of old ones."""

    def __init__(self, lattice: Lattice, costs: np.ndarray, texts: _Texts) -> None:
        ahead = lattice.backward(costs)
        with np.errstate(invalid="ignore"):  # at dead ends, which an earlier rescorer may leave
            detours = costs + ahead[lattice.target] - ahead[lattice.source]
        order = np.lexsort((detours, lattice.source))
        first = np.searchsorted(lattice.source[order], np.arange(1, len(ahead)))
        self._leaving = [arcs.tolist() for arcs in np.split(order, first)]  # best first
        self._detours: list[float] = detours.tolist()  # what each arc adds to the best way on
        self._targets, self._words, self._texts = lattice.target, lattice.word, texts
        self._known: dict[tuple[int, tuple[str | None, ...]], int] = {}
        self._waiting = [(self._detours[arc], 0, arc) for arc in self._leaving[0]]
        self._nodes = [(0, 0)]  # the old node, and the text of the best path to it
        self._arcs: list[tuple[int, int, int, int]] = []  # source, target, old arc, text after it

    def grow(self, beam: float, budget: float) -> None:
        """Add the paths within `beam`, until there are about `budget` nodes."""
        while self._waiting and max(len(self._nodes), len(self._arcs) / _ARCS_PER_NODE) < budget:
            excess, node, arc = heapq.heappop(self._waiting)
            if excess > beam and self._arcs:
                break
            self._follow(node, arc, excess)

    def scored(self, lattice: Lattice, costs: np.ndarray) -> NeuralLattice:
        """Return the expanded lattice, given the cost of each node of the prefix tree."""
        old_node, text = np.array(self._nodes).T
        number = np.argsort(np.argsort(old_node, kind="stable"))
        arcs = np.array(self._arcs)
        source, target, arc, after = arcs[np.argsort(number[arcs[:, 1]], kind="stable")].T
        copied = (column[arc] for column in lattice[2:])
        expanded = Lattice.build(number[source], number[target], *copied)
        return NeuralLattice(expanded, costs[after] - costs[text[source]])

    def _follow(self, node: int, arc: int, excess: float) -> None:
        """Copy `arc` and the best path after it, up to a node that the expansion already has."""
        _, text = self._nodes[node]
        while True:
            old = int(self._targets[arc])
            text = self._texts.extend(text, int(self._words[arc]))
            history = self._texts.last_words[text] if self._leaving[old] else ()
            target = self._known.setdefault((old, history), len(self._nodes))
            self._arcs.append((node, target, arc, text))
            if target < len(self._nodes):
                return
            self._nodes.append((old, text))
            if not self._leaving[old]:
                return
            node, (arc, *others) = target, self._leaving[old]
            for other in others:
                heapq.heappush(self._waiting, (excess + self._detours[other], node, other))
