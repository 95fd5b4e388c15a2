"""Stage 6: the graph, then the search's weights tuned on dev, and so `EXP/model`."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from asr.console import log
from asr.decoding.decoder import Decoder
from asr.decoding.loading import decoders_on
from asr.errors import AsrError
from asr.lm.arpa import load_lm
from asr.pipeline.corpus import Catalog
from asr.pipeline.dev import DevSet, scored_words
from asr.pipeline.experiment import Experiment
from asr.pipeline.graph import assemble_model, make_graph
from asr.scoring.tuning import ErrorGrid
from asr.search.lattice import Lattice
from asr.storage.fingerprint import path_fingerprint
from asr.storage.shards import ArrayStore
from asr.training.history import finished_model


def make_model(exp: Experiment, jobs: int, gpus: str | None = None) -> None:
    if not exp.is_current("graph") or not (exp.root / "graph").exists():
        make_graph(exp)
    if exp.require("train").inputs["weights"] != finished_model(exp.root / "nnet"):
        raise AsrError(f"{exp.root}: training is not finished; run `{exp.command(5)}`")
    catalog, inputs = Catalog.load(exp), exp.inputs
    own_lm = inputs.lm or inputs.lm_text or inputs.subwords
    rescore_lm = inputs.rescore_lm or (None if own_lm else catalog.rescore_lm)
    exp.run(
        "model",
        lambda: _tune(exp, rescore_lm, jobs, gpus),
        inputs={
            "search": exp.settings.search,
            "tuning": exp.settings.tuning,
            "rescore_lm": rescore_lm and path_fingerprint(Path(rescore_lm)),
        },
        after=["train", "graph", f"features/{catalog.tuning}", f"text/{catalog.tuning}"],
        outputs=["model/model.json"],
    )


def _tune(exp: Experiment, rescore_lm: str | None, jobs: int, gpus: str | None) -> None:
    """The prior scale needs a search for each value; the other two only rescore its lattices."""
    from asr.nnet.acoustic import AcousticModel
    from asr.nnet.devices import inference_devices

    network, (device, *others) = exp.root / "nnet" / "final", inference_devices(gpus)
    model = assemble_model(exp, AcousticModel.load(network, device))
    model = replace(model, rescore_lm=load_lm(Path(rescore_lm)) if rescore_lm else None)
    decoder, dev = Decoder(model), DevSet(exp, exp.settings.tuning.minutes)
    scales = sorted(
        exp.settings.tuning.prior_scales, key=lambda s: abs(s - model.search.prior_scale)
    )
    grids = [ErrorGrid(replace(model.search, prior_scale=scale)) for scale in scales]

    def lattices_of(scores: np.ndarray) -> list[Lattice]:
        shifts = [
            np.float32(model.search.prior_scale - s) * model.network.log_priors for s in scales
        ]
        return [decoder.lattice(scores + shift) for shift in shifts]

    def counted() -> Iterator[tuple[str, np.ndarray]]:
        for key, lattices in dev.map_scores(decoders_on(model, network, others), lattices_of, jobs):
            for scale, grid, lattice in zip(scales, grids, lattices, strict=True):
                grid.add(lattice, dev.references[key], lambda ids: scored_words(decoder.text(ids)))
                yield f"{key} {scale:g}", lattice.rows()

    ArrayStore.write(exp.root / "lattices", counted(), lm=exp.require("lm").fingerprint)
    errors, search = min((grid.best() for grid in grids), key=lambda best: best[0])
    log.info(
        "model: LM weight %g, word penalty %g and prior scale %g give about %.1f%% WER on %d dev "
        "utterances",
        *(search.lm_weight, search.word_penalty, search.prior_scale),
        *(100 * errors / max(1, sum(map(len, dev.references.values()))), len(dev.references)),
    )
    replace(model, search=search).save(exp.root / "model")
