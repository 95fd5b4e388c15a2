"""One training run, and what it must keep if it is to be resumed. Needs no torch."""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from asr.base.errors import AsrError
from asr.base.storage.migrations import OLD_VALUES, with_old_values
from asr.base.storage.settings import differences
from asr.nnet.user_code import UserCode
from asr.training.data.aligned import AudioExamples
from asr.training.data.examples import Examples, Guesses
from asr.training.history import weights_of
from asr.training.settings import TrainSettings, fixed_settings

if TYPE_CHECKING:
    from asr.nnet.acoustic import AcousticModel


@dataclass(frozen=True)
class DevResult:
    wer: float  # percent
    transcripts: Sequence[tuple[str, str]]  # a few (reference, hypothesis), for TensorBoard
    lm: str | None = None  # see `Epoch.dev_lm`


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
    allow_code: bool = False  # whether `init` may run its own network's code
    elsewhere: str = "choose another --exp"  # how to train it without losing the run that is here
    bands: int = 0  # how many of the first columns are filterbanks; 0 if that is not known
    guesses: Guesses | None = None  # where some of `train` has no true labels

    @property
    def audio(self) -> AudioExamples | None:
        """Return `train` if it is audio, on which an encoder learns with the network."""
        return self.train if isinstance(self.train, AudioExamples) else None

    def full_identity(self) -> dict[str, Any]:
        """Describe the data and settings, as `identity.json` and each checkpoint hold them."""
        code = UserCode.find(self.settings.network) if self.settings.network else None
        return {
            "data": dict(self.identity),
            "init": self.init and weights_of(self.init),
            "num_pdfs": int(self.num_pdfs),
            "input_dim": int(self.train.dim),
            "network source": f"{code.class_name} {code.fingerprint}" if code else None,
            **fixed_settings(self.settings, bool(self.init)),
        }

    def require_same(self, stored: Mapping[str, Any]) -> None:
        """Refuse to go on from a run whose stored identity is not this job's."""
        # A user's file may move, as long as its source stays the same.
        wanted = {name: value for name, value in self.full_identity().items() if name != "network"}
        if changes := "; ".join(identity_changes(stored, wanted)):
            raise AsrError(
                f"{self.directory} was trained with other data or settings ({changes}). "
                f"Undo that, discard its checkpoints with --restart, or {self.elsewhere}"
            )


def identity_changes(stored: Mapping[str, Any], wanted: Mapping[str, Any]) -> list[str]:
    """List the entries of `wanted` that differ in a stored identity, as `name: old -> new`."""

    def comparable(values: Mapping[str, Any]) -> dict[str, Any]:
        values = with_old_values("train", values)
        return {name: values.get(name) for name in wanted} | {
            "data": spelled_out(OLD_VALUES) | values.get("data", {}),
            "network_options": json.dumps(values["network_options"], sort_keys=True),  # one value
        }

    return differences(comparable(stored), comparable(wanted))


def spelled_out(sections: Mapping[str, Mapping[str, Any]]) -> dict[str, str]:
    """Flatten settings to `section.name` and a string, as an identity's `data` holds them."""
    return {f"{s}.{name}": str(value) for s in sections for name, value in sections[s].items()}
