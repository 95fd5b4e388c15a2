"""Stage 4, continued: perturbed copies of the training set's features, in `EXP/copies`.

A copy has the frames of the clean audio, so the clean audio's labels serve for it.
"""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from asr.base.console import log, progress
from asr.base.parallel import thread_map
from asr.base.storage.fingerprint import file_fingerprint, fingerprint
from asr.base.storage.shards import ArrayStore
from asr.experiment.folder import TRAIN, Experiment
from asr.experiment.resources import Resources, shared_map
from asr.experiment.stages.alignments import gmm_front_end_of
from asr.features.augment.settings import WAVEFORM_SETTINGS
from asr.features.fbank import FRAMES_PER_SECOND, fbank_at
from asr.features.normalize import normalize, speech_mean
from asr.features.store import FeatureStore, group_by_speaker
from asr.hmm.alignment import Alignment
from asr.hmm.tree import Tree

if TYPE_CHECKING:
    from asr.features.augment.scenes import Perturber, Scene

_COPIES_FOR_RECORDED_SOUNDS = 2  # where --noise or --rooms is given and the settings ask for none
_ADAPTATION_PASSES = 2  # as in decoding


def copy_numbers(exp: Experiment) -> list[str]:
    if exp.trains_encoder:  # its rows are perturbed as they are read
        return []
    sounds = exp.inputs.noise or exp.inputs.rooms
    count = exp.settings.augment.copies or _COPIES_FOR_RECORDED_SOUNDS * bool(sounds)
    return [str(number) for number in range(1, 1 + count)]


def inputs(exp: Experiment, number: str) -> dict[str, Any]:
    settings = {name: getattr(exp.settings.augment, name) for name in WAVEFORM_SETTINGS}
    return settings | {
        "noise": sounds_fingerprint(exp.inputs.noise),
        "rooms": sounds_fingerprint(exp.inputs.rooms),
    }


def perturber_of(exp: Experiment, name: str) -> "Perturber":
    from asr.features.augment.scenes import Perturber, WaveformAugmenter  # SciPy imports slowly
    from asr.features.augment.sounds import Sounds

    rate, stored = gmm_front_end_of(exp).features.sample_rate, exp.features(name).fbank
    utterances = {u.id: u for u in exp.utterances(name) if u.id in stored}
    paths = (exp.inputs.noise, exp.inputs.rooms) if name == TRAIN else ()
    sounds = [Sounds(Path(path), rate) if path else None for path in paths]
    return Perturber(utterances, WaveformAugmenter(rate, exp.settings.augment, *sounds))


def scenes_in(store: FeatureStore, ids: Iterable[str], number: int) -> list["Scene"]:
    from asr.features.augment.scenes import scenes_of

    speakers = group_by_speaker({key: store.speakers[key] for key in ids})
    return scenes_of(speakers, frame_counts(store), number)


def frame_counts(store: FeatureStore) -> dict[str, int]:
    return dict(zip(store.fbank.ids, store.fbank.lengths.tolist(), strict=True))


def sounds_fingerprint(folder: str | None) -> str | None:
    from asr.features.augment.sounds import sound_files

    return folder and fingerprint(list(map(file_fingerprint, sound_files(Path(folder)))))


def _perturbed(
    exp: Experiment, resources: Resources, scenes: Sequence["Scene"]
) -> Iterable[tuple[list[np.ndarray], np.ndarray, np.ndarray]]:
    """Compute for each scene its utterances' filterbanks, their mean and their fMLLR transform."""
    clean, tree, front_end = exp.features(TRAIN), Tree.load(exp.paths.tree), gmm_front_end_of(exp)
    alignments = ArrayStore(exp.paths.ali / TRAIN / "alignments")
    perturber = perturber_of(exp, TRAIN)
    adapter, rate = front_end.adapter, front_end.features.sample_rate

    def filterbanks(samples: np.ndarray, speed: float, key: str) -> np.ndarray:
        """Space the windows in proportion to the speed, which keeps the clean audio's frames."""
        starts = np.arange(len(clean.fbank[key])) * (rate / FRAMES_PER_SECOND / speed)
        padded = np.pad(samples, (0, rate // 10), "symmetric")
        return fbank_at(padded, starts.round().astype(np.intp), front_end.features)

    def compute(scene: "Scene") -> tuple[list[np.ndarray], np.ndarray, np.ndarray]:
        speed, clips = perturber(scene)
        frames = [filterbanks(x, speed, key) for x, key in zip(clips, scene.ids, strict=True)]
        mean = speech_mean(frames)
        labelled = [
            (adapter.project(normalize(own, mean)), tree.labels(Alignment(alignments[key])))
            for own, key in zip(frames, scene.ids, strict=True)
        ]
        transform = adapter.estimate(lambda: labelled, passes=_ADAPTATION_PASSES)
        return [own.astype(np.float16) for own in frames], mean, transform

    results = thread_map(compute, scenes, resources.own_jobs)
    return progress(results, "perturbing", total=len(scenes))


def write_copy(exp: Experiment, resources: Resources, number: str) -> None:
    clean = exp.features(TRAIN)
    alignments = ArrayStore(exp.paths.ali / TRAIN / "alignments")
    scenes, directory = scenes_in(clean, alignments, int(number)), exp.paths.copies / number
    means, transforms, scene_of = {}, {}, {}

    def seconds(scene: "Scene") -> float:
        return sum(len(clean.fbank[key]) for key in scene.ids) / FRAMES_PER_SECOND

    def utterances() -> Iterator[tuple[str, np.ndarray]]:
        results = shared_map(exp, resources, "scenes", partial(_perturbed, exp), scenes, seconds)
        for scene, (frames, mean, transform) in zip(scenes, results, strict=True):
            name = str(scene.seed[1])
            means[name], transforms[name] = mean, transform
            scene_of.update(dict.fromkeys(scene.ids, name))
            yield from zip(scene.ids, frames, strict=True)

    ArrayStore.write(directory / "fbank", utterances())
    ArrayStore.write(directory / "means", means.items(), speakers=scene_of)
    ArrayStore.write(directory / "fmllr", transforms.items())
    log.info("copies/%s: the training set in %d scenes of rooms and noise", number, len(scenes))
