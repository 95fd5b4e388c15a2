"""A tiny world in which every path can be listed, without the graph or the search."""

import itertools
import math

import numpy as np
import pytest

from asr.hmm.phones import SILENCE, PhoneSet
from asr.hmm.tree import CENTRE, LEFT, POSITION, RIGHT, Tree
from asr.lang.lexicon import Lexicon, Pronunciation


class World:
    def __init__(self):
        self.phone_set = PhoneSet("abc")
        self.lexicon = Lexicon(
            {
                "A": [Pronunciation(("a",))],
                "EH": [Pronunciation(("a",))],  # a homophone
                "AB": [Pronunciation(("a", "b")), Pronunciation(("c", "b"), 0.4)],
                "C": [Pronunciation(("c",))],
            }
        )
        self.tree = self._tree_that_asks_everything()

    def _tree_that_asks_everything(self):
        start, rng = Tree.monophone(self.phone_set), np.random.default_rng(0)
        roots, splits, pdfs = start.roots.copy(), [], itertools.count(start.num_pdfs)
        for unit, state in itertools.product(range(2, 5), range(3)):
            columns = (
                [LEFT, POSITION] if state == 0 else [RIGHT, CENTRE] if state == 2 else [LEFT, RIGHT]
            )
            splits.append([columns[0], roots[unit, state], len(splits) + 1])
            roots[unit, state] = len(splits) - 1
            splits.append([columns[1], ~next(pdfs), ~next(pdfs)])
        return Tree(self.phone_set, roots, np.int32(splits), rng.random((len(splits), 5)) < 0.5)

    def scores(self, num_frames, seed):
        rng = np.random.default_rng(seed)
        return rng.normal(0, 3, (num_frames, self.tree.num_pdfs)).astype(np.float32)

    def acoustic_cost(self, phones, scores):
        """Of the best way to spend the frames in the phones' states."""
        padded = [SILENCE, *phones, SILENCE]
        pdfs = self.tree.pdfs(np.array([padded[i : i + 3] for i in range(len(phones))])).ravel()
        best = np.append(0.0, np.full(len(pdfs), np.inf))
        for row in scores:
            best = np.append(np.inf, np.minimum(best[:-1], best[1:]) - row[pdfs])
        return best[-1]

    def ways_to_say(self, words):
        """The phones, the pronunciations' cost, and the number of words followed by silence."""
        for variants in itertools.product(*(self.lexicon[word] for word in words)):
            for pauses in itertools.product([0, 1], repeat=len(words) + 1):
                phones = [SILENCE] * pauses[0]
                for variant, pause in zip(variants, pauses[1:], strict=True):
                    phones += self.phone_set.encode(variant.phones) + [SILENCE] * pause
                if phones:
                    yield phones, -sum(math.log(v.probability) for v in variants), sum(pauses[1:])


@pytest.fixture(scope="session")
def world():
    return World()
