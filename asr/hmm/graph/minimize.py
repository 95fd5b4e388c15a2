"""Turns HMMs into arcs, and minimises the graph by merging states that have the same arcs.

Between two junctions the graph has no cycle. So states are made from the last to the first, and
each is looked up among those that exist. HMMs with the pdfs (4, 7, 2) and (5, 7, 2) into one state
then share "2, and that state", and also "7, and that": four arcs in place of six. HMMs from one
state that start alike, such as (4, 7, 2) and (4, 8, 3), share their first arc.
"""

from typing import NamedTuple

import numpy as np

from asr.base.compiled import lean_kernel
from asr.base.errors import AsrError
from asr.hmm.graph.decoding import DecodingGraph
from asr.hmm.graph.determinize import NOT_FINAL, PDF_BITS, TO_SUBSET, Block, scramble
from asr.hmm.graph.inputs import QUANTA
from asr.hmm.graph.word_tree import sort_together

_MOST_ARCS = 2**31 - 1
_NOT_ENTERED = -(2**31)  # in place of the pdf of a state's first node
# An arc is sorted by a key of three fields: whether it takes no frame, its cost, its label.
_FIELD_BITS = 30
_FIELD, _NO_COST, _PDF = (1 << _FIELD_BITS) - 1, 1 << (_FIELD_BITS - 1), (1 << PDF_BITS) - 1
_COUNTS = np.dtype([("nodes", "i8"), ("arcs", "i8"), ("states", "i8")])


class _Graph(NamedTuple):
    """The graph so far. A state's id is the number of its first node."""

    nodes: np.ndarray
    final: np.ndarray
    sibling: np.ndarray  # int32 [nodes]: another node of the same state, or -1
    arcs: np.ndarray
    table: np.ndarray  # int64, open-addressed: 31 bits of a state's hash above 1 + the state; or 0
    counts: np.ndarray  # one _COUNTS record


class _Arcs(NamedTuple):
    """The arcs of the state that is being built."""

    keys: np.ndarray
    targets: np.ndarray


_Scratch = tuple[_Arcs, ...]  # of the states before an HMM's first, second and third pdfs


class GraphBuilder:
    """Adds blocks to a copy of `base`, whose first nodes are the junctions."""

    def __init__(self, base: DecodingGraph) -> None:
        counts = np.array([(len(base.nodes), len(base.arcs), 0)], _COUNTS)
        sibling, table = np.zeros(0, np.int32), np.zeros(1, np.int64)
        self._base = base
        self._graph = _Graph(base.nodes, base.final, sibling, base.arcs, table, counts)

    def add(self, block: Block) -> None:
        junctions = block.subsets["junction"][block.subsets["junction"] >= 0]
        old = self._graph.nodes[junctions]
        kept = int((old["end_arc"] - old["first_arc"]).sum())
        most = 3 * len(block.edges) + len(block.subsets) + kept
        graph = self._graph
        nodes, arcs, states = graph.counts[0].item()
        if arcs + most > _MOST_ARCS:
            raise AsrError(f"the graph would pass {_MOST_ARCS:,} arcs; prune the language model")
        if nodes + most > len(graph.nodes) or arcs + most > len(graph.arcs):
            self.make_room(most + arcs)
        if (size := 1 << (states + most).bit_length()) < 1.5 * states:
            size *= 2
        if size > len(graph.table):
            self._graph = self._graph._replace(table=np.zeros(size, np.int64))
            _rehash(graph.table, self._graph.table)
        scratch = tuple(_Arcs(*np.empty((2, most), np.int64)) for _ in range(3))
        _add_block(self._graph, block, np.empty(len(block.subsets), np.int64), scratch)

    def finish(self) -> DecodingGraph:
        graph, base = self._graph, self._base
        num_nodes, num_arcs, _ = graph.counts[0].item()
        nodes, arcs = graph.nodes[:num_nodes], graph.arcs[:num_arcs]
        _mark_depths(nodes, arcs, np.flatnonzero(nodes["pdf"] < 0))
        result = DecodingGraph(nodes, arcs, graph.final[:num_nodes], base.start, base.hubs.copy())
        for array in (*result[:3], result.hubs):  # as if mapped, so the search is compiled once
            array.flags.writeable = False
        return result

    def make_room(self, room: int) -> None:
        """Grow the graph's arrays. Untouched pages take no memory."""
        nodes, arcs, _ = self._graph.counts[0].item()
        for name, size in {"nodes": nodes, "final": nodes, "sibling": nodes, "arcs": arcs}.items():
            old = getattr(self._graph, name)[:size]
            new = np.empty(size + room, old.dtype)
            new[: len(old)].view(np.uint8)[:] = old.view(np.uint8)  # records copy slowly
            self._graph = self._graph._replace(**{name: new})


@lean_kernel
def _add_block(graph: _Graph, block: Block, states: np.ndarray, scratch: _Scratch) -> None:
    edges, arcs = block.edges, scratch[0]
    for index in range(len(block.subsets) - 1, -1, -1):
        subset, size = block.subsets[index], np.int64(0)
        place, stop = np.int64(subset.first_edge), np.int64(subset.end_edge)
        while place < stop:
            edge = edges[place]
            if edge.pdfs >= 0:
                place += _add_hmms(graph, edges[place:stop], states, scratch, size)
            else:
                target = np.int64(edge.target)
                if edge.pdfs == TO_SUBSET:
                    target = _enter(graph, states[target], np.int64(-1))
                arcs.keys[size] = _key(np.int64(1), edge.cost, np.int64(edge.word))
                arcs.targets[size], place = target, place + 1
            size += 1
        if subset.junction < 0:
            states[index] = _find_state(graph, arcs, size, np.int64(subset.final))
        else:
            _extend_junction(graph, np.int64(subset.junction), arcs, size)


@lean_kernel
def _add_hmms(
    graph: _Graph, edges: np.ndarray, states: np.ndarray, scratch: _Scratch, slot: int
) -> int:
    """Make one arc for the leading `edges` that share a first pdf. Return how many they are."""
    arcs, second, third = scratch
    first_pdf, seconds, place = edges[0].pdfs >> 2 * PDF_BITS, np.int64(0), 0
    while place < len(edges) and edges[place].pdfs >> 2 * PDF_BITS == first_pdf:
        first_two, thirds = edges[place].pdfs >> PDF_BITS, np.int64(0)
        while place < len(edges) and edges[place].pdfs >> PDF_BITS == first_two:
            edge, pdf = edges[place], edges[place].pdfs & _PDF
            third.keys[thirds] = _key(np.int64(0), edge.cost, pdf)
            third.targets[thirds] = _enter(graph, states[edge.target], pdf)
            place, thirds = place + 1, thirds + 1
        _lead_to(graph, third, thirds, first_two & _PDF, second, seconds)
        seconds += 1
    _lead_to(graph, second, seconds, first_pdf, arcs, slot)
    return place


@lean_kernel
def _lead_to(graph: _Graph, arcs: _Arcs, size: int, pdf: int, before: _Arcs, slot: int) -> None:
    """Add to `before` an arc to the state that has `arcs`, pushing their least cost onto it."""
    least = np.int64(_FIELD)
    for place in range(size):
        least = min(least, arcs.keys[place] >> _FIELD_BITS)
    for place in range(size):
        arcs.keys[place] -= (least - _NO_COST) << _FIELD_BITS
    before.keys[slot] = _key(np.int64(0), least - _NO_COST, pdf)
    before.targets[slot] = _enter(graph, _find_state(graph, arcs, size, np.int64(NOT_FINAL)), pdf)


@lean_kernel
def _find_state(graph: _Graph, arcs: _Arcs, size: int, final: int) -> int:
    """Return the state that has exactly these arcs, making it if there is none."""
    sort_together(arcs.keys, arcs.targets, size)
    code, final_cost = final, np.float32(np.inf if final == NOT_FINAL else final / QUANTA)
    for place in range(size):
        code = scramble(scramble(code + arcs.keys[place]) + arcs.targets[place])
    code, mask = code & 0x7FFFFFFF, len(graph.table) - 1
    slot = code & mask
    while graph.table[slot]:
        state = (graph.table[slot] & 0xFFFFFFFF) - 1
        is_like = graph.table[slot] >> 32 == code and graph.final[state] == final_cost
        if is_like and _has_arcs(graph, state, arcs, size):
            return state
        slot = (slot + 1) & mask
    counts = graph.counts[0]
    state, counts.nodes, counts.states = counts.nodes, counts.nodes + 1, counts.states + 1
    graph.table[slot] = code << 32 | state + 1
    graph.nodes[state].pdf, graph.final[state], graph.sibling[state] = _NOT_ENTERED, final_cost, -1
    _write_arcs(graph, state, arcs, size)
    return state


@lean_kernel
def _enter(graph: _Graph, state: int, pdf: int) -> int:
    """Return the node for `state` as entered by `pdf`, making it if there is none."""
    if graph.nodes[state].pdf == _NOT_ENTERED:
        graph.nodes[state].pdf = pdf
    node = state
    while node >= 0 and graph.nodes[node].pdf != pdf:
        node = graph.sibling[node]
    if node < 0:
        node = graph.counts[0].nodes
        graph.counts[0].nodes += 1
        graph.nodes[node], graph.final[node] = graph.nodes[state], graph.final[state]
        graph.nodes[node].pdf = pdf
        graph.sibling[node], graph.sibling[state] = graph.sibling[state], node
    return node


@lean_kernel
def _extend_junction(graph: _Graph, node: int, arcs: _Arcs, size: int) -> None:
    for index in range(graph.nodes[node].first_arc, graph.nodes[node].end_arc):
        arcs.keys[size] = _stored_key(graph, node, index)
        arcs.targets[size] = graph.arcs[index].target
        size += 1
    sort_together(arcs.keys, arcs.targets, size)
    _write_arcs(graph, node, arcs, size)


@lean_kernel
def _write_arcs(graph: _Graph, state: int, arcs: _Arcs, size: int) -> None:
    node, first = graph.nodes[state], graph.counts[0].arcs
    node.first_arc = node.first_epsilon = first
    node.end_arc = graph.counts[0].arcs = first + size
    for place in range(size):
        arc, key = graph.arcs[first + place], arcs.keys[place]
        arc.target, arc.label = arcs.targets[place], (key & _FIELD) - 1
        arc.cost = ((key >> _FIELD_BITS & _FIELD) - _NO_COST) / QUANTA
        node.first_epsilon += key >> 2 * _FIELD_BITS == 0


@lean_kernel
def _has_arcs(graph: _Graph, state: int, arcs: _Arcs, size: int) -> bool:
    first = np.int64(graph.nodes[state].first_arc)
    if graph.nodes[state].end_arc - first != size:
        return False
    for place in range(size):
        if graph.arcs[first + place].target != arcs.targets[place]:
            return False
        if _stored_key(graph, state, first + place) != arcs.keys[place]:
            return False
    return True


@lean_kernel
def _key(takes_no_frame: int, cost: int, label: int) -> int:
    return (takes_no_frame << _FIELD_BITS | cost + _NO_COST) << _FIELD_BITS | label + 1


@lean_kernel
def _stored_key(graph: _Graph, node: int, index: int) -> int:
    arc, takes_no_frame = graph.arcs[index], index >= graph.nodes[node].first_epsilon
    return _key(np.int64(takes_no_frame), np.int64(arc.cost * QUANTA), np.int64(arc.label))


@lean_kernel
def _rehash(old: np.ndarray, new: np.ndarray) -> None:
    for entry in old:
        if entry:
            slot = entry >> 32 & len(new) - 1
            while new[slot]:
                slot = (slot + 1) & len(new) - 1
            new[slot] = entry


@lean_kernel
def _mark_depths(nodes: np.ndarray, arcs: np.ndarray, entered_without_frame: np.ndarray) -> None:
    """Lower each such node's negative `pdf` until it is below that of any that leads to it."""
    changed = True
    while changed:
        changed = False
        for place in range(len(entered_without_frame) - 1, -1, -1):
            node = nodes[entered_without_frame[place]]
            for index in range(node.first_epsilon, node.end_arc):
                target = nodes[arcs[index].target]
                if target.pdf >= node.pdf:
                    target.pdf, changed = node.pdf - 1, True
