"""From the traces that the beam search leaves to a pruned lattice of words."""

import numba
import numpy as np

from asr.search.lattice import Lattice
from asr.search.settings import SearchSettings

FORK = -2
TRACE = np.dtype(
    [
        ("previous", "i4"),
        ("word", "i4"),  # or FORK; -1 on the first and last traces
        ("frame", "i4"),
        ("cost", "f4"),  # of the best path up to here
        ("graph", "f4"),  # the graph's part of that
        ("other", "i4"),  # at a fork, the loser's trace and the costs that it arrived with
        ("other_cost", "f4"),
        ("other_graph", "f4"),
    ]
)
# A way to reach a trace from the word before it, and what it adds to the trace's own costs.
_WAY = np.dtype([("origin", "i4"), ("cost", "f4"), ("graph", "f4")])


def trace_lattice(traces: np.ndarray, settings: SearchSettings) -> Lattice:
    """Keep the paths within the lattice beam. Word traces become nodes, and forks dissolve."""
    kept, slack = _prune(traces, settings.lattice_beam)
    traces = traces[kept]
    is_fork = traces["word"] == FORK
    traces["previous"] = np.searchsorted(kept, traces["previous"])
    traces["other"][is_fork] = np.searchsorted(kept, traces["other"][is_fork])
    ways, first = _ways(traces, slack)

    words = np.flatnonzero(~is_fork)[1:]
    before = traces["previous"][words]
    counts = first[before + 1] - first[before]
    into = np.repeat(words, counts)
    ways = ways[
        np.arange(len(into)) + np.repeat(first[before] - np.cumsum(counts) + counts, counts)
    ]
    close = ways["cost"] <= slack[into]
    ways, into = ways[close], into[close]

    start, end = traces[ways["origin"]], traces[into]
    graph = end["graph"] - start["graph"] + ways["graph"]
    cost = end["cost"] - start["cost"] + ways["cost"]
    acoustic = (cost - graph - settings.word_penalty * (end["word"] >= 0)) * settings.lm_weight
    node = np.cumsum(~is_fork) - 1
    return Lattice.build(
        node[ways["origin"]], node[into], end["word"], end["frame"], acoustic, graph
    )


@numba.njit(cache=True, nogil=True)
def _prune(traces: np.ndarray, beam: float) -> tuple[np.ndarray, np.ndarray]:
    """The traces on paths within `beam` of the best, and how much of the beam each has left."""
    slack = np.full(len(traces), -1.0, np.float32)
    slack[-1] = beam
    for index in range(len(traces) - 1, 0, -1):
        if slack[index] >= 0:
            trace = traces[index]
            slack[trace.previous] = max(slack[trace.previous], slack[index])
            if trace.word == FORK:
                left = slack[index] - (trace.other_cost - trace.cost)
                slack[trace.other] = max(slack[trace.other], left)
    kept = np.flatnonzero(slack >= 0)
    return kept, slack[kept]


def _ways(traces: np.ndarray, slack: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The ways to reach trace t are `ways[first[t]:first[t + 1]]`."""
    first = np.zeros(len(traces) + 1, np.int64)
    ways = np.empty(16 * len(traces), _WAY)
    while not _fill_ways(traces, slack, ways, first, np.full(len(traces), -1)):
        ways = np.empty(4 * len(ways), _WAY)
    return ways, first


@numba.njit(cache=True, nogil=True)
def _fill_ways(
    traces: np.ndarray, slack: np.ndarray, ways: np.ndarray, first: np.ndarray, place: np.ndarray
) -> bool:
    """A word is reached from itself; a fork by the cheaper way from each origin of its branches.

    Say that traces 1 and 2 are words, fork 3 keeps 1 and loses 2 by 0.5, and fork 4 keeps 3 and
    loses 2 by 0.2. As `(origin, extra cost)`, the ways to 3 are (1, 0) and (2, 0.5). Those to 4
    are (1, 0) and (2, 0.2), which displaces (2, 0.5). `place[origin]` is where that origin's way
    to the present trace stands, if it is at or past `first[index]`. False if `ways` is too short.
    """
    count = 0
    for index in range(len(traces)):
        trace = traces[index]
        if count + len(traces) > len(ways):
            return False
        if trace.word != FORK:
            ways[count].origin, ways[count].cost, ways[count].graph = index, 0.0, 0.0
            count += 1
        for branch in range(2 if trace.word == FORK else 0):
            source = trace.other if branch else trace.previous
            extra = trace.other_cost - trace.cost if branch else 0.0
            extra_graph = trace.other_graph - trace.graph if branch else 0.0
            if extra > slack[index]:
                continue
            for way in ways[first[source] : first[source + 1]]:
                if way.cost + extra > slack[index]:
                    continue
                if place[way.origin] < first[index]:
                    place[way.origin] = count
                    count += 1
                elif ways[place[way.origin]].cost <= way.cost + extra:
                    continue
                new = ways[place[way.origin]]
                new.origin, new.cost, new.graph = (
                    way.origin,
                    way.cost + extra,
                    way.graph + extra_graph,
                )
        first[index + 1] = count
    return True
