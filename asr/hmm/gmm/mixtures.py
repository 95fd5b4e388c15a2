"""A diagonal Gaussian mixture for each pdf: scoring, and estimation by EM."""

from dataclasses import dataclass
from functools import cached_property, partial
from itertools import chain, pairwise
from typing import NamedTuple

import numpy as np

from asr.base.compiled import kernel
from asr.hmm.graph.transcript import TranscriptGraph
from asr.hmm.phones import NUM_POSITIONS, STATES_PER_PHONE
from asr.hmm.search.viterbi import Sweep, Trellis, emit, propagate

_MIN_FRAMES = 10  # a Gaussian with fewer is removed
_FRAMES_TO_SPLIT = 20  # per Gaussian
_VARIANCE_FLOOR = 0.01  # as a share of the variance of all frames
_OCCUPANCY_POWER = 0.25  # a pdf's share of the Gaussians grows with this power of its frames
_FAST_MATH = {"reassoc", "contract", "nsz"}  # vectorises sums, and leaves infinities alone


class Scorer(NamedTuple):
    """Gaussians in a form whose log-likelihood is linear in a frame's *terms*, `[x, x^2]`."""

    first: np.ndarray  # [pdfs + 1]: a pdf's Gaussians are first[pdf]:first[pdf + 1]
    linear: np.ndarray  # float32 [gaussians, 2 * dim]
    constant: np.ndarray  # float32 [gaussians], with the log weight


@dataclass(frozen=True)
class Mixtures:
    first: np.ndarray
    counts: np.ndarray  # [gaussians]: frames that each was estimated on
    means: np.ndarray  # [gaussians, dim]
    variances: np.ndarray

    @classmethod
    def blank(cls, num_pdfs: int, dim: int) -> "Mixtures":
        """Make one standard Gaussian for each pdf."""
        shape = (num_pdfs, dim)
        return cls(np.arange(num_pdfs + 1), np.ones(num_pdfs), np.zeros(shape), np.ones(shape))

    @cached_property
    def pdf_of(self) -> np.ndarray:
        return np.repeat(np.arange(len(self.first) - 1), np.diff(self.first))

    @cached_property
    def scorer(self) -> Scorer:
        weights = self.counts / np.bincount(self.pdf_of, self.counts)[self.pdf_of]
        spread = np.log(2 * np.pi * self.variances) + self.means**2 / self.variances
        linear = np.hstack([self.means / self.variances, -0.5 / self.variances])
        constant = np.log(weights) - 0.5 * spread.sum(axis=1)
        return Scorer(np.array(self.first), linear.astype(np.float32), constant.astype(np.float32))

    def sweep(self, features: np.ndarray, guide: np.ndarray | None = None) -> Sweep:
        """Score `features` for `align_with`, adding the float32 `[frames, units]` of `guide`."""
        guide = np.empty((0, 0), np.float32) if guide is None else guide
        return partial(_sweep, self.scorer, _terms_of(features), guide)

    def best_gaussians(self, features: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """Return, for each frame, the likeliest Gaussian of its labelled pdf."""
        return _best_gaussians(self.scorer, _terms_of(features), labels)

    def new_moments(self) -> np.ndarray:
        """Allocate zeroed statistics, `[gaussians, (count, sum, sum of squares)]`."""
        return np.zeros((len(self.means), 1 + 2 * self.means.shape[1]))

    def accumulate(self, features: np.ndarray, labels: np.ndarray, moments: np.ndarray) -> float:
        """Run the E step: add to `moments`, and return the log-likelihood of the frames."""
        return _accumulate(self.scorer, _terms_of(features), labels, moments)

    def reestimated(self, moments: np.ndarray) -> "Mixtures":
        """Run the M step. A pdf with next to no frames takes the distribution of all frames."""
        counts = moments[:, 0]
        keep = counts >= _MIN_FRAMES
        keep[np.lexsort((-counts, self.pdf_of))[self.first[:-1]]] = True  # each pdf's heaviest
        overall = moments.sum(axis=0) / counts.sum()
        smoothing = np.where(counts[keep] >= _MIN_FRAMES, 0.0, 1.0)
        kept = moments[keep] + smoothing[:, None] * overall
        means, variances = _mean_and_variance(kept)
        floor = np.maximum(_VARIANCE_FLOOR * _mean_and_variance(overall[None])[1], 1e-6)
        first = np.searchsorted(self.pdf_of[keep], np.arange(len(self.first)))
        return Mixtures(first, kept[:, 0], means, np.maximum(variances, floor))

    def grown(self, total: int, rng: np.random.Generator) -> "Mixtures":
        """Split the heaviest Gaussians until there are about `total`, data allowing."""
        frames = np.bincount(self.pdf_of, self.counts)
        share = frames**_OCCUPANCY_POWER
        wanted = np.minimum(np.round(total * share / share.sum()), frames // _FRAMES_TO_SPLIT)
        gaussians = list(zip(self.counts.tolist(), self.means, self.variances, strict=True))
        by_pdf = [gaussians[first:stop] for first, stop in pairwise(self.first)]
        for mixture, enough in zip(by_pdf, wanted.tolist(), strict=True):
            while len(mixture) < enough:
                sizes = [count for count, _, _ in mixture]
                heaviest = sizes.index(max(sizes))
                count, mean, variance = mixture[heaviest]
                step = 0.2 * np.sqrt(variance) * rng.standard_normal(len(mean))
                mixture[heaviest] = count / 2, mean - step, variance
                mixture.append((count / 2, mean + step, variance))
        counts, means, variances = map(np.array, zip(*chain.from_iterable(by_pdf), strict=True))
        return Mixtures(np.cumsum([0, *map(len, by_pdf)]), counts, means, variances)

    def misfit(self, features: np.ndarray, labels: np.ndarray) -> tuple[float, np.ndarray]:
        """Return the labels' mean `shortfall` on speech, and each frame's, to find wrong text.

        It scores with one Gaussian per pdf: whole mixtures can learn a wrong transcript by heart.
        """
        scores = _terms_of(features) @ self.collapsed.scorer.linear.T
        scores += self.collapsed.scorer.constant
        nats, speech = shortfall(scores, labels)
        return float(nats[speech].sum() / max(speech.sum(), 1)), nats

    @cached_property
    def collapsed(self) -> "Mixtures":
        """Reduce each pdf's mixture to one Gaussian with the same mean and variance."""
        terms = [np.ones((len(self.means), 1)), self.means, self.variances + self.means**2]
        moments = np.add.reduceat(self.counts[:, None] * np.hstack(terms), self.first[:-1])
        return Mixtures(np.arange(len(self.first)), moments[:, 0], *_mean_and_variance(moments))


def is_speech(labels: np.ndarray) -> np.ndarray:
    """Mark the labels that are not silence, which is never split and so owns the first pdfs."""
    return labels >= STATES_PER_PHONE


def shortfall(scores: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return how far each frame's label scores below its best pdf, and whether either is speech."""
    rows, best = np.arange(len(labels)), scores.argmax(axis=1)
    return scores[rows, best] - scores[rows, labels], is_speech(labels) | is_speech(best)


def _terms_of(features: np.ndarray) -> np.ndarray:
    return np.hstack([features, features * features])


def _mean_and_variance(moments: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    means, squares = np.split(moments[:, 1:] / moments[:, :1], 2, axis=1)
    return means, squares - means**2


@kernel(fastmath=_FAST_MATH)
def _score_gaussians(scorer: Scorer, terms: np.ndarray, pdf: int, out: np.ndarray) -> int:
    """Write one frame's log-likelihood under each Gaussian of `pdf`. Return the argmax."""
    first, best = scorer.first[pdf], 0
    for place in range(scorer.first[pdf + 1] - first):
        total = scorer.constant[first + place]
        for column in range(len(terms)):
            total += scorer.linear[first + place, column] * terms[column]
        out[place] = total
        if total > out[best]:
            best = place
    return best


@kernel()
def _sweep(
    scorer: Scorer,
    terms: np.ndarray,
    guide: np.ndarray,
    graph: TranscriptGraph,
    trellis: Trellis,
    beam: float,
) -> bool:
    """Run Viterbi, scoring only the pdfs inside the beam, each by its best Gaussian."""
    scores = np.empty(len(scorer.first), np.float32)
    scored_at = np.full(len(scorer.first), -1)
    parts = np.empty(len(scorer.constant), np.float32)
    for frame in range(len(terms)):
        if not propagate(graph, trellis, frame):
            return False
        row = terms[frame]
        for hmm in range(trellis.window[0], trellis.window[1]):
            for state in range(STATES_PER_PHONE):
                pdf = graph.pdfs[hmm, state]
                if trellis.cost[hmm, state] < np.inf and scored_at[pdf] != frame:
                    scores[pdf] = parts[_score_gaussians(scorer, row, pdf, parts)]
                    if len(guide):
                        scores[pdf] += guide[frame, graph.phone[hmm] // NUM_POSITIONS]
                    scored_at[pdf] = frame
        emit(graph, trellis, scores, beam)
    return True


@kernel()
def _best_gaussians(scorer: Scorer, terms: np.ndarray, labels: np.ndarray) -> np.ndarray:
    parts = np.empty(len(scorer.constant), np.float32)
    best = np.empty(len(labels), np.int64)
    for frame, pdf in enumerate(labels):
        best[frame] = scorer.first[pdf] + _score_gaussians(scorer, terms[frame], pdf, parts)
    return best


@kernel(fastmath=_FAST_MATH)
def _accumulate(scorer: Scorer, terms: np.ndarray, labels: np.ndarray, out: np.ndarray) -> float:
    parts = np.empty(len(scorer.constant), np.float32)
    log_likelihood = 0.0
    for frame, pdf in enumerate(labels):
        first, count = scorer.first[pdf], scorer.first[pdf + 1] - scorer.first[pdf]
        peak = parts[_score_gaussians(scorer, terms[frame], pdf, parts)]
        total = 0.0
        for place in range(count):
            # Beyond 7 nats a Gaussian's posterior is under 0.001.
            parts[place] = np.exp(parts[place] - peak) if parts[place] > peak - 7 else 0.0
            total += parts[place]
        log_likelihood += peak + np.log(total)
        for place in range(count):
            if parts[place] > 0:
                posterior = parts[place] / total
                out[first + place, 0] += posterior
                for column in range(terms.shape[1]):
                    out[first + place, 1 + column] += posterior * terms[frame, column]
    return log_likelihood
