"""Tiny random encoders, trained with the BLSTM."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from torch.nn.utils import parameters_to_vector

from asr.base.errors import AsrError
from asr.base.storage.shards import ArrayStore
from asr.features.encoder import at_frames
from asr.nnet.acoustic import AcousticModel
from asr.nnet.encoder import MixedLayers
from asr.training import loop, trainer
from asr.training.data.windows import Windows
from asr.training.learner import Learner
from asr.training.optimizer import scalars_at
from asr.training.settings import TrainSettings
from asr.training.trainer import first_encoder, train
from tests.fixtures.audio_jobs import WINDOW_STEPS, audio_examples, audio_job, write_audio_data
from tests.fixtures.encoders import KINDS
from tests.training.test_processes import torchrun

both_families = pytest.mark.parametrize("kind", ["whisper", "wav2vec2"])

TWO_RANKS = """
import sys
from pathlib import Path
from asr.base.ranks import join_ranks
from asr.training.trainer import train
from tests.fixtures.audio_jobs import audio_job

with join_ranks():
    for data in sys.argv[1:]:
        train(audio_job(Path(data), "two", accumulate=2), gpus="cpu", jobs=1)
"""


@pytest.fixture
def data(tiny_encoder, tmp_path, kind):
    return write_audio_data(tmp_path, tiny_encoder(kind))


def run(job):
    train(job, gpus="cpu", jobs=1)
    return job.directory


def changed_weights(data, directory):
    before, after = (MixedLayers.load(d / "encoder/network") for d in (data, directory / "final"))
    pairs = zip(before.layers.model.named_parameters(), after.parameters(), strict=True)
    return [name for (name, old), new in pairs if not old.equal(new)]


@pytest.mark.parametrize("kind", KINDS)
def test_training_computes_the_features_that_decoding_does(data):
    job = audio_job(data, "nnet")
    batch = Windows(job.train, job.settings)[0]
    found = first_encoder(job, torch.float32)(batch.samples, batch.heard, 0 * batch.owners)
    assert len(found) > 1
    for row, expected in zip(
        found.detach(), job.audio.encoder.network(batch.samples.numpy()), strict=True
    ):
        np.testing.assert_allclose(row, at_frames(expected, 0, len(row)), atol=2e-3)


@pytest.mark.parametrize("kind", ["whisper"])
@pytest.mark.parametrize(("chunk_frames", "batch_size"), [(0, 1), (15, 3), (20, 99)])
def test_windows_hold_every_frame_once_on_any_ranks(data, chunk_frames, batch_size):
    examples = audio_examples(data, "train")
    settings = TrainSettings(chunk_frames=chunk_frames, batch_size=batch_size)
    whole = Windows(examples, settings)
    halves = [replace(whole, rank=rank, ranks=2) for rank in (0, 1)]
    batches = [whole[step] for step in range(len(whole))]
    assert len({batch.labels.shape for batch in batches}) == 1
    assert whole.width >= 2 * WINDOW_STEPS and whole.width % (chunk_frames or 150) == 0
    for step, batch in enumerate(batches):
        assert (batch.labels >= 0).sum() == whole.frames(step)
        assert torch.cat([half[step].samples for half in halves]).equal(batch.samples)
    real = torch.cat([batch.labels for batch in batches]) >= 0
    assert real.sum() == examples.num_frames.sum()
    pieces = whole.pieces.tolist()
    expected = {
        "labels": [examples.labels(*piece[:3]) for piece in pieces],
        "features": [examples.row(*piece, None)[0] for piece in pieces],
        "samples": [examples.row(*piece, None)[1] for piece in pieces],
    }
    for name, rows in expected.items():
        found = torch.cat([getattr(batch, name) for batch in batches]).view(*real.shape, -1)
        np.testing.assert_array_equal(found[real].squeeze(1), np.concatenate(rows))
    assert pieces[0][0] in whole.utterances(0)[0]


@pytest.mark.parametrize("kind", ["w2v-bert"])
def test_an_utterance_is_standardised_without_its_neighbours_in_the_window(data):
    layers = first_encoder(audio_job(data, "nnet"), torch.float32).mixed.layers
    own, owners = torch.randn(1, 6400), torch.arange(80)[None] // 40
    own[:, -240:] = own[:, :240] = 0  # what frames at the border share
    loud = 30 * own.flip(1).cumsum(1) * (own != 0)
    joined = layers.embed_joined(torch.cat([own, loud], 1), torch.ones(1, 80), owners)
    alone = torch.cat([layers.embed(own), layers.embed(loud)], 1)
    torch.testing.assert_close(joined, alone, atol=1e-3, rtol=0)


@pytest.mark.parametrize("rate", [8000, 16000])
def test_perturbed_rows_keep_their_labels_and_fit_the_window(tiny_encoder, tmp_path, rate):
    data = write_audio_data(tmp_path, tiny_encoder("whisper"), rate)
    examples = audio_examples(data, "train", rate, reverb=0, background=0.5, band_masks=0)
    assert examples.num_frames.max() > 2 * WINDOW_STEPS
    settings = TrainSettings(chunk_frames=0, time_mask_share=0.2)
    epochs = [Windows(examples, settings, epoch) for epoch in (0, 1)]
    assert epochs[0].pieces["frames"].max() <= 2 * WINDOW_STEPS
    batch, other = (epoch[0] for epoch in epochs)
    assert (batch.labels >= 0).all()
    assert not batch.features[0, :5].equal(other.features[0, :5])
    middles = batch.labels % 3 == 1
    hertz = 100 * torch.fft.rfft(batch.samples.unflatten(1, (-1, 160))[middles]).abs().argmax(1)
    assert ((hertz / 800).round() == batch.labels[middles] // 3).float().mean() > 0.9
    assert 0.05 < 1 - batch.heard.mean() < 0.4
    assert not batch.features[batch.heard == 0].any()


def test_most_rows_lose_their_ends_silence_and_none_loses_speech(tiny_encoder, tmp_path):
    data = write_audio_data(tmp_path, tiny_encoder("whisper"))
    pause, word = [0, -1, 30, 30, 30], [4, 0, 5, 5, 5]
    rows = {"both": [pause, word, pause], "last": [word, pause], "no words": [pause]}
    ArrayStore.write(data / "train/alignments", ((k, np.int32(v)) for k, v in rows.items()))
    examples, settings = audio_examples(data, "train"), TrainSettings(chunk_frames=0)
    examples.window_frames, spans = 999, {key: [] for key in rows}
    for epoch in range(50):
        pieces = Windows(examples, settings, epoch).pieces
        for utterance, start, stop, _ in pieces.tolist():
            spans[examples.ids[utterance]].append((start, stop))
    starts, stops = np.array(spans["both"]).T
    assert (starts.min(), stops.max()) == (0, 195) and starts.max() <= 85 and stops.min() >= 110
    assert np.median(stops - starts) < 70
    assert {start for start, _ in spans["last"]} == {0} and set(spans["no words"]) == {(0, 90)}


@both_families
def test_three_replicas_give_the_weights_of_one(data, assert_same_run, monkeypatch):
    one = run(audio_job(data, "one"))
    monkeypatch.setattr(trainer, "training_devices", lambda *_: ["cpu"] * 3)
    assert_same_run(one, run(audio_job(data, "three", recompute="always")), 2e-4)
    assert any("layers.0" in name for name in changed_weights(data, one))


@both_families
def test_two_cores_give_the_weights_of_one_with_the_sequence_loss(data, assert_same_run):
    job = audio_job(data, "cores", batch_size=8, sequence_share=0.5, recompute="always")
    assert Windows(job.train, job.settings).most_replicas() >= 2
    train(job, gpus="cpu", jobs=2)
    assert_same_run(
        run(audio_job(data, "one", batch_size=8, sequence_share=0.5)), job.directory, 2e-4
    )


@pytest.mark.slow
def test_two_ranks_give_the_weights_of_one(tiny_encoder, tmp_path, assert_same_run):
    folders = [write_audio_data(tmp_path / k, tiny_encoder(k)) for k in ("whisper", "wav2vec2")]
    (tmp_path / "ranks.py").write_text(TWO_RANKS)
    done = torchrun(tmp_path / "ranks.py", *folders)
    assert done.returncode == 0, done.stderr
    for data in folders:
        assert_same_run(run(audio_job(data, "one")), data / "two", 2e-4)


@both_families
def test_a_stopped_run_resumes_exactly(data, assert_same_run, monkeypatch):
    options = {"dropout": 0.1, "encoder_pull": 0.3}
    whole = run(audio_job(data, "whole", **options))
    job, step = audio_job(data, "stopped", checkpoint_seconds=0, **options), Learner.step

    def stopping(self, *args):
        if self.updates == 4:
            raise KeyboardInterrupt
        return step(self, *args)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Learner, "step", stopping)
        run(job)
    assert_same_run(whole, run(job))


@both_families
def test_frozen_layers_keep_their_weights_and_bf16_trains(data):
    changed = changed_weights(data, run(audio_job(data, "top", frozen_layers=2, precision="bf16")))
    assert changed
    assert all("layers.2." in name for name in changed)
    with pytest.raises(AsrError, match="only 3 layers of the encoder are in use"):
        run(audio_job(data, "none", frozen_layers=3))


@pytest.mark.parametrize("kind", ["whisper"])
def test_the_stored_encoder_is_the_average_that_was_evaluated(data, caplog):
    seen, job = [], audio_job(data, "nnet", priors="posteriors")
    sound = np.random.default_rng(0).normal(size=9000).astype(np.float32)
    run(replace(job, evaluate=lambda model: seen.extend(model.encoder.encode([sound], 16000))))
    (stored,) = AcousticModel.load(job.directory / "final").encoder.encode([sound], 16000)
    np.testing.assert_allclose(stored, seen[-1], atol=1e-5)
    assert np.abs(stored - job.audio.encoder.encode([sound], 16000)[0]).max() > 1e-3
    assert "training will take about" in caplog.text


@both_families
def test_the_stored_encoder_is_pulled_back_towards_the_pretrained_one(data):
    jobs = audio_job(data, "free"), audio_job(data, "pulled", encoder_pull=0.25)
    folders = data, *(run(job) / "final" for job in jobs)
    first, free, pulled = (
        parameters_to_vector(MixedLayers.load(folder / "encoder/network").parameters())
        for folder in folders
    )
    assert (pulled - first).norm() / (free - first).norm() == pytest.approx(0.75, abs=0.01)
    assert (pulled - free.lerp(first, 0.25)).norm() < 0.05 * (free - first).norm()


@pytest.mark.parametrize("kind", ["whisper"])
def test_a_large_held_out_set_is_thinned_and_no_frame_counts_as_lost(data, monkeypatch, caplog):
    job, measure, frames = audio_job(data, "nnet", epochs=1, batch_size=1), Learner.measure, []

    def counting(self, batch):
        frames.append(int((batch.labels >= 0).sum()))
        return measure(self, batch)

    monkeypatch.setattr(Learner, "measure", counting)
    monkeypatch.setattr(loop, "FEWEST_HELDOUT_FRAMES", 0)
    run(replace(job, heldout=job.train))
    assert 0 < sum(frames) < job.train.num_frames.sum() / 3
    assert "left out" not in caplog.text


@pytest.mark.parametrize(
    ("kind", "depth"),
    [
        ("whisper", {"encoder_layers": 32}),
        ("xls-r", {"num_hidden_layers": 48}),
        ("wavlm", {"num_hidden_layers": 24}),
    ],
)
def test_at_the_largest_depths_recomputing_saves_memory(tiny_encoder, tmp_path, kind, depth):
    data, kept, gradients = write_audio_data(tmp_path, tiny_encoder(kind, **depth)), [], []
    for recompute in ("never", "always"):
        job = audio_job(data, "nnet", recompute=recompute)
        encoder = first_encoder(job, torch.float32)
        batch = Windows(job.train, job.settings)[0]
        kept.append(0)

        def keep(tensor):
            kept[-1] += tensor.numel()
            return tensor

        with torch.autograd.graph.saved_tensors_hooks(keep, lambda tensor: tensor):
            loss = encoder(batch.samples, batch.heard, batch.owners).sin().mean()
        learning = [weight for weight in encoder.parameters() if weight.requires_grad]
        gradients.append(torch.autograd.grad(loss, learning))
    torch.testing.assert_close(*gradients)
    assert kept[1] < kept[0] / 3


def test_the_encoder_waits_and_then_warms_up():
    settings = TrainSettings(epochs=10, warmup=0.1, encoder_lr=1e-4, encoder_delay=1.0)
    rates = [scalars_at(settings, epoch, 0, 0).encoder_lr for epoch in (0.9, 1.1, 2.0, 9.9)]
    assert rates[0] == 0 < rates[1] < rates[2] / 5
    assert rates[2] == pytest.approx(1e-4 * 0.8 / 0.9)
    assert rates[3] < rates[2] / 20
