"""Stage 4, continued: better labels from the encoder, in `EXP/ctc`.

A GMM that starts flat misplaces words in hard recordings, and a CTC head on the encoder's output
seldom does. But the head gives each unit only a spike, with no edges. So the head aligns first,
and a new tree and GMM are trained under its guidance: it places the phones, and they find the
edges between the spikes.
"""

import math
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from itertools import product
from typing import Any

import numpy as np

from asr.base.console import log
from asr.base.storage.shards import ArrayStore
from asr.experiment.folder import HELDOUT, TRAIN, Experiment
from asr.experiment.paths import Paths
from asr.experiment.resources import Resources
from asr.experiment.stages.alignments import aligned_set, gmm_front_end_of
from asr.experiment.stages.copies import copy_numbers
from asr.experiment.stages.encoder import encoded_of
from asr.features.encoder import FRAMES_PER_STEP
from asr.hmm.alignment import Alignment
from asr.hmm.gmm.bootstrap import System, bootstrap
from asr.hmm.gmm.corpus import Corpus, attempts
from asr.hmm.phones import BEGINS_WORD, NUM_POSITIONS, SILENCE, STATES_PER_PHONE
from asr.hmm.tree import Tree
from asr.recognition.model.ctc_head import CtcHead

_GUIDE_WEIGHT = 10.0  # of the head's log-posteriors, beside the GMM's log-likelihoods
_MOST_UPDATES = 4000  # 11 hours of speech
_LEAST_POSTERIOR = 1e-4  # so that a wrong spike can be overruled


def inputs(exp: Experiment) -> dict[str, Any]:
    return {"labels": exp.settings.labels, "copies": len(copy_numbers(exp))}


def make_labels(exp: Experiment, resources: Resources) -> None:
    monophones, paths = Tree.monophone(Tree.load(exp.paths.tree).phone_set), Paths(exp.paths.ctc)
    classes = ~monophones.roots[:, 0] // STATES_PER_PHONE  # of each unit; silence is the blank
    first = {name: aligned_set(exp, name, exp.paths) for name in (TRAIN, HELDOUT)}
    head = _train_head(exp, first[TRAIN], monophones.phone_set.units, classes, resources)
    guided = {}
    for name, corpus in first.items():
        encoded, directory = encoded_of(exp, name), paths.ali / name
        guides = ((key, _guide(head.posteriors(encoded.read(key)))) for key in corpus.alignments)
        guide = partial(_at_frames, ArrayStore.write(directory / "guides", guides), classes)
        texts = {key: corpus.transcripts[key] for key in corpus.alignments}
        unaligned = replace(corpus, transcripts=texts, alignments={}, transforms={})
        guided[name] = replace(unaligned, directory=directory, jobs=resources.jobs, guide=guide)
    independent, system, _ = bootstrap(guided[TRAIN], monophones.phone_set, exp.settings.gmm)
    for name, corpus in first.items():
        rough = _realigned(guided[name], independent, corpus)
        guided[name] = _realigned(rough.adapted(system.tree, system.model, 2), system, corpus)
    head.save(exp.paths.ctc_head)
    system.tree.save(paths.tree)
    replace(gmm_front_end_of(exp), adapter=system.model).save(paths.gmm_front_end)
    moved = _share_changed(first[TRAIN].alignments, guided[TRAIN].alignments)
    log.info("labels: the CTC head gives %.0f%% of the frames another phone", 100 * moved)


def _realigned(corpus: Corpus, system: System, first: Corpus) -> Corpus:
    """Align once more. An utterance that fails keeps its `first` alignment, so none is lost."""
    ids = list(corpus.transcripts)
    tried = zip(ids, attempts([corpus.aligner(*system)], ids, corpus.jobs), strict=True)
    rows = (first.alignments[key] if isinstance(result, str) else result for key, result in tried)
    return corpus.with_alignments(rows)[0]


def _train_head(
    exp: Experiment, corpus: Corpus, units: list[str], classes: np.ndarray, resources: Resources
) -> CtcHead:
    """Train on the first alignments' units. Each phone's middle state hints at its spike."""
    from asr.nnet.ctc_head import BATCH_STEPS, Example, train_head
    from asr.nnet.devices import cpu_tuned

    versions = [encoded_of(exp, name) for name in (TRAIN, *copy_numbers(exp))]
    examples = list(product(versions, corpus.alignments))
    space = int(classes.max()) + 1

    def example(number: int) -> Example:
        encoded, key = examples[number]
        alignment = Alignment(corpus.alignments[key])
        said = classes[alignment.phones // NUM_POSITIONS]
        hints = np.outer(said, [0, 1, 0]).ravel().repeat(alignment.durations.ravel())
        begins = np.flatnonzero(alignment.phones & BEGINS_WORD)[1:]
        spoken = np.insert(said, begins, space)
        spoken = spoken[spoken != SILENCE]
        return Example(encoded.read(key), spoken, hints[::FRAMES_PER_STEP])

    steps = sum(len(corpus.store.fbank[key]) for key in corpus.alignments) / FRAMES_PER_STEP
    updates = min(_MOST_UPDATES, math.ceil(exp.settings.labels.ctc_epochs * steps / BATCH_STEPS))
    with cpu_tuned(1):  # with more threads, the labels would depend on --jobs
        weights = train_head(example, len(examples), space + 1, updates, resources.devices[0])
    return CtcHead(weights, dict(zip(units, classes.tolist(), strict=True)))


def _guide(posteriors: np.ndarray) -> np.ndarray:
    """Score each class at each step. A blank may lie in any phone, and a spike only in its own."""
    posteriors[:, 0] += posteriors[:, -1]  # a space is no sound
    posteriors[:, 1:] += posteriors[:, :1]
    return np.log(posteriors.clip(min=_LEAST_POSTERIOR)).astype(np.float16)


def _at_frames(guides: ArrayStore, classes: np.ndarray, key: str) -> np.ndarray:
    by_unit = np.float32(_GUIDE_WEIGHT) * guides[key].take(classes, 1)
    return by_unit.repeat(FRAMES_PER_STEP, 0)


def _share_changed(old: Mapping[str, np.ndarray], new: Mapping[str, np.ndarray]) -> float:
    def phones(rows: np.ndarray) -> np.ndarray:
        return Alignment(rows).phones.repeat(Alignment(rows).durations.sum(1))

    changed = [phones(old[key]) != phones(new[key]) for key in new]
    return round(float(np.concatenate(changed).mean()), 3)
