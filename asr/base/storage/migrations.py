"""Migrations that several formats share: old values of settings, and old lists of files."""

import json
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

# fmt: off
OLD_VALUES: dict[str, dict[str, Any]] = {
    "corpus": {"cut_long": True},
    "text": {"version": 1, "language": "", "keep_case": False, "letters": "", "units": [],
             "as_written": False},
    "encoder": {"layers": [], "depth": 1.0, "mixed": True},
    "lm": {"max_ngrams": 3_000_000, "max_words": 150_000, "rescore_order": 4},
    "labels": {"ctc_epochs": 0},
    "augment": {"perturbed": 0.75, "copies": 0, "reverb": 0.55, "background": 0.55, "speed": 0.1,
                "min_snr": 3.0, "max_snr": 22.0, "narrow_band": 0.1},
    "train": {"network": "", "network_options": {}, "conv_channels": 0, "optimizer": "adamw",
              "sequence_share": 0.0, "sequence_weight": 0.9, "sequence_states": 2000,
              "encoder_lr": 0.0, "encoder_delay": 0.5, "encoder_pull": 0.0, "frozen_layers": 0,
              "recompute": "auto", "cuda_graphs": True},
    "untranscribed": {"least_confidence": 0.15, "epochs": 0},
    "search": {"min_active": 0, "first_pass_search": True, "letter_bonus": 0.0,
               "ctc_weight": 0.0, "lattice_lm_weight": 0.0},
    "punctuation": {"training_words": 14_000_000},
}
"""By section, each setting that came after the first release, with the value that stands for what
was done before it. Configs, stamps, checkpoints and models that lack a setting get this value and
never today's default, so a default can change. Add each new setting, and change no value."""
# fmt: on

_FIRST_FOLDERS = "front_end front_end/adapter network tree lm rescore_lm graph hclg ngrams"
_FIRST_FILES = re.compile(
    r"(meta|model|network|front_end|vocabulary)\.json|(lexicon|guessed)\.txt|subwords\.model"
    r"|weights\.safetensors|index\.npy|shard-\d{5}\.bin"
)
_FIRST_EDITABLE = ("model.json", "lexicon.txt", "guessed.txt")


def with_old_values(section: str, stored: Any) -> Any:
    """Add the settings that a stored section lacks. Anything but a table is returned as it is."""
    return {**OLD_VALUES.get(section, {}), **stored} if isinstance(stored, Mapping) else stored


def first_release_listing(directory: Path, read: Callable[[Path], dict]) -> dict[str, str | bool]:
    """List the files that the first release, which kept no `.written`, wrote in `directory`.

    `read` gives a JSON file's content if it is one of ours. A file that people edit has True in
    place of the hash that was never taken.
    """
    files: list[Path] = []
    is_ours = False
    for folder in (directory, *(directory / name for name in _FIRST_FOLDERS.split())):
        known = [path for path in folder.glob("*") if _FIRST_FILES.fullmatch(path.name)]
        for document in (read(path) for path in known if path.suffix == ".json"):
            is_ours |= bool(document)
            files += [folder / f"{name}.npy" for name in document.get("arrays", ())]
        files += known
    names = [path.relative_to(directory).as_posix() for path in files if is_ours]
    return {name: name in _FIRST_EDITABLE for name in names}


def appended_records(listing: Path) -> set[tuple[str, str]]:
    """Read the `["name", "hash"]` lines that earlier releases appended to a `.written` file."""
    records = set()
    for line in listing.read_bytes().splitlines() if listing.is_file() else ():
        with suppress(ValueError, TypeError, RecursionError):  # a torn line, or one of the listing
            name, digest = json.loads(line)
            records.add((name, digest))
    return records
