"""One training run, described without importing torch."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from asr.nnet.examples import Examples
from asr.nnet.settings import TrainSettings
from asr.storage.formats import Format

if TYPE_CHECKING:
    from asr.nnet.acoustic import AcousticModel

MODEL = Format("model", 1)
"""`model.json` of a model directory, which keeps its acoustic model in `network/`."""


@dataclass(frozen=True)
class DevResult:
    wer: float  # percent
    transcripts: Sequence[tuple[str, str]]  # (reference, hypothesis)


@dataclass(frozen=True)
class Job:
    """What to train, on what, and where.

    `identity` maps each source of the data to its fingerprint; with the settings it decides
    whether a checkpoint may be resumed. `init` is an acoustic model to start from, whose
    architecture wins over the settings'. `heldout` may be empty.
    """

    train: Examples
    heldout: Examples
    num_pdfs: int
    settings: TrainSettings
    directory: Path
    identity: Mapping[str, str]
    init: Path | None = None
    evaluate: "Callable[[AcousticModel], DevResult] | None" = None


def network_directory(model: Path) -> Path:
    """The acoustic model that a user means: a model directory's, or `model` itself."""
    return model / "network" if (model / "network").is_dir() else model
