"""The table of steps, and what follows from it."""

import re
from dataclasses import fields
from pathlib import Path

import pytest

from asr import configure
from asr.__main__ import COMMANDS
from asr.base.errors import AsrError
from asr.base.storage.settings import to_mapping
from asr.experiment.folder import Experiment
from asr.experiment.presets import MAX_HOURS, for_encoder, read_preset, size_for
from asr.experiment.runner import setup
from asr.experiment.runner.branching import shared_folders
from asr.experiment.runner.table import STAGES, STEPS
from asr.nnet.blstm import Architecture
from asr.training.settings import ARCHITECTURE, TrainSettings

MANUAL = Path(__file__).parents[2] / "docs/recipes.md"


def test_a_step_comes_after_all_that_it_needs():
    earlier = set()
    for step in STEPS:
        assert {STEPS[need].name for need in step.needed()} <= earlier, step.name
        earlier.add(step.name)
    assert {stage.command for stage in STAGES.values()} <= set(COMMANDS)


def test_training_needs_all_of_stage_4_and_no_lm():
    assert {step.name for step in STEPS if step.stage == 4} <= set(STEPS.before("train"))
    assert STEPS.before("train")[0] == "corpus"
    assert "lm" not in STEPS.before("train")
    assert STEPS.after("retrain") == ["model", "decode"]


def test_the_manual_has_each_step_in_its_stage_with_all_that_it_writes():
    rows = re.findall(r"(?m)^\| (\d) \| `(\w+)` \| `(\w+)` \| (.*) \|$", MANUAL.read_text())
    steps = sorted(STEPS, key=lambda step: step.stage)
    assert [row[:3] for row in rows] == [
        (str(step.stage), STAGES[step.stage].command, step.name) for step in steps
    ]
    for step, (*_, text) in zip(steps, rows, strict=True):
        assert all(f"`{Path(path).parts[0]}" in text for path in (*step.outputs, *step.extras))


def test_nothing_that_depends_on_the_network_is_shared():
    assert {"feats", "ali", "graph"} <= shared_folders()
    assert not {"nnet", "model", "decode", "results.json"} & shared_folders()


def test_a_recipe_runs_the_stages_that_were_asked_for(tmp_path, capsys):
    options = ["--exp", str(tmp_path), "--stage", "4", "--stop-stage", "5", "--restart"]
    configure.main(["librispeech", *options, "--gpus", "cpu", "--jobs", "2"])
    common = f"--exp {tmp_path} --jobs 2 --gpus cpu"
    assert capsys.readouterr().out.splitlines() == [
        f"stage 4 alignments python -m asr.bootstrap {common}",
        f"stage 5 BLSTM python -m asr.train {common} --restart",
    ]


def test_each_size_has_its_preset():
    assert list(map(size_for, [0.3, 1, 5, 100, 960])) == list(MAX_HOURS)
    for size in MAX_HOURS:
        frozen = for_encoder(read_preset(size), size, frozen=True)
        trained = for_encoder(read_preset(size), size, frozen=False)
        assert frozen.train.encoder_lr == 0
        assert (frozen.encoder.mixed, trained.encoder.mixed) == (True, False)
        assert for_encoder(trained, size, frozen=True) == frozen


def test_an_encoder_brings_its_settings_and_stays_frozen_once_it_is(tmp_path, monkeypatch):
    def mark(settings, size, frozen, large):
        return setup.override(settings, {"train": {"seed": 1 if frozen else 2}}, size)

    def made(name, source=None, **options):
        asked = setup.Request(source=source and tmp_path / source)
        return setup.configure("librispeech", tmp_path / name, options, asked).settings.train.seed

    monkeypatch.setattr(setup, "for_encoder", mark)
    monkeypatch.setattr(setup, "_large_family", lambda inputs: "")
    assert made("plain", download="mini") == 0
    assert made("trained", "plain", encoder="x") == 2
    assert made("frozen", "trained", freeze_encoder=True) == 1
    assert made("frozen", "trained") == made("frozen", encoder="x") == made("same", "frozen") == 1
    assert made("thawed", "frozen", encoder="x") == 2
    assert made("own", download="mini", encoder="x", freeze_encoder=True) == 1
    assert made("own", download="mini", encoder="x") == 1
    assert made("own", download="mini") == 0
    with pytest.raises(AsrError, match="there is no encoder"):
        made("plain", freeze_encoder=True)
    assert not Experiment(tmp_path / "plain").inputs.freeze_encoder


def test_the_settings_that_another_network_ignores_are_those_of_the_blstm():
    shape = {field.name for field in fields(Architecture)} & set(to_mapping(TrainSettings()))
    assert shape == ARCHITECTURE


@pytest.fixture
def settings_with(tmp_path):
    """Configures an experiment with a frozen encoder, of which only the description exists."""
    import transformers

    configs = {
        "bert": transformers.Wav2Vec2BertConfig(),
        "turbo": transformers.WhisperConfig(d_model=1280, encoder_layers=32),
        "tiny": transformers.WhisperConfig(),
    }

    def configure(name, encoder, source=None):
        configs[encoder].save_pretrained(tmp_path / encoder)
        given = {"download": "mini", "encoder": str(tmp_path / encoder), "freeze_encoder": True}
        asked = setup.Request(source=source and tmp_path / source)
        return setup.configure("librispeech", tmp_path / "exp" / name, given, asked).settings

    return configure


def test_a_large_frozen_encoder_gives_its_lowest_third_unless_it_is_whisper(settings_with):
    depths = [settings_with(name, name).encoder.depth for name in ("bert", "turbo", "tiny")]
    assert depths == [0.34, 1, 1]


@pytest.mark.parametrize(("old", "new"), [("bert", "tiny"), ("bert", "turbo"), ("turbo", "bert")])
def test_another_encoder_gets_the_settings_of_a_new_experiment(settings_with, old, new):
    settings_with("old", old)
    branch, fresh = settings_with("branch", new, "exp/old"), settings_with("new", new)
    assert (branch.encoder, branch.augment) == (fresh.encoder, fresh.augment)
    assert branch.train == fresh.train
