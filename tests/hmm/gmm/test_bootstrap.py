"""Whom the GMM adapts to, on the features of the tiny released experiment."""

import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from asr.experiment.folder import Experiment
from asr.experiment.stages.alignments import aligned_training_set, tree_of
from asr.hmm.gmm.adaptation import Adapter, identity_affine
from asr.hmm.gmm.bootstrap import bootstrap
from asr.recognition.decoding.decoder import Decoder
from asr.recognition.model.directory import Model

RELEASED = Path(__file__).parents[2] / "released"


@pytest.mark.parametrize("are_clips", [False, True])
def test_clips_that_are_each_a_speaker_get_no_transform(are_clips, tmp_path):
    exp = Experiment(shutil.copytree(RELEASED / "v1", tmp_path / "exp"))
    corpus = replace(aligned_training_set(exp), directory=tmp_path, alignments={}, transforms={})
    if are_clips:
        store = corpus.store
        store.means = {key: store.means[speaker] for key, speaker in store.speakers.items()}
        store.speakers = {key: key for key in store.speakers}
    _, system, corpus = bootstrap(corpus, tree_of(exp).phone_set, exp.settings.gmm, True)
    system.model.save(tmp_path / "adapter")
    assert Adapter.load(tmp_path / "adapter").is_fixed == are_clips
    identity = identity_affine(system.model.dim)
    assert {np.array_equal(each, identity) for each in corpus.transforms.values()} == {are_clips}


def test_a_model_that_never_adapted_needs_no_first_pass():
    model = Model.load(RELEASED / "v1/model")
    adapter = replace(model.front_end.adapter, is_fixed=True)
    decoder = Decoder(replace(model, front_end=replace(model.front_end, adapter=adapter)))
    first_pass = iter(["unread"])
    np.testing.assert_array_equal(decoder.adapt(first_pass), identity_affine(adapter.dim))
    assert list(first_pass) == ["unread"]
