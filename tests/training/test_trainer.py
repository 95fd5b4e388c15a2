import errno
import os
import shutil
import signal
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from filelock import FileLock
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from asr.base.errors import AsrError
from asr.base.storage.formats import Format
from asr.nnet.acoustic import AcousticModel
from asr.training import checkpoint, loop, trainer
from asr.training.checkpoint import Checkpoint, Position, load_latest
from asr.training.history import IDENTITY, finished_model, read_history, weights_of
from asr.training.job import DevResult
from asr.training.learner import Learner
from asr.training.optimizer import learning_rate
from asr.training.settings import TrainSettings


def train(job, **options):
    return trainer.train(job, gpus="cpu", jobs=1, **options)


def changed(job, **settings):
    return replace(job, settings=replace(job.settings, **settings))


@pytest.fixture
def steps(monkeypatch):
    """Records each step's learning rate; `signal_at[n]` is sent during the nth."""

    class Steps(list):
        def __init__(self):
            self.signal_at = {}

    taken, step = Steps(), Learner.step

    def spy(self, batch, scalars):
        taken.append(scalars.lr)
        if len(taken) in taken.signal_at:
            os.kill(os.getpid(), taken.signal_at[len(taken)])
        return step(self, batch, scalars)

    monkeypatch.setattr(Learner, "step", spy)
    return taken


@pytest.mark.parametrize(
    ("chunk_frames", "priors", "optimizer"), [(0, "counts", "adamw"), (12, "posteriors", "muon")]
)
def test_it_learns_and_leaves_a_model(make_job, chunk_frames, priors, optimizer):
    job = make_job(
        epochs=12, chunk_frames=chunk_frames, priors=priors, optimizer=optimizer, lr=0.04
    )
    assert train(job)
    history = read_history(job.directory)
    assert [epoch.epoch for epoch in history] == list(range(1, 13))
    assert history[-1].heldout_accuracy > 0.8 > history[0].heldout_accuracy

    model = AcousticModel.load(job.directory / "final")
    assert finished_model(job.directory) == model.fingerprint
    labels = np.concatenate(job.train.all_labels)
    shares = np.bincount(labels) / len(labels)
    np.testing.assert_allclose(
        np.exp(model.log_priors), shares, atol=1e-6 if priors == "counts" else 0.04
    )
    for name, loss in [
        ("final", history[-1].heldout_loss),
        ("best", min(epoch.heldout_loss for epoch in history)),
    ]:
        model = AcousticModel.load(job.directory / name)
        scores = np.concatenate(model.log_posteriors(job.heldout.all_features))
        wanted = scores[np.arange(len(scores)), np.concatenate(job.heldout.all_labels)]
        assert -wanted.mean() == pytest.approx(loss, abs=1e-5)


def test_the_seed_fixes_the_run(make_job):
    jobs = [make_job("a"), make_job("b"), make_job("c", seed=1)]
    assert all(map(train, jobs))
    first, again, other = (finished_model(job.directory) for job in jobs)
    assert first == again != other


def test_tensorboard_shows_the_run(make_job):
    result = DevResult(12.5, [("a *b*", "a <c>")])
    job = replace(make_job(epochs=3, evaluate_every=2), evaluate=lambda model: result)
    train(job)
    assert [epoch.dev_wer for epoch in read_history(job.directory)] == [None, 12.5, 12.5]
    events = EventAccumulator(str(job.directory / "tensorboard")).Reload()
    curves = "loss accuracy learning_rate gradient_norm frames_per_second padding_share"
    assert set(events.Tags()["scalars"]) == {
        *(f"train/{name}" for name in curves.split()),
        *("heldout/loss", "heldout/accuracy", "dev/wer"),
    }
    text = events.Tensors("dev/transcripts/text_summary")[-1].tensor_proto.string_val[0]
    assert text == b"    REF a *b*\n    HYP a <c>"


def test_it_needs_no_heldout_data(make_job, toy):
    job = replace(make_job(), heldout=toy(0))
    train(job)
    assert read_history(job.directory)[-1].heldout_loss is None


@pytest.mark.parametrize("optimizer", ["adamw", "muon"])
def test_three_replicas_and_accumulation_give_one_device_s_updates(
    make_job, monkeypatch, assert_same_run, caplog, optimizer
):
    """Uneven lengths, a last batch of one row, and a NaN on one replica."""
    settings = {"chunk_frames": 0, "dropout": 0.0, "route": "packed", "lr": 0.003}
    jobs = [make_job(name, optimizer=optimizer, **settings) for name in ("one", "three", "passes")]
    for job in jobs:
        job.train.all_features[3][:] = np.nan
    train(jobs[0])
    train(changed(jobs[2], accumulate=3, route="padded"))
    monkeypatch.setattr(trainer, "training_devices", lambda *_: ["cpu"] * 3)
    train(jobs[1])
    assert caplog.text.count("non-finite loss on utt0-03\n") == 6
    for job in jobs[1:]:
        assert_same_run(jobs[0].directory, job.directory, 1e-5)


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_saves_and_a_rerun_replays_nothing(make_job, steps, assert_same_run, number):
    settings = {"optimizer": "muon", "conv_channels": 2}
    alone, stopped = make_job("alone", **settings), make_job("stopped", **settings)
    train(alone)
    rates = steps.copy()
    steps.clear()
    steps.signal_at = {3: number, 9: number}
    handler = signal.getsignal(number)
    for _ in range(2):
        with pytest.raises(KeyboardInterrupt):
            train(stopped)
        assert finished_model(stopped.directory) is None
    train(stopped)
    assert steps == rates
    assert signal.getsignal(number) == handler
    assert_same_run(alone.directory, stopped.directory)


def test_a_run_resumes_on_another_number_of_devices(make_job, steps, monkeypatch, assert_same_run):
    alone, moved = (make_job(name, dropout=0.0, lr=0.003) for name in ("alone", "moved"))
    steps.signal_at = {3: signal.SIGTERM}
    with pytest.raises(KeyboardInterrupt):
        train(moved)
    train(alone)
    monkeypatch.setattr(trainer, "training_devices", lambda *_: ["cpu"] * 3)
    train(moved)
    assert_same_run(alone.directory, moved.directory, 1e-5)


def test_a_finished_run_is_left_alone_or_given_more_epochs(make_job, steps, tmp_path):
    job = make_job()
    train(job)
    first = finished_model(job.directory)
    job = replace(job, directory=job.directory.rename(tmp_path / "moved"))
    steps.clear()
    assert not train(job)
    assert not train(changed(job, epochs=1, accumulate=2))
    assert not steps

    assert train(changed(job, epochs=6))
    assert len(read_history(job.directory)) == 6
    assert finished_model(job.directory) not in (first, None)
    peak = max(steps)
    assert 0.5 * job.settings.lr < peak < 0.8 * job.settings.lr
    assert max(steps[0], steps[-1]) < peak / 3


def test_the_learning_rate_rises_to_its_peak_and_falls():
    settings = TrainSettings(epochs=10, lr=1.0, warmup=0.2)
    rates = [learning_rate(settings, position) for position in (1, 2, 6, 10)]
    assert rates == pytest.approx([0.5, 1, 0.5, 0.01])
    assert learning_rate(replace(settings, warmup=0.0), 0) == 1


@pytest.mark.parametrize("finished", [True, False])
def test_a_change_is_refused_by_name_until_restart(make_job, steps, finished):
    job = make_job()
    if finished:
        train(job)
    else:
        steps.signal_at = {2: signal.SIGINT}
        with pytest.raises(KeyboardInterrupt):
            train(job)
    saved = (job.directory / "last.pt").read_bytes()
    other = replace(changed(job, layers=1, epochs=1), identity={"features": "b"})
    with pytest.raises(AsrError, match=r"features: a -> b; layers: 2 -> 1\).*--restart"):
        train(other)
    with pytest.raises(AsrError, match="labels outside"):
        train(replace(other, num_pdfs=2), restart=True)
    assert (job.directory / "last.pt").read_bytes() == saved
    assert train(other, restart=True)
    assert len(read_history(job.directory)) == 1


def test_a_scheduler_s_relaunch_does_not_repeat_restart(make_job, monkeypatch):
    job = make_job()
    train(job)
    monkeypatch.setenv("SLURM_RESTART_COUNT", "1")
    assert not train(job, restart=True)


def test_a_damaged_checkpoint_falls_back_to_the_one_before(
    make_job, steps, caplog, assert_same_run
):
    alone, damaged = make_job("alone"), make_job("damaged", checkpoint_seconds=0.0)
    steps.signal_at = {4: signal.SIGINT}
    with pytest.raises(KeyboardInterrupt):
        train(damaged)
    os.truncate(damaged.directory / "last.pt", 5000)
    train(damaged)
    assert "last.pt is damaged; falling back" in caplog.text
    assert "resuming after step 3 of epoch 1" in caplog.text
    train(alone)
    assert_same_run(alone.directory, damaged.directory)


def test_no_flipped_byte_of_a_checkpoint_goes_unnoticed(make_job, tmp_path):
    weights = torch.arange(20.0)
    Checkpoint({}, Position(step=3), {"weights": weights}).save(tmp_path)
    path = tmp_path / "last.pt"
    sound = path.read_bytes()
    for place in range(len(sound)):
        path.write_bytes(sound[:place] + bytes([sound[place] ^ 0x18]) + sound[place + 1 :])
        if read := checkpoint._read(path):
            assert read.position.step == 3
            assert torch.equal(read.learner["weights"], weights), place
    path.write_bytes(b"")
    with pytest.raises(AsrError, match=r"every checkpoint is damaged.*--restart"):
        load_latest(replace(make_job(), directory=tmp_path))


def test_an_older_checkpoint_is_migrated_and_a_newer_one_refused(make_job, tmp_path, monkeypatch):
    job = replace(make_job(), directory=tmp_path)
    Checkpoint(job.full_identity(), Position(step=3), {"old": 1}).save(tmp_path)
    later = Format("checkpoint", 2, (lambda fields: {**fields, "learner": {"new": 1}},))
    with monkeypatch.context() as patch:
        patch.setattr(checkpoint, "CHECKPOINT", later)
        read = load_latest(job)
        assert (read.position.step, read.learner) == (3, {"new": 1})
        read.save(tmp_path)
    with pytest.raises(AsrError, match=r"last.pt: checkpoint format version 2.*upgrade"):
        load_latest(job)


def test_a_full_disk_leaves_the_last_good_checkpoints(make_job, monkeypatch):
    job = make_job()
    train(job)
    before = {path.name: path.read_bytes() for path in job.directory.glob("*.pt*")}

    def fill(path, data):
        path.write_text("half")
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(Path, "write_bytes", fill)
        with pytest.raises(AsrError, match=r"No space left.*free some space"):
            train(changed(job, epochs=3))
    assert {path.name: path.read_bytes() for path in job.directory.glob("*.pt*")} == before
    assert train(changed(job, epochs=3))


def test_quick_epochs_share_a_checkpoint_and_the_best_model_waits_for_it(make_job, monkeypatch):
    saved, save, losses = [], Checkpoint.save, iter([3.0, 1.0, 2.0, 4.0] * 2)

    def spy(self, directory):
        saved.append(self.position.epoch)
        save(self, directory)

    monkeypatch.setattr(Checkpoint, "save", spy)
    monkeypatch.setattr(loop.Loop, "_measure_heldout", lambda _: (next(losses), 0.5))
    quick, slow = make_job("quick", epochs=4), make_job("slow", epochs=4)
    train(quick)
    assert saved == [4]
    monkeypatch.setattr(loop, "EPOCH_CHECKPOINT_SECONDS", 0)
    train(slow)
    assert saved == [4, 1, 2, 3, 4]
    best = weights_of(quick.directory / "best")
    assert best == weights_of(slow.directory / "best") != finished_model(quick.directory)


def test_two_runs_cannot_write_one_directory(make_job):
    job = make_job()
    job.directory.mkdir()
    with FileLock(job.directory / ".lock"), pytest.raises(AsrError, match="another run"):
        train(job)


def test_a_skipped_step_changes_nothing_and_a_run_of_them_stops(make_job, caplog):
    job = make_job(max_bad_steps=3, checkpoint_seconds=0.0)
    for features in job.train.all_features:
        features[:, 2] = np.inf
    with pytest.raises(AsrError, match=r"3 steps in a row, the last on utt0-.*--lr"):
        train(job)
    assert caplog.text.count("skipped step") == 3
    last, previous = (torch.load(job.directory / n)["learner"] for n in ("last.pt", "previous.pt"))
    torch.testing.assert_close(last["network"], previous["network"], atol=0, rtol=0)
    assert not any(v.any() for state in last["optimizer"]["state"].values() for v in state.values())


def test_gradients_are_clipped_to_the_norm(make_job, steps):
    job = make_job(clip_norm=0.001)
    steps.signal_at = {1: signal.SIGINT}
    with pytest.raises(KeyboardInterrupt):
        train(job)
    states = torch.load(job.directory / "last.pt")["learner"]["optimizer"]["state"].values()
    moment = torch.nn.utils.get_total_norm([state["exp_avg"] for state in states])
    assert moment == pytest.approx(0.1 * 0.001, rel=1e-4)


def test_the_largest_batch_goes_first_and_lack_of_memory_names_the_setting(make_job, monkeypatch):
    job = make_job(chunk_frames=0, stretch=0.0)
    shapes = []

    def exhaust(self, batch, phase):
        shapes.append(batch.labels.shape)
        torch.empty(1 << 60, dtype=torch.uint8)

    monkeypatch.setattr(Learner, "_backward", exhaust)
    with pytest.raises(AsrError, match=r"out of memory.*accumulate.*batch_frames"):
        train(job)
    assert shapes == [(4, job.train.num_frames.max())]


def test_bad_labels_are_refused_by_utterance_before_training(make_job, steps):
    job = make_job()
    job.train.all_labels[1][0] = 7
    job.train.all_labels[2][0] = -1
    job.train.all_labels[4] = job.train.all_labels[4][1:]
    complaint = r"(?s)0\.\.6 in utt0-01 \(7\), utt0-02 \(-1\).*ali-to-pdf.*length in utt0-04"
    with pytest.raises(AsrError, match=complaint):
        train(job)
    assert not steps


def test_fine_tuning_starts_from_a_model_and_keeps_its_architecture(make_job):
    base = make_job("base", epochs=4)
    train(base)
    tuned = replace(make_job("tuned", layers=5, epochs=1, lr=1e-6), init=base.directory / "final")
    train(tuned)
    losses = [read_history(job.directory)[-1].heldout_loss for job in (base, tuned)]
    assert losses[1] == pytest.approx(losses[0], abs=1e-3)
    with pytest.raises(AsrError, match="to 7 pdfs, but the data has 5 and 9"):
        train(replace(tuned, num_pdfs=9), restart=True)


@pytest.mark.parametrize("finished", [True, False])
def test_a_run_from_before_a_setting_has_its_old_value(make_job, steps, finished):
    job = make_job()
    train(job)
    path = job.directory / "last.pt"
    document = torch.load(path)
    del document["identity"]["sequence_weight"]
    torch.save(document, path)
    IDENTITY.write(job.directory / "identity.json", document["identity"])
    if not finished:
        shutil.rmtree(job.directory / "final")

    def later(speed, **settings):
        identity = {**job.identity, "augment.speed": speed}
        return changed(replace(job, identity=identity), epochs=3, **settings)

    with pytest.raises(AsrError, match=r"\(data.augment.speed: 0.1 -> 0.5\)"):
        train(later("0.5"))
    with pytest.raises(AsrError, match=r"\(sequence_weight: 0.9 -> 1.0\)"):
        train(later("0.1", sequence_weight=1.0))
    first = len(steps)
    assert train(later("0.1"))
    assert len(steps) - first < first
