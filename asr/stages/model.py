"""Stage 6: the graph, then the model's weights tuned on dev, and so `EXP/model`."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from asr.decoding.loading import decoders_on
from asr.errors import AsrError
from asr.experiment.folder import Experiment
from asr.lm.arpa import load_lm
from asr.model.neural_lm import NO_NEURAL_LM, chosen_neural_lm
from asr.stages.corpus import Catalog
from asr.stages.graph import assemble_model, make_graph
from asr.storage.fingerprint import path_fingerprint
from asr.storage.shards import ArrayStore
from asr.training.history import finished_model
from asr.tuning.dev import DevSet
from asr.tuning.weights import tune


def make_model(exp: Experiment, jobs: int, gpus: str | None = None) -> None:
    if not exp.is_current("graph") or not (exp.root / "graph").exists():
        make_graph(exp, jobs)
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
            "neural_lm": _identity(inputs.neural_lm),
        },
        after=["train", "graph", f"features/{catalog.tuning}", f"text/{catalog.tuning}"],
        outputs=["model/model.json"],
    )


def _tune(exp: Experiment, rescore_lm: str | None, jobs: int, gpus: str | None) -> dict[str, Any]:
    from asr.nnet.acoustic import AcousticModel
    from asr.nnet.devices import inference_devices

    network, (device, *others) = exp.root / "nnet" / "final", inference_devices(gpus)
    model = assemble_model(exp, AcousticModel.load(network, device, allow_code=True))
    if rescore_lm:
        model = replace(model, rescore_lm=load_lm(Path(rescore_lm), model.vocabulary.rule))
    neural_lm = chosen_neural_lm(None, exp.inputs.neural_lm)
    if neural_lm is not None:
        neural_lm = replace(neural_lm, device=None if gpus is None else device)
        neural_lm.load()
    dev, scales = DevSet(exp, exp.settings.tuning.minutes), exp.settings.tuning.prior_scales
    tuned = tune(decoders_on(model, network, others), neural_lm, dev, scales, jobs)
    lattices = (
        (f"{key} {piece.start} {scale:g}", lattice.rows())
        for key, pieces in tuned.pieces.items()
        for piece in pieces
        for scale, lattice in piece.lattices.items()
    )
    ArrayStore.write(exp.root / "lattices", lattices, lm=exp.require("lm").fingerprint)
    tuned.model.save(exp.root / "model")
    return tuned.results


def _identity(neural_lm: str | None) -> str | None:
    """A folder is known by its content, and a model on the hub by its name."""
    if neural_lm and Path(neural_lm).is_absolute():
        return path_fingerprint(Path(neural_lm))
    return None if neural_lm == NO_NEURAL_LM else neural_lm
