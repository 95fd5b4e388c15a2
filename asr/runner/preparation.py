"""Which experiment `asr.train` works in, and the earlier stages that its flags call for."""

from dataclasses import replace
from pathlib import Path

from asr.console import log
from asr.experiment.folder import Experiment, is_experiment, last_prepared, locked
from asr.model.location import find_model
from asr.runner.branching import check_branch
from asr.runner.setup import configure
from asr.runner.starting import is_trained_network, model_around
from asr.stages.examples import make_examples
from asr.stages.features import make_features
from asr.stages.language import make_language
from asr.stages.segments import prepare_and_cut


def branch_experiment(source: Path, root: Path | None, config: Path | None, jobs: int) -> Path:
    """`--from`: the sections of `config` other than [train] may call for earlier stages."""
    check_branch(source, root)
    recipe = Experiment(root if root and is_experiment(root) else source).inputs.recipe
    exp = configure(recipe, root, {}, config, source)
    if exp.preset and replace(exp.settings, train=exp.preset.settings.train) != exp.preset.settings:
        _prepare(exp, jobs)
    exp.remember()
    return exp.root


def choose_experiment(exp: Path | None, jobs: int) -> Path:
    if exp is not None:
        return Experiment(exp).root
    if last := last_prepared():
        log.info("using %s, the experiment that was last prepared here; --exp names another", last)
        return last
    log.info("no experiment has been prepared here; preparing the bundled synthetic sample")
    sample = configure("librispeech", None, {})
    _prepare(sample, jobs)
    return sample.root


def _prepare(exp: Experiment, jobs: int) -> None:
    with locked(exp.root):
        for stage in (prepare_and_cut, make_features, make_language, make_examples):
            stage(exp, jobs)


def prepare_from(root: Path, init: Path, restart: bool, allow_code: bool, jobs: int) -> None:
    """`--init`: align the experiment's data with that model, unless it already is."""
    exp = Experiment(root)
    if is_trained_network(init):
        init = model_around(init, exp, restart, allow_code or exp.inputs.allow_code)
    options = {"init": find_model(init).resolve(), "allow_code": allow_code}
    exp = configure(exp.inputs.recipe, root, options)
    with locked(root):
        for stage in (make_features, make_language, make_examples):
            stage(exp, jobs)
