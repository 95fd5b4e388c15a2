"""What `asr train` does around the trainer: it finds its experiment and prepares what it lacks."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from asr.base.console import log
from asr.base.errors import AsrError
from asr.base.storage.settings import override
from asr.corpus.paths import absolute
from asr.experiment.folder import TRAIN, Experiment, is_experiment, locked
from asr.experiment.location import last_prepared, remember
from asr.experiment.presets import batch_for_cards, for_encoder, read_preset
from asr.experiment.resources import Resources
from asr.experiment.runner.branching import check_branch, copy_same_network
from asr.experiment.runner.setup import Request, configure, store_config
from asr.experiment.runner.table import (
    STEPS,
    ensure_graph,
    next_stage,
    require_stages_before,
    run_stages,
)
from asr.experiment.stages.alignments import tree_of
from asr.experiment.stages.graph import assemble_model
from asr.experiment.stages.network import make_job
from asr.nnet.user_code import UserCode
from asr.recognition.model.location import find_model
from asr.training.history import finished_model, read_history, read_identity
from asr.training.job import Job

TRAINING_STAGE = STEPS["train"].stage


def choose_experiment(root: Path | None, asked: Request, resources: Resources) -> Path:
    """Find the experiment to train, or else start one and run its stages before training."""
    if asked.source:  # only the stages that `--config` changes are left to run
        check_branch(asked.source, root)
        recipe = Experiment(root if root and is_experiment(root) else asked.source).inputs.recipe
        exp = configure(recipe, root, {}, asked)
        first = next_stage(exp) or TRAINING_STAGE
    elif root:
        return Experiment(root).root
    elif last := last_prepared():
        log.info("using %s, the experiment that was last prepared here; --exp names another", last)
        return last
    else:
        log.info("no experiment has been prepared here; preparing the bundled synthetic sample")
        exp, first = configure("librispeech", None, {}), 1
    run_stages(exp, range(first, TRAINING_STAGE), resources)
    remember(exp)
    return exp.root


def prepare_from(
    root: Path, init: Path, restart: bool, asked: Request, resources: Resources
) -> None:
    """Align the experiment's data with the `--init` model, unless that has been done."""
    exp = Experiment(root)
    if is_trained_network(init):
        init, asked = model_around(init, exp, restart, asked)
    exp = configure(exp.inputs.recipe, root, {"init": find_model(init).resolve()}, asked)
    run_stages(exp, range(min(next_stage(exp) or 2, 2), TRAINING_STAGE), resources)


def record_flags(
    root: Path, flags: Mapping[str, Any], restart: bool, elsewhere: str, resources: Resources
) -> None:
    """Store the [train] settings that were typed, as a recipe stores its options: before the work.

    So whichever command resumes the run goes on with them. Flags that the checkpoints cannot take
    are refused first, and leave the experiment as it was.
    """
    old, exp = Experiment(root), Experiment(root)
    require_stages_before(exp, TRAINING_STAGE)
    flags = {**_larger_batch(exp, flags, resources), **flags}
    train = override(exp.settings.train, flags, "the settings")
    if train.network and "network" not in flags and not exp.allows("code"):
        raise AsrError(
            f"{root}: its network is Python code ({train.network}), which this would run. If you "
            "trust it, add --allow-code"
        )
    if train.network:
        UserCode.find(train.network).load_class()
    ensure_graph(exp, resources)
    exp.settings = replace(exp.settings, train=train)
    job = None if restart else replace(make_job(exp, resources), elsewhere=elsewhere)
    if job:
        epochs = _epochs_to_resume(exp, job, "epochs" in flags)
        exp.settings = replace(exp.settings, train=replace(train, epochs=epochs))
    if exp.settings != old.settings or "network" in flags:
        # They join the preset too, or the recipe's own command would undo them.
        preset = old.config.preset
        kept = override(preset.settings, {"train": flags}, "the settings")
        config = replace(old.config, settings=exp.settings, preset=replace(preset, settings=kept))
        exp = store_config(root, config, old, Request(names_network="network" in flags))
    if job:
        copy_same_network(exp, job)


def _larger_batch(
    exp: Experiment, flags: Mapping[str, Any], resources: Resources
) -> dict[str, int]:
    """Enlarge a preset's batch for a new run on several cards. With `--from` it stays as it is."""
    cards = len(set(resources.devices) - {"cpu"}) * (resources.ranks.size if resources.ranks else 1)
    size, train = exp.config.preset.size, override(exp.settings.train, flags, "the settings")
    if cards < 2 or not size or exp.config.origin or read_identity(exp.paths.nnet):
        return {}
    preset = read_preset(size)
    preset = for_encoder(preset, size, not train.encoder_lr) if exp.has_encoder else preset
    names = "batch_size", "batch_frames"
    if any(name in flags or getattr(train, name) != getattr(preset.train, name) for name in names):
        return {}
    larger = batch_for_cards(train, int(exp.features(TRAIN).fbank.lengths.sum()), cards)
    if larger:
        log.info("for %d cards, batch_size is now %d and batch_frames %d", cards, *larger.values())
    return larger


def _epochs_to_resume(exp: Experiment, job: Job, is_typed: bool) -> int:
    """Choose the epochs. A stopped run goes on to those it began with, unless fewer are chosen."""
    from asr.training.checkpoint import load_latest  # torch takes a second to import

    nnet, epochs = exp.paths.nnet, exp.settings.train.epochs
    if finished_model(nnet):
        job.require_same(read_identity(nnet))
        return max(epochs, len(read_history(nnet))) if is_typed else epochs
    checkpoint = load_latest(job)
    if checkpoint is None or is_typed:
        return epochs
    position = checkpoint.position
    is_chosen = position.epoch < epochs != exp.config.preset.settings.train.epochs
    return epochs if is_chosen else max(epochs, position.epochs)


def is_trained_network(path: Path | None) -> bool:
    """Tell whether `path` is the `nnet/best` or `nnet/final` of a recipe's experiment."""
    if path is None or not (path / "network.json").is_file():
        return False
    folder = Path(absolute(path)).parent
    return folder.name == "nnet" and is_experiment(folder.parent)


def model_around(
    network: Path, exp: Experiment, restart: bool, asked: Request
) -> tuple[Path, Request]:
    """Build a model for `exp` to start from, of `network` and its experiment's other parts.

    It is a copy, in `EXP/nnet/init`, because `best` changes for as long as its training goes on.
    The request that comes back allows its code, if this user allowed that in its own experiment.
    """
    from asr.nnet.acoustic import AcousticModel

    source, copy = Experiment(Path(absolute(network)).parents[1]), exp.paths.init_model
    if source.allows("code") and (network / "network.py").exists():
        asked = replace(asked, allow_code=True)
    is_own = source.root.samefile(exp.root)
    if is_own and not restart:
        if exp.inputs.init and copy.is_dir() and copy.samefile(exp.inputs.init):
            return Path(absolute(copy)), asked  # the same command again, to resume
        raise AsrError(
            f"--init {network}: starting again from it would discard the "
            f"{len(read_history(exp.paths.nnet))} epochs in {exp.root}; add --restart, or keep "
            f"them with --from {exp.root} and a new --exp"
        )
    trained = read_identity(source.paths.nnet).get("data", {})
    if trained.get("phonetic tree") != tree_of(source).hash:
        raise AsrError(
            f"--init {network}: {source.root} has been aligned again since this was trained; "
            "name a model directory"
        )
    model = assemble_model(source, AcousticModel.load(network, allow_code=asked.allow_code))
    with locked(exp.root):
        model.save(copy)
    return Path(absolute(copy)), asked
