"""Stage 4, continued: which layers of `--encoder` to use, in `EXP/encoder`.

If it is frozen, or guides the labels, its output for all that is trained on is in `EXP/encoded`.
"""

import re
import shutil
from collections.abc import Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from asr.base.console import log, progress
from asr.base.errors import AsrError
from asr.base.parallel import round_robin_map, thread_map
from asr.base.storage.atomic import atomic_directory, remove_directory
from asr.base.storage.fingerprint import path_fingerprint
from asr.base.storage.shards import ArrayStore
from asr.experiment.folder import HELDOUT, TRAIN, Experiment
from asr.experiment.resources import Resources, shared_map
from asr.experiment.stages.alignments import dev_cache, training_cache
from asr.experiment.stages.copies import copy_numbers, frame_counts, perturber_of, scenes_in
from asr.features.encoder import (
    FRAMES_PER_STEP,
    STEPS_PER_SECOND,
    Encoder,
    at_times,
    describe_encoder,
    encode_with,
)
from asr.features.store import PartedStore
from asr.hmm.alignment import Alignment
from asr.hmm.tree import Tree
from asr.nnet.loading import load_encoder
from asr.recognition.model.ctc_head import CtcHead
from asr.recognition.model.front_end import FrontEnd

if TYPE_CHECKING:
    from asr.features.augment.scenes import Scene

_PROBE_STEPS = 30_000  # ten minutes, of which a third is held out
_SCALING_STEPS = 3000  # with one layer to choose from, only its columns' scales are needed
_MAX_WINDOW_STEPS = 1000  # 20 s


def inputs(exp: Experiment) -> dict[str, Any]:
    name = exp.inputs.encoder
    if exp.inputs.init or not name:  # the network's weights suit one mixture of layers only
        return {}
    source = path_fingerprint(Path(name)) if Path(name).is_absolute() else name
    return {"source": source, "encoder": exp.settings.encoder, "adapter": exp.inputs.adapter}


def clear_cache(folder: Path) -> None:
    for cached in folder.glob("*/*.npy"):
        if re.fullmatch(r"[0-9a-f]{16,}", cached.stem):
            cached.unlink()


def make_encoder(exp: Experiment, resources: Resources) -> dict[str, Any]:
    clear_cache(exp.paths.encoder_cache)  # of an earlier encoder's output
    if model := exp.init_model:
        return _inherit(exp, model)
    return _choose_layers(exp, exp.inputs.encoder or "", resources)


def _inherit(exp: Experiment, model: Path) -> dict[str, Any]:
    encoder = FrontEnd.load(model / "front_end").encoder
    if encoder is None:
        raise AsrError(f"{exp.inputs.init}: has no encoder; leave out --encoder or --init")
    with atomic_directory(exp.paths.encoder) as directory:
        encoder.save(directory)
        if (model / "ctc_head").is_dir():
            CtcHead.load(model / "ctc_head").save(directory / "ctc_head")
    return {"name": encoder.name}


def _choose_layers(exp: Experiment, name: str, resources: Resources) -> dict[str, Any]:
    import torch

    from asr.nnet.devices import cpu_tuned
    from asr.nnet.encoder import MixedLayers, normalised, run_layers
    from asr.nnet.encoder_families import open_layers
    from asr.nnet.encoder_probe import Labelled, weigh_layers
    from asr.nnet.low_precision import convert, precision_of

    adapter = exp.inputs.adapter or ""
    layers = open_layers(name, adapter).to(resources.devices[0])
    allowed = max(1, round(exp.settings.encoder.depth * layers.depth))
    wanted = exp.settings.encoder.layers or range(1, allowed + 1)
    if max(wanted) > layers.depth:
        raise AsrError(f"--encoder {name}: has {layers.depth} layers; correct [encoder] layers")
    layers.keep(max(wanted))
    precision = precision_of(layers)
    convert(layers, precision)
    alignments = ArrayStore(exp.paths.ali / TRAIN / "alignments")
    store, audio = exp.features(TRAIN), perturber_of(exp, TRAIN)
    steps = {key: len(store.fbank[key]) // FRAMES_PER_STEP for key in alignments}
    usual = np.percentile(list(steps.values()), 90)
    window = int(np.clip(usual, layers.min_window_steps, _MAX_WINDOW_STEPS))
    monophones = Tree.monophone(Tree.load(exp.paths.tree).phone_set)

    def every_layer(rows: Sequence[np.ndarray]) -> list[np.ndarray]:
        outputs = run_layers(
            layers, rows, lambda each: normalised(torch.stack(each, dim=2)).half(), precision
        )
        return [output.cpu().numpy() for output in outputs]

    def labelled(key: str) -> Labelled:
        (outputs,) = encode_with(every_layer, window, [audio.clean(key)], audio.rate)
        labels = monophones.labels(Alignment(alignments[key]))[::FRAMES_PER_STEP]
        return Labelled(outputs[: len(labels) : 2].copy(), labels[::2])  # neighbours are alike

    def gathered(ids: Sequence[str]) -> Labelled:
        parts = progress(thread_map(labelled, ids, resources.jobs), "trying layers", total=len(ids))
        return Labelled(*map(np.concatenate, zip(*parts, strict=True)))

    ids = np.random.default_rng(0).permutation(list(steps)).tolist()
    budget = _PROBE_STEPS if len(set(wanted)) > 1 else _SCALING_STEPS
    ids = ids[: 3 + np.searchsorted(np.cumsum([steps[key] for key in ids]), budget)]
    ids.sort(key=store.speakers.__getitem__)  # so that the held-out third is of other speakers
    cut = len(ids) * 2 // 3
    parts = gathered(ids[:cut] or ids), gathered(ids[cut:])
    is_wanted = np.isin(np.arange(1, layers.depth + 1), wanted)
    with cpu_tuned(1):
        mixture = weigh_layers(*parts, is_wanted, top_only=not exp.settings.encoder.mixed)

    shown = Path(name).name if Path(name).is_absolute() else name
    with atomic_directory(exp.paths.encoder) as directory:
        network = MixedLayers(open_layers(name, adapter), mixture.scales, mixture.offset)
        network.save(directory / "network")
        describe_encoder(directory, shown, layers.dim, window)
    weights = {str(n): round(w, 2) for n, w in enumerate(mixture.weights.tolist(), 1) if w}
    listed = ", ".join(f"{layer} (weight {weight})" for layer, weight in weights.items())
    log.info("encoder: %s, layers %s", shown, listed)
    return {"name": shown, "weights": weights}


def encoded_of(exp: Experiment, name: str) -> PartedStore:
    """Open the output for `name`: `train`, `heldout`, or a perturbed copy's number."""
    return PartedStore(exp.paths.encoded / name, exp.require(f"encoded/{name}").results["parts"])


def encoded_sets(exp: Experiment) -> list[str]:
    is_frozen = exp.has_encoder and not exp.trains_encoder
    return [HELDOUT, TRAIN, *copy_numbers(exp)] if is_frozen or exp.has_ctc_labels else []


def _steps(exp: Experiment, name: str) -> dict[str, int]:
    """Count the encoder's steps for each aligned utterance of `name`."""
    frames = frame_counts(exp.features(exp.source_set(name)))
    ids = ArrayStore(exp.paths.ali / (HELDOUT if name == HELDOUT else TRAIN) / "alignments")
    return {key: -(-frames[key] // FRAMES_PER_STEP) for key in ids}


def _check_space(exp: Experiment, own_steps: int) -> None:
    """Refuse to start unless all sets will fit. The one at work is also in `parts/` for a time."""
    steps = sum(sum(_steps(exp, name).values()) for name in encoded_sets(exp))
    step_bytes = load_encoder(exp.paths.encoder).dim * np.dtype(np.float16).itemsize
    needed, directory = (steps + own_steps) * step_bytes, exp.paths.encoded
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
    source, steps = exp.source_set(name), _steps(exp, name)
    for old in (exp.paths.encoded / name).glob("part-*"):
        remove_directory(old)
    _check_space(exp, sum(steps.values()))
    scenes = scenes_in(exp.features(source), steps, int(name) if name.isdecimal() else 0)

    def seconds(scene: "Scene") -> float:
        return sum(steps[key] for key in scene.ids) / STEPS_PER_SECOND

    work = partial(_encode_scenes, exp, name)
    results = shared_map(exp, resources, "encoded", work, scenes, seconds, always_in_parts=True)
    items = ((key, rows) for scene in results for key, rows in scene)
    ArrayStore.write(exp.paths.encoded / name / "part-000", items)
    if name == TRAIN:
        clear_cache(exp.paths.training_cache)
    return {"parts": 1}


def _encode_scenes(
    exp: Experiment, name: str, resources: Resources, scenes: Sequence["Scene"]
) -> Iterable[list[tuple[str, np.ndarray]]]:
    cache = dev_cache(exp) if name == HELDOUT else None
    if name == TRAIN and exp.init_model:
        cache = training_cache(exp, resources, exp.init_model, exp.paths)
    stored = load_encoder(exp.paths.encoder, cache)
    workers = [stored.on(device) for device in resources.devices]
    source, steps = exp.source_set(name), _steps(exp, name)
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
