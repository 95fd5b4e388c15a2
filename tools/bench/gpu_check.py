"""The CUDA tests, the sample recipe on three replicas and under torchrun, and the training step
beside a stock LSTM. Without a GPU, the same steps are rehearsed on the CPU."""

import argparse
import json
import os
import platform
import re
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import torch
from training import SHAPES, step_row

from asr.nnet.devices import choose_precision, cpu_tuned, training_devices

CHECKOUT = Path(__file__).resolve().parents[2]
RECIPE = ["bash", CHECKOUT / "recipes/librispeech/run.sh"]
WORST_SAMPLE_WER = 10  # the sample is easy, so more means that training went wrong
NOT_FLAT = "not part of single contiguous chunk"


class CheckError(Exception):
    pass


class Checks:
    """Each returns its result in a few words, or raises `CheckError`."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.device = torch.device(training_devices(None)[0])
        self.cards = torch.cuda.device_count() if self.device.type == "cuda" else 0

    def tests(self) -> str:
        chosen = ["-m", "cuda"] if self.cards else ["tests/training/test_data_parallel.py"]
        command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", *chosen]
        summary = self._run("tests", command, CHECKOUT).strip().splitlines()[-1]
        return ", ".join(re.findall(r"\d+ (?:passed|skipped)", summary))

    def replicas(self) -> str:
        gpus = ",".join(str(n % self.cards) for n in range(3)) if self.cards else "cpu"
        options = ["--gpus", gpus, *["--require-gpus"] * bool(self.cards)]
        self._run("replicas", [*RECIPE, "--exp", "replicas", *options])
        return f"--gpus {gpus}: {self._wer('replicas')}"

    def ranks(self) -> str:
        count, gpus = self.cards or 2, ["--require-gpus"] if self.cards else ["--gpus", "cpu"]
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            port = probe.getsockname()[1]
        torchrun = [sys.executable, "-m", "torch.distributed.run", f"--nproc-per-node={count}"]
        torchrun += ["--master-addr=127.0.0.1", "--local-addr=127.0.0.1", f"--master-port={port}"]
        train = ["-m", "asr.train", "--from", "replicas", "--exp", "ranks", "--seed", "1", *gpus]
        self._run("ranks", [*torchrun, *train])
        self._run("ranks", [*RECIPE, "--exp", "ranks", "--stage", "6", *gpus])
        return f"{count} rank{'s' * (count > 1)}: {self._wer('ranks')}"

    def step(self, precision: torch.dtype) -> str:
        with cpu_tuned(torch.get_num_threads()):
            row = step_row(SHAPES[0 if self.cards else -1], precision, 3, self.device)
        return f"{row.ours:,.0f} frames/s, {row.ours / row.peer:.2f} times stock nn.LSTM's"

    def _wer(self, exp: str) -> str:
        wer = max(json.loads((self.folder / exp / "results.json").read_text())["wer"].values())
        if wer > WORST_SAMPLE_WER:
            raise CheckError(f"WER {wer}, where under {WORST_SAMPLE_WER} is expected")
        return f"WER {wer}"

    def _run(self, name: str, command: list, folder: Path | None = None) -> str:
        loopback = "lo0" if sys.platform == "darwin" else "lo"
        environment = {"HF_HUB_OFFLINE": "1", "ASR_PYTHON": sys.executable}
        environment |= dict.fromkeys(["GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME"], loopback)
        done = subprocess.run(
            command,
            cwd=folder or self.folder,
            env=os.environ | environment,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        with (self.folder / f"{name}.log").open("a") as log:
            log.write(done.stdout)
        if done.returncode or NOT_FLAT in done.stdout:
            fault = f"exit status {done.returncode}" if done.returncode else "weights not flat"
            raise CheckError(f"{fault}; see {name}.log")
        return done.stdout


def describe_machine(cards: int) -> str:
    versions = f"torch {torch.__version__}, Python {platform.python_version()}"
    if not cards:
        return f"No GPU works here, so this is a rehearsal on the CPU ({versions})."
    names = ", ".join(torch.cuda.get_device_name(card) for card in range(cards))
    return f"{names}; CUDA {torch.version.cuda}, cuDNN {torch.backends.cudnn.version()}, {versions}"


def main() -> int:
    argparse.ArgumentParser(prog="bash tools/gpu_check.sh", description=__doc__).parse_args()
    checks = Checks(Path(tempfile.mkdtemp(prefix="asr-gpu-check-")))
    steps: dict[str, Callable[[], str]] = {
        "CUDA tests" if checks.cards else "Tests on CPU replicas": checks.tests,
        "Sample recipe" + ", three replicas" * bool(checks.cards): checks.replicas,
        "Sample recipe, torchrun": checks.ranks,
    }
    for precision in (torch.float32, choose_precision("auto", checks.device)):
        name = "fp32" if precision == torch.float32 else "bf16"
        steps[f"Training step, {name}"] = partial(checks.step, precision)
    lines, failed = ["| Check | Result | Seconds |", "|---|---|---|"], False
    for name, check in steps.items():
        print(f"{name} ...", file=sys.stderr)
        start = time.monotonic()
        try:
            result = f"ok: {check()}"
        except (CheckError, AssertionError, RuntimeError) as error:
            result, failed = f"FAILED: {str(error).splitlines()[0]}", True
        lines.append(f"| {name} | {result} | {time.monotonic() - start:.0f} |")
    print(describe_machine(checks.cards), "", *lines, sep="\n")
    if failed:
        print(f"\nThe logs are in {checks.folder}", file=sys.stderr)
    else:
        shutil.rmtree(checks.folder)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
