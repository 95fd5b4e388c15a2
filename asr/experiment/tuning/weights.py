"""Tunes a model's weights on a dev set, by the errors in the words that a user would get.

The network runs once. Each prior scale needs a search of its own, and the neural LM reads the best
one's lattices. Every other weight only changes the costs on lattices that are kept.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import asdict, replace
from functools import partial
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

from asr.base.console import log, progress
from asr.base.parallel import thread_map
from asr.experiment.tuning.dev import Dev
from asr.hmm.search.lattice import Lattice, oracle_errors
from asr.hmm.search.neural import NeuralWeights
from asr.hmm.search.settings import SearchSettings
from asr.output.scoring.confidence import Evidence, fit_confidence
from asr.output.scoring.edits import alignment, count_errors
from asr.output.scoring.wer import word_error_rate
from asr.recognition.alignment.aligner import measure_misfit
from asr.recognition.decoding.decoder import Decoder, Scored
from asr.recognition.model.directory import Model
from asr.recognition.model.neural_lm import NeuralLm

_WEIGHT_FACTORS = np.geomspace(0.5, 2, 11)  # about the LM weight that the lattices were made with
_PENALTY_STEPS = np.arange(-2, 2.1, 0.5)
_LETTER_BONUSES = [step / 2 for step in range(7)]
_NEURAL_AXES = {
    "weight": [step / 10 for step in range(16)],
    "graph_weight": [step / 10 for step in range(1, 13)],
    "word_penalty": [step / 2 for step in range(-10, 7)],
}
_KEPT_SCORES = 150_000_000  # in float16, to fit confidences on: 12 minutes with 2,000 pdfs

Lattices = Mapping[str, Sequence[Lattice]]  # for each utterance, those of its pieces
Pieces = dict[str, list["Piece"]]
Rescale = Callable[[np.ndarray], np.ndarray]  # frame scores, to the tuned prior scale
Weights = TypeVar("Weights")  # a dataclass
Point = tuple[int, ...]  # a place on each axis of a grid


class Piece(NamedTuple):
    start: int
    lattices: dict[float, Lattice]  # by prior scale, after n-gram rescoring
    scores: np.ndarray | None


class Tuned(NamedTuple):
    model: Model
    results: dict[str, Any]
    pieces: Pieces
    hypotheses: dict[str, list[str]]  # as they are scored


def tune(
    decoders: Sequence[Decoder],
    neural_lm: NeuralLm | None,
    dev: Dev,
    prior_scales: Sequence[float],
    jobs: int,
) -> Tuned:
    """Add `neural_lm` to the model of `decoders`, which has none, and tune all weights on `dev`.

    The search's weights are chosen first and then kept, so they are right without the neural LM.
    """
    model, counter = decoders[0].model, _ErrorCounter(decoders[0], dev, jobs)
    pieces = _decode(decoders, dev, prior_scales, jobs)
    search, lattices = _tune_search(model, pieces, prior_scales, counter)
    results: dict[str, Any] = {
        "words": counter.num_words,
        "wer": counter.wer(lattices, search),
        "oracle_wer": counter.oracle_wer(lattices),
    }
    log.info(
        "model: LM weight %g, word penalty %g and prior scale %g give %.1f%% WER on %d dev "
        "utterances",
        search.lm_weight,
        search.word_penalty,
        search.prior_scale,
        results["wer"],
        len(dev.references),
    )
    rescaled = partial(_with_prior_scale, model, search.prior_scale)
    tuned = replace(model, search=search)
    tuned = replace(tuned, misfit=measure_misfit(tuned, _kept_scores(pieces, rescaled, dev)))
    if neural_lm is not None:
        weights, lattices = _tune_neural_lm(tuned, neural_lm, lattices, counter, jobs)
        tuned = replace(tuned, neural_lm=replace(neural_lm, weights=weights))
        results["neural_lm"], results["wer_without_neural_lm"] = asdict(weights), results["wer"]
        results["wer"] = counter.wer(lattices, search)
        log.info("model: a neural LM weight of %g gives %.1f%%", weights.weight, results["wer"])
        if not weights.weight:
            log.warning("%s does not help on dev; is it for this language?", neural_lm.source)

    evidence, right = _label_words(Decoder(tuned), pieces, rescaled, lattices, dev)
    tuned = replace(tuned, confidence=fit_confidence(evidence, right))
    counts = {"words": len(right), "errors": right.count(False)}
    results["confidence"] = asdict(tuned.confidence) | counts
    return Tuned(tuned, results, pieces, counter.hypotheses(lattices, search))


class _ErrorCounter:
    """Counts the errors that lattices lead to."""

    def __init__(self, decoder: Decoder, dev: Dev, jobs: int) -> None:
        self._decoder, self._dev, self._jobs = decoder, dev, jobs
        self.num_words = sum(map(len, dev.references.values()))

    def wer(self, lattices: Lattices, settings: SearchSettings) -> float:
        return round(word_error_rate(self._dev.references, self.hypotheses(lattices, settings)), 2)

    def errors(self, lattices: Lattices, settings: SearchSettings) -> float:
        """Count what tuning lowers: word errors, plus for letters the CER on the same scale.

        Where most words are wrong, leaving a word out costs no more than getting most of it right.
        """
        found = self.hypotheses(lattices, settings)
        pairs = [(self._dev.references[key], words) for key, words in found.items()]
        errors = sum(count_errors(*pair) for pair in pairs)
        if not self._decoder.model.vocabulary.graphemic:
            return errors
        letters = [("".join(reference), "".join(words)) for reference, words in pairs]
        words_per_letter = self.num_words / max(1, sum(len(each) for each, _ in letters))
        return errors + words_per_letter * sum(count_errors(*pair) for pair in letters)

    def hypotheses(self, lattices: Lattices, settings: SearchSettings) -> dict[str, list[str]]:
        def words_of(pieces: Sequence[Lattice]) -> list[str]:
            words = [word for each in pieces for word in self._decoder.best_words(each, settings)]
            return self._dev.scored_words(words)

        return dict(zip(lattices, thread_map(words_of, lattices.values(), self._jobs), strict=True))

    def oracle_wer(self, lattices: Lattices) -> float | None:
        """Return the WER of the paths nearest to the references, or None for subwords."""
        model, errors = self._decoder.model, 0
        if model.vocabulary.subwords is not None:
            return None
        for key, words in self._dev.references.items():
            ids = np.array([model.lm.word_ids.get(word, -2) for word in words], int)
            errors += oracle_errors(lattices[key], ids)
        return round(100 * errors / max(1, self.num_words), 2)


def _decode(
    decoders: Sequence[Decoder], dev: Dev, prior_scales: Sequence[float], jobs: int
) -> Pieces:
    model = decoders[0].model
    most_frames = _KEPT_SCORES // model.tree.num_pdfs
    kept = set(list(dev.references)[:: 1 + dev.num_frames // most_frames])

    def decode(decoder: Decoder, piece: Scored) -> Piece:
        scaled = [_with_prior_scale(model, scale, piece.scores) for scale in prior_scales]
        found = decoder.lattices([piece._replace(scores=scores) for scores in scaled])
        lattices = dict(zip(prior_scales, found, strict=True))
        keeps = piece.id in kept and piece.start < most_frames  # one recording may be hours long
        return Piece(piece.start, lattices, piece.scores.astype(np.float16) if keeps else None)

    return dict(dev.decode(lambda d, pieces: [decode(d, p) for p in pieces], decoders, jobs))


def _with_prior_scale(model: Model, scale: float, scores: np.ndarray) -> np.ndarray:
    """Change frame scores from the prior scale of `model`, which made them, to `scale`."""
    return scores + np.float32(model.search.prior_scale - scale) * model.network.log_priors


def _kept_scores(
    pieces: Pieces, rescaled: Rescale, dev: Dev
) -> Iterator[tuple[list[str], np.ndarray]]:
    """Yield the reference and frame scores of each utterance whose scores were all kept."""
    for key, found in pieces.items():
        kept = [piece.scores for piece in found if piece.scores is not None]
        if found and len(kept) == len(found):
            yield dev.references[key], rescaled(np.concatenate(kept))


def _tune_search(
    model: Model, pieces: Pieces, prior_scales: Sequence[float], counter: _ErrorCounter
) -> tuple[SearchSettings, Lattices]:
    """Choose the search's weights, and return them with the lattices of their prior scale."""
    base = model.search
    if model.ctc_head and base.ctc_weight:  # the search lacks the head, so needs more of the LM
        base = replace(base, lattice_lm_weight=base.for_lattices().lm_weight)
    search, penalties = base, (base.word_penalty + _PENALTY_STEPS).tolist()
    lm_weights = [float(f"{base.lm_weight * factor:.3g}") for factor in _WEIGHT_FACTORS]
    axes, tried = {"lm_weight": lm_weights, "word_penalty": penalties}, []
    nearest_first = sorted(dict.fromkeys(prior_scales), key=lambda s: abs(s - base.prior_scale))
    for scale in progress(nearest_first, "tuning"):
        lattices = {key: [piece.lattices[scale] for piece in own] for key, own in pieces.items()}
        grid = ErrorGrid(replace(base, prior_scale=scale), axes, partial(counter.errors, lattices))
        errors, search = grid.best(search)
        tried.append((errors, search, lattices))
    _, search, lattices = min(tried, key=lambda each: each[0])
    if model.vocabulary.subwords is not None:
        # The word penalty is tuned again, since it has so far stood in for the letter bonus.
        axes["letter_bonus"] = _LETTER_BONUSES
        _, search = ErrorGrid(search, axes, partial(counter.errors, lattices)).best(search)
        log.info("model: the letter bonus is %g", search.letter_bonus)
    return search, lattices


def _tune_neural_lm(
    model: Model, neural_lm: NeuralLm, lattices: Lattices, counter: _ErrorCounter, jobs: int
) -> tuple[NeuralWeights, Lattices]:
    rescorer = neural_lm.rescorer(model.lm.words, model.vocabulary)
    read = thread_map(
        lambda pieces: [rescorer.score([lattice], model.search)[0] for lattice in pieces],
        lattices.values(),
        jobs,
    )
    scored = dict(zip(lattices, progress(read, "neural LM", total=len(lattices)), strict=True))

    def rescored(weights: NeuralWeights) -> Lattices:
        return {key: list(map(weights.apply, pieces)) for key, pieces in scored.items()}

    grid = ErrorGrid(
        NeuralWeights(), _NEURAL_AXES, lambda w: counter.errors(rescored(w), model.search)
    )
    weights, unused = grid.best(NeuralWeights())[1], NeuralWeights(0.0, 1.0, 0.0)
    if grid.errors(unused) < grid.errors(weights):  # the walk was stuck far from it
        weights = min(grid.best(unused)[1], unused, key=grid.errors)
    return weights, rescored(weights)


def _label_words(
    decoder: Decoder, pieces: Pieces, rescaled: Rescale, lattices: Lattices, dev: Dev
) -> tuple[list[Evidence], list[bool]]:
    """Return the evidence for each word whose scores were kept, and whether the word is right."""
    evidence: list[Evidence] = []
    right: list[bool] = []
    for key, reference in dev.references.items():
        words = []
        for piece, lattice in zip(pieces[key], lattices[key], strict=True):
            if piece.scores is None:  # nor has any later piece, so these words only aid alignment
                words += decoder.best_words(lattice, decoder.model.search)
                continue
            hypothesis = decoder.read(lattice, rescaled(piece.scores), piece.start)
            words += [word.text for word in hypothesis.words]
            evidence += hypothesis.evidence
        right += _are_right(words, reference, dev)[: len(evidence) - len(right)]
    return evidence, right


def _are_right(words: Sequence[str], reference: Sequence[str], dev: Dev) -> list[bool]:
    """Mark the right words. One scored as several, like `WELL-KNOWN`, needs all to be right."""
    parts = [dev.scored_words([word]) for word in words]
    pairs = alignment(reference, [part for word in parts for part in word])
    matches = (pair.kind == "correct" for pair in pairs if pair.hypothesis)
    return [all([next(matches) for _ in word]) for word in parts]  # noqa: C419


class ErrorGrid(Generic[Weights]):
    """Counts errors, lazily, on a grid whose `axes` give values for some fields of `base`."""

    def __init__(
        self,
        base: Weights,
        axes: Mapping[str, Sequence[float]],
        count_errors: Callable[[Weights], float],
    ) -> None:
        self._base: Any = base
        self._axes, self._count_errors = axes, count_errors
        self._errors: dict[Point, float] = {}

    def best(self, start: Weights) -> tuple[float, Weights]:
        """Walk downhill from `start`. Return the smoothed errors at the best point, and the point.

        A point counts with its neighbours, since on a small dev set the lowest is often luck. Only
        a gain makes it move, so a dev set without errors keeps `start`.
        """
        here = self._nearest(start)
        while True:
            ahead = min(self._neighbours(here), key=self._smoothed)
            if self._smoothed(ahead) >= self._smoothed(here):  # look over a bump, or along a ridge
                ahead = min(self._errors, key=self._errors.__getitem__)
            if self._smoothed(ahead) >= self._smoothed(here):
                return self._smoothed(here), self._weights(here)
            here = ahead

    def errors(self, weights: Weights) -> float:
        return self._at(self._nearest(weights))

    def _smoothed(self, point: Point) -> float:
        around = [self._at(neighbour) for neighbour in self._neighbours(point)]
        return (2 * self._at(point) + sum(around)) / (2 + len(around))

    def _neighbours(self, point: Point) -> list[Point]:
        """List the points a step away along each axis. At an edge, that is the point itself."""
        return [
            (*point[:axis], min(max(point[axis] + step, 0), len(values) - 1), *point[axis + 1 :])
            for axis, values in enumerate(self._axes.values())
            for step in (-1, 1)
        ]

    def _at(self, point: Point) -> float:
        if point not in self._errors:
            self._errors[point] = self._count_errors(self._weights(point))
        return self._errors[point]

    def _nearest(self, weights: Weights) -> Point:
        return tuple(
            min((abs(value - getattr(weights, name)), i) for i, value in enumerate(values))[1]
            for name, values in self._axes.items()
        )

    def _weights(self, point: Point) -> Weights:
        values = {name: axis[i] for (name, axis), i in zip(self._axes.items(), point, strict=True)}
        return replace(self._base, **values)
