"""What each format version stored must open for ever. Never regenerate these folders.

Each is a recipe's experiment on the sample's first eight utterances, with a tiny network, less its
logs and its paths. Add one for each release that changes a format.
"""

import shutil
from pathlib import Path

import pytest

import asr
from asr import train
from asr.search.lattice import Lattice
from asr.storage.shards import ArrayStore
from asr.training.history import read_history

HERE = Path(__file__).parent
pytestmark = pytest.mark.parametrize("version", ["v1"])


def test_its_model_decodes(version):
    transcript = asr.Recognizer.load(HERE / version / "model").transcribe(HERE / "speech.flac")
    assert transcript.text == "HOW MANY SHOES ARE NEAR THE HOUSE"


def test_training_goes_on_from_its_features_alignments_and_checkpoint(version, tmp_path):
    exp = shutil.copytree(HERE / version, tmp_path / "exp")
    before = read_history(exp / "nnet")
    train.main(["--exp", str(exp), "--epochs", str(len(before) + 1), "--gpus", "cpu"])
    *kept, new = read_history(exp / "nnet")
    assert kept == before
    assert new.heldout_loss == pytest.approx(before[-1].heldout_loss, abs=0.1)


def test_its_lattices_open(version):
    lattices = [
        Lattice.from_rows(rows) for rows in ArrayStore(HERE / version / "lattices").values()
    ]
    assert [lattice.word[-1] for lattice in lattices] == [-1, -1]
