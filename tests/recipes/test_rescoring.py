"""Stage 6 and neural rescoring, on the small experiment that is kept from the first release."""

import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import asr
from asr import customize, decode
from asr.corpus.audio.recording import Recording
from asr.corpus.utterance import Utterance
from asr.experiment.folder import Experiment
from asr.experiment.resources import Resources
from asr.experiment.runner.table import run_stages
from asr.experiment.tuning.dev import DevCorpus, DevSet
from asr.experiment.tuning.weights import tune
from asr.output.scoring.confidence import ConfidenceWeights
from asr.output.scoring.wer import error_rate
from asr.recognition.decoding.decoder import Decoder
from asr.recognition.model.directory import Model
from asr.recognition.model.neural_lm import NeuralLm
from tests.fixtures.causal_lms import save_tiny_lm

RELEASED = Path(__file__).parents[1] / "released"
SPEECH = RELEASED / "speech.flac"


@pytest.fixture(scope="module")
def tiny_lm(tmp_path_factory):
    return save_tiny_lm(tmp_path_factory.mktemp("lm"))


@pytest.fixture
def exp(tmp_path):
    exp = Experiment(shutil.copytree(RELEASED / "v1", tmp_path / "exp"))
    shutil.rmtree(exp.root / "model")
    return exp


def test_the_tuned_wer_is_that_of_the_stored_model(exp, monkeypatch):
    monkeypatch.setattr("asr.output.scoring.confidence._FEWEST_ERRORS", 0)  # this dev set is tiny
    run_stages(exp, [6], Resources())
    results, recognizer = exp.require("model").results, asr.Recognizer.load(exp.root / "model")
    dev, model = DevSet(exp, exp.settings.tuning.minutes), recognizer._decoder.model
    wer = error_rate(dev.references, dev.hypotheses(recognizer._decoder, jobs=1))[0]
    assert results["oracle_wer"] <= results["wer"] == pytest.approx(wer, abs=0.01)
    assert model.confidence.bias == results["confidence"]["bias"] != ConfidenceWeights().bias


def test_tuning_on_audio_knows_which_words_are_wrong():
    model, heard = Model.load(RELEASED / "v1/model"), Recording(str(SPEECH))
    utterances = [
        Utterance("right", heard, "right", "How many shoes are near the house?"),
        Utterance("wrong", heard, "wrong", "How many gnus are near the house?"),
    ]
    dev = DevCorpus(utterances, 40, model.vocabulary.rule)
    tuned = tune([Decoder(model)], None, dev, [model.search.prior_scale], jobs=1)
    assert tuned.results["wer"] == tuned.results["oracle_wer"] == round(100 / 14, 2)
    assert {"words": 14, "errors": 1}.items() <= tuned.results["confidence"].items()
    with pytest.raises(asr.AsrError, match="bare: has no transcript"):
        DevCorpus([Utterance("bare", heard, "bare")], 40, model.vocabulary.rule)


def test_a_released_model_keeps_the_confidence_weights_that_it_had():
    assert Model.load(RELEASED / "v1/model").confidence == ConfidenceWeights(-0.6, 0.42, -0.85)


def test_a_neural_lm_is_tuned_and_travels_with_the_model(exp, tiny_lm, tmp_path):
    source = shutil.copytree(tiny_lm, tmp_path / "source")
    exp.inputs = replace(exp.inputs, neural_lm=str(source))
    run_stages(exp, [6], Resources())
    results = exp.require("model").results
    assert results["wer"] <= results["wer_without_neural_lm"]
    shutil.rmtree(source)
    moved = (exp.root / "model").rename(tmp_path / "moved")
    assert Model.load(moved).neural_lm.weights.weight == results["neural_lm"]["weight"]
    assert asr.Recognizer.load(moved, neural_lm_weight=0.01).transcribe(SPEECH).words
    assert asr.Recognizer.load(moved, neural_lm="none")._decoder.model.neural_lm is None


def test_words_times_confidences_and_alternatives_follow_the_neural_lm(monkeypatch, tiny_lm):
    def load(**options):
        return asr.Recognizer.load(RELEASED / "v1/model", lm_weight=40, beam=30, **options)

    before = load().transcribe(SPEECH, nbest=2)
    wanted = before.alternatives[1].text.split()

    def costs(self, parents, words):
        """Nothing for the beginnings of `wanted`, and a lot for each step away from them."""
        depths, total = [0], [0.0]
        for parent, word in zip(parents[1:], words[1:], strict=True):
            depth = depths[parent]
            depths.append(depth + 1)
            total.append(total[parent] + 50 * ([word] != [*wanted, None][depth : depth + 1]))
        return np.array(total)

    monkeypatch.setattr(NeuralLm, "costs", costs)
    after = load(neural_lm=tiny_lm).transcribe(SPEECH, nbest=2)
    assert after.text.split() == after.alternatives[0].text.split() == wanted
    assert after.alternatives[1].score < -10
    assert all(word.phones and word.start < word.end for word in after.words)
    sure, unsure = (min(word.confidence for word in each.words) for each in (after, before))
    assert sure > unsure


def test_a_weight_needs_a_neural_lm_and_must_not_be_negative(tiny_lm):
    with pytest.raises(asr.AsrError, match="there is no neural LM"):
        asr.Recognizer.load(RELEASED / "v1/model", neural_lm_weight=1)
    with pytest.raises(asr.AsrError, match="--neural-lm-weight"):
        asr.Recognizer.load(RELEASED / "v1/model", neural_lm=tiny_lm, neural_lm_weight=-1)


def test_customize_stores_a_tuned_neural_lm_and_decode_uses_it(tiny_lm, tmp_path, capsys):
    (dev := tmp_path / "dev").mkdir()
    shutil.copy(SPEECH, dev)
    (dev / "speech.txt").write_text("How many shoes are near the house?")
    out = tmp_path / "model"
    options = ["--out", out, "--neural-lm", tiny_lm, "--tune-on", dev, "--jobs", 1]
    customize.main(list(map(str, ["--model", RELEASED / "v1/model", *options])))
    assert Model.load(out).neural_lm.source == out / "neural_lm"
    decode.main(["--model", str(out), "--jobs", "1", str(SPEECH)])
    assert capsys.readouterr().out == "speech HOW MANY SHOES ARE NEAR THE HOUSE\n"
