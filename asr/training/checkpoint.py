"""The last two checkpoints of a run, and whether they may be resumed."""

import io
import pickle
import zipfile
import zlib
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import msgspec
import torch

from asr.base.console import log
from asr.base.errors import AsrError
from asr.base.storage.atomic import atomic_file, remove_directory
from asr.base.storage.formats import Format
from asr.training.history import Epoch
from asr.training.job import Job

CHECKPOINT = Format("checkpoint", 1)
LAST, PREVIOUS = "last.pt", "previous.pt"
_ZIP_FOLDER = 0x10
_DAMAGE = (zipfile.BadZipFile, zlib.error, pickle.PickleError, EOFError, KeyError, OverflowError)


@dataclass
class Position:
    """How far a run has come. The sums are of the unfinished epoch."""

    history: list[Epoch] = field(default_factory=list)
    step: int = 0  # batches of the unfinished epoch that are done
    loss: float = 0.0
    correct: float = 0.0
    frames: int = 0
    seconds: float = 0.0
    bad_steps: int = 0  # skipped in a row
    warmup_from: int = 0  # the epoch at which the learning rate last began to rise
    epochs: int = 0  # the length that the run was asked for

    @property
    def epoch(self) -> int:
        """Count the finished epochs."""
        return len(self.history)

    def finish_epoch(self, epoch: Epoch) -> None:
        self.history.append(epoch)
        self.step = self.frames = 0
        self.loss = self.correct = self.seconds = 0.0


@dataclass(frozen=True)
class Checkpoint:
    identity: dict[str, Any]  # the data and settings that it was trained on
    position: Position
    learner: dict[str, Any]

    def save(self, directory: Path) -> None:
        """Write `last.pt`. The old one becomes `previous.pt`, but only once this one is whole."""
        content = io.BytesIO()  # writing to a file, torch reports a full disk as its own fault
        fields = vars(self) | {"position": msgspec.to_builtins(self.position)}
        torch.save({"format": CHECKPOINT.name, "version": CHECKPOINT.version, **fields}, content)
        try:
            with atomic_file(directory / "next.pt") as partial:
                partial.write_bytes(content.getbuffer())
        except OSError as error:
            raise AsrError(
                f"{directory}: cannot write a checkpoint ({error.strerror}); earlier ones are "
                "intact, so free some space or correct the permissions, and rerun"
            ) from None
        if (directory / LAST).exists():
            (directory / LAST).replace(directory / PREVIOUS)
        (directory / "next.pt").replace(directory / LAST)


def load_latest(job: Job) -> Checkpoint | None:
    """Load the job's newest sound checkpoint, if any. Refuse one of other data or settings."""
    directory = job.directory
    for leftover in directory.glob(".next.pt.*.partial"):
        leftover.unlink()
    paths = [directory / name for name in (LAST, PREVIOUS) if (directory / name).exists()]
    for path in paths:
        checkpoint = _read(path)
        if checkpoint is None:
            continue
        job.require_same(checkpoint.identity)
        if path != paths[0]:
            log.warning("%s is damaged; falling back to the one before, %s", paths[0], path.name)
            paths[0].replace(directory / "damaged.pt")  # or it would displace the sound one
        return checkpoint
    if paths:
        raise AsrError(
            f"{directory}: every checkpoint is damaged; restore {LAST} from a copy, "
            "or train afresh with --restart"
        )
    return None


def discard(directory: Path) -> None:
    """Remove what training wrote. A kill midway leaves the newest checkpoint, or nothing."""
    for name in ("final", "best"):
        remove_directory(directory / name)
    for events in directory.glob("tensorboard/events.out.tfevents.*"):
        events.unlink()
    for name in ("history.json", "damaged.pt", "next.pt", PREVIOUS, LAST):
        (directory / name).unlink(missing_ok=True)


def _read(path: Path) -> Checkpoint | None:
    """Read a checkpoint. Return None if the file is damaged."""
    content = io.BytesIO(path.read_bytes())
    try:
        # torch checks no CRC, and reads a member that is marked as a folder as uninitialised.
        archive = zipfile.ZipFile(content)
        if archive.testzip() or any(m.external_attr & _ZIP_FOLDER for m in archive.infolist()):
            return None
        content.seek(0)
        document = torch.load(content, map_location="cpu", weights_only=True)
        return msgspec.convert(CHECKPOINT.upgrade(document, path), Checkpoint)
    except (*_DAMAGE, RuntimeError, ValueError, msgspec.ValidationError):
        return None
