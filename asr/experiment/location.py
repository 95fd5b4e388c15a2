"""Choose a folder for an experiment, and find the experiment or the model that a command means."""

import itertools
import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from asr.base.console import log
from asr.base.errors import AsrError
from asr.base.storage.formats import Format
from asr.base.storage.ownership import stored_document
from asr.experiment.folder import Experiment, is_experiment, recipe_command
from asr.experiment.migrations import plain_last_experiment
from asr.experiment.paths import Paths
from asr.training.history import finished_model, has_trained_on, weights_of

LAST = Format("last-experiment", 1)
LAST_PREPARED = Path("exp/last")


def free_name(root: Path, label: str = "") -> Path:
    """Name a folder beside `root` that does not exist: `ROOT-LABEL`, or `ROOT-2` and so on."""
    root = root if root.name not in ("", "..") else root.resolve()
    stem = f"{root.name}-{label}" if label else root.name
    names = itertools.chain([stem], (f"{stem}-{number}" for number in itertools.count(2)))
    return next(path for path in map(root.with_name, names) if not os.path.lexists(path))


def refuse_foreign_folder(root: Path, names: Sequence[str]) -> None:
    """Refuse a new experiment's folder if it holds any of `names`, as one of Kaldi's does."""
    if root.exists() and not root.is_dir():
        raise AsrError(f"{root}: is a file; choose a new folder as --exp")
    for path in (root / name for name in names):
        if path.is_file() or any(entry.name != ".lock" for entry in path.glob("*")):
            raise AsrError(
                f"{path}: exists, and {root} is no experiment; choose a new folder as --exp"
            )


def remember(exp: Experiment) -> None:
    """Make this the experiment that commands run in the current folder take by default."""
    with suppress(OSError, AsrError):
        if not LAST_PREPARED.exists() or _last_named():
            LAST.write(LAST_PREPARED, {"path": str(exp.root)})


def last_prepared() -> Path | None:
    root = _last_named()
    return root if root and is_experiment(root) else None


def _last_named() -> Path | None:
    """Read which folder `exp/last` names, if asr wrote that file."""
    if not LAST_PREPARED.is_file():
        return None
    if stored_document(LAST_PREPARED):
        return Path(LAST.read(LAST_PREPARED)["path"])
    return plain_last_experiment(LAST_PREPARED)


def default_model() -> Path:
    """Find the model of the experiment that was last prepared in this folder."""
    root = last_prepared()
    if root is None:
        raise AsrError(
            f"no model; give --model DIR, or run `{recipe_command('librispeech')}` first"
        )
    model = Paths(root).model
    if not model.is_dir():
        raise AsrError(f"{root}: has no model yet; run `{Experiment(root).command()}`")
    log.info("using %s; --model names another", model)
    return model


def experiment_of(model: Path) -> Experiment | None:
    """Open `EXP` if `model` is `EXP/model`, or a link to it."""
    model = model if model.name == "model" else model.resolve()
    is_own = model.name == "model" and is_experiment(model.parent)
    return Experiment(model.parent) if is_own else None


def refuse_stale_model(path: Path) -> None:
    """Refuse a stale model or experiment. A model outside its experiment is never stale."""
    model = path if (path / "model.json").is_file() else path / "model"
    try:
        if not (exp := experiment_of(model)):
            return
        weights = weights_of(model / "network")
        if (stamp := exp.stamp("model")) and (second := stamp.results.get("second_round")):
            weights = second["first_weights"]  # from which the second round went on
        if weights is None or not has_trained_on(exp.paths.nnet, weights):
            return
    except AsrError:  # a fault in the experiment must not stop its model from working
        return
    if finished_model(exp.paths.nnet):
        state, remedy = "has been trained further", f"run `{exp.command(6)}`"
    else:
        state, remedy = "is being trained further", f"finish that with `{exp.command(5)}`"
    raise AsrError(
        f"{exp.paths.model}: has the old weights, as the network {state}; {remedy}, or copy "
        "the model out of the experiment to use it as it is"
    )
