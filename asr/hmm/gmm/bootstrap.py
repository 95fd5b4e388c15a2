"""From a flat start to a speaker-adapted triphone GMM.

Each stage grows its tree and its mixtures from the alignments of the one before, and realigns as it
improves: monophones, then triphones on deltas, on LDA+MLLT, and on fMLLR features.
"""

import operator
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import reduce
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from threadpoolctl import threadpool_limits

from asr.base.console import log, progress
from asr.base.errors import AsrError
from asr.features.normalize import delta_matrix
from asr.hmm.alignment import NO_WORD, Alignment
from asr.hmm.clustering import grow_tree, merge_stats, state_stats
from asr.hmm.gmm.adaptation import (
    CONTEXT,
    NUM_CEPSTRA,
    Adapter,
    RowStats,
    estimate_lda,
    maximize,
    mllt_stats,
)
from asr.hmm.gmm.corpus import Corpus
from asr.hmm.gmm.mixtures import Mixtures, is_speech
from asr.hmm.gmm.settings import GmmSettings
from asr.hmm.graph.transcript import Pronunciations, variants
from asr.hmm.phones import SILENCE, STATES_PER_PHONE, PhoneSet
from asr.hmm.search.viterbi import AlignmentFailure
from asr.hmm.tree import Tree

LDA_DIM = 40
_MONO_GAUSSIANS_PER_PDF = 8
_MLLT_UTTERANCES = 400
_LEAST_SPEAKER_FRAMES = 800
_SPEECH_RANGE = 3.0  # nats (13 dB) below the loud frames
_SYLLABLE = 21  # frames, of which most must be loud; a click is shorter

Block = Iterable[tuple[np.ndarray, Alignment]]


class System(NamedTuple):
    tree: Tree
    model: Adapter


class _Stage(NamedTuple):
    name: str
    iterations: int
    num_gaussians: int
    realign: range  # this and the next two: the iterations that begin with that step
    mllt: range = range(0)
    fmllr: range = range(0)
    is_fixed: bool = False


# With several BLAS threads, the transforms' last digits would depend on the machine's cores.
@threadpool_limits.wrap(1, user_api="blas")
def bootstrap(
    corpus: Corpus, phone_set: PhoneSet, settings: GmmSettings, feeds_network: bool = False
) -> tuple[System, System, Corpus]:
    """Train all stages. Return the speaker-independent and adapted systems, and the data used.

    `feeds_network` says that the adapted features will be a network's input.
    """
    rng = np.random.default_rng(settings.seed)
    count = settings.iterations
    halfway, early = range(count // 2, count, count), range(2, count * 2 // 3, 3)
    deltas = delta_matrix(NUM_CEPSTRA, CONTEXT)

    def flat(utterance: str) -> Alignment:
        words, filterbanks = corpus.transcripts[utterance], corpus.store.normalized(utterance)
        return flat_alignment(words, corpus.lexicon, phone_set, filterbanks)

    tree = Tree.monophone(phone_set)
    seed, _ = corpus.subset(settings.mono_hours, shortest=True).aligned(flat)
    size, length = _MONO_GAUSSIANS_PER_PDF * tree.num_pdfs, settings.mono_iterations
    stage = _Stage("monophones", length, size, range(1, length))
    system, _ = _train(seed, tree, deltas, stage, rng)

    corpus, _ = corpus.subset(settings.max_hours, shortest=False).realigned(*system)
    tree = _new_tree(corpus, deltas, phone_set, settings.num_pdfs // 2, settings)
    stage = _Stage("triphones", count, settings.num_gaussians // 2, halfway)
    system, corpus = _train(corpus, tree, deltas, stage, rng)

    corpus, _ = corpus.realigned(*system)
    lda = _lda(corpus, tree)
    tree = _new_tree(corpus, lda, phone_set, settings.num_pdfs * 3 // 4, settings)
    stage = _Stage("LDA+MLLT", count, settings.num_gaussians * 2 // 3, halfway, mllt=early)
    independent, corpus = _train(corpus, tree, lda, stage, rng)

    if is_fixed := feeds_network and _has_short_speakers(corpus):
        log.info("most speakers say only a few seconds, so the model will not adapt to speakers")
    corpus, _ = corpus.realigned(*independent)
    corpus = corpus.adapted(tree, replace(independent.model, is_fixed=is_fixed))
    projection = independent.model.projection
    tree = _new_tree(corpus, projection, phone_set, settings.num_pdfs, settings)
    stage = _Stage("speaker-adaptive", count, settings.num_gaussians, halfway, fmllr=early)
    adapted, corpus = _train(corpus, tree, projection, stage._replace(is_fixed=is_fixed), rng)
    return independent, adapted, corpus


def _has_short_speakers(corpus: Corpus) -> bool:
    """Tell whether most of the audio is of speakers too short for fMLLR, such as single clips.

    Their transforms would learn the labels, and the network would learn to read them there.
    """
    fbank = corpus.store.fbank
    frames = np.array([sum(len(fbank[key]) for key in ids) for ids in corpus.speakers().values()])
    return bool(2 * frames[frames < _LEAST_SPEAKER_FRAMES].sum() > frames.sum())


def _train(
    corpus: Corpus, tree: Tree, projection: np.ndarray, stage: _Stage, rng: np.random.Generator
) -> tuple[System, Corpus]:
    """Run one stage of Viterbi training. Mixtures grow for three quarters of the iterations."""
    model = Adapter(projection, Mixtures.blank(tree.num_pdfs, len(projection)), stage.is_fixed)
    sizes = np.linspace(tree.num_pdfs, stage.num_gaussians, 1 + stage.iterations * 3 // 4)[1:]
    for iteration in progress(range(stage.iterations), stage.name):
        if iteration and iteration in stage.realign:
            corpus, _ = corpus.realigned(tree, model)
        if iteration in stage.mllt:
            model = _with_mllt(corpus, tree, model)
        if iteration in stage.fmllr:
            corpus = corpus.adapted(tree, model)
        mixtures, log_likelihood = _em_step(corpus, tree, model)
        if iteration < len(sizes):
            mixtures = mixtures.grown(int(sizes[iteration]), rng)
        model = replace(model, mixtures=mixtures)
    log.info(
        "%s: %d pdfs, %d Gaussians, log-likelihood %.2f per frame, %d of %d utterances aligned",
        stage.name,
        tree.num_pdfs,
        len(mixtures.means),
        log_likelihood,
        len(corpus.alignments),
        len(corpus.transcripts),
    )
    return System(tree, model), corpus


def _em_step(corpus: Corpus, tree: Tree, model: Adapter) -> tuple[Mixtures, float]:
    def collect(block: Block) -> tuple[np.ndarray, float]:
        moments = model.mixtures.new_moments()
        return moments, sum(model.mixtures.accumulate(x, tree.labels(a), moments) for x, a in block)

    if not corpus.alignments:
        raise AsrError(
            "no training utterance could be aligned; check that the transcripts belong to the audio"
        )
    moments, log_likelihood = corpus.total(model.projection, collect, _add_pairs)
    return model.mixtures.reestimated(moments), log_likelihood / moments[:, 0].sum()


def _new_tree(
    corpus: Corpus, projection: np.ndarray, phones: PhoneSet, size: int, settings: GmmSettings
) -> Tree:
    stats = corpus.total(projection, lambda block: state_stats(block, phones), merge_stats)
    return grow_tree(stats, phones, size, settings.min_pdf_frames)


def _lda(corpus: Corpus, tree: Tree) -> np.ndarray:
    spliced = np.eye(NUM_CEPSTRA * (2 * CONTEXT + 1), dtype=np.float32)

    def collect(block: Block) -> tuple[np.ndarray, np.ndarray]:
        sums, scatter = np.zeros((tree.num_pdfs, 1 + len(spliced))), np.zeros(spliced.shape)
        for features, alignment in block:
            pdfs, durations = tree.pdfs(alignment.triphones()).ravel(), alignment.durations.ravel()
            by_state = np.add.reduceat(features, np.cumsum(durations) - durations)
            speech = is_speech(pdfs)
            np.add.at(sums, pdfs[speech], np.column_stack([durations, by_state])[speech])
            frames = features[np.repeat(speech, durations)]
            scatter += frames.T @ frames
        return sums, scatter

    sums, scatter = corpus.total(spliced, collect, _add_pairs)
    return estimate_lda(sums, scatter, LDA_DIM)


def _with_mllt(corpus: Corpus, tree: Tree, model: Adapter) -> Adapter:
    """Rotate the features and the means so that diagonal covariances fit best."""

    def one(features: np.ndarray, alignment: Alignment) -> RowStats:
        labels = tree.labels(alignment)
        frames, labels = features[is_speech(labels)], labels[is_speech(labels)]
        return mllt_stats(model.mixtures, frames, model.mixtures.best_gaussians(frames, labels))

    stats = corpus.total(
        model.projection,
        lambda block: reduce(RowStats.plus, (one(*item) for item in block)),
        RowStats.plus,
        stride=max(1, len(corpus.alignments) // _MLLT_UTTERANCES),
    )
    rotation = maximize(stats)
    mixtures = replace(model.mixtures, means=model.mixtures.means @ rotation.T)
    return replace(model, projection=rotation @ model.projection, mixtures=mixtures)


def _add_pairs(first: tuple, second: tuple) -> tuple:
    return tuple(map(operator.add, first, second))


def flat_alignment(
    words: Sequence[str], lexicon: Pronunciations, phone_set: PhoneSet, filterbanks: np.ndarray
) -> Alignment:
    """Divide the loud frames equally among the phones, and give the quiet ends to silence.

    Training cannot undo a bad start. Phones that are given the pause before an utterance learn it,
    and keep it in every later alignment, while silence never learns what the room sounds like.
    """
    rows = [(SILENCE, NO_WORD)]
    for place, word in enumerate(words):
        rows += [(phone, place) for phone in phone_set.encode(variants(word, lexicon)[0].phones)]
    phones, places = np.array([*rows, (SILENCE, NO_WORD)]).T
    states, frames = STATES_PER_PHONE * len(phones), len(filterbanks)
    if frames < states:
        raise AlignmentFailure("too few frames")
    first, stop = np.clip(_loud_span(filterbanks), STATES_PER_PHONE, frames - STATES_PER_PHONE)
    if words and stop - first >= states - 2 * STATES_PER_PHONE:
        parts = [(first, 1), (stop - first, len(phones) - 2), (frames - stop, 1)]
    else:
        parts = [(frames, len(phones))]
    durations = np.concatenate([_equal_durations(*part) for part in parts])
    return Alignment.build(phones, places, durations)


def _equal_durations(frames: int, phones: int) -> np.ndarray:
    """Return `[phones, states]` durations that sum to `frames` and differ by at most one."""
    states = STATES_PER_PHONE * phones
    return np.diff(np.arange(states + 1) * frames // states).reshape(phones, -1)


def _loud_span(filterbanks: np.ndarray) -> tuple[int, int]:
    """Find the frames from the first loud syllable to the last, judged against the noise level."""
    padded = np.pad(filterbanks.mean(axis=1), _SYLLABLE // 2, "reflect")
    level = np.median(sliding_window_view(padded, _SYLLABLE), axis=1)
    low, high = np.percentile(level, [10, 95])
    loud = np.flatnonzero(level >= max(high - _SPEECH_RANGE, (low + high) / 2))
    return int(loud[0]), int(loud[-1]) + 1
