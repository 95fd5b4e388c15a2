"""What each format version stored must open for ever. Never regenerate these folders.

v1 and v2 are each a recipe's experiment on the sample's first eight utterances, with a tiny
network, less its logs and its paths. `others/` has the kinds of file that such an experiment lacks,
and v3 and v4 only what changed. v5 has three experiments on six utterances, each stopped after the
first step of epoch 38 of 40: without an encoder, with a trained one, and with a frozen one. Their
audio is named relative to the checkout. Add a folder for each release that changes a format.
"""

import re
import shutil
from pathlib import Path

import numpy as np
import pytest

import asr
from asr import make_model, train
from asr.base.storage.ownership import edited_files, foreign_files, stored_document
from asr.base.storage.settings import from_mapping
from asr.base.storage.shards import ArrayStore
from asr.experiment import resources
from asr.experiment.folder import Experiment
from asr.experiment.runner.rounds import ROUND
from asr.experiment.stages.segments import CUT
from asr.hmm.gmm.adaptation import Adapter
from asr.hmm.search.lattice import Lattice
from asr.output.punctuation.tagger import Tagger
from asr.recognition.alignment.cutting import Cut
from asr.recognition.index.search import Index
from asr.recognition.model.ctc_head import CtcHead
from asr.training.history import read_history

HERE = Path(__file__).parent
SAID = "HOW MANY SHOES ARE NEAR THE HOUSE"
each_version = pytest.mark.parametrize("version", ["v1", "v2"])


@pytest.mark.parametrize(
    "model",
    [
        "v1/model",
        "v2/model",
        "v2/others/exported",
        "v2/others/own-network",
        "v2/others/encoder-subwords",
        "v3/convolutions",
        "v5/trained-model",
    ],
)
def test_its_model_decodes(model):
    recognizer = asr.Recognizer.load(HERE / model, allow_code="own-network" in model)
    text = recognizer.transcribe(HERE / "speech.flac").text
    assert text == SAID


@each_version
def test_training_goes_on_from_its_features_alignments_and_checkpoint(version, tmp_path):
    exp = shutil.copytree(HERE / version, tmp_path / "exp")
    before = read_history(exp / "nnet")
    train.main(["--exp", str(exp), "--epochs", str(len(before) + 1), "--gpus", "cpu"])
    *kept, new = read_history(exp / "nnet")
    assert kept == before
    assert new.heldout_loss == pytest.approx(before[-1].heldout_loss, abs=0.1)


@pytest.mark.parametrize(
    ("name", "loss"), [("plain", 1.001), ("trained", 1.437), ("frozen", 1.462)]
)
def test_a_run_stopped_within_an_epoch_resumes_and_makes_its_model(
    name, loss, tmp_path, monkeypatch, caplog
):
    """`loss` is the held-out loss at which the release itself finished the run."""
    monkeypatch.chdir(HERE.parents[1])
    exp = shutil.copytree(HERE / "v5" / name, tmp_path / "exp")
    before, stamps = read_history(exp / "nnet"), stamps_of(exp)
    arguments = ["--exp", str(exp), "--gpus", "cpu", "--jobs", "1"]
    with caplog.at_level("INFO", "asr"):
        train.main(arguments)
    assert "resuming after step 1 of epoch 38" in caplog.text
    history = read_history(exp / "nnet")
    assert (len(history), history[:37]) == (40, before)
    assert history[-1].heldout_loss == pytest.approx(loss, abs=0.1)
    make_model.main(arguments)
    assert stamps.items() <= stamps_of(exp).items()  # no finished step was redone
    assert asr.Recognizer.load(exp / "model").transcribe(HERE / "speech.flac").text == SAID


def stamps_of(exp):
    return {path: path.read_bytes() for path in (exp / "stamps").rglob("*.json")}


@each_version
def test_its_lattices_open(version):
    lattices = [Lattice.build(*rows.T) for rows in ArrayStore(HERE / version / "lattices").values()]
    assert [lattice.word[-1] for lattice in lattices] == [-1, -1]


@each_version
def test_its_files_are_known_as_ours(version):
    assert foreign_files(HERE / version / "model") + edited_files(HERE / version / "model") == []


def test_its_cut_of_a_long_recording_opens():
    path = HERE / "v2/others/cut.json"
    assert from_mapping(Cut, CUT.read(path), path).num_kept_tokens > 0


def test_its_round_of_corrections_opens():
    record = ROUND.read(HERE / "v6/round.json")
    assert (record["source"], record["is_kept"], record["redone"]) == ("exp", True, True)


def test_its_ctc_head_gives_the_same_posteriors():
    posteriors = CtcHead.load(HERE / "v6/ctc_head").posteriors(np.eye(3))
    assert posteriors[1].tolist() == pytest.approx([0.0086, 0.599, 0.0593, 0.3331], abs=1e-3)


def test_an_adapter_is_fixed_only_if_it_says_so():
    assert Adapter.load(HERE / "v6/adapter").is_fixed
    assert not Adapter.load(HERE / "v1/model/front_end/adapter").is_fixed


def test_every_format_is_here_in_its_present_version():
    source = "".join(path.read_text() for path in Path(asr.__file__).parent.rglob("*.py"))
    formats = {(name, int(n)) for name, n in re.findall(r'= Format\(\s*"(.*?)",\s*(\d+)', source)}
    documents = filter(None, map(stored_document, [*HERE.rglob("*.json"), *HERE.rglob("*.model")]))
    stored = {(document["format"], document["version"]) for document in documents}
    assert formats - stored == {("checkpoint", 1), ("part", 1)}  # in last.pt and 0-2.msgpack


@pytest.mark.parametrize("version", ["v4", "v6"])
def test_its_index_is_searched(version):
    (hit,) = Index(HERE / version / "index").find("shoes", least=0.5)["shoes"]
    assert (hit.document.id, hit.document.audio) == ("speech", "/archive/speech.flac")


def test_its_index_of_two_runs_is_searched():
    index = Index(HERE / "v5/index")
    hits = [hit for own in index.find("shoes", "bottles", least=0.5).values() for hit in own]
    assert [hit.document.audio for hit in hits] == ["/archive/first.flac", "/archive/second.flac"]
    times = [time for hit in hits for time in (hit.start, hit.end)]
    assert times == pytest.approx([0.84, 1.13, 1.68, 2.13], abs=0.01)


def test_its_tagger_and_its_parts_open():
    tagger = Tagger.load(HERE / "v4/punctuation")
    logits = tagger.logits(tagger.inputs(["HOY", "CANTA", "ROSA", "PERO", "NADIE"], [False] * 5))
    assert [tagger.symbols[n] for n in logits[:3, :-2].argmax(1)] == ["", "", ","]
    frames, reason = resources._read_part(HERE / "v4/pipeline/0-2.msgpack")
    assert (frames.tolist(), reason) == ([0, 1, 2], "why not")


def test_a_config_of_version_3_opens_with_its_outdated_steps():
    exp = Experiment(HERE / "v4/pipeline")
    assert exp.config == Experiment(HERE / "v2").config
    assert list(exp.outdated) == ["lm"]
