"""Stage 2: filterbanks and speaker means in `EXP/feats`, for training and tuning."""

import statistics
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from asr.base.console import log
from asr.corpus.audio.samples import bandwidth, read_audio
from asr.corpus.sets import seconds_of
from asr.corpus.utterance import Utterance
from asr.experiment.folder import Experiment
from asr.experiment.resources import Resources, shared_map
from asr.features.fbank import FeatureSettings
from asr.features.store import filterbanks_of, write_features
from asr.recognition.model.front_end import FrontEnd

_BANDWIDTH_UTTERANCES = 25


def inputs(exp: Experiment, name: str) -> dict[str, Any]:
    return {"features": _feature_settings(exp)}


def _feature_settings(exp: Experiment) -> FeatureSettings:
    if init := exp.init_model:
        return FrontEnd.load(init / "front_end").features
    usual = 16000 if exp.require("corpus").results["sample_rate"] >= 16000 else 8000
    return replace(exp.settings.features, sample_rate=exp.settings.features.sample_rate or usual)


def _filterbanks(
    settings: FeatureSettings, resources: Resources, utterances: Sequence[Utterance]
) -> Iterable[np.ndarray | str]:
    return filterbanks_of(utterances, settings, resources.own_jobs)


def extract(exp: Experiment, resources: Resources, name: str) -> dict[str, Any]:
    settings = _feature_settings(exp)
    utterances, rate = exp.utterances(name), settings.sample_rate
    work = partial(_filterbanks, settings)
    results = shared_map(exp, resources, "features", work, utterances, seconds_of)
    dropped = write_features(utterances, results, exp.paths.feats / name)
    store, minutes = exp.features(name).fbank, exp.minutes(name)
    log.info("features/%s: %d utterances, %.1f minutes at %d Hz", name, len(store), minutes, rate)
    some = [u for u in utterances if u.id in store][:: 1 + len(store) // _BANDWIDTH_UTTERANCES]
    return {
        "dropped": [(item.id, item.reason) for item in dropped],
        "bandwidth": statistics.median(
            [bandwidth(read_audio(u.recording, rate, u.span), rate) for u in some] or [0]
        ),
    }
