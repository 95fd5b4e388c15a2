"""The settings that a recipe starts from, in `recipes/*/conf`. An experiment stores its own."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from asr.experiment.config import Settings, bundled
from asr.storage.settings import override, read_toml

INHERITED = "--from"
"""The name of a preset that is another experiment's settings."""
WITH_ENCODER = "-encoder"

# Experiments of format version 1 did not store their preset. They were made with these.
_LARGE = {"layers": 6, "chunk_frames": 210}
_FIRST_RELEASE: dict[str, dict[str, Any]] = {
    "an4/conf/an4": {
        "gmm": {"num_pdfs": 600, "num_gaussians": 4000},
        "train": {"layers": 4, "hidden_size": 128, "projection": 128, "bottleneck": 96}
        | {"batch_size": 16, "chunk_frames": 120, "lr": 4e-3, "epochs": 25},
    },
    "librispeech/conf/sample": {
        "gmm": {"num_pdfs": 300, "num_gaussians": 1500, "mono_iterations": 16, "iterations": 8},
        "train": {"layers": 2, "hidden_size": 96, "bottleneck": 0, "dropout": 0.1}
        | {"batch_size": 16, "chunk_frames": 90, "lr": 5e-3, "epochs": 8},
        "tuning": {"prior_scales": [0.8]},
    },
    "librispeech/conf/mini": {
        "train": {"layers": 5, "hidden_size": 192, "projection": 192, "bottleneck": 128}
        | {"batch_size": 24, "optimizer": "muon", "weight_decay": 0.1}
        | {"epochs": 32, "evaluate_every": 8},
    },
    "librispeech/conf/100": {
        "gmm": {"num_pdfs": 5000, "num_gaussians": 60000, "mono_hours": 2.0},
        "train": {**_LARGE, "hidden_size": 512, "projection": 512, "bottleneck": 256}
        | {"dropout": 0.15, "batch_size": 128, "batch_frames": 32000, "lr": 1.5e-3}
        | {"epochs": 20, "evaluate_every": 2},
    },
    "librispeech/conf/960": {
        "gmm": {"num_pdfs": 12000, "num_gaussians": 150000, "mono_hours": 2.0, "max_hours": 100.0},
        "train": {**_LARGE, "hidden_size": 1000, "projection": 1024, "bottleneck": 512}
        | {"dropout": 0.1, "batch_size": 384, "batch_frames": 96000, "lr": 1e-3, "warmup": 0.03}
        | {"epochs": 10, "evaluate_every": 1},
    },
}


@dataclass(frozen=True)
class Preset:
    name: str  # such as librispeech/conf/mini
    settings: Settings


def read_preset(name: str) -> Preset:
    """`NAME-encoder` is `NAME` with the changes that suit a pretrained encoder."""
    plain = name.removesuffix(WITH_ENCODER)
    settings = _laid_over(Settings(), plain)
    return Preset(name, settings if name == plain else for_encoder(settings, plain))


def for_encoder(settings: Settings, name: str) -> Settings:
    changes = name + WITH_ENCODER
    return _laid_over(settings, changes) if _path(changes).exists() else settings


def _laid_over(settings: Settings, name: str) -> Settings:
    return override(settings, read_toml(_path(name)), _path(name))


def _path(name: str) -> Path:
    return bundled("recipes") / f"{name}.toml"


def first_release_preset(name: str) -> Preset | None:
    values = _FIRST_RELEASE.get(name)
    return Preset(name, override(Settings(), values, name)) if values else None
