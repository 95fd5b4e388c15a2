"""Word lattices in the text form of Kaldi's compact lattices.

An arc's line is `source target word graph_cost,acoustic_cost,frames`. In Kaldi `frames` are
transition ids, one for each frame. Our HMMs have no transitions, so all are 1: they give the
tools a time for each state, but no phones.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from asr.hmm.search.lattice import Lattice


class Piece(NamedTuple):
    """The lattice of an utterance's frames from `start` to `stop`."""

    start: int
    stop: int
    lattice: Lattice


def symbol_table(words: Sequence[str]) -> str:
    """Format Kaldi's `words.txt`. It keeps 0 for epsilon, so each id is one more than ours."""
    return "".join(f"{word} {number}\n" for number, word in enumerate(["<eps>", *words]))


def lattice_entry(key: str, pieces: Sequence[Piece], word_penalty: float) -> str:
    """Format an archive's entry, joining the pieces. The word penalty goes into the graph cost."""
    lines, state, frame = [], 0, 0
    for piece in pieces:
        if piece.start > frame:  # a pause that was not searched
            lines.append(_arc(state, state + 1, 0, 0.0, 0.0, piece.start - frame))
            state += 1
        lines += _arcs(piece, state, word_penalty)
        state, frame = state + int(piece.lattice.target[-1]), max(frame, piece.stop)
    return f"{key} \n{''.join(lines)}{state}\t0,0,\n\n"


def _arcs(piece: Piece, first_state: int, word_penalty: float) -> Iterator[str]:
    """Format the arcs. A state is at its latest arrival, as Kaldi needs equally long paths."""
    arcs = list(zip(*(column.tolist() for column in piece.lattice), strict=True))
    times, num_frames = [0] * (int(piece.lattice.target[-1]) + 1), piece.stop - piece.start
    for source, target, _, frame, _, _ in arcs:
        times[target] = max(times[target], times[source], min(frame, num_frames))
    times[-1] = num_frames
    for source, target, word, _, acoustic, graph in arcs:
        if np.isfinite(acoustic + graph):
            states = first_state + source, first_state + target
            cost = graph + word_penalty * (word >= 0)
            yield _arc(*states, word + 1, cost, acoustic, times[target] - times[source])


def _arc(source: int, target: int, word: int, graph: float, acoustic: float, frames: int) -> str:
    return f"{source}\t{target}\t{word}\t{graph:.8g},{acoustic:.8g},{'_'.join('1' * frames)}\n"
