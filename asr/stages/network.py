"""Stage 5: what `asr.train` trains on, in `EXP/nnet`."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from asr.console import log
from asr.decoding.decoder import Decoder
from asr.experiment.config import Settings
from asr.experiment.folder import Experiment, Stamp
from asr.model.location import find_model, network_directory
from asr.runner.branching import keep_train_settings, share_network
from asr.scoring.wer import error_rate
from asr.stages.alignments import HELDOUT, gmm_front_end_of, has_encoder, tree_of
from asr.stages.corpus import TRAIN
from asr.stages.examples import (
    example_sources,
    heldout_examples,
    training_examples,
)
from asr.stages.graph import assemble_model, make_graph
from asr.storage.ownership import stored_document
from asr.storage.settings import override, to_mapping
from asr.training.history import finished_model, read_history
from asr.training.identity import SOURCE, source_of
from asr.training.job import DevResult, Job
from asr.tuning.dev import DevSet

if TYPE_CHECKING:
    from asr.nnet.acoustic import AcousticModel

_DEV_MINUTES = 5


def make_job(root: Path, overrides: Mapping[str, Any], jobs: int) -> Job:
    exp = Experiment(root)
    exp.require(HELDOUT)
    if not exp.is_current("graph"):
        make_graph(exp)  # for the dev WER
    settings = override(exp.settings.train, overrides, "the settings")
    if exp.origin and _same_source(exp.origin, settings.network):
        share_network(exp, settings)
    return Job(
        train=training_examples(exp),
        heldout=heldout_examples(exp),
        num_pdfs=tree_of(exp).num_pdfs,
        settings=settings,
        directory=root / "nnet",
        identity=_identity(exp),
        init=network_directory(find_model(Path(exp.inputs.init))) if exp.inputs.init else None,
        evaluate=partial(_dev_wer, exp, jobs),
        allow_code=exp.inputs.allow_code,
        identity_defaults=_spelled_out(to_mapping(Settings())),
        bands=gmm_front_end_of(exp).features.num_bins,
    )


def record_training(root: Path) -> None:
    """Record that the network belongs to the present alignments, and say what comes next."""
    exp = Experiment(root)
    seconds = sum(epoch.seconds for epoch in read_history(root / "nnet"))
    used = ["alignments", "encoder"] if has_encoder(exp) else ["alignments"]
    after = {step: exp.require(step).fingerprint for step in used}
    exp.record("train", Stamp({"weights": finished_model(root / "nnet")}, after, seconds))
    keep_train_settings(exp)
    if not exp.is_current("model"):
        log.info("next, to make and score %s: %s", root / "model", exp.command(6))


def _same_source(origin: Path, network: str) -> bool:
    """A user's file may have been edited since `origin` was trained."""
    trained = stored_document(origin / "nnet" / "identity.json").get(SOURCE)
    return trained == (source_of(network) if network else None)


def _identity(exp: Experiment) -> dict[str, str]:
    """Spelled out, so that a refusal to resume can name the input or setting that changed."""
    alignments = exp.require("alignments")
    sections = {
        "augment": to_mapping(exp.settings.augment),
        "gmm": alignments.inputs.get("gmm", {}),
        "features": exp.require(f"features/{TRAIN}").inputs["features"],
    }
    return {
        "training audio": exp.require(f"audio/{TRAIN}").fingerprint,
        "training text": exp.require(f"text/{TRAIN}").fingerprint,
        "lexicon": str(exp.require("lexicon").inputs["lexicon"]),
        "phonetic tree": tree_of(exp).hash,
        **example_sources(exp),
        **_spelled_out(sections),
    }


def _spelled_out(sections: Mapping[str, Mapping[str, Any]]) -> dict[str, str]:
    return {f"{s}.{name}": str(value) for s in sections for name, value in sections[s].items()}


def _dev_wer(exp: Experiment, jobs: int, network: "AcousticModel") -> DevResult:
    decoder, dev = Decoder(assemble_model(exp, network)), DevSet(exp, _DEV_MINUTES)
    hypotheses = dev.hypotheses(decoder, jobs)
    shown = [(" ".join(dev.references[key]), " ".join(hypotheses[key])) for key in hypotheses]
    return DevResult(
        error_rate(dev.references, hypotheses)[0], shown[:5], exp.require("graph").fingerprint
    )
