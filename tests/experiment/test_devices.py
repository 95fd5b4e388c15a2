"""Every step gives its networks the devices that training takes. The GPUs here are imitated."""

import shutil
from dataclasses import replace
from pathlib import Path

import pytest
import torch

from asr import bootstrap, evaluate, make_model, train
from asr.experiment.folder import Experiment, Stamp
from asr.experiment.resources import Resources
from asr.experiment.stages import encoder, model, network
from asr.features.encoder import Encoder
from asr.nnet import devices
from asr.nnet.acoustic import AcousticModel
from asr.recognition.model.neural_lm import NeuralLm

RELEASED = Path(__file__).parents[1] / "released" / "v2"
WITH_ENCODER = RELEASED / "others/encoder-subwords"
each_choice = pytest.mark.parametrize(
    ("gpus", "wanted"),
    [(None, ["cuda:1"]), ("2,1", ["cuda:2", "cuda:1"]), ("cpu", ["cpu"])],
)


class Reached(BaseException):
    """The step's networks are in place, and it would now use them."""


def stop(*arguments, **options):
    raise Reached


@pytest.fixture
def given(monkeypatch):
    """Three GPUs, of which the first is broken. Networks stay on the CPU, and note their device."""
    found = {"network": [], "encoder": [], "neural LM": []}
    load = AcousticModel.load

    def load_network(directory, device="cpu", allow_code=False):
        found["network"].append(device)
        return load(directory, "cpu", allow_code)

    monkeypatch.setattr(torch.cuda, "device_count", lambda: 3)
    monkeypatch.setattr(devices, "_fault", lambda device: "broken" * (device == "cuda:0"))
    monkeypatch.setattr(AcousticModel, "load", load_network)
    monkeypatch.setattr(Encoder, "on", lambda self, on: found["encoder"].append(on) or self)
    monkeypatch.setattr(NeuralLm, "load", lambda self: found["neural LM"].append(self.device))
    return found


@pytest.fixture
def exp(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copy(RELEASED.parents[2] / "data/sample/librispeech-lexicon.txt", ".")
    Path("prose.txt").write_text("How many shoes are near the house?\n")
    return Experiment(shutil.copytree(RELEASED, Path("exp")))


@pytest.fixture
def with_encoder(exp):
    shutil.copytree(WITH_ENCODER / "front_end/encoder", exp.paths.encoder)
    exp.inputs = replace(exp.inputs, encoder="tiny", neural_lm="tiny")
    exp.record("encoder", Stamp({}, {}))
    return exp


def flags(gpus):
    return ["--exp", "exp", "--jobs", "1", *(["--gpus", gpus] if gpus else [])]


@each_choice
def test_tuning(with_encoder, given, monkeypatch, gpus, wanted):
    monkeypatch.setattr(model, "tune", stop)
    with pytest.raises(Reached):
        model.make_model(with_encoder, Resources(1, gpus))
    assert given == {"network": wanted, "encoder": wanted, "neural LM": wanted[:1]}


@each_choice
def test_the_dev_wer(with_encoder, given, monkeypatch, gpus, wanted):
    monkeypatch.setattr(network, "Decoder", stop)
    trained = AcousticModel.load(with_encoder.paths.final_network)
    with pytest.raises(Reached):
        network.dev_wer(with_encoder, Resources(1, gpus), trained)
    assert given["encoder"] == wanted[:1]


@each_choice
def test_the_encoder_s_pass(with_encoder, given, monkeypatch, gpus, wanted):
    monkeypatch.setattr(encoder, "perturber_of", stop)
    with pytest.raises(Reached):
        encoder.encode_set(with_encoder, Resources(1, gpus), "train")
    assert given["encoder"] == wanted


@each_choice
def test_the_choice_of_its_layers(with_encoder, given, monkeypatch, gpus, wanted):
    class Layers:
        def to(self, device):
            given["encoder"].append(device)
            stop()

    monkeypatch.setattr("asr.nnet.encoder_families.open_layers", lambda *_: Layers())
    with pytest.raises(Reached):
        encoder.make_encoder(with_encoder, Resources(1, gpus))
    assert given["encoder"] == wanted[:1]


@each_choice
def test_aligning_with_the_init_model(exp, given, monkeypatch, gpus, wanted):
    monkeypatch.setattr("asr.experiment.runner.training.next_stage", lambda exp: 2)
    monkeypatch.setattr("asr.experiment.stages.alignments.attempts", stop)
    with pytest.raises(Reached):
        train.main([*flags(gpus), "--init", str(RELEASED / "model")])
    assert given["network"] == wanted
    with pytest.raises(Reached):
        bootstrap.main(flags(gpus))
    assert given["network"] == 2 * wanted


@each_choice
@pytest.mark.parametrize(("command", "output"), [(make_model, "model"), (evaluate, "decode")])
def test_the_last_two_stages(exp, given, monkeypatch, command, output, gpus, wanted):
    shutil.rmtree(exp.root / output)
    monkeypatch.setattr(model, "tune", stop)
    monkeypatch.setattr(Experiment, "utterances", stop)
    with pytest.raises(Reached):
        command.main(flags(gpus))
    assert given["network"] == wanted
