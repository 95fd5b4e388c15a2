"""A training directory's history, identity and fingerprints. Needs no torch."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from asr.base.storage.formats import Format
from asr.base.storage.migrations import with_old_values
from asr.nnet.description import NETWORK

HISTORY = Format("training-history", 2, (lambda fields: fields,))  # 2 adds `dev_lm`
IDENTITY = Format("training-identity", 1)


@dataclass(frozen=True)
class Epoch:
    """Losses are nats per frame, accuracies shares of frames, and the WER a percentage."""

    epoch: int  # from 1
    train_loss: float
    train_accuracy: float
    heldout_loss: float | None
    heldout_accuracy: float | None
    seconds: float
    dev_wer: float | None = None
    dev_lm: str | None = None  # the fingerprint of the graph that `dev_wer` was measured with


def write_history(directory: Path, epochs: Sequence[Epoch]) -> None:
    HISTORY.write(directory / "history.json", {"epochs": [asdict(epoch) for epoch in epochs]})


def read_history(directory: Path) -> list[Epoch]:
    path = directory / "history.json"
    return [Epoch(**epoch) for epoch in HISTORY.read(path)["epochs"]] if path.exists() else []


def read_identity(directory: Path) -> dict[str, Any]:
    """Read what the run was trained on and with; empty if none has begun."""
    path = directory / "identity.json"
    return with_old_values("train", IDENTITY.read(path)) if path.exists() else {}


def weights_of(network: Path) -> str | None:
    """Read the fingerprint of the weights in a network's folder, if there is one."""
    path = network / "network.json"
    return NETWORK.read(path).get("fingerprint") if path.exists() else None


def finished_model(directory: Path) -> str | None:
    """Read the fingerprint of the final weights, if training has finished."""
    return weights_of(directory / "final")


def has_trained_on(directory: Path, weights: str | None) -> bool:
    """Tell whether training has gone on since `weights` were final; not if its files are gone."""
    final = finished_model(directory)
    return final != weights if final else (directory / "last.pt").exists()
