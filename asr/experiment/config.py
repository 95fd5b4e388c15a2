"""What an experiment is asked to do: its inputs, and the settings of every stage."""

from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Annotated, Literal

import msgspec

from asr.base.storage.settings import Count, NonNegative, Positive, Share
from asr.corpus.text.rule import TextRule
from asr.features.augment.settings import AugmentSettings
from asr.features.encoder import EncoderSettings
from asr.features.fbank import FeatureSettings
from asr.hmm.gmm.settings import GmmSettings
from asr.hmm.search.settings import SearchSettings
from asr.language.lm.settings import LmSettings
from asr.output.punctuation.tagger import PunctuationSettings
from asr.training.settings import TrainSettings

NO_LEXICON = "none"


def bundled(name: str) -> Path:
    """Find `recipes` or `data`: inside an installed package, or beside it in a checkout."""
    package = Path(__file__).parent.parent
    return package / name if (package / name).is_dir() else package.parent / name


@dataclass(frozen=True)
class Inputs:
    """The recipe's options that name data. Paths are absolute."""

    recipe: str
    corpus: str | None = None
    download: Literal["mini", "100", "960"] | None = None
    mirror: str | None = None
    train: tuple[str, ...] = ()
    dev: str | None = None
    test: str | None = None
    untranscribed: tuple[str, ...] = ()
    track: int | None = None
    tiers: tuple[str, ...] = ()
    text_suffix: str | None = None
    text_dir: str | None = None
    encoding: str | None = None
    lexicon: str | None = None
    lm: str | None = None
    lm_text: tuple[str, ...] = ()
    rescore_lm: str | None = None
    neural_lm: str | None = None  # a folder, a name on the Hugging Face hub, or `none`
    subwords: int | None = None
    whole_words: bool = False
    init: str | None = None
    synthetic: bool = False
    encoder: str | None = None  # a folder, or a name on the Hugging Face hub
    adapter: str | None = None  # the language whose adapter MMS takes
    freeze_encoder: bool = False
    noise: str | None = None
    rooms: str | None = None

    @property
    def corpora(self) -> list[str]:
        """List the user's own corpora, with transcripts and without."""
        return [*self.train, *filter(None, (self.dev, self.test)), *self.untranscribed]

    @property
    def names_lm(self) -> bool:
        return bool(self.lm or self.lm_text or self.subwords)

    @property
    def lm_texts(self) -> list[Path]:
        return list(map(Path, self.lm_text))


@dataclass(frozen=True)
class CorpusSettings:
    max_dropped: Share = 0.2
    """The run stops when more than this share of a set cannot be used."""
    dev_share: Annotated[float, msgspec.Meta(gt=0, le=0.5)] = 0.1
    """The share of the training set that is held out when there is no dev set."""
    cut_long: bool = True
    """Whether the custom recipe cuts long training recordings into utterances, or drops them."""


@dataclass(frozen=True)
class LabelSettings:
    ctc_epochs: Count = 16
    """Of the CTC head on `--encoder` that guides the labels. With 0 they are the first GMM's."""


@dataclass(frozen=True)
class UntranscribedSettings:
    least_confidence: Share = 0.15
    """A piece is trained on if the mean confidence of its words reaches this."""
    epochs: Count = 0
    """Of the second round; 0 for as many as take about as long as the first."""


@dataclass(frozen=True)
class TuningSettings:
    minutes: Positive = 40.0
    """Of the first dev set, on which the search's weights are tuned."""
    prior_scales: Annotated[tuple[NonNegative, ...], msgspec.Meta(min_length=1)] = (0.8, 1.0, 1.2)


@dataclass(frozen=True)
class Settings:
    """Each field is a section of the TOML file."""

    corpus: CorpusSettings = field(default_factory=CorpusSettings)
    text: TextRule = field(default_factory=TextRule)
    features: FeatureSettings = field(default_factory=FeatureSettings)
    encoder: EncoderSettings = field(default_factory=EncoderSettings)
    lm: LmSettings = field(default_factory=LmSettings)
    gmm: GmmSettings = field(default_factory=GmmSettings)
    labels: LabelSettings = field(default_factory=LabelSettings)
    augment: AugmentSettings = field(default_factory=AugmentSettings)
    train: TrainSettings = field(default_factory=TrainSettings)
    untranscribed: UntranscribedSettings = field(default_factory=UntranscribedSettings)
    search: SearchSettings = field(default_factory=SearchSettings)
    punctuation: PunctuationSettings = field(default_factory=PunctuationSettings)
    tuning: TuningSettings = field(default_factory=TuningSettings)


SECTIONS = {section.type: section.name for section in fields(Settings)}


@dataclass(frozen=True)
class Preset:
    """The settings that `--config` is laid over. An experiment keeps those it was made with."""

    size: str | None  # None if they are not a preset file's
    settings: Settings


@dataclass(frozen=True)
class Config:
    """The content of `config.json`. Commands write it, before their stages run."""

    inputs: Inputs
    settings: Settings
    preset: Preset
    origin: str | None = None  # the experiment that `--from` named
