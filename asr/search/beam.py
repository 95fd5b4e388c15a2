"""Time-synchronous beam search over HCLG, by token passing.

A token does not remember its states, only a *trace*: a chain with a link for each word. When two
tokens with different words behind them meet, a *fork* in the trace keeps the loser. So a lattice
costs little more than the best path does; `asr.search.traces` turns the traces into one.
"""

import threading
from typing import NamedTuple

import numba
import numpy as np

from asr.graph.decoding import DecodingGraph
from asr.search.lattice import Lattice
from asr.search.settings import SearchSettings
from asr.search.traces import FORK, TRACE, trace_lattice

TOKEN = np.dtype(
    [
        ("node", "i4"),
        ("trace", "i4"),
        ("cost", "f4"),
        ("graph", "f4"),  # the graph's part of the cost
        ("history", "u4"),  # a hash of its words
        ("slot", "i4"),
    ]
)
_COUNTS = np.dtype([("frame", "i8"), ("old", "i8"), ("new", "i8"), ("traces", "i8")])
_HISTOGRAM_BINS = 256
_END = np.iinfo(np.int32).max  # the node on which all paths meet after the last frame

# These kernels allocate nothing. Without numba's runtime they also count no references, which
# would otherwise take most of the time of a call that is passed arrays.
_kernel = numba.njit(cache=True, nogil=True, _nrt=False)  # type: ignore[call-overload]


class _Limits(NamedTuple):
    acoustic_scale: np.float32
    word_penalty: np.float32
    beam: np.float32
    lattice_beam: np.float32
    max_active: int


class _Work(NamedTuple):
    old: np.ndarray  # the tokens of the last frame
    new: np.ndarray  # those of the frame being made
    slots: np.ndarray  # an open-addressed hash table from node to place in `new`; -1 is free
    traces: np.ndarray
    histogram: np.ndarray
    counts: np.ndarray  # one _COUNTS record


_buffers = threading.local()


def search(graph: DecodingGraph, scores: np.ndarray, settings: SearchSettings) -> Lattice:
    """The lattice for float32 `[frames, pdfs]` log-likelihoods. Threads may share the graph."""
    weights = 1 / settings.lm_weight, settings.word_penalty, settings.beam, settings.lattice_beam
    limits = _Limits._make([*map(np.float32, weights), settings.max_active])
    capacity = 1 << (8 * settings.max_active - 1).bit_length()
    work = _Work(
        old=np.empty(capacity, TOKEN),
        new=np.empty(capacity, TOKEN),
        slots=np.full(2 * capacity, -1, np.int32),
        traces=getattr(_buffers, "traces", np.empty(0, TRACE)),  # reused, to spare page faults
        histogram=np.empty(_HISTOGRAM_BINS, np.int32),
        counts=np.zeros(1, _COUNTS),
    )
    while not _run(graph, np.ascontiguousarray(scores, np.float32), limits, work):
        used = work.counts[0]["traces"]
        _buffers.traces = np.empty(2 * len(work.traces) + 8 * capacity, TRACE)
        _buffers.traces[:used] = work.traces[:used]
        work = work._replace(traces=_buffers.traces)
    return trace_lattice(work.traces[: work.counts[0]["traces"]], settings)


@_kernel
def _run(graph: DecodingGraph, scores: np.ndarray, limits: _Limits, work: _Work) -> bool:
    """Search on from where it stopped. False asks for more room for traces."""
    counts = work.counts[0]
    while len(work.traces) - counts.traces >= 4 * len(work.new):
        cutoff = limits.beam
        if counts.traces == 0:
            zero = np.float32(0)
            origin = _add_trace(work, np.int32(-1), np.int32(-1), zero, zero)
            _offer(work, limits, np.int32(graph.start), zero, zero, origin, np.uint32(0))
        elif counts.frame < len(scores):
            cutoff = _emit(graph, scores[counts.frame], limits, work)
            counts.frame += 1
        else:
            _finish(graph, limits, work)
            return True
        _follow_epsilons(graph, cutoff, limits, work)
        _next_frame(work)
    return False


@_kernel
def _emit(graph: DecodingGraph, scores: np.ndarray, limits: _Limits, work: _Work) -> np.float32:
    """Pass the surviving tokens over one frame. Returns the cost above which new ones die."""
    best, beam = _best_and_beam(limits, work)
    threshold = work.old[best].cost + beam
    cutoff, scale = np.float32(np.inf), limits.acoustic_scale
    peak = scores[0]
    for score in scores:
        peak = max(peak, score)
    for turn in range(work.counts[0].old):
        # The best token goes first, to set a tight cutoff.
        token = work.old[best if turn == 0 else 0 if turn == best else turn]
        if token.cost > threshold:
            continue
        node = graph.nodes[token.node]
        if node.pdf >= 0:
            cost = token.cost - scale * scores[node.pdf]
            if cost < cutoff:
                cutoff = min(cutoff, cost + beam)
                _offer(work, limits, token.node, cost, token.graph, token.trace, token.history)
        for index in range(node.first_arc, node.first_epsilon):
            arc = graph.arcs[index]
            if token.cost + arc.cost - scale * peak >= cutoff:
                break
            cost = token.cost + arc.cost - scale * scores[arc.label]
            if cost < cutoff:
                cutoff = min(cutoff, cost + beam)
                graph_cost = token.graph + arc.cost
                _offer(work, limits, arc.target, cost, graph_cost, token.trace, token.history)
    return cutoff


@_kernel
def _best_and_beam(limits: _Limits, work: _Work) -> tuple[int, np.float32]:
    """The best old token, and the beam, narrowed if it would keep over `max_active` of them."""
    count, best = work.counts[0].old, 0
    for index in range(count):
        if work.old[index].cost < work.old[best].cost:
            best = index
    if count > limits.max_active:
        width = limits.beam / _HISTOGRAM_BINS
        for column in range(_HISTOGRAM_BINS):
            work.histogram[column] = 0
        for index in range(count):
            above = (work.old[index].cost - work.old[best].cost) / width
            if above < _HISTOGRAM_BINS:
                work.histogram[int(above)] += 1
        kept = 0
        for column in range(_HISTOGRAM_BINS):
            kept += work.histogram[column]
            if kept > limits.max_active:
                return best, np.float32(width * (column + 1))
    return best, limits.beam


@_kernel
def _follow_epsilons(
    graph: DecodingGraph, cutoff: np.float32, limits: _Limits, work: _Work
) -> None:
    """Take word and back-off arcs. Shallow nodes go first, so that each token moves only once."""
    counts = work.counts[0]
    first, depth, deepest = 0, 0, 0
    while depth <= deepest:
        stop = counts.new
        for index in range(first, stop):
            token = work.new[index]
            if token.cost >= cutoff:
                continue
            node = graph.nodes[token.node]
            deepest = max(deepest, -node.pdf)
            if max(-node.pdf, 0) != depth:
                continue
            for place in range(node.first_epsilon, node.end_arc):
                arc = graph.arcs[place]
                cost, graph_cost = token.cost + arc.cost, token.graph + arc.cost
                trace, history = token.trace, token.history
                if arc.label >= 0:
                    cost += limits.word_penalty
                if cost >= cutoff or not _has_room(work):
                    continue
                if arc.label >= 0:
                    trace = _add_trace(work, trace, arc.label, cost, graph_cost)
                    history = np.uint32((history + arc.label + 1) * 2654435761)
                _offer(work, limits, arc.target, cost, graph_cost, trace, history)
                deepest = max(deepest, depth + 1)
        if depth == 0 and counts.frame > 0:
            first = stop  # the tokens before this have all emitted
        depth += 1


@_kernel
def _finish(graph: DecodingGraph, limits: _Limits, work: _Work) -> None:
    """Join the final tokens in one last trace. If none is final, the audio was cut: take all."""
    for force in (False, True):
        for index in range(work.counts[0].old):
            token = work.old[index]
            final = np.float32(0) if force else graph.final[token.node]
            if final < np.inf:
                cost, graph_cost = token.cost + final, token.graph + final
                _offer(work, limits, np.int32(_END), cost, graph_cost, token.trace, token.history)
        if work.counts[0].new:
            break
    end = work.new[0]
    _add_trace(work, end.trace, np.int32(-1), end.cost, end.graph)


@_kernel
def _offer(
    work: _Work,
    limits: _Limits,
    node: np.int32,
    cost: np.float32,
    graph: np.float32,
    trace: np.int32,
    history: np.uint32,
) -> None:
    """Put a token on `node`, or let it compete with the one that is there."""
    mask = len(work.slots) - 1
    slot = node & mask
    while work.slots[slot] >= 0 and work.new[work.slots[slot]].node != node:
        slot = (slot + 1) & mask
    if work.slots[slot] < 0:
        counts = work.counts[0]
        if counts.new < len(work.new):
            token = work.new[counts.new]
            token.node, token.slot = node, slot
            token.cost, token.graph, token.trace, token.history = cost, graph, trace, history
            work.slots[slot] = counts.new
            counts.new += 1
        return
    token = work.new[work.slots[slot]]
    if cost < token.cost:  # from here on, the arguments are the loser
        token.cost, cost = cost, token.cost
        token.graph, graph = graph, token.graph
        token.trace, trace = trace, token.trace
        token.history, history = history, token.history
    if history != token.history and cost - token.cost < limits.lattice_beam and _has_room(work):
        token.trace = _add_trace(work, token.trace, np.int32(FORK), token.cost, token.graph)
        fork = work.traces[token.trace]
        fork.other, fork.other_cost, fork.other_graph = trace, cost, graph


@_kernel
def _has_room(work: _Work) -> bool:
    return work.counts[0].traces < len(work.traces) - 1  # the last one is for `_finish`


@_kernel
def _add_trace(
    work: _Work, previous: np.int32, word: np.int32, cost: np.float32, graph: np.float32
) -> np.int32:
    counts = work.counts[0]
    trace = work.traces[counts.traces]
    trace.previous, trace.word, trace.frame = previous, word, counts.frame
    trace.cost, trace.graph = cost, graph
    counts.traces += 1
    return np.int32(counts.traces - 1)


@_kernel
def _next_frame(work: _Work) -> None:
    """The new tokens become the old. If none is left, the old ones wait out the frame."""
    counts = work.counts[0]
    for index in range(counts.new):
        work.old[index] = work.new[index]
        work.slots[work.new[index].slot] = -1
    counts.old, counts.new = counts.new or counts.old, 0
