"""Stage 5: what `asr.train` trains on, in `EXP/nnet`."""

from functools import partial
from typing import TYPE_CHECKING

from asr.base.storage.settings import override, to_mapping
from asr.experiment.folder import HELDOUT, TRAIN, Experiment, Stamp, UnfinishedError
from asr.experiment.resources import Resources
from asr.experiment.stages.alignments import gmm_front_end_of, tree_of
from asr.experiment.stages.examples import example_sources, examples_of
from asr.experiment.stages.graph import assemble_model
from asr.experiment.tuning.dev import DevSet
from asr.output.scoring.wer import word_error_rate
from asr.recognition.decoding.decoder import Decoder
from asr.recognition.model.location import network_directory
from asr.training.data.aligned import AudioExamples
from asr.training.history import finished_model, read_history, read_identity
from asr.training.job import DevResult, Job, identity_changes, spelled_out
from asr.training.settings import TrainSettings, fixed_settings

if TYPE_CHECKING:
    from asr.nnet.acoustic import AcousticModel

_DEV_MINUTES = 5


def make_job(exp: Experiment, resources: Resources) -> Job:
    examples = examples_of(exp, TRAIN)
    if isinstance(examples, AudioExamples):  # the input's statistics need minutes of it encoded
        examples.encoder = examples.encoder.on(resources.devices[0])
    return Job(
        train=examples,
        heldout=examples_of(exp, HELDOUT),
        num_pdfs=tree_of(exp).num_pdfs,
        settings=exp.settings.train,
        directory=exp.paths.nnet,
        identity=_identity(exp),
        init=network_directory(exp.init_model) if exp.init_model else None,
        evaluate=partial(dev_wer, exp, resources),
        allow_code=exp.allows("code"),
        bands=gmm_front_end_of(exp).features.num_bins,
    )


def _train(exp: Experiment, resources: Resources) -> None:
    from asr.training.trainer import train  # torch takes a second to import

    train(make_job(exp, resources), gpus=resources.gpus, jobs=resources.jobs)


def train_network(exp: Experiment, resources: Resources) -> None:
    """Train, unless `asr train` has just done so with its own flags, and stamp the weights."""
    if not finished_model(exp.paths.nnet):
        resources.on_all_ranks(partial(_train, exp))
    seconds = sum(epoch.seconds for epoch in read_history(exp.paths.nnet))
    used = {"alignments": True, "encoder": exp.has_encoder, "labels": exp.has_ctc_labels}
    after = {step: exp.require(step).fingerprint for step in used if used[step]}
    exp.record("train", Stamp({"weights": finished_model(exp.paths.nnet)}, after, seconds))


def trained_settings(exp: Experiment) -> TrainSettings:
    """Return the settings that the network was trained with, or `exp`'s where there is none."""
    stored, wanted = read_identity(exp.paths.nnet), exp.settings.train
    fixed = fixed_settings(wanted, bool(exp.inputs.init))
    used = {name: stored[name] for name in fixed if name in stored}
    if finished_model(exp.paths.nnet):
        used["epochs"] = len(read_history(exp.paths.nnet)) or wanted.epochs
    return override(wanted, used, exp.paths.nnet)


def changes(exp: Experiment) -> list[str]:
    """List how the network that `exp` asks for differs from the one that it has."""
    nnet, settings = exp.paths.nnet, exp.settings.train
    if not (stored := read_identity(nnet)):
        return []
    try:
        wanted = {"data": _identity(exp), **fixed_settings(settings, bool(exp.inputs.init))}
    except UnfinishedError as error:
        return [f"new {error.step}"]
    found, done = identity_changes(stored, wanted), len(read_history(nnet))
    if finished_model(nnet) and 0 < done < settings.epochs:  # a run never goes back
        found.append(f"epochs: {done} -> {settings.epochs}")
    return found


def _identity(exp: Experiment) -> dict[str, str]:
    """Describe the training data item by item, so that a refusal can name what changed."""
    alignments = exp.require("alignments")
    labels = {"labels": exp.require("labels").fingerprint} if exp.has_ctc_labels else {}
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
        **labels,
        **example_sources(exp),
        **spelled_out(sections),
    }


def dev_wer(exp: Experiment, resources: Resources, network: "AcousticModel") -> DevResult:
    decoder = Decoder(assemble_model(exp, network, resources.devices[0]))
    dev = DevSet(exp, _DEV_MINUTES)
    hypotheses = dev.hypotheses(decoder, resources.jobs)
    shown = [(" ".join(dev.references[key]), " ".join(hypotheses[key])) for key in hypotheses]
    wer = word_error_rate(dev.references, hypotheses)
    return DevResult(wer, shown[:5], exp.require("graph").fingerprint)
