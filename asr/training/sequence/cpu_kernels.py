"""The forward-backward algorithm on a CPU, in numba."""

import numpy as np

from asr.base.compiled import kernel
from asr.training.sequence.graphs import Graph
from asr.training.sequence.lanes import LANES, load, spread, store


def add_occupancies(
    graph: Graph, likelihoods: np.ndarray, lengths: np.ndarray, out: np.ndarray
) -> np.ndarray:
    """Fill `out`, which starts as zeros, and return each row's log total; see `ForwardBackward`.

    Eight rows go through each arc at once, in the dtype of `likelihoods`. A leak keeps every
    state's probability from vanishing, so such a graph can run in float32, and stay in the cache.
    """
    real = likelihoods.dtype.type
    pdf, source, target = (a.astype(np.uint32) for a in (graph.pdf, graph.source, graph.target))
    initial, weight = graph.initial.astype(real), graph.weight.astype(real)
    compact, totals = Graph(pdf, initial, source, target, weight, real(graph.leak)), []
    for first in range(0, len(lengths), LANES):
        rows = slice(first, first + LANES)
        emissions = _interleave(likelihoods[rows], lengths[rows])
        alphas, scales = _forward(compact, emissions)
        _backward(compact, emissions, alphas, scales, lengths[rows], out[rows])
        totals += [np.log(scales[:n, k], dtype=float).sum() for k, n in enumerate(lengths[rows])]
    return np.array(totals)


def _interleave(likelihoods: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """Turn `[rows, frames, pdfs]` into `[frames, pdfs, LANES]`, with 1 on all padding."""
    emissions = np.ones((max(1, lengths.max()), likelihoods.shape[2], LANES), likelihoods.dtype)
    for lane, length in enumerate(lengths):
        emissions[:length, :, lane] = likelihoods[lane, :length]
    return emissions


@kernel()
def _forward(graph: Graph, emissions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the alphas `[frames, states, LANES]`, scaled to sum to 1, and each frame's scale."""
    pdf, initial, source, target, weight, leak = graph
    real = emissions.dtype.type
    alphas = np.empty((len(emissions), len(pdf), LANES), real)
    scales = np.empty((len(emissions), LANES), real)
    reached = initial.repeat(LANES).reshape(-1, LANES)
    for frame in range(len(emissions)):
        alpha, emission, total = alphas[frame], emissions[frame], spread(real(0))
        for state in range(len(pdf)):
            value = load(reached, state) * load(emission, pdf[state])
            store(alpha, state, value)
            total = total + value
        store(scales, frame, total)
        inverse = spread(real(1)) / total
        for state in range(len(pdf)):
            value = load(alpha, state) * inverse
            store(alpha, state, value)
            store(reached, state, value + spread(leak) * spread(initial[state]))
        for arc in range(len(weight)):
            step = spread(weight[arc]) * load(alpha, source[arc])
            store(reached, target[arc], load(reached, target[arc]) + step)
    return alphas, scales


@kernel()
def _backward(
    graph: Graph,
    emissions: np.ndarray,
    alphas: np.ndarray,
    scales: np.ndarray,
    lengths: np.ndarray,
    out: np.ndarray,
) -> None:
    """Write each pdf's posterior to `out`, `[rows, frames, pdfs]`."""
    pdf, initial, source, target, weight, leak = graph
    real = emissions.dtype.type
    beta, ahead, found = np.zeros_like(alphas[0]), alphas[0].copy(), emissions[0].copy()
    for frame in range(len(emissions) - 1, -1, -1):
        for lane in range(len(lengths)):
            if frame == lengths[lane] - 1:
                beta[:, lane] = 1
        alpha, emission, leaked = alphas[frame], emissions[frame], spread(real(0))
        inverse = spread(real(1)) / load(scales, frame)
        found[:] = 0
        for state in range(len(pdf)):
            value = load(beta, state)
            store(found, pdf[state], load(found, pdf[state]) + load(alpha, state) * value)
            value = value * load(emission, pdf[state]) * inverse
            store(ahead, state, value)
            leaked = leaked + spread(initial[state]) * value
        for state in range(len(pdf)):
            store(beta, state, load(ahead, state) + spread(leak) * leaked)
        for arc in range(len(weight)):
            step = spread(weight[arc]) * load(ahead, target[arc])
            store(beta, source[arc], load(beta, source[arc]) + step)
        for lane in range(len(lengths)):
            for index in range(len(found)):
                out[lane, frame, index] = found[index, lane]
