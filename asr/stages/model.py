"""Stage 6: the model's weights, tuned on dev, and so `EXP/model`."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from asr.decoding.loading import decoders_on
from asr.experiment.folder import Experiment
from asr.experiment.origin import origin_in
from asr.experiment.resources import Resources
from asr.experiment.sets import Catalog
from asr.lm.arpa import load_lm
from asr.model.neural_lm import NO_NEURAL_LM, chosen_neural_lm
from asr.stages.graph import assemble_model
from asr.storage.fingerprint import path_fingerprint
from asr.storage.shards import ArrayStore
from asr.tuning.dev import DevSet
from asr.tuning.weights import tune


def inputs(exp: Experiment) -> dict[str, Any]:
    rescore_lm = _rescore_lm(exp)
    return {
        "search": exp.settings.search,
        "tuning": exp.settings.tuning,
        "rescore_lm": rescore_lm and path_fingerprint(Path(rescore_lm)),
        "neural_lm": _identity(exp.inputs.neural_lm),
    }


def make_model(exp: Experiment, resources: Resources) -> dict[str, Any]:
    from asr.nnet.acoustic import AcousticModel

    network, (device, *others) = exp.paths.final_network, resources.devices
    model = assemble_model(exp, AcousticModel.load(network, device, exp.allows("code")), device)
    if path := _rescore_lm(exp):
        rescore_lm = load_lm(Path(path), model.vocabulary.rule, exp.inputs.encoding)
        model = replace(model, rescore_lm=rescore_lm)
    neural_lm = chosen_neural_lm(None, exp.inputs.neural_lm)
    if neural_lm is not None:
        neural_lm = replace(neural_lm, device=device)
        neural_lm.load()
    dev, scales = DevSet(exp, exp.settings.tuning.minutes), exp.settings.tuning.prior_scales
    tuned = tune(decoders_on(model, network, others), neural_lm, dev, scales, resources.jobs)
    lattices = (
        (f"{key} {piece.start} {scale:g}", lattice.rows())
        for key, pieces in tuned.pieces.items()
        for piece in pieces
        for scale, lattice in piece.lattices.items()
    )
    ArrayStore.write(exp.paths.lattices, lattices, lm=exp.require("lm").fingerprint)
    replace(tuned.model, origin=origin_in(exp, tuned.results)).save(exp.paths.model)
    return tuned.results


def _rescore_lm(exp: Experiment) -> str | None:
    given = exp.inputs
    has_own_lm = given.lm or given.lm_text or given.subwords
    return given.rescore_lm or (None if has_own_lm else Catalog.load(exp).rescore_lm)


def _identity(neural_lm: str | None) -> str | None:
    """A folder is known by its content, and a model on the hub by its name."""
    if neural_lm and Path(neural_lm).is_absolute():
        return path_fingerprint(Path(neural_lm))
    return None if neural_lm == NO_NEURAL_LM else neural_lm
