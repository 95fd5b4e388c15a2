"""The kernels of the beam search: tokens pass along the graph's arcs, a frame at a time."""

from typing import NamedTuple

import numba
import numpy as np

from asr.graph.decoding import DecodingGraph
from asr.hmm.phones import STATES_PER_PHONE
from asr.search.settings import SearchSettings
from asr.search.traces import FORK, TRACE

TOKEN = np.dtype(
    [
        ("node", "i4"),
        ("trace", "i4"),
        ("cost", "f4"),
        ("graph", "f4"),  # the graph's part of the cost
        ("silence", "i4"),  # for how many frames it has been in silence
        ("slot", "i4"),
    ]
)
_COUNTS = np.dtype([(name, "i8") for name in ("frame", "old", "new", "traces", "trace_limit")])
_TRACES_PER_TOKEN = 4  # the most that a frame may add, for each token that it has room for
_HISTOGRAM_BINS = 256
_END = np.iinfo(np.int32).max  # the node on which all paths meet after the last frame

# These kernels allocate nothing. Without numba's runtime they also count no references, which
# would otherwise take most of the time of a call that is passed arrays.
_kernel = numba.njit(cache=True, nogil=True, _nrt=False)  # type: ignore[call-overload]


class Limits(NamedTuple):
    acoustic_scale: np.float32
    word_penalty: np.float32
    beam: np.float32
    lattice_beam: np.float32
    max_active: int

    @classmethod
    def of(cls, settings: SearchSettings) -> "Limits":
        costs = 1 / settings.lm_weight, settings.word_penalty, settings.beam, settings.lattice_beam
        return cls._make([*map(np.float32, costs), settings.max_active])


class Work(NamedTuple):
    old: np.ndarray  # the tokens of the last frame
    new: np.ndarray  # those of the frame being made
    slots: np.ndarray  # an open-addressed hash table from node to place in `new`; -1 is free
    traces: np.ndarray
    histogram: np.ndarray
    counts: np.ndarray  # one _COUNTS record

    @classmethod
    def of(cls, settings: SearchSettings) -> "Work":
        capacity = 1 << (8 * settings.max_active - 1).bit_length()
        return cls(
            old=np.empty(capacity, TOKEN),
            new=np.empty(capacity, TOKEN),
            slots=np.full(2 * capacity, -1, np.int32),
            traces=np.empty(4 * _TRACES_PER_TOKEN * capacity, TRACE),
            histogram=np.empty(_HISTOGRAM_BINS, np.int32),
            counts=np.zeros(1, _COUNTS),
        )


@_kernel
def begin(graph: DecodingGraph, limits: Limits, work: Work) -> None:
    zero = np.float32(0)
    _allow_traces(work)
    origin = _add_trace(work, np.int32(-1), np.int32(-1), zero, zero)
    _offer(work, limits, np.int32(graph.start), zero, zero, origin, np.int32(0))
    _follow_epsilons(graph, limits.beam, limits, work)
    _next_frame(work)


@_kernel
def run(graph: DecodingGraph, scores: np.ndarray, limits: Limits, work: Work) -> int:
    """Returns the number of frames passed: all, unless the traces need more room."""
    for frame in range(len(scores)):
        if not has_room_for_frame(work):
            return frame
        _allow_traces(work)
        cutoff = _emit(graph, scores[frame], limits, work)
        work.counts[0].frame += 1
        _follow_epsilons(graph, cutoff, limits, work)
        _next_frame(work)
    return len(scores)


@_kernel
def _emit(graph: DecodingGraph, scores: np.ndarray, limits: Limits, work: Work) -> np.float32:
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
                silence = _silence(token.silence, node.pdf)
                _offer(work, limits, token.node, cost, token.graph, token.trace, silence)
        for index in range(node.first_arc, node.first_epsilon):
            arc = graph.arcs[index]
            if token.cost + arc.cost - scale * peak >= cutoff:
                break
            cost = token.cost + arc.cost - scale * scores[arc.label]
            if cost < cutoff:
                cutoff = min(cutoff, cost + beam)
                graph_cost, silence = token.graph + arc.cost, _silence(token.silence, arc.label)
                _offer(work, limits, arc.target, cost, graph_cost, token.trace, silence)
    return cutoff


@_kernel
def _silence(before: np.int32, pdf: np.int32) -> np.int32:
    return np.int32(before + 1 if pdf < STATES_PER_PHONE else 0)  # silence owns the first pdfs


@_kernel
def _best_and_beam(limits: Limits, work: Work) -> tuple[int, np.float32]:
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
def _follow_epsilons(graph: DecodingGraph, cutoff: np.float32, limits: Limits, work: Work) -> None:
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
                cost, graph_cost, trace = token.cost + arc.cost, token.graph + arc.cost, token.trace
                if arc.label >= 0:
                    cost += limits.word_penalty
                if cost >= cutoff or not _has_room(work):
                    continue
                if arc.label >= 0:
                    trace = _add_trace(work, trace, arc.label, cost, graph_cost)
                _offer(work, limits, arc.target, cost, graph_cost, trace, token.silence)
                deepest = max(deepest, depth + 1)
        if depth == 0 and counts.frame > 0:
            first = stop  # the tokens before this have all emitted
        depth += 1


@_kernel
def finish(graph: DecodingGraph, limits: Limits, work: Work) -> None:
    """Join the final tokens in one last trace. If none is final, the audio was cut: take all."""
    _allow_traces(work)
    for force in (False, True):
        for index in range(work.counts[0].old):
            token = work.old[index]
            final = np.float32(0) if force else graph.final[token.node]
            if final < np.inf:
                cost, graph_cost = token.cost + final, token.graph + final
                _offer(work, limits, np.int32(_END), cost, graph_cost, token.trace, token.silence)
        if work.counts[0].new:
            break
    end = work.new[0]
    _add_trace(work, end.trace, np.int32(-1), end.cost, end.graph)


@_kernel
def _offer(
    work: Work,
    limits: Limits,
    node: np.int32,
    cost: np.float32,
    graph: np.float32,
    trace: np.int32,
    silence: np.int32,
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
            token.cost, token.graph, token.trace, token.silence = cost, graph, trace, silence
            work.slots[slot] = counts.new
            counts.new += 1
        return
    token = work.new[work.slots[slot]]
    if cost < token.cost:  # from here on, the arguments are the loser
        token.cost, cost = cost, token.cost
        token.graph, graph = graph, token.graph
        token.trace, trace = trace, token.trace
        token.silence = silence
    if trace != token.trace and cost - token.cost < limits.lattice_beam and _has_room(work):
        extra, extra_graph = cost - token.cost, graph - token.graph
        token.trace = _add_trace(work, token.trace, np.int32(FORK), extra, extra_graph)
        work.traces[token.trace].loser = trace


@_kernel
def has_room_for_frame(work: Work) -> bool:
    return work.counts[0].traces + _TRACES_PER_TOKEN * len(work.new) < len(work.traces)


@_kernel
def _allow_traces(work: Work) -> None:
    """Each frame has the same allowance, so that the size of the buffer changes no result."""
    work.counts[0].trace_limit = work.counts[0].traces + _TRACES_PER_TOKEN * len(work.new)


@_kernel
def _has_room(work: Work) -> bool:
    return work.counts[0].traces < work.counts[0].trace_limit


@_kernel
def _add_trace(
    work: Work, previous: np.int32, word: np.int32, cost: np.float32, graph: np.float32
) -> np.int32:
    counts = work.counts[0]
    trace = work.traces[counts.traces]
    trace.previous, trace.word, trace.frame = previous, word, counts.frame
    trace.cost, trace.graph = cost, graph
    counts.traces += 1
    return np.int32(counts.traces - 1)


@_kernel
def _next_frame(work: Work) -> None:
    """The new tokens become the old. If none is left, the old ones wait out the frame."""
    counts = work.counts[0]
    for index in range(counts.new):
        work.old[index] = work.new[index]
        work.slots[work.new[index].slot] = -1
    counts.old, counts.new = counts.new or counts.old, 0
