"""Stage 4, continued: which layers of `--encoder` to use, in `EXP/encoder`."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from asr.base.console import log, progress
from asr.base.errors import AsrError
from asr.base.parallel import thread_map
from asr.base.storage.atomic import atomic_directory
from asr.base.storage.fingerprint import path_fingerprint
from asr.base.storage.shards import ArrayStore
from asr.experiment.folder import TRAIN, Experiment
from asr.experiment.resources import Resources
from asr.experiment.stages.copies import perturber_of
from asr.features.encoder import FRAMES_PER_STEP, describe_encoder, encode_with
from asr.hmm.alignment import Alignment
from asr.hmm.tree import Tree
from asr.recognition.model.ctc_head import CtcHead
from asr.recognition.model.front_end import FrontEnd
from asr.recognition.model.location import find_model

_PROBE_STEPS = 30_000  # ten minutes, of which a third is held out
_SCALING_STEPS = 3000  # with one layer to choose from, only its columns' scales are needed
_MAX_WINDOW_STEPS = 1000  # 20 s


def inputs(exp: Experiment) -> dict[str, Any]:
    name = exp.inputs.encoder
    if exp.inputs.init or not name:  # the network's weights suit one mixture of layers only
        return {}
    source = path_fingerprint(Path(name)) if Path(name).is_absolute() else name
    return {"source": source, "encoder": exp.settings.encoder, "adapter": exp.inputs.adapter}


def make_encoder(exp: Experiment, resources: Resources) -> dict[str, Any]:
    for cached in exp.paths.encoder_cache.glob("*/*.npy"):
        if re.fullmatch(r"[0-9a-f]{16,}", cached.stem):  # an earlier encoder's output
            cached.unlink()
    name = exp.inputs.encoder
    return _inherit(exp) if exp.inputs.init or not name else _choose_layers(exp, name, resources)


def _inherit(exp: Experiment) -> dict[str, Any]:
    model = find_model(Path(exp.inputs.init or ""))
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
    alignments = ArrayStore(exp.paths.alignments(TRAIN) / "alignments")
    store, audio = exp.features(TRAIN), perturber_of(exp, TRAIN)
    steps = {key: len(store.fbank[key]) // FRAMES_PER_STEP for key in alignments}
    window = int(
        np.clip(np.percentile(list(steps.values()), 90), layers.min_window_steps, _MAX_WINDOW_STEPS)
    )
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
        MixedLayers(open_layers(name, adapter), mixture.scales, mixture.offset).save(
            directory / "network"
        )
        describe_encoder(directory, shown, layers.dim, window)
    weights = {str(n): round(w, 2) for n, w in enumerate(mixture.weights.tolist(), 1) if w}
    listed = ", ".join(f"{layer} (weight {weight})" for layer, weight in weights.items())
    log.info("encoder: %s, layers %s", shown, listed)
    return {"name": shown, "weights": weights}
