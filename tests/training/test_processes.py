"""Real processes: torchrun over gloo on the loopback interface, and SIGKILL."""

import os
import signal
import subprocess
import sys

import numpy as np
import pytest
import torch

from asr.base import ranks
from asr.base.errors import AsrError
from asr.train import main
from asr.training.history import finished_model
from tests.fixtures.training import torchrun_command

SELF_SIGNALLING = """
import os
from asr.base.console import run_command
from asr.training.learner import Learner
from asr.train import main

step = Learner.step

def signalling(self, *args):
    first_attempt = os.environ.get("TORCHELASTIC_RESTART_COUNT", "0") == "0"
    if self.updates == {update} and self.ranks.rank == self.ranks.size - 1 and first_attempt:
        os.kill(os.getpid(), {number})
    return step(self, *args)

Learner.step = signalling
run_command(main)
"""


def signalling(tmp_path, update, number):
    """A script that is `asr.train`, but whose last rank gets a signal after `update` updates."""
    path = tmp_path / "signalling.py"
    path.write_text(SELF_SIGNALLING.format(update=update, number=int(number)))
    return str(path)


def python(*arguments):
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}
    environment |= {"OMP_NUM_THREADS": "1", "PYTHONPATH": os.pathsep.join(sys.path)}
    return subprocess.run(
        [sys.executable, *arguments], env=environment, capture_output=True, text=True, timeout=600
    )


def torchrun(*arguments):
    return python(*torchrun_command(), *arguments)


@pytest.fixture
def flags(tmp_path, toy, make_config):
    """13 uneven utterances, one of them NaN, in batches of 4: a rank has no row of the last."""
    corpus = toy(13)
    corpus.all_features[3][:] = np.nan
    dev = toy(3, 1).write(tmp_path / "dev")
    data = [*corpus.write(tmp_path / "train"), "--dev-feats", dev[1], "--dev-ali", dev[3]]

    def make(name, **settings):
        settings = {"chunk_frames": 0, "lr": 0.003, **settings}
        return [*data, *make_config(**settings), "--gpus", "cpu", "--exp", str(tmp_path / name)]

    return make


@pytest.mark.parametrize("optimizer", ["adamw", "muon"])
def test_two_ranks_give_one_device_s_updates(flags, tmp_path, assert_same_run, optimizer):
    main(flags("one", dropout=0.0, optimizer=optimizer))
    result = torchrun("-m", "asr.train", *flags("two", dropout=0.0, optimizer=optimizer))
    assert result.returncode == 0, result.stderr
    assert "2 ranks; this one has the CPU" in result.stderr
    assert result.stderr.count("non-finite loss on utt0-03\n") == 2  # once an epoch
    assert len(list((tmp_path / "two/nnet/tensorboard").iterdir())) == 1
    assert_same_run(tmp_path / "one/nnet", tmp_path / "two/nnet", 1e-5)


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="it reads the threads' names in /proc")
def test_no_thread_of_gloo_outlives_training_to_abort_the_exit(flags, tmp_path):
    (tmp_path / "threads.py").write_text(
        "import gc, pathlib, asr.train\n"
        "gc.disable()\n"
        "asr.train.main()\n"
        "print([path.read_text() for path in pathlib.Path('/proc/self/task').glob('*/comm')])"
    )
    result = torchrun(str(tmp_path / "threads.py"), *flags("two"))
    assert result.returncode == 0, result.stderr
    assert "python" in result.stdout
    assert "gloo" not in result.stdout


@pytest.mark.slow
def test_two_ranks_give_one_device_s_updates_to_a_user_s_network(
    flags, tmp_path, assert_same_run, awkward_network
):
    def arguments(name):
        given = flags(name, optimizer="muon")
        config = tmp_path / "train.toml"
        config.write_text(config.read_text().replace("{}", "{norm = false}"))
        return [*given, "--network", f"{awkward_network}:Net"]

    main(arguments("one"))
    result = torchrun("-m", "asr.train", *arguments("two"))
    assert result.returncode == 0, result.stderr
    assert_same_run(tmp_path / "one/nnet", tmp_path / "two/nnet", 1e-4)


def test_a_killed_run_ends_on_the_weights_of_one_left_alone(flags, tmp_path, assert_same_run):
    settings = {"chunk_frames": 12, "checkpoint_seconds": 0.0, "dropout": 0.3}
    main(flags("alone", **settings))
    killed = python(signalling(tmp_path, 9, signal.SIGKILL), *flags("killed", **settings))
    assert killed.returncode == -signal.SIGKILL, killed.stderr
    assert finished_model(tmp_path / "killed/nnet") is None
    main(flags("killed", **settings))
    assert_same_run(tmp_path / "alone/nnet", tmp_path / "killed/nnet")
    assert finished_model(tmp_path / "killed/nnet") == finished_model(tmp_path / "alone/nnet")


@pytest.mark.slow
def test_sigterm_on_one_rank_saves_all_and_one_process_resumes(flags, tmp_path, assert_same_run):
    main(flags("one", dropout=0.0))
    script = signalling(tmp_path, 5, signal.SIGTERM)
    stopped = torchrun(script, *flags("two", dropout=0.0, accumulate=2))
    assert "saved after step 2 of epoch 2" in stopped.stderr
    main(flags("two", dropout=0.0))
    assert_same_run(tmp_path / "one/nnet", tmp_path / "two/nnet", 1e-5)


@pytest.mark.slow
def test_torchrun_relaunches_a_killed_rank_and_goes_on(flags, tmp_path, assert_same_run):
    main(flags("one", dropout=0.0))
    arguments = [*flags("two", dropout=0.0, checkpoint_seconds=0.0), "--restart"]
    result = torchrun("--max-restarts=1", signalling(tmp_path, 5, signal.SIGKILL), *arguments)
    assert result.returncode == 0, result.stderr
    assert "resuming after step 1 of epoch 2" in result.stderr
    assert_same_run(tmp_path / "one/nnet", tmp_path / "two/nnet", 1e-5)


@pytest.mark.slow
def test_the_writer_s_refusal_reaches_every_rank(flags):
    result = torchrun("-m", "asr.train", *flags("two"), "--num-pdfs", "3")
    assert result.returncode != 0
    assert result.stderr.count("convert them with ali-to-pdf") == 2


@pytest.fixture
def second_rank(monkeypatch):
    for name, value in {"WORLD_SIZE": "2", "RANK": "1", "LOCAL_RANK": "1"}.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(ranks, "_fresh_store", lambda _: torch.distributed.HashStore())


def test_a_failing_rank_does_not_wait_to_close_its_connections(second_rank, monkeypatch):
    closed = []
    monkeypatch.setattr(ranks.dist, "init_process_group", lambda *_, **__: None)
    monkeypatch.setattr(ranks.dist, "destroy_process_group", lambda: closed.append(True))
    with pytest.raises(AsrError, match=r"^out of memory$"), ranks.join_ranks():
        raise AsrError("out of memory")
    assert not closed
    with ranks.join_ranks():
        pass
    assert closed


def test_a_rank_that_cannot_connect_names_the_interface_setting(second_rank, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "no-such-card")
    with pytest.raises(AsrError, match=r"no-such-card.*GLOO_SOCKET_IFNAME"), ranks.join_ranks():
        pass


@pytest.mark.cuda
@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")
def test_two_ranks_over_nccl_give_one_gpu_s_updates(flags, tmp_path, assert_same_run):
    settings = {"dropout": 0.0, "chunk_frames": 12, "sequence_share": 0.5}  # which are replayed
    main([*flags("one", **settings), "--gpus", "0"])
    result = torchrun("-m", "asr.train", *flags("two", **settings), "--gpus", "0,1")
    assert result.returncode == 0, result.stderr
    assert_same_run(tmp_path / "one/nnet", tmp_path / "two/nnet", 1e-3)
