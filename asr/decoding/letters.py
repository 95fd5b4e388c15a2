"""Turns a lattice of subwords into one of letters, so that its paths vote letter by letter.

Pieces that differ in one letter would otherwise share no vote. And since every letter costs
something in the LM, the likeliest paths have too few; a bonus for each puts them back.
"""

from collections.abc import Sequence

import numpy as np

from asr.lang.subwords import WORD_START, letters_of
from asr.search.lattice import Lattice
from asr.search.settings import SearchSettings
from asr.text.alphabet import Alphabet


class Letters:
    """`tokens` are the LM's `pieces`, and after them the start of a word and the letters."""

    def __init__(self, pieces: Sequence[str], alphabet: Alphabet) -> None:
        spellings = [letters_of(piece, alphabet) for piece in pieces]
        letters = [WORD_START, *sorted(set().union(*spellings) - {WORD_START})]
        self.tokens, self._start = [*pieces, *letters], len(pieces)
        ids = {letter: number for number, letter in enumerate(letters, len(pieces))}
        # The last entry is for the word -1, which the arcs into the final node keep.
        self._ids = np.array([*(ids[letter] for each in spellings for letter in each), -1])
        self._lengths = np.array([*map(len, spellings), 1])
        self._first = np.cumsum(self._lengths) - self._lengths

    def spelled(self, lattice: Lattice, settings: SearchSettings) -> Lattice:
        """Under `settings`, each path costs what it did, less the bonus for its letters."""
        lengths = self._lengths[lattice.word]
        arc = np.repeat(np.arange(len(lengths)), lengths)
        place = np.arange(len(arc)) - (np.cumsum(lengths) - lengths)[arc]
        token = self._ids[self._first[lattice.word][arc] + place]
        is_first, is_last = place == 0, place == lengths[arc] - 1

        # The nodes inside an arc are numbered just before the one that it leads to.
        added = np.cumsum(np.bincount(lattice.target, lengths - 1)).astype(int)
        moved = np.arange(len(added)) + added
        inside = lattice.target[arc] + np.arange(len(arc)) - arc
        source = np.where(is_first, moved[lattice.source[arc]], inside - 1)
        target = np.where(is_last, moved[lattice.target[arc]], inside)

        graph = np.where(is_first, lattice.graph[arc], -settings.word_penalty)
        graph -= settings.letter_bonus * (token > self._start)
        columns = source, target, token, lattice.frame[arc], lattice.acoustic[arc] * is_first, graph
        order = np.argsort(target, kind="stable")
        return Lattice.build(*(column[order] for column in columns))

    def without_empty_words(self, tokens: np.ndarray) -> np.ndarray:
        """Drop the word-start marks that no letter follows, which the vote can leave."""
        starts = np.append(tokens == self._start, True)
        return tokens[~(starts[:-1] & starts[1:])]
