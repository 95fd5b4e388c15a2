"""Gathers what `asr.compare` shows of an experiment, finished or not."""

from dataclasses import replace

from asr.analysis.reporting import epochs_of, scored_set
from asr.experiment.folder import Experiment
from asr.report.comparison import Entry
from asr.runner.branching import trained_settings
from asr.stages.corpus import Catalog
from asr.storage.settings import to_mapping
from asr.training.history import finished_model


def entry_of(exp: Experiment) -> Entry:
    """Transcripts that are older than the experiment's network or LM are left out."""
    options = {f"--{name.replace('_', '-')}": v for name, v in to_mapping(exp.inputs).items()}
    described = {name: options.pop(f"--{name}") for name in ("recipe", "synthetic")}
    settings = to_mapping(replace(exp.settings, train=trained_settings(exp)))
    weights = exp.require("train").inputs["weights"] if exp.is_current("train") else None
    is_trained = weights is not None and weights == finished_model(exp.root / "nnet")
    names = Catalog.load(exp).scored if is_trained else []
    sets = {name: scored_set(exp, name) for name in names if _is_decoded(exp, name)}
    note = ""
    if not is_trained or len(sets) < len(names):
        stage = 6 if is_trained else 5 if exp.is_current("heldout") else 1
        note = f"{exp.root} is not scored; run `{exp.command(stage)}`"
    return Entry(str(exp.root), described | options | settings, epochs_of(exp), sets, note)


def _is_decoded(exp: Experiment, name: str) -> bool:
    return exp.is_current(f"decode/{name}") and (exp.root / "decode" / f"{name}.txt").exists()
