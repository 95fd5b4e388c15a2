"""Being killed, and being installed."""

import os
import shutil
import signal
import subprocess
import sys
import time

import pytest

from asr.experiment.config import bundled

pytestmark = pytest.mark.slow
CHECKOUT = bundled("data").parent
# What appears in the experiment while each stage is at work, and the step that it must not finish.
SIGNS = {
    1: ("data/hashes.json", "corpus"),
    2: ("feats/train/.fbank*", "features/test-sample"),
    3: ("lang", "lm"),
    4: ("ali/train/fmllr", "alignments"),
    5: ("nnet/last.pt", "train"),
    6: (".lattices*", "model"),
    7: ("decode/dev-sample.txt", "decode/test-sample"),
}


def start_until(shell, command, exp, sign):
    process = subprocess.Popen(
        command,
        cwd=shell.folder,
        env=shell.env,
        stderr=subprocess.PIPE,
        start_new_session=True,
        # As at a terminal. If pytest is a background job, its children inherit an ignored Ctrl-C.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    while not any(exp.glob(sign)):
        assert process.poll() is None, process.stderr.read()
        time.sleep(0.002)
    return process


def test_killed_once_in_each_stage_it_ends_on_the_same_result(shell):
    shell.recipe("librispeech", "--config", "quick.toml", "--exp", "calm")
    command = shell.recipe_command("librispeech", "--config", "quick.toml", "--exp", "killed")
    calm, killed = shell.folder / "calm", shell.folder / "killed"
    for sign, step in SIGNS.values():
        process = start_until(shell, command, killed, sign)
        os.killpg(process.pid, signal.SIGKILL)
        process.communicate()
        assert not (killed / "stamps" / f"{step}.json").exists()
    shell.run(*command)
    assert shell.results("killed")["scores"] == shell.results("calm")["scores"]
    for path in filter(lambda path: path.is_file(), (calm / "model").rglob("*")):
        assert (killed / path.relative_to(calm)).read_bytes() == path.read_bytes(), path


@pytest.mark.parametrize("how", ["SIGTERM to the script", "Ctrl-C"])
def test_a_signal_to_the_recipe_saves_training_first(finished, how):
    (finished.folder / "long.toml").write_text("[train]\nepochs = 200\n")
    command = finished.recipe_command("librispeech", "--config", "long.toml", "--stage", "5")
    events = finished.folder / "exp/sample/nnet/tensorboard"
    shutil.rmtree(events)
    process = start_until(finished, command, events, "*")
    time.sleep(0.3)
    if how == "Ctrl-C":
        os.killpg(process.pid, signal.SIGINT)
    else:
        process.terminate()
    said = process.communicate()[1].decode()
    assert process.returncode in (130, 143)
    assert "saved after step" in said
    assert "Stage 6" not in said


def test_ctrl_c_stops_the_other_stages_too(shell):
    command, exp = shell.recipe_command("librispeech"), shell.folder / "exp/sample"
    process = start_until(shell, command, exp, "ali/train/alignments")
    os.killpg(process.pid, signal.SIGINT)
    said = process.communicate()[1].decode()
    assert (process.returncode, said.splitlines()[-1]) == (130, "error: interrupted")
    assert not (exp / "stamps/alignments.json").exists()


def test_train_alone_prepares_the_sample(shell):
    said = shell.asr("train", "--epochs", 1, "--gpus", "0,1,2").stderr
    assert "preparing the bundled synthetic sample" in said
    assert (shell.folder / "exp/sample/nnet/final").is_dir()


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_installed_outside_the_checkout(shell, sample, source):
    pip = [sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check"]
    offline = ["--no-deps", "--no-build-isolation", "--no-index"]
    copy = shell.folder / "source"
    copy.mkdir()
    for name in ("asr", "data", "recipes"):
        shutil.copytree(CHECKOUT / name, copy / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("setup.cfg", "pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(CHECKOUT / name, copy)
    if source == "wheel":
        shell.run(*pip, "wheel", *offline, copy)
        (target,) = shell.folder.glob("*.whl")
    else:
        git = ["git", "-C", copy, "-c", "user.name=test", "-c", "user.email=test@example.org"]
        for step in (["init"], ["add", "."], ["commit", "-m", "All"]):
            shell.run(*git, *step)
        target = f"git+{copy.as_uri()}"
    shell.run(*pip, "install", *offline, "--target", "site", target)
    shutil.rmtree(copy)

    shell.env["PYTHONPATH"] = str(shell.folder / "site")
    shell.run("site/bin/asr", "recipe", "librispeech", "--config", "quick.toml")
    assert (
        str(shell.folder / "site") in (shell.folder / "exp/sample/data/train/wav.scp").read_text()
    )
    assert shell.results("exp/sample")["wer"]["test-sample"] < 30
    audio = sample["test-sample"][0].recording.source
    assert len(shell.run("site/bin/asr", "decode", audio).stdout.split()) > 2
