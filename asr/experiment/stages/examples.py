"""What stage 4 leaves for the network: labels, and the features or audio to learn them from."""

from dataclasses import replace

import numpy as np

from asr.base.console import log, progress
from asr.base.parallel import thread_map
from asr.base.storage.shards import ArrayStore
from asr.corpus.audio.samples import read_audio
from asr.corpus.utterance import Utterance
from asr.experiment.folder import HELDOUT, TRAIN, Experiment
from asr.experiment.resources import Resources
from asr.experiment.stages.alignments import gmm_front_end_of, tree_of
from asr.experiment.stages.copies import copy_numbers, perturber_of, sounds_fingerprint
from asr.experiment.stages.encoder import encoded_of
from asr.features.store import FeatureStore, PartedStore
from asr.training.data.aligned import AlignedExamples, AudioExamples, Copy


def sample_sets(exp: Experiment) -> list[str]:
    return [HELDOUT, TRAIN] if exp.trains_encoder else []


def write_samples(exp: Experiment, resources: Resources, name: str) -> None:
    """Store the audio that an encoder trains on, so that any stretch can be read at once."""
    rate = gmm_front_end_of(exp).features.sample_rate
    aligned = ArrayStore(exp.paths.ali / name / "alignments")
    utterances = [u for u in exp.utterances(exp.source_set(name)) if u.id in aligned]

    def read(utterance: Utterance) -> tuple[str, np.ndarray]:
        """Read audio at full scale, where 16 bits lose least. Rows are levelled anyway."""
        samples = read_audio(utterance.recording, rate, utterance.span)
        return utterance.id, (samples / (np.abs(samples).max() or 1)).astype(np.float16)

    items = thread_map(read, utterances, resources.jobs)
    bar = progress(items, f"audio of {name}", total=len(utterances))
    store = ArrayStore.write(exp.paths.samples / name, bar)
    log.info("samples/%s: %.2f GB", name, store.lengths.sum() * store.dtype.itemsize / 1e9)


def examples_of(exp: Experiment, name: str) -> AlignedExamples | AudioExamples:
    """Open the examples of `train`, with augmentation, or of `heldout`."""
    tree, front_end, augment = tree_of(exp), gmm_front_end_of(exp), exp.settings.augment
    directory = exp.label_paths.ali / name
    if exp.trains_encoder:
        stores = ArrayStore(exp.paths.samples / name), ArrayStore(directory / "alignments")
        sounds = perturber_of(exp, TRAIN).augmenter if name == TRAIN else None
        return AudioExamples(*stores, tree, front_end.features, augment, exp.paths.encoder, sounds)
    copies = [_copy(exp, number) for number in copy_numbers(exp) if name == TRAIN]
    augment = augment if name == TRAIN else replace(augment, noise_only=0)
    store, encoded = exp.features(exp.source_set(name)), _encoded(exp, name)
    return AlignedExamples(store, directory, tree, front_end, augment, encoded, copies)


def example_sources(exp: Experiment) -> dict[str, str]:
    """Identify the encoder, noises and rooms that are trained on, for a checkpoint's identity."""
    sources = exp.require("encoder").inputs if exp.has_encoder else {}
    found = {"encoder": sources.get("source"), "encoder.layers": sources.get("encoder")}
    found["adapter"] = exp.inputs.adapter
    if copy_numbers(exp):
        sounds = exp.require("copies/1").inputs
        found |= {"recorded noises": sounds["noise"], "recorded rooms": sounds["rooms"]}
    elif exp.trains_encoder:
        found["recorded noises"] = sounds_fingerprint(exp.inputs.noise)
        found["recorded rooms"] = sounds_fingerprint(exp.inputs.rooms)
    return {name: str(value) for name, value in found.items() if value}


def _copy(exp: Experiment, number: str) -> Copy:
    directory = exp.paths.copies / number
    return Copy(FeatureStore(directory), ArrayStore(directory / "fmllr"), _encoded(exp, number))


def _encoded(exp: Experiment, name: str) -> PartedStore | None:
    return encoded_of(exp, name) if exp.has_encoder else None
