"""Exported models: the same words, with neither torch nor the rest of the full install."""

import json
import re
import shutil
import sys
from dataclasses import replace
from importlib import metadata
from pathlib import Path

import numpy as np
import pytest
import torch

import asr
from asr import export
from asr.features.encoder import Encoder
from asr.nnet.acoustic import AcousticModel
from asr.nnet.blstm import BLSTM, Architecture
from asr.nnet.encoder import MixedLayers, TorchEncoder
from asr.nnet.encoder_families import open_layers
from asr.nnet.factory import build_network
from asr.nnet.low_precision import products
from asr.nnet.tracing import export_encoder, export_network
from asr.output.scoring.wer import count_errors
from asr.recognition.decoding.decoder import Decoder
from asr.recognition.model.directory import Model
from asr.recognition.model.wheel import DISTRIBUTION, NEEDED
from asr.training.settings import TrainSettings
from asr.training.trainer import architecture_of
from tests.fixtures.encoders import KINDS

CHECKOUT = Path(__file__).parents[2]

# Runs a command as if the packages in argv[1] were not installed.
WITHOUT = """
import json, runpy, sys
sys.modules.update(dict.fromkeys(json.loads(sys.argv.pop(1)).keys() - sys.modules.keys()))
runpy.run_module("asr", run_name="__main__")
"""


def run_export(model, out, *flags):
    export.main(["--model", str(model), "--out", str(out), *flags])
    return out


@pytest.fixture(scope="module")
def exported(model, tmp_path_factory):
    return run_export(model, tmp_path_factory.mktemp("exported") / "model", "--whole-lm")


@pytest.fixture
def small_install(shell):
    def canonical(requirement):
        return re.match(r"[\w.-]+", requirement)[0].lower().replace("_", "-")

    kept, queue = {DISTRIBUTION}, list(NEEDED)
    for name in queue:
        kept.add(name)
        queue += [canonical(r) for r in metadata.requires(name) or () if ";" not in r]
    absent = {
        module: None
        for module, owners in metadata.packages_distributions().items()
        if not kept & set(map(canonical, owners))
    }
    assert {"torch", "scipy", "av"} <= absent.keys()
    command = [sys.executable, "-c", WITHOUT, json.dumps(absent)]
    return lambda *arguments, **options: shell.run(*command, *arguments, **options)


def test_the_words_are_the_originals(model, exported, sample, tmp_path):
    int8 = run_export(model, tmp_path / "int8", "--int8", "--whole-lm")
    files = [utterance.recording.source for utterance in sample["test-sample"][:8]]
    original, exact, rounded = (
        [word for file in files for word in recognizer.transcribe(file).words]
        for recognizer in map(asr.Recognizer.load, (model, exported, int8))
    )
    assert [replace(w, confidence=0) for w in exact] == [replace(w, confidence=0) for w in original]
    assert count_errors([w.text for w in original], [w.text for w in rounded]) <= 1
    sizes = [(folder / "network/network.onnx").stat().st_size for folder in (exported, int8)]
    assert sizes[1] < 0.35 * sizes[0]


def test_a_model_that_left_its_experiment_knows_its_counts_and_its_data(model, tmp_path):
    out = run_export(model, tmp_path / "out")
    assert 0 < Model.load(out).lm.counts[2] < Model.load(model).lm.counts[2]
    about = (out / "README.md").read_text()
    assert "synthetic sample" in about
    assert "| `dev-sample`, which the search was tuned on |" in about


def test_a_fast_model_adapts_without_a_search(model, sample, tmp_path, monkeypatch):
    fast = asr.Recognizer.load(run_export(model, tmp_path / "fast", "--fast"))
    monkeypatch.delattr(Decoder, "quick_search")
    utterances = sample["test-sample"][:8]
    said = " ".join(utterance.text for utterance in utterances).split()
    heard = " ".join(fast.transcribe(u.recording.source).text for u in utterances).split()
    assert count_errors(said, heard) < 0.1 * len(said)


@pytest.mark.slow
def test_the_small_install_decodes_and_aligns(
    exported, model, sample, write_folder, small_install, tmp_path
):
    utterance = sample["test-sample"][0]
    folder = write_folder(tmp_path / "corpus", [utterance])
    heard = small_install("decode", "--model", exported, "--format", "textgrid", folder)
    words = asr.Recognizer.load(model).transcribe(utterance.recording.source).text.split()
    assert words
    assert all(f'"{word}"' in heard.stdout.upper() for word in words)
    aligned = small_install("align", "--model", exported, "--data", folder)
    assert [line.split()[4] for line in aligned.stdout.splitlines()] == utterance.text.split()
    (text,) = folder.rglob("*.txt")
    text.with_suffix(".srt").write_text(f"1\n00:00:00,000 --> 00:00:03,200\n{utterance.text}\n")
    text.unlink()
    assert small_install("align", "--model", exported, "--data", folder).stdout
    assert "asr export" in small_install("decode", "--model", model, folder, status=1).stderr


def features(frames, dim):
    return np.random.default_rng(frames).standard_normal((frames, dim), np.float32)


@pytest.mark.parametrize(
    "shape",
    [
        {"stack": 1, "residual": False},
        {"stack": 3, "splice": 2, "projection": 12, "bottleneck": 6},
        {"stack": 2},
        {"stack": 3, "conv_channels": 3, "bands": 4},
    ],
)
def test_every_shape_of_blstm_scores_the_same_at_any_length(shape, tmp_path):
    torch.manual_seed(0)
    original = AcousticModel(BLSTM(Architecture(5, 7, 2, 8, **shape)), np.zeros(7))
    network = export_network(original, tmp_path / "network.onnx", int8=False)
    for frames in (0, 1, 2, 3, 4, 50, 2000 * shape["stack"] + 7):
        rows = features(frames, 5)
        found = network.log_posteriors([rows])[0]
        np.testing.assert_allclose(found, original.log_posteriors([rows])[0], atol=1e-4)


USERS_NETWORK = """
import torch
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

class Net(nn.Module):
    def __init__(self, dim, pdfs):
        super().__init__()
        self.gru, self.output = nn.GRU(dim, 8, batch_first=True), nn.Linear(8, pdfs)

    def forward(self, x, lengths):
        {line}
        return self.output(x)
"""
PACKED = (
    "x, _ = pad_packed_sequence(self.gru(pack_padded_sequence(x, lengths.cpu(), True, False))[0], "
    "True, total_length=x.shape[1])"
)


@pytest.mark.parametrize(
    ("line", "works"),
    [("x = self.gru(x)[0]", True), (PACKED, True), ("x = self.gru(x)[0] * int(x.shape[1])", False)],
)
def test_a_users_network_is_exported_or_refused_but_never_wrong(line, works, tmp_path, monkeypatch):
    name = f"exported_{len(line)}"
    monkeypatch.chdir(tmp_path)
    (tmp_path / f"{name}.py").write_text(USERS_NETWORK.format(line=line))
    architecture = architecture_of(TrainSettings(network=f"{name}:Net"), 5, 7)
    original = AcousticModel(build_network(architecture), np.zeros(7))
    if not works:
        with pytest.raises(asr.AsrError, match="cannot be exported"):
            export_network(original, tmp_path / "network.onnx", int8=False)
        return
    found = export_network(original, tmp_path / "network.onnx", int8=False).log_posteriors
    rows = features(33, 5)
    np.testing.assert_allclose(found([rows])[0], original.log_posteriors([rows])[0], atol=1e-4)


def saved_encoder(pretrained, folder):
    MixedLayers(open_layers(pretrained), np.ones((2, 32)), np.zeros(32)).save(folder)
    return TorchEncoder(folder)


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS)
def test_every_family_of_encoder_is_exported(tiny_encoder, kind, tmp_path):
    original = saved_encoder(tiny_encoder(kind), tmp_path / "encoder")
    rows = [0.1 * features(320 * 900, 1)[:, 0]]
    found = export_encoder(original, tmp_path / "encoder.onnx", int8=False)(rows)
    np.testing.assert_allclose(found, original(rows), atol=5e-3)


@pytest.mark.slow
def test_scaling_w2v_berts_rows_for_int8_keeps_its_output(tiny_encoder, tmp_path):
    module = saved_encoder(tiny_encoder("w2v-bert"), tmp_path / "encoder").exact()
    for _, _, product in products(module.layers):
        if product.bias is not None:
            product.bias.uniform_(-0.1, 0.1)  # a new model's are zero
    rows = [0.1 * features(320 * 90, 1)[:, 0]]
    (exact,) = TorchEncoder(module)(rows)
    (found,) = export_encoder(TorchEncoder(module), tmp_path / "encoder.onnx", int8=True)(rows)
    assert 0 < np.linalg.norm(found - exact) < 0.1 * np.linalg.norm(exact)


@pytest.mark.slow
def test_one_loud_step_in_whisper_does_not_drown_the_others_in_int8(tiny_encoder, tmp_path):
    module = saved_encoder(tiny_encoder("whisper"), tmp_path / "encoder").exact()
    whisper = module.layers.model
    whisper.embed_positions.weight[0, 0] = 1000  # only the first step will wake the unit below
    for layer in whisper.layers:
        layer.fc1.weight[0], layer.fc1.bias[0] = 1000 * torch.eye(32)[0], -5000
        layer.fc2.weight.mul_(10)[:, 0] = 0
    rows = [0.1 * features(320 * 90, 1)[:, 0]]
    (exact,) = TorchEncoder(module)(rows)
    (found,) = export_encoder(TorchEncoder(module), tmp_path / "encoder.onnx", int8=True)(rows)
    assert np.linalg.norm(found - exact) < 0.1 * np.linalg.norm(exact)


@pytest.mark.slow
def test_a_model_with_an_encoder_needs_no_torch(
    model, tiny_encoder, sample, small_install, tmp_path
):
    plain = Model.load(model)
    layers = saved_encoder(tiny_encoder("whisper"), tmp_path / "e")
    encoder = Encoder(layers, "/home/ida/tiny", 32, 500)
    front_end = replace(plain.front_end, encoder=encoder)
    blstm = BLSTM(Architecture(front_end.dim, plain.tree.num_pdfs, 1, 16))
    network = AcousticModel(blstm, plain.network.log_priors)
    replace(plain, front_end=front_end, network=network).save(tmp_path / "original")
    out = run_export(tmp_path / "original", tmp_path / "out", "--int8")
    assert not list(out.rglob("*.safetensors"))
    assert not [file for file in out.rglob("*.*") if b"/home/ida" in file.read_bytes()]
    file = sample["test-sample"][0].recording.source
    assert small_install("decode", "--model", out, file).stdout.startswith(Path(file).stem)
    small_install("decode", "--model", out, "--live", file)


def test_export_replaces_only_an_earlier_export(model, exported, tmp_path):
    again = shutil.copytree(exported, tmp_path / "again")
    (again / "notes.txt").write_text("mine")
    assert (run_export(model, again) / "notes.txt").read_text() == "mine"
    for source, out, message in [
        (model, model, "the model itself"),
        (model, shutil.copytree(model, tmp_path / "other"), "not an exported model"),
        (exported, tmp_path / "twice", "already"),
    ]:
        with pytest.raises(asr.AsrError, match=message):
            run_export(source, out)


def test_an_exported_network_is_tied_to_its_model(exported, tmp_path):
    copy = shutil.copytree(exported, tmp_path / "copy")
    (copy / "network/network.onnx").write_bytes(b"")
    with pytest.raises(asr.AsrError, match=r"network/network\.onnx"):
        asr.Recognizer.load(copy)
