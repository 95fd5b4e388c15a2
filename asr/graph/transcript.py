"""The ways that a known transcript can be spoken: pronunciation variants and optional silence."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from asr.hmm.alignment import NO_WORD
from asr.hmm.phones import SILENCE, UNKNOWN_UNIT, PhoneSet
from asr.hmm.tree import Tree
from asr.lang.lexicon import Pronunciation

Pronunciations = Mapping[str, Sequence[Pronunciation]]
_UNKNOWN = (Pronunciation((UNKNOWN_UNIT,)),)


class TranscriptGraph(NamedTuple):
    """Triphone HMMs in topological order. The predecessors of each are a run of earlier ones."""

    pdfs: np.ndarray  # int32 [hmms, states]
    phone: np.ndarray
    word: np.ndarray  # its place in the transcript, or NO_WORD
    cost: np.ndarray  # of entering: -log of the pronunciation's probability
    predecessors: np.ndarray  # [hmms, (first, stop)]; empty where the utterance can begin
    reach: np.ndarray  # one past the last successor
    is_final: np.ndarray


def variants(word: str, lexicon: Pronunciations) -> Sequence[Pronunciation]:
    """A word that has no pronunciation is spoken noise."""
    return lexicon.get(word) or _UNKNOWN


def fewest_phones(words: Sequence[str], lexicon: Pronunciations) -> int:
    return max(1, sum(min(len(v.phones) for v in variants(word, lexicon)) for word in words))


def transcript_graph(words: Sequence[str], lexicon: Pronunciations, tree: Tree) -> TranscriptGraph:
    """A triphone is a pair of consecutive edges in the graph of phones.

    The word A, of the one phone `a`, has the nodes start, sil, a, sil' and end. The edges into `a`
    come from start and sil, and those out of it go to sil' and end, so it becomes four HMMs:
    start-a+sil', sil-a+sil', start-a+end and sil-a+end. HMMs are sorted by the edge that they
    leave by, so the predecessors of a-sil'+end, which leave by the edge (a, sil'), are the first
    two of those: one run.
    """
    phone, word, cost, edges = _phone_graph(words, lexicon, tree.phone_set)
    source, target = edges[np.argsort(edges[:, 0], kind="stable")].T
    incoming = np.argsort(target, kind="stable")
    first_incoming = np.searchsorted(target[incoming], source)
    counts = np.bincount(target)[source]  # of the HMMs that leave by each edge
    stop = np.cumsum(counts)
    leaving = np.repeat(np.arange(len(source)), counts)
    entering = incoming[np.arange(stop[-1]) + (first_incoming - stop + counts)[leaving]]

    node = source[leaving]
    triphones = phone[np.column_stack([source[entering], node, target[leaving]])]
    last_leaving = np.searchsorted(source, target, side="right") - 1
    return TranscriptGraph(
        pdfs=tree.pdfs(triphones),
        phone=phone[node],
        word=word[node],
        cost=cost[node],
        predecessors=np.column_stack([stop - counts, stop])[entering],
        reach=stop[last_leaving][leaving],
        is_final=target[leaving] == len(phone) - 1,
    )


def _phone_graph(
    words: Sequence[str], lexicon: Pronunciations, phone_set: PhoneSet
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """The phone, word and cost of each node, and the edges. The first and last nodes are empty."""
    phones, places, costs = [SILENCE], [NO_WORD], [0.0]
    edges: list[tuple[int, int]] = []

    def chain(after: list[int], sequence: list[int], place: int, cost: float = 0.0) -> int:
        first, last = len(phones), len(phones) + len(sequence) - 1
        edges.extend((end, first) for end in after)
        edges.extend((node, node + 1) for node in range(first, last))
        phones.extend(sequence)
        places.extend([place] * len(sequence))
        costs.extend([cost] + [0.0] * (len(sequence) - 1))
        return last

    silence = chain([0], [SILENCE], NO_WORD)
    ends = [0, silence] if words else [silence]
    for place, word in enumerate(words):
        ends = [
            chain(ends, phone_set.encode(variant.phones), place, -math.log(variant.probability))
            for variant in variants(word, lexicon)
        ]
        ends.append(chain(ends, [SILENCE], NO_WORD))
    chain(ends, [SILENCE], NO_WORD)
    return np.array(phones), np.array(places), np.array(costs), np.array(edges)
