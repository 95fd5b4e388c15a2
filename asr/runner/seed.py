"""A small model of a corpus's short utterances, in `EXP/seed`, with which to cut its long ones.

It is an experiment of its own, made by the usual stages, so it resumes as any other does.
"""

import random
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from asr.console import log
from asr.corpus.datadir import write_data_dir
from asr.corpus.paths import absolute
from asr.corpus.utterance import Utterance
from asr.experiment.config import Config, CorpusSettings, Inputs, Settings
from asr.experiment.folder import Experiment, locked
from asr.experiment.presets import read_preset
from asr.stages.corpus import prepare_corpus
from asr.stages.examples import make_examples
from asr.stages.features import make_features
from asr.stages.language import make_language
from asr.stages.model import make_model
from asr.stages.network import make_job, record_training
from asr.storage.atomic import atomic_directory

_MAX_SECONDS = 2 * 3600
_DEV_EVERY = 30  # utterances


def train_seed(
    exp: Experiment, seconds: Mapping[Utterance, float], jobs: int, gpus: str | None
) -> Path:
    """The model directory, given the short utterances with their lengths."""
    from asr.training.checkpoint import discard  # torch takes a second to import
    from asr.training.trainer import train

    root = exp.root / "seed"
    log.info("segments: training a model on the short utterances, in %s", root)
    _write_sets(root / "short", seconds)
    inputs = Inputs(
        "custom",
        train=absolute(root / "short" / "train"),
        dev=absolute(root / "short" / "dev"),
        allow_pipes=exp.inputs.allow_pipes,
        encoding=exp.inputs.encoding,
        lexicon=exp.inputs.lexicon,
    )
    seed = Experiment.create(root, Config(inputs, _settings(exp)))
    with locked(root):
        prepare_corpus(seed, jobs, remember=False)
        for stage in (make_features, make_language, make_examples):
            stage(seed, jobs)
        # A user's network waits for --restart when its data changes. Nobody would miss this one.
        seed.run(
            "checkpoints",
            lambda: discard(root / "nnet"),
            inputs={"train": seed.settings.train},
            after=["alignments"],
        )
        train(make_job(root, {}, jobs), gpus=gpus, jobs=jobs)
        record_training(root)
        make_model(seed, jobs, gpus)
    return root / "model"


def _settings(exp: Experiment) -> Settings:
    """Utterances that cannot be used are for the main experiment to complain of."""
    return replace(
        read_preset("custom/conf/seed").settings,
        corpus=CorpusSettings(max_dropped=1.0),
        text=exp.settings.text,
    )


def _write_sets(directory: Path, seconds: Mapping[Utterance, float]) -> None:
    chosen, total = [], 0.0
    for utterance in random.Random(0).sample(list(seconds), len(seconds)):
        if total < _MAX_SECONDS:
            chosen.append(utterance)
            total += seconds[utterance]
    with atomic_directory(directory) as partial:
        write_data_dir(partial / "dev", [replace(u, speaker=u.id) for u in chosen[::_DEV_EVERY]])
        del chosen[::_DEV_EVERY]
        write_data_dir(partial / "train", chosen)
