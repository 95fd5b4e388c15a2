"""From one speaker's filterbanks to lattices and timed words."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from functools import cache, cached_property
from typing import Any, NamedTuple

import numpy as np

from asr.base.errors import AsrError
from asr.corpus.text.alphabet import Alphabet
from asr.corpus.text.normalize import join_words
from asr.features.dereverberation import dereverberated
from asr.features.encoder import FRAMES_PER_STEP
from asr.features.fbank import FRAMES_PER_SECOND, fbank
from asr.features.segmentation import Segment
from asr.hmm.alignment import Alignment
from asr.hmm.phones import PhoneSet
from asr.hmm.search.beam import search
from asr.hmm.search.consensus import Consensus
from asr.hmm.search.lattice import Lattice, best_path, n_best, sampled_paths
from asr.hmm.search.neural import NeuralRescorer, NeuralWeights
from asr.hmm.search.rescoring import NgramRescorer
from asr.hmm.search.settings import SearchSettings
from asr.hmm.search.viterbi import AlignmentFailure, align
from asr.language.lang.subwords import WORD_START, letters_of
from asr.output.scoring.confidence import Evidence
from asr.output.transcript import Alternative, Phone, Transcript, Word
from asr.recognition.decoding.confusions import ConfusionMaker, Confusions
from asr.recognition.model.ctc_head import CtcHead, CtcScorer
from asr.recognition.model.directory import Model

MAX_NBEST = 1000
_ADAPTATION_PASSES = 2
_CTC_SCALE = 3.0  # the BLSTM's costs count each of its steps once for each of its three frames
_NOTHING = np.empty((0, 0), np.float32)


class Scored(NamedTuple):
    """A piece of speech, ready for the search."""

    scores: np.ndarray  # [frames, pdfs], of `Decoder.scores`
    start: int = 0  # frame of its source
    frames: np.ndarray = _NOTHING  # of `FrontEnd.frames`; an encoder's on a GPU are a tensor
    filterbanks: np.ndarray = _NOTHING  # before they were normalised
    id: str = ""  # of its source


class Hypothesis(NamedTuple):
    words: list[Word]
    alternatives: Sequence[tuple[list[str], float]] = ()  # words, and cost above the best
    evidence: Sequence[Evidence] = ()  # for each word's confidence
    confusions: Confusions | None = None


class _Choice(NamedTuple):
    lattice: Lattice  # of the LM's tokens, or of their letters
    path: np.ndarray  # the arcs of its best path
    consensus: Consensus | None  # None if the best path is not a whole sentence
    tokens: np.ndarray  # the minimum Bayes risk hypothesis


@dataclass(eq=False)
class Decoder:
    """Turns the rows of `FrontEnd.frames` into scores, lattices and words. Threads may share one.

    With `vad`, audio in which the speech detector hears nobody is left out. With `dereverb`, speech
    from across a room loses its echoes. With `indexes`, a hypothesis has its confusion networks.
    """

    model: Model
    _: KW_ONLY
    vad: bool = True
    dereverb: bool = True
    indexes: bool = False

    def dereverberate(self, piece: Segment) -> Segment:
        """Take a room's echoes out of a piece, unless that is off or it has no samples."""
        if not self.dereverb or piece.samples is None:
            return piece
        features = self.model.front_end.features
        dry = dereverberated(piece.samples, features.sample_rate)
        return piece if dry is piece.samples else Segment(piece.start, fbank(dry, features), dry)

    def quick_search(self, beam: float) -> SearchSettings:
        """Make settings for the best words alone, with no lattice."""
        return replace(self.model.search.for_lattices(), beam=beam, lattice_beam=0.0)

    def scores(self, pieces: Sequence[tuple[np.ndarray, np.ndarray | None]]) -> list[np.ndarray]:
        """Compute scaled log-likelihoods, `[frames, pdfs]`, from frames and fMLLR transforms."""
        model = self.model
        scores = model.network.log_posteriors([model.front_end.inputs(*each) for each in pieces])
        for matrix in scores:
            matrix -= np.float32(model.search.prior_scale) * model.network.log_priors
        return scores

    def adapt(self, pieces: Iterable[Scored]) -> np.ndarray:
        """Estimate a speaker's fMLLR transform from pieces that were scored without one."""
        adapter = self.model.front_end.adapter
        if adapter.is_fixed:  # `pieces` is lazy, so there is no first pass
            return self.estimate_transform([])
        if not self.model.search.first_pass_search:
            best = [(adapter.project(p.frames), p.scores.argmax(1).astype("i4")) for p in pieces]
            return adapter.estimate(lambda: best)
        quick, labelled = self.quick_search(self.model.search.first_pass_beam), []
        for piece in pieces:
            lattice = search(self.model.graph, piece.scores, quick)
            words = self.text(lattice.word[best_path(lattice, quick)])
            if alignment := self.align_words(words, piece.scores):
                labelled.append((piece.frames, alignment))
        return self.estimate_transform(labelled)

    def estimate_transform(self, aligned: Sequence[tuple[np.ndarray, Alignment]]) -> np.ndarray:
        adapter, tree = self.model.front_end.adapter, self.model.tree
        labelled = [(adapter.project(frames), tree.labels(labels)) for frames, labels in aligned]
        return adapter.estimate(lambda: labelled, passes=_ADAPTATION_PASSES)

    def search(self, pieces: Sequence[Scored], nbest: int = 0) -> list[Hypothesis]:
        """Find each piece's words, with their times and confidences."""
        pairs = zip(self.lattices(pieces), pieces, strict=True)
        return [self.read(lattice, piece.scores, piece.start, nbest) for lattice, piece in pairs]

    def lattices(self, pieces: Sequence[Scored]) -> list[Lattice]:
        """Search each piece's scores, and rescore the lattices. A neural LM reads all at once.

        The CTC head prunes, so it follows the larger n-gram. A neural LM is tuned on its lattices.
        """
        model, settings = self.model, self.model.search.for_lattices()
        lattices = [search(model.graph, piece.scores, settings) for piece in pieces]
        if self._ngram_rescorer:
            lattices = self._ngram_rescorer(lattices, settings)
        if model.ctc_head and settings.ctc_weight:
            lattices = list(self._with_ctc(model.ctc_head, pieces, lattices))
        if model.neural_lm:
            rescorer = model.neural_lm.rescorer(model.lm.words, model.vocabulary)
            lattices = rescorer(lattices, model.search)
        return lattices

    @cached_property
    def _ngram_rescorer(self) -> NgramRescorer | None:
        larger = self.model.rescore_lm
        return NgramRescorer(self.model.lm, larger) if larger else None

    def _with_ctc(
        self, head: CtcHead, pieces: Sequence[Scored], lattices: Sequence[Lattice]
    ) -> Iterator[Lattice]:
        """Blend the CTC head's costs with the acoustic ones, unless a piece has only scores.

        A blend keeps their scale. A sum would call for a higher LM weight, under which the search,
        which lacks the head, prunes the right paths away.
        """
        model, settings = self.model, self.model.search.for_lattices()
        spell, in_pieces = cache(model.vocabulary.spell), bool(model.vocabulary.subwords)
        for piece, lattice in zip(pieces, lattices, strict=True):
            steps: Any = piece.frames[::FRAMES_PER_STEP, model.front_end.features.num_bins :]
            if len(steps):
                steps = steps if isinstance(steps, np.ndarray) else steps.float().cpu().numpy()
                scorer = CtcScorer(head, steps, spell)
                rescorer = NeuralRescorer(scorer, NeuralWeights(), model.lm.words, in_pieces, str)
                ((lattice, costs),) = rescorer.score([lattice], settings)
                change = _CTC_SCALE * costs - lattice.acoustic
                acoustic = lattice.acoustic + settings.ctc_weight * change
                lattice = lattice._replace(acoustic=acoustic.astype(np.float32))
            yield lattice

    def text(self, tokens: Sequence[int] | np.ndarray) -> list[str]:
        return [word for word, _ in self._words(tokens)]

    def read(
        self, lattice: Lattice, scores: np.ndarray, start_frame: int, nbest: int = 0
    ) -> Hypothesis:
        """Choose the words of a rescored lattice, and time them by aligning them to `scores`."""
        lattice, path, consensus, tokens = self._choose(lattice, self.model.search)
        if consensus is None:
            return Hypothesis([], [([], 0.0)])
        text = self.text(tokens)
        if alignment := self.align_words(text, scores):
            words = timed_words(text, alignment, self.model.tree.phone_set, start_frame)
            surprises = self._surprises(alignment, scores)
        else:  # the audio ends inside the last word; only a path has times of its own
            tokens = lattice.word[path]
            ends = np.maximum.accumulate(np.append(0, lattice.frame[path]))
            edges = (start_frame + ends) / FRAMES_PER_SECOND
            spans = self._words(tokens)
            words = [Word(w, float(edges[s.start]), float(edges[s.stop])) for w, s in spans]
            surprises = [1.0] * len(words)
        posteriors = consensus.posteriors(tokens)
        evidence = [
            Evidence(float(posteriors[span].min()), surprise)
            for (_, span), surprise in zip(self._words(tokens), surprises, strict=True)
        ]
        confidences = self.model.confidence.confidences(evidence)
        words = [replace(w, confidence=c) for w, c in zip(words, confidences, strict=True)]
        best = [word.text for word in words]
        alternatives = self._alternatives(lattice, best, nbest) if nbest else []
        confusions = self._confusions(lattice, words) if self.indexes else None
        return Hypothesis(words, alternatives, evidence, confusions)

    def best_words(self, lattice: Lattice, settings: SearchSettings) -> list[str]:
        """Choose the words that `read` would give under `settings`, without aligning them."""
        return self.text(self._choose(lattice, settings).tokens)

    def sampled_words(
        self, lattice: Lattice, count: int, rng: np.random.Generator
    ) -> list[list[str]]:
        """Draw `count` paths by their posteriors, and return their words."""
        settings = self.model.search
        if letters := settings.letter_bonus and self._letters:
            lattice = letters.spelled(lattice, settings)
        drawn = (lattice.word[path] for path in sampled_paths(lattice, count, settings, rng))
        return [self.text(letters.without_empty_words(t) if letters else t) for t in drawn]

    def _choose(self, lattice: Lattice, settings: SearchSettings) -> _Choice:
        path, letters = best_path(lattice, settings), settings.letter_bonus and self._letters
        if not self._is_sentence(self._names(lattice.word[path])):
            return _Choice(lattice, path, None, path[:0])
        if letters:
            lattice = letters.spelled(lattice, settings)
            path = best_path(lattice, settings)
        consensus = Consensus(lattice, settings)
        tokens = consensus.improved(lattice.word[path])
        if letters:
            tokens = letters.without_empty_words(tokens)
        said = self.model.vocabulary.tokens(self.text(tokens)) if letters else self._names(tokens)
        is_blend = not self._is_sentence(said)  # the vote may mix two closed phrases
        return _Choice(lattice, path, consensus, lattice.word[path] if is_blend else tokens)

    @cached_property
    def _letters(self) -> "Letters | None":
        if self.model.vocabulary.subwords is None:
            return None
        return Letters(self.model.lm.words, self.model.vocabulary.rule.alphabet)

    @cached_property
    def _confusions(self) -> ConfusionMaker:
        tokens = self._letters.tokens if self._letters else self.model.lm.words
        return ConfusionMaker(self.model, tokens)

    def _surprises(self, alignment: Alignment, scores: np.ndarray) -> list[float]:
        """Average the network's `-log p(pdf)` over the frames of each word."""
        labels, edges = self.model.tree.labels(alignment), alignment.boundaries()
        priors = self.model.search.prior_scale * self.model.network.log_priors[labels]
        surprise = -(scores[np.arange(len(labels)), labels] + priors)
        return [
            float(surprise[edges[r[0]] : edges[r[-1] + 1]].mean()) for r in alignment.word_rows()
        ]

    def _alternatives(
        self, lattice: Lattice, best: list[str], count: int
    ) -> list[tuple[list[str], float]]:
        # Different pieces can spell the same words.
        paths = n_best(
            lattice, count * (4 if self.model.vocabulary.subwords else 1), self.model.search
        )
        distinct = {tuple(best): 0.0}
        for tokens, cost in paths:
            distinct.setdefault(tuple(self.text(tokens)), cost - paths[0][1])
        return [(list(words), cost) for words, cost in distinct.items()][:count]

    def _is_sentence(self, tokens: Sequence[str]) -> bool:
        """Tell whether the LM allows `tokens`. A search may stop inside a closed phrase."""
        return self.model.lm.log_probability(tokens) > -np.inf

    def _names(self, tokens: Sequence[int] | np.ndarray) -> list[str]:
        names = self._letters.tokens if self._letters else self.model.lm.words
        return [names[token] for token in tokens]

    def _words(self, tokens: Sequence[int] | np.ndarray) -> list[tuple[str, slice]]:
        return self.model.vocabulary.join(self._names(tokens))

    def align_words(self, words: list[str], scores: np.ndarray) -> Alignment | None:
        tree = self.model.tree
        try:
            return align(
                words, self.model.vocabulary.pronounce(words, tree.phone_set), tree, scores
            )
        except AlignmentFailure:
            return None


class Letters:
    """Turns a lattice of subwords into one of letters, so that its paths vote letter by letter.

    Pieces that differ in one letter would otherwise share no vote. And since every letter costs
    something in the LM, the likeliest paths have too few; a bonus for each puts them back.
    `tokens` are the LM's `pieces`, and after them the start of a word and the letters.
    """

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
        """Split each arc into its letters. A path costs what it did, less their bonus."""
        split, _, place = lattice.split(self._lengths[lattice.word])
        token = self._ids[self._first[split.word] + place]
        bonus = settings.word_penalty * (place > 0) + settings.letter_bonus * (token > self._start)
        return Lattice.build(*split._replace(word=token, graph=split.graph - bonus))

    def without_empty_words(self, tokens: np.ndarray) -> np.ndarray:
        """Drop the word-start marks that no letter follows, which the vote can leave."""
        starts = np.append(tokens == self._start, True)
        return tokens[~(starts[:-1] & starts[1:])]


def check_nbest(nbest: int) -> None:
    if not 0 <= nbest <= MAX_NBEST:
        raise AsrError(f"cannot list the {nbest} best transcripts; ask for at most {MAX_NBEST}")


def joined(parts: Sequence[Hypothesis], seconds: float, nbest: int) -> Transcript:
    """Join pieces' hypotheses. The n best are the cheapest distinct ways to take one of each."""
    best = {"": 0.0}
    for part in parts if nbest else ():
        ways = [(b + c, text, words) for text, b in best.items() for words, c in part.alternatives]
        best = {}
        for cost, text, words in sorted(ways, key=lambda way: way[0]):
            if len(best) < nbest:
                best.setdefault(" ".join([text, *words]).strip(), cost)
    alternatives = [Alternative(join_words(text.split()), 0.0 - c) for text, c in best.items()]
    words_found = tuple(word for part in parts for word in part.words)
    return Transcript(words_found, seconds, tuple(alternatives[:nbest]))


def timed_words(
    words: Sequence[str], alignment: Alignment, phone_set: PhoneSet, start_frame: int = 0
) -> list[Word]:
    times = ((start_frame + alignment.boundaries()) / FRAMES_PER_SECOND).tolist()
    symbols = [phone_set.unit(phone) for phone in alignment.phones.tolist()]
    timed = []
    for word, rows in zip(words, alignment.word_rows(), strict=True):
        phones = tuple(Phone(symbols[row], times[row], times[row + 1]) for row in rows)
        timed.append(Word(word, phones[0].start, phones[-1].end, phones=phones))
    return timed
