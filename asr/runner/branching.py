"""`--from EXP`: a new experiment that starts with the finished stages of another.

The two share their arrays as hard links. No stage changes a file in place: it writes a new one and
renames it. So either experiment can be redone, moved or deleted, and the other keeps what it had.
Text, which people do edit in place, is small and is copied.
"""

import argparse
import contextlib
import itertools
import os
import shlex
import shutil
from collections.abc import Iterable, Sequence
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

from asr.console import log
from asr.corpus.paths import absolute
from asr.errors import AsrError
from asr.experiment.config import Config
from asr.experiment.folder import PREPARED, Experiment, is_experiment, locked
from asr.storage.atomic import atomic_directory
from asr.storage.ownership import LISTING, stored_document
from asr.storage.settings import override, to_mapping
from asr.training.history import finished_model, read_history
from asr.training.settings import FREE_TO_CHANGE, TrainSettings

_LINKED = (".bin", ".npy", ".safetensors", ".pt", "meta.json", "hashes.json", "lengths.json")
_NEED_THE_NETWORK = ("train.json", "model.json", "decode")
# The inputs, and the sections of settings, that have no bearing on the network's weights.
_AFTER_THE_NETWORK = {
    *("lm", "lm_text", "rescore_lm", "neural_lm", "subwords", "whole_words"),
    *("dev", "test", "mirror", "allow_code", "search", "tuning", "corpus"),
}


def check_branch(source: Path, root: Path | None) -> Path:
    """`root`, if it can be started from `source` or already was."""
    if root and is_experiment(root) and Experiment(root).origin == Path(absolute(source)):
        return root
    if not is_experiment(source):
        raise AsrError(f"--from {source}: no experiment here; name a folder that a recipe made")
    suggestion = f"such as --exp {shlex.quote(str(free_name(source)))}"
    if root is None:
        raise AsrError(f"--from needs a folder for the new experiment, {suggestion}")
    if is_experiment(root):
        raise AsrError(
            f"{root}: is an experiment already, and not one from {source}; leave out --from to go "
            f"on with it, or name a new folder, {suggestion}"
        )
    if root.resolve().is_relative_to(source.resolve()):
        raise AsrError(f"{root}: is inside {source}; name a folder beside it, {suggestion}")
    return root


def free_name(root: Path, label: str = "") -> Path:
    """A folder beside `root` that does not exist yet: `ROOT-LABEL`, or `ROOT-2` and so on."""
    root = root if root.name not in ("", "..") else root.resolve()
    stem = f"{root.name}-{label}" if label else root.name
    names = itertools.chain([stem], (f"{stem}-{number}" for number in itertools.count(2)))
    return next(path for path in map(root.with_name, names) if not os.path.lexists(path))


def share_stages(source: Experiment, exp: Experiment) -> None:
    """Give `exp` the steps that come before the network. Their stamps say which it must redo.

    `source` is not locked, so it may be training or read-only. A step that it is redoing has no
    stamp, or another one afterwards, and is not taken.
    """
    with locked(exp.root):
        before = _stamps(source)
        _share(source.root, exp.root, PREPARED)
        with atomic_directory(exp.root / "stamps") as stamps:
            for name, content in before.items() & _stamps(source).items():
                (stamps / name).parent.mkdir(exist_ok=True)
                (stamps / name).write_bytes(content)
        (exp.root / "stamps" / LISTING).unlink()  # stamps come and go one by one
    log.info("%s starts from the corpus, features and alignments of %s", exp.root, source.root)


def share_network(exp: Experiment, settings: TrainSettings) -> None:
    """Take the origin's finished network, if `exp` has none and would train just the same one."""
    if not exp.origin or not is_experiment(exp.origin) or any(exp.root.glob("nnet/[!.]*")):
        return
    source = Experiment(exp.origin)
    if not source.is_current("train") or not finished_model(source.root / "nnet"):
        return
    used = source.require("train").after
    trained = trained_settings(source)
    free = {name: getattr(settings, name) for name in FREE_TO_CHANGE - {"epochs", "precision"}}
    theirs = stored_document(source.root / "nnet" / "identity.json").get("data", {})
    ours = {f"augment.{name}": value for name, value in to_mapping(exp.settings.augment).items()}
    changed = {
        *_changed_fields(source.inputs, exp.inputs),
        *_changed_fields(source.settings, replace(exp.settings, train=source.settings.train)),
    }
    if (
        all(exp.is_current(step) and exp.require(step).fingerprint == used[step] for step in used)
        and replace(trained, **free) == settings
        and all(str(theirs.get(name, value)) == str(value) for name, value in ours.items())
        and changed <= _AFTER_THE_NETWORK
    ):
        log.info("the network's data and settings are those of %s, so it is shared", source.root)
        _share(source.root, exp.root, ["nnet"])


def _changed_fields(old: Any, new: Any) -> list[str]:
    return [f.name for f in fields(old) if getattr(old, f.name) != getattr(new, f.name)]


def trained_settings(exp: Experiment) -> TrainSettings:
    """Those that the network in `exp` was trained with, which flags may have changed."""
    identity = stored_document(exp.root / "nnet" / "identity.json")
    used = {name: identity[name] for name in to_mapping(exp.settings.train) if name in identity}
    if finished_model(exp.root / "nnet"):
        used["epochs"] = len(read_history(exp.root / "nnet")) or exp.settings.train.epochs
    return override(exp.settings.train, used, exp.root / "nnet" / "identity.json")


def keep_train_settings(exp: Experiment) -> None:
    """Store what `asr.train`'s flags chose, so that the recipe and `--from` go on with the same."""
    settings = replace(exp.settings, train=trained_settings(exp))
    if settings != exp.settings:
        Experiment.create(exp.root, Config(exp.inputs, settings), exp.preset, exp.origin)


def branch_command(root: Path, arguments: Sequence[str]) -> str:
    """`asr.train` with those `arguments`, in a new experiment that starts from `root`."""
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    parser.add_argument("--exp", "--from")
    rest = parser.parse_known_args(arguments)[1]
    places = ["--from", str(root), "--exp", str(free_name(root))]
    return f"python -m asr.train {shlex.join([*places, *rest])}"


def _stamps(exp: Experiment) -> dict[Path, bytes]:
    folder = exp.root / "stamps"
    names = (path.relative_to(folder) for path in folder.rglob("*.json"))
    return {n: (folder / n).read_bytes() for n in names if n.parts[0] not in _NEED_THE_NETWORK}


def _share(source: Path, root: Path, folders: Iterable[str]) -> None:
    copied = 0
    for name in folders:
        for folder, inner, files in os.walk(source / name, followlinks=True):
            inner[:] = [entry for entry in inner if not entry.startswith(".")]
            target = root / Path(folder).relative_to(source)
            target.mkdir(parents=True, exist_ok=True)
            for file in files:
                if file == LISTING or not file.startswith("."):
                    copied += _share_file(Path(folder, file), target / file)
    if copied:
        log.warning(
            "copied %.0f MB, since files of %s cannot be linked from %s; two experiments share "
            "them only on one disk, and with one owner",
            *(copied / 1e6, source, root),
        )


def _share_file(old: Path, new: Path) -> int:
    """The bytes that had to be copied for want of a link."""
    new.unlink(missing_ok=True)  # of an attempt that was interrupted
    if old.name.endswith(_LINKED):
        with contextlib.suppress(OSError):
            new.hardlink_to(old.resolve())
            return 0
    shutil.copyfile(old, new)
    return old.stat().st_size if old.name.endswith(_LINKED) else 0
