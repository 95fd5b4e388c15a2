"""What `--network` and `--init EXP/nnet/best` change in an experiment."""

from dataclasses import replace
from pathlib import Path

from asr.corpus.paths import absolute
from asr.errors import AsrError
from asr.experiment.config import Config
from asr.experiment.folder import Experiment, is_experiment, locked
from asr.stages.alignments import tree_of
from asr.stages.graph import assemble_model
from asr.storage.ownership import stored_document
from asr.training.history import read_history


def check_network(name: str) -> None:
    """Stage 5 would otherwise be the first to find a mistyped name or a broken file."""
    from asr.nnet.user_code import UserCode

    UserCode.find(name).load_class()


def with_network(exp: Experiment, name: str) -> Experiment:
    settings = replace(exp.settings, train=replace(exp.settings.train, network=name))
    return Experiment.create(exp.root, Config(exp.inputs, settings), exp.preset, exp.origin)


def is_trained_network(path: Path | None) -> bool:
    """Whether it is the `nnet/best` or `nnet/final` of a recipe's experiment."""
    if path is None or not (path / "network.json").is_file():
        return False
    folder = Path(absolute(path)).parent
    return folder.name == "nnet" and is_experiment(folder.parent)


def model_around(network: Path, exp: Experiment, restart: bool, allow_code: bool) -> Path:
    """A whole model for `exp` to start from: `network`, with its own experiment's other parts.

    It is a copy, in `EXP/nnet/init`, because `best` changes for as long as its training goes on.
    """
    from asr.nnet.acoustic import AcousticModel

    source, copy = Experiment(Path(absolute(network)).parents[1]), exp.root / "nnet" / "init"
    is_own = source.root.samefile(exp.root)
    if is_own and not restart:
        if exp.inputs.init and copy.is_dir() and copy.samefile(exp.inputs.init):
            return Path(absolute(copy))  # the same command again, to resume
        raise AsrError(
            f"--init {network}: starting again from it would discard the "
            f"{len(read_history(exp.root / 'nnet'))} epochs in {exp.root}; add --restart, or keep "
            f"them with --from {exp.root} and a new --exp"
        )
    trained = stored_document(source.root / "nnet" / "identity.json").get("data", {})
    if trained.get("phonetic tree") != tree_of(source).hash:
        raise AsrError(
            f"--init {network}: {source.root} has been aligned again since this was trained; "
            "name a model directory"
        )
    model = assemble_model(source, AcousticModel.load(network, allow_code=allow_code))
    with locked(exp.root):
        model.save(copy)
    return Path(absolute(copy))
