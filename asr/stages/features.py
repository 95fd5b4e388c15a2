"""Stage 2: filterbanks and speaker means in `EXP/feats`, for training and tuning."""

import statistics
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from asr.audio.samples import bandwidth, read_audio
from asr.console import log
from asr.experiment.folder import Experiment
from asr.features.fbank import FRAMES_PER_SECOND, FeatureSettings
from asr.features.store import FeatureStore, extract_features
from asr.model.front_end import FrontEnd
from asr.model.location import find_model
from asr.stages.corpus import Catalog, check_dropped, utterances_of

_BANDWIDTH_UTTERANCES = 25


def make_features(exp: Experiment, jobs: int) -> None:
    settings = _feature_settings(exp)
    for name in Catalog.load(exp).sets:
        exp.run(
            f"features/{name}",
            partial(_extract, exp, name, settings, jobs),
            inputs={"features": settings},
            after=[f"audio/{name}"],
            outputs=[f"feats/{name}/fbank", f"feats/{name}/means"],
        )
    check_dropped(exp, "features")


def features_of(exp: Experiment, name: str) -> FeatureStore:
    return FeatureStore(exp.root / "feats" / name)


def _feature_settings(exp: Experiment) -> FeatureSettings:
    if exp.inputs.init:
        return FrontEnd.load(find_model(Path(exp.inputs.init)) / "front_end").features
    usual = 16000 if exp.require("corpus").results["sample_rate"] >= 16000 else 8000
    return replace(exp.settings.features, sample_rate=exp.settings.features.sample_rate or usual)


def _extract(exp: Experiment, name: str, settings: FeatureSettings, jobs: int) -> dict[str, Any]:
    utterances, rate = utterances_of(exp, name), settings.sample_rate
    dropped = extract_features(utterances, exp.root / "feats" / name, settings, jobs)
    store = features_of(exp, name).fbank
    minutes = int(store.lengths.sum()) / FRAMES_PER_SECOND / 60
    log.info("features/%s: %d utterances, %.1f minutes at %d Hz", name, len(store), minutes, rate)
    some = [u for u in utterances if u.id in store][:: 1 + len(store) // _BANDWIDTH_UTTERANCES]
    return {
        "dropped": [(item.id, item.reason) for item in dropped],
        "bandwidth": statistics.median(
            [bandwidth(read_audio(u.recording, rate, u.span), rate) for u in some] or [0]
        ),
    }
