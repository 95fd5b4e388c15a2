"""Experiments inside an experiment. The usual steps make them, so they resume as any other does.

`EXP/seed` is a small model of a corpus's short utterances, with which to cut its long ones.

`EXP/round2/exp` is for `--untranscribed`: the first network trains on, as with `--init`, on the
transcripts and its own guesses. So the first model aligns all the audio again, and the new audio is
perturbed like the old.
"""

import math
import random
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, get_args

from asr.base.console import log, only_errors
from asr.base.storage.atomic import atomic_directory
from asr.base.storage.shards import ArrayStore
from asr.corpus.datadir import write_data_dir
from asr.corpus.paths import absolute
from asr.corpus.utterance import Utterance
from asr.experiment.config import Config, CorpusSettings, Inputs, Preset, Settings
from asr.experiment.folder import TRAIN, Experiment, Permission, locked
from asr.experiment.paths import Paths
from asr.experiment.presets import LARGE_ENCODER_DIM, MAX_HOURS, read_preset
from asr.experiment.resources import Resources
from asr.experiment.runner.step import Table
from asr.experiment.stages import network
from asr.experiment.stages.encoder import clear_cache
from asr.nnet.loading import load_encoder
from asr.training.data.examples import Guesses

_SEED_SECONDS = 2 * 3600
_SEED_DEV_EVERY = 30  # utterances
_LEAST_TRUE_SHARE = 0.3  # of an epoch's frames; the transcribed audio is repeated to reach it
_MOST_REPEATS = 8
_FEWEST_EPOCHS = 3


@contextmanager
def _prepared(
    exp: Experiment,
    root: Path,
    inputs: Inputs,
    settings: Settings,
    resources: Resources,
    table: Table,
) -> Iterator[Experiment]:
    """Yield a locked experiment that is ready to train, and may run the code that `exp` may."""
    # Utterances that cannot be used are for the outer experiment to complain of.
    settings = replace(settings, corpus=CorpusSettings(max_dropped=1.0, cut_long=False))
    inner = Experiment.create(root, Config(inputs, settings, Preset(None, settings)))
    for permission in filter(exp.allows, get_args(Permission)):
        inner.allow(permission)
    with locked(root):
        corpus, *others = table.before("train")
        with only_errors():
            table.run(inner, resources, [corpus])
        table.run(inner, resources, others)
        yield inner


def train_seed(
    exp: Experiment, resources: Resources, table: Table, seconds: Mapping[Utterance, float]
) -> Path:
    """Train on the short utterances, given with their lengths, and return the model directory."""
    from asr.training.checkpoint import discard  # torch takes a second to import

    root = exp.paths.seed
    log.info("segments: training a model on the short utterances, in %s", root)
    _write_seed_sets(root / "short", seconds)
    inputs = Inputs(
        "custom",
        train=(absolute(root / "short" / "train"),),
        dev=absolute(root / "short" / "dev"),
        encoding=exp.inputs.encoding,
        lexicon=exp.inputs.lexicon,
    )
    settings = replace(read_preset("seed"), text=exp.settings.text)
    with _prepared(exp, root, inputs, settings, resources, table) as seed:
        # Unlike the user's own network, this one is discarded unasked when its data changes.
        if network.changes(seed):
            discard(seed.paths.nnet)
        left = [name for name in table.before("model") if name not in table.before("train")]
        table.run(seed, resources, [*left, "model"])
    return seed.paths.model


def _write_seed_sets(directory: Path, seconds: Mapping[Utterance, float]) -> None:
    chosen, total = [], 0.0
    for utterance in random.Random(0).sample(list(seconds), len(seconds)):
        if total < _SEED_SECONDS:
            chosen.append(utterance)
            total += seconds[utterance]
    dev = [replace(utterance, speaker=utterance.id) for utterance in chosen[::_SEED_DEV_EVERY]]
    del chosen[::_SEED_DEV_EVERY]
    with atomic_directory(directory) as sets:
        write_data_dir(sets / "dev", dev)
        write_data_dir(sets / "train", chosen)


def second_round_inputs(exp: Experiment) -> dict[str, Any]:
    return {"epochs": exp.settings.untranscribed.epochs}


def train_again(exp: Experiment, resources: Resources, table: Table) -> dict[str, Any]:
    from asr.training.checkpoint import discard  # torch takes a second to import

    guessed = exp.require("guesses").results["used"]
    if not guessed:
        log.warning("none of the untranscribed audio could be used, so the first model is kept")
        clear_cache(Paths(exp.paths.second_round).training_cache)
        return {"epochs": 0}
    known = exp.minutes(TRAIN)
    wanted = _LEAST_TRUE_SHARE / (1 - _LEAST_TRUE_SHARE) * guessed / known
    repeats = min(max(1, round(wanted)), _MOST_REPEATS)
    as_long = math.ceil(exp.settings.train.epochs * known / (repeats * known + guessed))
    fewest = min(_FEWEST_EPOCHS, exp.settings.train.epochs)
    epochs = exp.settings.untranscribed.epochs or max(fewest, as_long)
    log.info("round 2: training on, for %d epochs, in %s", epochs, exp.paths.second_round)
    given = Inputs(
        "custom",
        train=(absolute(exp.paths.data / TRAIN), absolute(exp.paths.guesses / "data")),
        dev=absolute(exp.paths.data / exp.catalog.tuning),
        init=absolute(exp.paths.first_model),
        freeze_encoder=exp.inputs.freeze_encoder,
        noise=exp.inputs.noise,
        rooms=exp.inputs.rooms,
    )
    train = replace(exp.settings.train, epochs=epochs, encoder_delay=0.0)
    augment = replace(exp.settings.augment, copies=copies_for(exp, (known + guessed) / 60))
    settings = replace(exp.settings, train=train, augment=augment)
    with _prepared(exp, exp.paths.second_round, given, settings, resources, table) as second:
        # Discard checkpoints that were trained on from another first network, or other guesses.
        second.run("start", lambda: discard(second.paths.nnet), inputs={"of": exp.running})
        resources.on_all_ranks(partial(_train, exp, second, repeats))
    return {"epochs": epochs}


def copies_for(exp: Experiment, hours: float) -> int:
    """Count the second round's perturbed copies of so many hours.

    Each is a pass of a frozen encoder, so a large one's presets have none beyond the size `hour`.
    """
    copies, preset = exp.settings.augment.copies, exp.config.preset.settings
    is_costly = hours > MAX_HOURS["hour"] and exp.inputs.freeze_encoder
    is_costly = is_costly and load_encoder(exp.paths.encoder).dim >= LARGE_ENCODER_DIM
    return 0 if is_costly and copies == preset.augment.copies else copies


def _train(exp: Experiment, second: Experiment, repeats: int, resources: Resources) -> None:
    from asr.training.trainer import train

    job = replace(
        network.make_job(second, resources),
        guesses=Guesses(ArrayStore(exp.paths.guesses / "rivals"), repeats),
        evaluate=partial(network.dev_wer, exp, resources),  # with the graph that there is
    )
    train(job, gpus=resources.gpus, jobs=resources.jobs)
