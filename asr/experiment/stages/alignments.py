"""Stage 4: a label for every training frame, and each speaker's fMLLR transform, in `EXP/ali`.

They come from a GMM trained from a flat start, or with `--init` from that model's BLSTM.
"""

import heapq
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np

from asr.base.console import log
from asr.base.errors import AsrError
from asr.base.parallel import thread_map
from asr.base.storage.fingerprint import path_fingerprint
from asr.base.storage.shards import ArrayStore
from asr.corpus.audio.samples import read_audio
from asr.corpus.utterance import Dropped
from asr.experiment.folder import HELDOUT, TRAIN, Experiment
from asr.experiment.paths import Paths
from asr.experiment.resources import Resources, Work, shared_map
from asr.experiment.stages.language import transcripts_of
from asr.features.fbank import FRAMES_PER_SECOND, FeatureSettings
from asr.features.segmentation import Segment
from asr.hmm.alignment import Alignment
from asr.hmm.gmm.bootstrap import System, bootstrap
from asr.hmm.gmm.corpus import Corpus, attempts
from asr.hmm.phones import PhoneSet
from asr.hmm.search.viterbi import align
from asr.hmm.tree import Tree
from asr.nnet.loading import load_encoder
from asr.recognition.decoding.decoder import Decoder
from asr.recognition.decoding.loading import load_decoders
from asr.recognition.model.front_end import FrontEnd
from asr.recognition.model.vocabulary import Vocabulary

_HELDOUT_HOURS = 0.25
_NUM_SUSPECTS = 30


def inputs(exp: Experiment) -> dict[str, Any]:
    if init := exp.init_model:
        return {"init": path_fingerprint(init / "network")}
    # An encoder changes the GMM only by letting it adapt to short speakers. So one that was made
    # without an encoder and adapts all the same, as every earlier release's does, serves for both.
    old = exp.stamp("alignments")
    serves_both = old and not old.inputs.get("for_encoder") and not old.results.get("is_fixed")
    return {"gmm": exp.settings.gmm, "for_encoder": bool(exp.inputs.encoder) and not serves_both}


def decoders_of(
    model: Path, exp: Experiment, resources: Resources, cache: Path | None = None
) -> list[Decoder]:
    """Load a decoder on each of the run's devices. Any encoder keeps its output in `cache`."""
    decoders = load_decoders(model, resources.chosen_gpus, allow_code=exp.allows("code"))
    if cache and decoders[0].model.front_end.encoder:
        encoder = load_encoder(model / "front_end" / "encoder", cache)
        for decoder, device in zip(decoders, resources.devices, strict=False):
            front_end = replace(decoder.model.front_end, encoder=encoder.on(device))
            decoder.model = replace(decoder.model, front_end=front_end)
    return decoders


def dev_cache(exp: Experiment) -> Path | None:
    """Locate a frozen encoder's output for dev, which the held-out loss, tuning and scoring use."""
    is_frozen = exp.has_encoder and not exp.trains_encoder
    return exp.paths.encoder_cache / exp.require("encoder").fingerprint if is_frozen else None


def training_cache(exp: Experiment, resources: Resources, model: Path, paths: Paths) -> Path | None:
    """Locate the output of `model`'s frozen encoder for the training set of `paths`.

    It waits there until the step `encoded` has stored it. A GPU just encodes the audio again.
    """
    if exp.settings.train.encoder_lr or resources.devices != ["cpu"]:
        return None
    return paths.training_cache / path_fingerprint(model / "model.json")


def tree_of(exp: Experiment) -> Tree:
    return Tree.load(exp.label_paths.tree)


def front_end_of(exp: Experiment, device: str = "cpu") -> FrontEnd:
    """Load the front end of the experiment's network."""
    encoder = load_encoder(exp.paths.encoder, dev_cache(exp)) if exp.has_encoder else None
    return replace(FrontEnd.load(exp.label_paths.gmm_front_end), encoder=encoder).on(device)


def gmm_front_end_of(exp: Experiment) -> FrontEnd:
    return FrontEnd.load(exp.paths.gmm_front_end)


def aligned_training_set(exp: Experiment) -> Corpus:
    return aligned_set(exp, TRAIN, exp.label_paths)


def aligned_set(exp: Experiment, name: str, paths: Paths) -> Corpus:
    """Open `train` or `heldout` with the alignments and transforms that are under `paths`."""
    corpus = _corpus(exp, name, Tree.load(paths.tree).phone_set, jobs=1)
    aligned, fmllr = paths.ali / name / "alignments", paths.ali / name / "fmllr"
    return replace(corpus, alignments=ArrayStore(aligned), transforms=ArrayStore(fmllr))


def _corpus(exp: Experiment, name: str, phones: PhoneSet, jobs: int) -> Corpus:
    vocabulary, source = Vocabulary.load(exp.paths.lang), exp.source_set(name)
    store, transcripts = exp.features(source), transcripts_of(exp, source, vocabulary)
    texts = {key: words for key, words in transcripts.items() if key in store.fbank}
    # Dev words outside the lexicon are guessed: as noise, they would swamp the held-out loss.
    lexicon = vocabulary.pronounce(list({word for text in texts.values() for word in text}), phones)
    return Corpus(store, texts, lexicon, exp.paths.ali / name, jobs, {}, {})


def align_training_set(exp: Experiment, resources: Resources) -> dict[str, Any]:
    results: dict[str, Any] = {}
    jobs, passes = resources.jobs, _Passes(exp, resources)
    if model := exp.init_model:
        front_end = FrontEnd.load(model / "front_end")
        results["encoder"] = front_end.encoder is not None
        system = System(Tree.load(model / "tree"), front_end.adapter)
        corpus, failures = _align_with_model(exp, model, system, front_end.adapts, passes, jobs)
    else:
        phones = PhoneSet(Vocabulary.load(exp.paths.lang).lexicon.phones)
        corpus = _corpus(exp, TRAIN, phones, jobs)
        independent, system, trained = bootstrap(
            corpus, phones, exp.settings.gmm, feeds_network=not exp.inputs.encoder
        )
        results["is_fixed"] = system.model.is_fixed
        if len(trained.transcripts) < len(corpus.transcripts):
            trained = passes.adapted(passes.realigned(corpus, independent)[0], system, passes=2)
        corpus, failures = passes.realigned(passes.adapted(trained, system), system)
    features = exp.require(f"features/{TRAIN}")
    settings = FeatureSettings(**features.inputs["features"])
    FrontEnd(settings, features.results["bandwidth"], system.model).save(exp.paths.gmm_front_end)
    system.tree.save(exp.paths.tree)
    for failure in failures[:5]:
        log.warning("%s: %s", failure.id, failure.reason)
    log.info("alignments: %d utterances aligned, %d failed", len(corpus.alignments), len(failures))
    results["dropped"] = [(failure.id, failure.reason) for failure in failures]
    return results | {"suspects": _suspects(corpus, system)}


class _Passes:
    """Passes over the whole training set, which torchrun's processes share."""

    def __init__(self, exp: Experiment, resources: Resources) -> None:
        self._exp, self._resources, self._numbers = exp, resources, count(1)

    def aligned(self, corpus: Corpus, work: Work[str]) -> tuple[Corpus, list[Dropped]]:
        results = self._map(work, list(corpus.transcripts), lambda key: _seconds(corpus, [key]))
        return corpus.with_alignments(results)

    def realigned(self, corpus: Corpus, system: System) -> tuple[Corpus, list[Dropped]]:
        return self.aligned(corpus, partial(_align_with_gmm, corpus, system))

    def adapted(self, corpus: Corpus, system: System, passes: int = 1) -> Corpus:
        work, groups = partial(_adapt, corpus, system, passes), list(corpus.speakers().values())
        return corpus.with_transforms(self._map(work, groups, partial(_seconds, corpus)))

    def _map(self, work: Work, items: Sequence, seconds: Callable[[Any], float]) -> Iterable[Any]:
        label = f"pass-{next(self._numbers)}"
        return shared_map(self._exp, self._resources, label, work, items, seconds)


def _seconds(corpus: Corpus, ids: Sequence[str]) -> float:
    return sum(len(corpus.store.fbank[key]) for key in ids) / FRAMES_PER_SECOND


def _align_with_gmm(
    corpus: Corpus, system: System, resources: Resources, ids: Sequence[str]
) -> Iterable[np.ndarray | str]:
    return attempts([corpus.aligner(*system)], ids, resources.own_jobs)


def _adapt(
    corpus: Corpus, system: System, passes: int, resources: Resources, groups: Sequence[list[str]]
) -> Iterable[np.ndarray]:
    return thread_map(partial(corpus.transform, *system, passes), groups, resources.own_jobs)


def _align_with_model(
    exp: Experiment, model: Path, system: System, adapts: bool, passes: _Passes, jobs: int
) -> tuple[Corpus, list[Dropped]]:
    corpus = _corpus(exp, TRAIN, system.tree.phone_set, jobs)
    if sum(map(bool, corpus.lexicon.values())) < len(corpus.lexicon) / 2:
        raise AsrError(
            f"{exp.inputs.init}: has other phones than this lexicon; leave out --lexicon or --init"
        )
    corpus, failures = passes.aligned(corpus, partial(_align_with_network, exp, model, corpus))
    corpus = passes.adapted(corpus, system, passes=2)
    if adapts:
        corpus, failures = passes.aligned(corpus, partial(_align_with_network, exp, model, corpus))
    return corpus, failures


def _align_with_network(
    exp: Experiment, model: Path, corpus: Corpus, resources: Resources, ids: Sequence[str]
) -> Iterable[np.ndarray | str]:
    decoders = decoders_of(model, exp, resources, training_cache(exp, resources, model, exp.paths))
    front_end, store = decoders[0].model.front_end, corpus.store
    audio = {u.id: u for u in exp.utterances(TRAIN)} if front_end.encoder else {}

    def align_one(decoder: Decoder, key: str) -> Alignment:
        source, rate = audio.get(key), front_end.features.sample_rate
        samples = read_audio(source.recording, rate, source.span) if source else None
        speaker, piece = store.speakers[key], Segment(0, store.fbank[key], samples)
        (frames,) = decoder.model.front_end.frames([(piece, store.means[speaker])])
        (scores,) = decoder.scores([(frames, corpus.transforms.get(speaker))])
        return align(corpus.transcripts[key], corpus.lexicon, decoder.model.tree, scores)

    return attempts([partial(align_one, each) for each in decoders], ids, resources.own_jobs)


def align_heldout(exp: Experiment, resources: Resources) -> None:
    """Align some of the dev set, for the held-out loss.

    The first pass has one Gaussian for each pdf. Adapted mixtures can be so narrow that unadapted
    speech falls out of the beam, as when each short clip is its own speaker.
    """
    tree, model = Tree.load(exp.paths.tree), gmm_front_end_of(exp).adapter
    corpus = _corpus(exp, HELDOUT, tree.phone_set, resources.jobs)
    broad = replace(model, mixtures=model.mixtures.collapsed)
    corpus, _ = corpus.subset(_HELDOUT_HOURS, shortest=False).realigned(tree, broad)
    corpus, failures = corpus.adapted(tree, model, passes=2).realigned(tree, model)
    log.info("heldout: %d utterances aligned, %d failed", len(corpus.alignments), len(failures))


def _suspects(corpus: Corpus, system: System) -> list[str]:
    """List the utterances whose text fits worst."""
    misfit = system.model.mixtures.misfit

    def measure(utterance: str) -> tuple[float, str]:
        labels = system.tree.labels(Alignment(corpus.alignments[utterance]))
        return misfit(corpus.features(utterance, system.model.projection), labels)[0], utterance

    scores = thread_map(measure, corpus.alignments, corpus.jobs)
    return [utterance for _, utterance in heapq.nlargest(_NUM_SUSPECTS, scores)]
