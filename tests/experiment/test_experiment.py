"""Experiments outlive new settings and presets, and keep out of other people's folders."""

import json
import shutil
from dataclasses import field, make_dataclass, replace
from pathlib import Path

import numpy as np
import pytest

from asr.base.errors import AsrError
from asr.base.storage.atomic import write_text
from asr.base.storage.migrations import OLD_VALUES
from asr.base.storage.settings import to_mapping
from asr.experiment.config import SECTIONS, Settings
from asr.experiment.folder import Experiment, Stamp
from asr.experiment.location import last_prepared, remember
from asr.experiment.presets import read_preset
from asr.experiment.resources import Resources
from asr.experiment.runner import setup
from asr.experiment.runner.setup import configure
from asr.experiment.stages.alignments import align_heldout, gmm_front_end_of
from asr.experiment.stages.corpus import prepare_corpus
from asr.hmm.gmm.mixtures import Mixtures
from asr.hmm.gmm.settings import GmmSettings
from asr.recognition.model.directory import Model

RELEASED = Path(__file__).parents[1] / "released" / "v1"


@pytest.fixture
def released(tmp_path):
    return Experiment(shutil.copytree(RELEASED, tmp_path / "released"))


@pytest.fixture
def grown(monkeypatch):
    """Gives the GMM's settings another field, whose default is 9 and whose old value is 7."""
    kind = make_dataclass(
        "Later", [("later", int, field(default=9))], bases=(GmmSettings,), frozen=True
    )
    monkeypatch.setitem(SECTIONS, kind, "gmm")
    monkeypatch.setitem(OLD_VALUES, "gmm", OLD_VALUES.get("gmm", {}) | {"later": 7})
    return lambda settings, **values: kind(**vars(settings), **values)


def test_every_setting_that_the_first_release_lacked_has_an_old_value():
    first = json.loads((RELEASED / "config.json").read_text())["settings"]
    for section, today in to_mapping(Settings()).items():
        later = today.keys() - first.get(section, {}).keys()
        assert later == OLD_VALUES.get(section, {}).keys(), f"correct OLD_VALUES[{section!r}]"


def test_a_config_and_a_model_that_lack_a_setting_get_its_old_value(monkeypatch):
    monkeypatch.setitem(OLD_VALUES["search"], "min_active", 77)
    config = Experiment(RELEASED).config
    assert config.settings.search.min_active == config.preset.settings.search.min_active == 77
    assert Model.load(RELEASED / "model").search.min_active == 77


def test_dev_is_aligned_though_the_gmm_learnt_its_frames_by_heart(released, caplog):
    front_end = gmm_front_end_of(released)
    old = front_end.adapter.mixtures
    counts, means, variances = (a.repeat(8, 0) for a in (old.counts, old.means, old.variances))
    frames = np.random.default_rng(0).normal(means, np.sqrt(0.95 * variances))
    narrow = Mixtures(8 * old.first, counts, frames, 0.05 * variances)
    shutil.rmtree(released.paths.gmm_front_end)
    adapter = replace(front_end.adapter, mixtures=narrow)
    replace(front_end, adapter=adapter).save(released.paths.gmm_front_end)
    with caplog.at_level("INFO", "asr"):
        align_heldout(released, Resources(1, "cpu"))
    assert "heldout: 2 utterances aligned, 0 failed" in caplog.text


def rerun_alignments(exp, inputs):
    calls, after = [], list(exp.require("alignments").after)
    exp.run("alignments", lambda: calls.append(1), inputs=inputs, after=after, outputs=["ali"])
    return bool(calls)


def test_a_new_setting_or_input_at_its_old_value_redoes_nothing(released, grown):
    inputs = {"gmm": grown(released.settings.gmm, later=7), "noise": None, "texts": []}
    assert not rerun_alignments(released, inputs)
    assert released.is_current("model")
    shutil.rmtree(released.root / "ali")
    assert rerun_alignments(released, inputs)
    assert released.is_current("model")


@pytest.mark.parametrize("change", ["setting", "input", "other input"])
def test_a_new_setting_or_input_with_another_value_reaches_all_that_follows(
    released, grown, change
):
    inputs = {
        "setting": {"gmm": grown(released.settings.gmm)},
        "input": {"gmm": released.settings.gmm, "noise": "abc"},
        "other input": {"init": "abc"},
    }
    assert rerun_alignments(released, inputs[change])
    assert not released.is_current("model")


def test_recording_a_step_again_with_a_new_unset_input_keeps_what_follows(released):
    old = released.require("train")
    released.record("train", Stamp(old.inputs | {"later": None}, old.after))
    assert released.is_current("model")


def test_a_stamp_from_the_future_is_refused_and_not_redone(released):
    path = released.root / "stamps/lm.json"
    path.write_text(path.read_text().replace('"version": 1', '"version": 99'))
    with pytest.raises(AsrError, match="upgrade asr"):
        released.is_current("graph")


@pytest.mark.parametrize("made_by", ["this release", "the first release"])
def test_an_experiment_keeps_the_preset_that_it_was_made_with(
    tmp_path, monkeypatch, released, made_by
):
    root = released.root if made_by == "the first release" else tmp_path / "exp"
    write_text(tmp_path / "lr.toml", "[train]\nlr = 0.5")
    before = configure("librispeech", root, {"corpus": setup.bundled("data") / "sample"}).settings

    def later_preset(name):
        preset = read_preset(name)
        return replace(preset, gmm=replace(preset.gmm, num_pdfs=77))

    monkeypatch.setattr(setup, "read_preset", later_preset)
    options = {"corpus": setup.bundled("data") / "sample"}
    asked = setup.Request(tmp_path / "lr.toml")
    assert configure("librispeech", root, options, asked).settings.train.lr == 0.5
    assert configure("librispeech", root, options).settings == before
    assert before.gmm.num_pdfs == (600 if made_by == "the first release" else 300)
    assert configure("librispeech", tmp_path / "new", options).settings.gmm.num_pdfs == 77


@pytest.mark.parametrize(
    "name",
    ["config.json", "lm/big.arpa", "nnet/last.pt", "results.json", "report.html", "stamps/a"],
)
def test_a_folder_with_the_users_files_under_our_names_is_refused(tmp_path, name):
    write_text(tmp_path / name, '{"my": "settings"}')
    before = sorted(tmp_path.rglob("*"))
    with pytest.raises(AsrError, match="is no experiment"):
        configure("librispeech", tmp_path, {})
    assert sorted(tmp_path.rglob("*")) == before
    assert (tmp_path / name).read_text() == '{"my": "settings"}'


def test_a_folder_with_a_log_and_a_link_to_an_empty_disk_can_become_an_experiment(tmp_path):
    write_text(tmp_path / "exp/run.log", "")
    (tmp_path / "scratch").mkdir()
    (tmp_path / "exp/feats").symlink_to(tmp_path / "scratch")
    assert configure("librispeech", tmp_path / "exp", {}).inputs.synthetic


def test_the_last_experiment_is_remembered_but_not_over_a_users_file(released, monkeypatch):
    monkeypatch.chdir(released.root.parent)
    write_text(Path("exp/last"), "released\n")
    assert last_prepared() == Path("released")
    remember(configure("librispeech", None, {}))
    assert last_prepared() == Path("exp/sample")
    write_text(Path("exp/last"), "my notes\n")
    remember(released)
    assert Path("exp/last").read_text() == "my notes\n"


def test_stage_1_keeps_a_table_that_the_user_corrected_in_the_experiment(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exp = configure("librispeech", None, {})
    prepare_corpus(exp, 1)
    (exp.root / "data/dev-sample/.written").unlink()  # as the first release left it
    (exp.root / "data/train/text").write_text("corrected")
    prepare_corpus(exp, 1)
    assert [p.read_text() for p in exp.root.glob("data/*/*.edited*")] == ["corrected"]


def test_a_config_that_names_no_size_of_librispeech_is_refused(released):
    config = json.loads(released.paths.config.read_text())
    config["inputs"]["download"] = "360"
    released.paths.config.write_text(json.dumps(config))
    with pytest.raises(AsrError, match=r"config\.json.*download"):
        Experiment(released.root)
