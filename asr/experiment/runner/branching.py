"""`--from EXP`: a new experiment that starts with the finished stages of another.

The two share their arrays as read-only hard links. No stage changes a file in place: it writes a
new one and renames it. So either experiment can be redone, moved or deleted, and the other keeps
what it had. Text and networks, which people do edit or copy over, are copied.
"""

import contextlib
import os
import shlex
import shutil
from pathlib import Path

from asr.base.console import log
from asr.base.errors import AsrError
from asr.base.storage.atomic import atomic_directory
from asr.base.storage.ownership import LISTING
from asr.corpus.paths import absolute
from asr.experiment.folder import Experiment, is_experiment, locked
from asr.experiment.location import free_name
from asr.experiment.runner.step import Step
from asr.experiment.runner.table import STEPS
from asr.training.history import finished_model, read_history, read_identity
from asr.training.job import Job, identity_changes

_LINKED = (".bin", ".npy", "meta.json", "hashes.json", "lengths.json")
_WRITABLE = 0o222


def check_branch(source: Path, root: Path | None) -> Path:
    """Return `root` if it can be started from `source`, or already was. Refuse it otherwise."""
    if root and is_experiment(root) and Experiment(root).config.origin == absolute(source):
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


def shared_steps() -> list[Step]:
    """List the steps that do not depend on the network."""
    trained = {"train", *STEPS.after("train")}
    return [step for step in STEPS if step.name not in trained]


def shared_folders() -> set[str]:
    return {Path(output).parts[0] for step in shared_steps() for output in step.outputs}


def share_stages(source: Experiment, exp: Experiment) -> None:
    """Give `exp` the steps that come before the network. Their stamps say which it must redo.

    `source` is not locked, so it may be training or read-only. A step that it is redoing has no
    stamp, or another one afterwards, and is not taken.
    """
    with locked(exp.root):
        before = _stamps(source)
        copied = sum(_share(source.root / name, exp.root / name) for name in shared_folders())
        with atomic_directory(exp.paths.stamps) as stamps:
            for name, content in before.items() & _stamps(source).items():
                (stamps / name).parent.mkdir(exist_ok=True)
                (stamps / f"{name}.json").write_bytes(content)
        (exp.paths.stamps / LISTING).unlink()  # stamps come and go one by one
    log.info("%s starts from the corpus, features and alignments of %s", exp.root, source.root)
    if copied:
        log.warning(
            "copied %.0f MB, since files of %s cannot be linked from %s; two experiments share "
            "them only on one disk, and with one owner",
            copied / 1e6,
            source.root,
            exp.root,
        )


def copy_same_network(exp: Experiment, job: Job) -> None:
    """Take the origin's finished network, if `exp` has none and would train just the same one."""
    origin = exp.config.origin
    if not origin or not is_experiment(Path(origin)) or any(exp.paths.nnet.glob("[!.]*")):
        return
    source = Experiment(Path(origin))
    if not source.is_current("train") or not finished_model(source.paths.nnet):
        return
    used = source.require("train").after
    if (
        all(exp.is_current(step) and exp.require(step).fingerprint == used[step] for step in used)
        and not identity_changes(read_identity(source.paths.nnet), job.full_identity())
        and exp.settings.train.epochs == len(read_history(source.paths.nnet))
        and exp.settings.train.precision == source.settings.train.precision
        and (source.allows("code") or not any(source.paths.nnet.rglob("*.py")))
    ):
        log.info("the network's data and settings are those of %s, so it is copied", source.root)
        _share(source.paths.nnet, exp.paths.nnet, link=False)


def _stamps(exp: Experiment) -> dict[str, bytes]:
    kinds = [kind for step in shared_steps() for kind in (step.name, *step.stamps)]
    return {name: exp.paths.stamp(name).read_bytes() for name in exp.stamped(kinds)}


def _share(source: Path, target: Path, link: bool = True) -> int:
    """Link or copy a folder's files. Return the bytes that were copied for want of a link."""
    copied = 0
    for folder, inner, files in os.walk(source, followlinks=True):
        inner[:] = [entry for entry in inner if not entry.startswith(".")]
        place = target / Path(folder).relative_to(source)
        place.mkdir(parents=True, exist_ok=True)
        for file in (file for file in files if file == LISTING or not file.startswith(".")):
            old, new, wants_link = Path(folder, file), place / file, link and file.endswith(_LINKED)
            new.unlink(missing_ok=True)  # of an attempt that was interrupted
            if not (wants_link and _link_read_only(old, new)):
                shutil.copyfile(old, new)
                copied += wants_link * old.stat().st_size
    return copied


def _link_read_only(old: Path, new: Path) -> bool:
    with contextlib.suppress(OSError):
        new.hardlink_to(old.resolve())
        if (mode := new.stat().st_mode) & _WRITABLE:
            new.chmod(mode & ~_WRITABLE)
        return True
    new.unlink(missing_ok=True)
    return False
