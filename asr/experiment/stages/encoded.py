"""Stage 4, continued: the encoder's output for all that is trained on, in `EXP/encoded`."""

import shutil
from collections.abc import Iterable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from asr.base.console import log, progress
from asr.base.errors import AsrError
from asr.base.parallel import round_robin_map
from asr.base.storage.atomic import remove_directory
from asr.base.storage.shards import ArrayStore
from asr.experiment.folder import HELDOUT, TRAIN, Experiment
from asr.experiment.resources import Resources, shared_map
from asr.experiment.stages.alignments import dev_encoder_of
from asr.experiment.stages.copies import copy_numbers, frame_counts, perturber_of, scenes_in
from asr.features.encoder import FRAMES_PER_STEP, STEPS_PER_SECOND, Encoder, at_times
from asr.features.store import PartedStore
from asr.nnet.loading import load_encoder

if TYPE_CHECKING:
    from asr.features.augment.scenes import Scene


def encoded_of(exp: Experiment, name: str) -> PartedStore:
    """Open the output for `name`: `train`, `heldout`, or a perturbed copy's number."""
    return PartedStore(exp.paths.encoded(name), exp.require(f"encoded/{name}").results["parts"])


def names(exp: Experiment) -> list[str]:
    is_frozen = exp.has_encoder and not exp.trains_encoder
    return [HELDOUT, TRAIN, *copy_numbers(exp)] if is_frozen or exp.has_ctc_labels else []


def _aligned(exp: Experiment, name: str) -> tuple[str, dict[str, int]]:
    """Return the set that `name` is made from, and the steps of each of its aligned utterances."""
    source, folder = (exp.catalog.tuning, HELDOUT) if name == HELDOUT else (TRAIN, TRAIN)
    frames = frame_counts(exp.features(source))
    ids = ArrayStore(exp.paths.alignments(folder) / "alignments")
    return source, {key: -(-frames[key] // FRAMES_PER_STEP) for key in ids}


def _check_space(exp: Experiment, own_steps: int) -> None:
    """Refuse to start unless all sets will fit. The one at work is also in `parts/` for a time."""
    steps = sum(sum(_aligned(exp, name)[1].values()) for name in names(exp))
    step_bytes = load_encoder(exp.paths.encoder).dim * np.dtype(np.float16).itemsize
    needed, directory = (steps + own_steps) * step_bytes, exp.paths.encoded(TRAIN).parent
    files = [*directory.glob("*/part-*/*.bin"), *(exp.paths.parts / exp.running).glob("*/*")]
    free = shutil.disk_usage(directory if directory.exists() else exp.root).free
    size = f"{steps / STEPS_PER_SECOND / 3600:.1f} hours need {needed / 1e9:.2f} GB in {directory}"
    log.info("encoded: %s; %.1f GB is free", size, free / 1e9)
    if needed - sum(file.stat().st_size for file in files) > free:
        raise AsrError(
            f"the encoder's features of {size}, and {free / 1e9:.1f} GB is free; free some space, "
            f"link that folder and {exp.paths.parts} to a larger disk, or lower `copies` under "
            "[augment]"
        )


def encode_set(exp: Experiment, resources: Resources, name: str) -> dict[str, Any]:
    source, steps = _aligned(exp, name)
    for old in exp.paths.encoded(name).glob("part-*"):
        remove_directory(old)
    _check_space(exp, sum(steps.values()))
    scenes = scenes_in(exp.features(source), steps, int(name) if name.isdecimal() else 0)

    def seconds(scene: "Scene") -> float:
        return sum(steps[key] for key in scene.ids) / STEPS_PER_SECOND

    work = partial(_encode_scenes, exp, name)
    results = shared_map(exp, resources, "encoded", work, scenes, seconds, always_in_parts=True)
    items = ((key, rows) for scene in results for key, rows in scene)
    ArrayStore.write(exp.paths.encoded(name) / "part-000", items)
    return {"parts": 1}


def _encode_scenes(
    exp: Experiment, name: str, resources: Resources, scenes: Sequence["Scene"]
) -> Iterable[list[tuple[str, np.ndarray]]]:
    stored = dev_encoder_of(exp) if name == HELDOUT else load_encoder(exp.paths.encoder)
    workers = [stored.on(device) for device in resources.devices]
    source, steps = _aligned(exp, name)
    audio, jobs = perturber_of(exp, source), max(resources.own_jobs, len(workers))

    def encode(encoder: Encoder, scene: "Scene") -> list[tuple[str, np.ndarray]]:
        is_copy = name.isdecimal()
        speed, clips = audio(scene) if is_copy else (1.0, list(map(audio.clean, scene.ids)))
        return [
            (key, at_times(own, np.arange(steps[key]) / speed).astype(np.float16))
            for key, own in zip(scene.ids, encoder.encode(clips, audio.rate), strict=True)
        ]

    results = round_robin_map(encode, workers, scenes, jobs)
    return progress(results, f"encoding {name}", total=len(scenes))
