"""What an experiment is asked to do: its inputs, and the settings of every stage."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated

import msgspec

from asr.features.fbank import FeatureSettings
from asr.gmm.settings import GmmSettings
from asr.search.settings import SearchSettings
from asr.storage.settings import NonNegative, Positive, Share
from asr.training.data.perturb import AugmentSettings
from asr.training.settings import TrainSettings

NO_LEXICON = "none"


def bundled(name: str) -> Path:
    """`recipes` or `data`: inside the package when it is installed, beside it in a checkout."""
    package = Path(__file__).parent.parent
    return package / name if (package / name).is_dir() else package.parent / name


@dataclass(frozen=True)
class Inputs:
    """The recipe's options that name data. Paths are absolute."""

    recipe: str
    corpus: str | None = None
    download: str | None = None
    mirror: str | None = None
    train: str | None = None
    dev: str | None = None
    test: str | None = None
    allow_pipes: bool = False
    lexicon: str | None = None
    lm: str | None = None
    lm_text: str | None = None
    rescore_lm: str | None = None
    subwords: int | None = None
    init: str | None = None
    synthetic: bool = False


@dataclass(frozen=True)
class CorpusSettings:
    max_dropped: Share = 0.2
    """The run stops when more than this share of a set cannot be used."""
    dev_share: Annotated[float, msgspec.Meta(gt=0, le=0.5)] = 0.1
    """The share of the training set that is held out when there is no dev set."""


@dataclass(frozen=True)
class LmSettings:
    order: Annotated[int, msgspec.Meta(ge=1, le=10)] = 3
    subword_order: Annotated[int, msgspec.Meta(ge=1, le=10)] = 4
    prune: NonNegative = 1e-7
    """N-grams whose removal raises the perplexity by less than this share are removed."""


@dataclass(frozen=True)
class TuningSettings:
    minutes: Positive = 40.0
    """Of the first dev set, on which the search's weights are tuned."""
    prior_scales: Annotated[tuple[NonNegative, ...], msgspec.Meta(min_length=1)] = (0.8, 1.0, 1.2)


@dataclass(frozen=True)
class Settings:
    """Each field is a section of the TOML file."""

    corpus: CorpusSettings = field(default_factory=CorpusSettings)
    features: FeatureSettings = field(default_factory=FeatureSettings)
    lm: LmSettings = field(default_factory=LmSettings)
    gmm: GmmSettings = field(default_factory=GmmSettings)
    augment: AugmentSettings = field(default_factory=AugmentSettings)
    train: TrainSettings = field(default_factory=TrainSettings)
    search: SearchSettings = field(default_factory=SearchSettings)
    tuning: TuningSettings = field(default_factory=TuningSettings)


@dataclass(frozen=True)
class Config:
    inputs: Inputs
    settings: Settings
