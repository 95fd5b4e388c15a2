"""`--from`, on the tiny released experiment."""

import re
import shlex
import shutil
from pathlib import Path

import pytest

from asr import train
from asr.base.errors import AsrError
from asr.base.storage.atomic import write_text
from asr.base.storage.shards import ArrayStore
from asr.experiment.folder import Experiment, locked
from asr.experiment.resources import Resources
from asr.experiment.runner import setup
from asr.experiment.runner.setup import Request, configure
from asr.experiment.runner.table import STEPS
from asr.experiment.stages.alignments import gmm_front_end_of
from asr.training.history import finished_model, read_history

RELEASED = Path(__file__).parents[1] / "released" / "v1"


@pytest.fixture
def base(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Experiment(shutil.copytree(RELEASED, Path("the base")))


def branch(base, name="new", config=None, **options):
    return configure(base.inputs.recipe, Path(name), options, Request(config, base.root))


def contents(root):
    return {p: p.read_bytes() for p in root.rglob("*") if p.is_file() and p.name != ".lock"}


def run_train(*arguments):
    train.main([*map(str, arguments), "--gpus", "cpu", "--jobs", "1"])


def test_it_has_the_finished_stages_and_the_settings_but_no_network(base):
    new = branch(base)
    assert (new.inputs, new.settings) == (base.inputs, base.settings)
    assert [new.is_current(step) for step in ("heldout", "graph", "train")] == [True, True, False]
    shard = "feats/train/fbank/shard-00000.bin"
    assert (new.root / shard).samefile(base.root / shard)
    assert not (new.root / "model").exists()


@pytest.mark.parametrize("changed", ["the base", "new"])
def test_neither_can_damage_the_other(base, changed):
    roots = {base.root, branch(base).root}
    (other,) = roots - {Path(changed)}
    before = contents(other)
    ArrayStore.write(Path(changed, "feats/train/fbank"), [])
    with Path(changed, "lang/lexicon.txt").open("a") as lexicon:
        lexicon.write("EDITED EH D\n")
    shutil.rmtree(changed)
    assert contents(other) == before


def test_where_links_cannot_be_made_it_copies_and_says_so(base, monkeypatch, caplog):
    def refuse(*_):
        raise OSError("Invalid cross-device link")

    monkeypatch.setattr(Path, "hardlink_to", refuse)
    monkeypatch.setattr("asr.base.console.log.propagate", True)
    assert len(branch(base).features("train").fbank) == 8
    assert "cannot be linked" in caplog.text


def test_a_step_that_the_source_is_redoing_is_not_taken(base):
    with locked(base.root):
        (base.root / "stamps/alignments.json").unlink()
        new = branch(base)
    assert (new.is_current("lm"), new.is_current("heldout")) == (True, False)


@pytest.mark.parametrize("made_of", ["short clips", "long speakers", "short clips, by a release"])
def test_an_encoder_redoes_the_alignments_only_if_they_were_not_adapted(base, made_of, monkeypatch):
    least = 0 if made_of == "long speakers" else 10**6
    monkeypatch.setattr("asr.hmm.gmm.bootstrap._LEAST_SPEAKER_FRAMES", least)
    monkeypatch.setattr(setup, "_with_encoder", lambda root, config, *_: config)  # no preset
    if "release" not in made_of:
        base.paths.stamp("alignments").unlink()
        STEPS.run(base, Resources(), ["alignments"])
    assert gmm_front_end_of(base).adapter.is_fixed == (made_of == "short clips")
    new = branch(base, encoder="x")
    assert new.is_current("alignments") == (made_of != "short clips")
    STEPS.run(new, Resources(), ["alignments"])
    assert not gmm_front_end_of(new).adapter.is_fixed
    stamp = new.require("alignments")
    STEPS.run(new, Resources(), ["alignments"])
    assert new.require("alignments") == stamp


def test_typing_it_again_goes_on_even_when_the_source_is_gone(base):
    write_text(Path("lr.toml"), "[train]\nlr = 0.5")
    branch(base, config=Path("lr.toml"))
    shutil.rmtree(base.root)
    assert branch(base, config=Path("lr.toml")).is_current("heldout")
    assert branch(base).settings == base.settings


@pytest.mark.parametrize(
    ("source", "root", "message"),
    [
        ("the base", None, "needs a folder.*--exp 'the base-2'"),
        ("the base", "the base", "is an experiment already"),
        ("the base", "the base/inner", "is inside"),
        ("nowhere", "new", "--from nowhere: no experiment"),
        ("the base", "theirs", "is no experiment"),
    ],
)
def test_mistakes_are_refused_and_change_nothing(base, source, root, message):
    write_text(Path("theirs/lm/big.arpa"), "mine")
    before = contents(Path())
    with pytest.raises(AsrError, match=message):
        configure(base.inputs.recipe, root and Path(root), {}, Request(source=Path(source)))
    assert contents(Path()) == before


def test_the_refusal_of_another_learning_rate_gives_a_command_that_works(base):
    before = contents(base.root)
    with pytest.raises(AsrError, match="lr: ") as refusal:
        run_train("--exp", base.root, "--lr", 0.002, "--epochs", 1)
    train.main(shlex.split(re.search("`(.*)`", str(refusal.value))[1])[3:])
    new = Experiment(Path("the base-2"))
    assert (new.settings.train.lr, len(read_history(new.root / "nnet"))) == (0.002, 1)
    assert new.is_current("train")
    assert contents(base.root) == before


def test_a_network_that_would_be_the_same_is_copied_and_can_go_on_alone(base):
    before = contents(base.root)
    run_train("--from", base.root, "--exp", "same")
    assert Path("same/nnet/last.pt").read_bytes() == before[base.root / "nnet/last.pt"]
    run_train("--exp", "same", "--epochs", len(read_history(base.root / "nnet")) + 1)
    assert finished_model(Path("same/nnet")) != finished_model(base.root / "nnet")
    assert contents(base.root) == before


def test_no_file_that_both_experiments_have_is_writable(base):
    run_train("--from", base.root, "--exp", "same")
    linked = [path for path in contents(Path("same")) if path.stat().st_nlink > 1]
    assert {path.parts[1] for path in linked} == {"feats", "lm", "ali", "graph"}
    assert [path for path in linked if path.stat().st_mode & 0o222] == []
    before = contents(base.root)
    shutil.copyfile(RELEASED.with_name("v2") / "nnet/last.pt", "same/nnet/last.pt")
    assert contents(base.root) == before
