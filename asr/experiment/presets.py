"""The settings that a recipe starts from, in `recipes/presets`, by the size of the corpus."""

import math
from dataclasses import replace

from asr.base.storage.settings import override, read_toml
from asr.experiment.config import Settings, bundled
from asr.training.settings import TrainSettings

MAX_HOURS = {"minutes": 0.4, "hour": 1.5, "5-hours": 30, "100-hours": 300, "960-hours": math.inf}
"""The most training audio that each size is chosen for."""

LARGE_ENCODER_WEIGHTS = 300_000_000  # before any layers are cut
LARGE_ENCODER_DIM = 1024
LARGE_ENCODER_LR = 5e-5
LARGE_ENCODER_FRAMES = 1600, 8000  # the fewest in a batch; the most in one pass over the network
FEWEST_UPDATES = 4000  # that a run keeps when its batch grows


def size_for(hours: float) -> str:
    return next(size for size, limit in MAX_HOURS.items() if hours <= limit)


def read_preset(name: str) -> Settings:
    path = bundled("recipes") / "presets" / f"{name}.toml"
    return override(Settings(), read_toml(path), path)


def for_encoder(settings: Settings, size: str, frozen: bool, large: str = "") -> Settings:
    """Lay that size's preset for an encoder over `settings`. `large` is a large one's family."""
    for name in [size, "large", f"{size}-large", f"{large}-large"] if large else [size]:
        path = bundled("recipes") / "presets" / f"{name}-{'frozen' if frozen else 'encoder'}.toml"
        settings = override(settings, read_toml(path), path) if path.exists() else settings
    return _for_large_training(settings) if large and not frozen else settings


def _for_large_training(settings: Settings) -> Settings:
    """Lower a trained encoder's rate, and give it a batch that is steady enough and fits a card."""
    train, (fewest, most) = settings.train, LARGE_ENCODER_FRAMES
    lr, frames = min(train.encoder_lr, LARGE_ENCODER_LR), max(train.batch_frames, fewest)
    train = replace(train, encoder_lr=lr, batch_frames=frames, accumulate=math.ceil(frames / most))
    return replace(settings, train=train)


def batch_for_cards(train: TrainSettings, frames: int, cards: int) -> dict[str, int]:
    """Multiply the batch by up to `cards`, while a run on `frames` keeps enough updates."""
    chunks = train.batch_size * train.chunk_frames or math.inf
    updates = train.epochs * frames / min(train.batch_frames, chunks)
    factor = min(cards, int(updates / FEWEST_UPDATES))
    larger = {"batch_size": factor * train.batch_size, "batch_frames": factor * train.batch_frames}
    return larger if factor > 1 else {}
