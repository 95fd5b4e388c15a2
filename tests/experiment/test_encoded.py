"""A frozen encoder's stored output, on a copy of the tiny released experiment."""

import shutil
from pathlib import Path

import numpy as np
import pytest

from asr.base.storage.shards import ArrayStore
from asr.experiment.folder import Experiment
from asr.experiment.resources import Resources
from asr.experiment.stages.copies import perturber_of
from asr.experiment.stages.encoder import encode_set
from asr.experiment.stages.examples import examples_of
from asr.nnet.loading import load_encoder

FROZEN = Path(__file__).parents[1] / "released/v5/frozen"


@pytest.fixture
def exp(tmp_path, monkeypatch):
    monkeypatch.chdir(FROZEN.parents[3])
    return Experiment(shutil.copytree(FROZEN, tmp_path / "exp"))


def test_encoding_again_stores_each_utterances_own_rows_and_leaves_no_parts(exp):
    folder = exp.paths.encoded / "train"
    (folder / "part-000").rename(folder / "part-001")
    exp.run("again", lambda: encode_set(exp, Resources(1, "cpu"), "train"), inputs={})
    old, new = (ArrayStore(root / "encoded/train/part-000") for root in (FROZEN, exp.root))
    assert sorted(new) == sorted(old)
    encoder, audio = load_encoder(exp.paths.encoder), perturber_of(exp, "train")
    for key in old:
        (expected,) = encoder.encode([audio.clean(key)], audio.rate)
        np.testing.assert_allclose(new[key], expected[: len(old[key])], atol=0.01)
    assert [path.name for path in folder.glob("part-*")] == ["part-000"]
    assert not exp.paths.parts.exists()


def test_a_dev_set_of_which_nothing_was_aligned_is_an_empty_heldout_set(exp):
    ArrayStore.write(exp.paths.ali / "heldout" / "alignments", [])
    encode_set(exp, Resources(1, "cpu"), "heldout")
    assert len(examples_of(exp, "heldout").ids) == 0
