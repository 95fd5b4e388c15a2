"""Training's speed on one core, on two, and as two independent runs that have a core each."""

import argparse
import os
import subprocess
import sys
import time
from contextlib import closing
from pathlib import Path

import torch

from asr.experiment.folder import Experiment
from asr.experiment.resources import Resources
from asr.nnet.devices import choose_precision, cpu_tuned
from asr.nnet.factory import build_network
from asr.stages.network import make_job
from asr.training.checkpoint import Position
from asr.training.cores import Cores
from asr.training.initial import architecture_of
from asr.training.learner import Learner
from asr.training.loop import Loop
from asr.training.ranks import Ranks


def frames_per_second(root: Path, cores: int, steps: int) -> float:
    """Of cross-entropy steps on the experiment's own batches, with the time to make those."""
    job = make_job(Experiment(root), Resources())
    settings, frames = job.settings, 0
    shape = architecture_of(settings, job.train.dim, job.num_pdfs, job.bands)
    precision = choose_precision(settings.precision, torch.device("cpu"))
    network = build_network(shape, settings.dropout, settings.route, precision)
    with cpu_tuned(cores), closing(Cores(cores)) as replicas:
        learner = Learner(network, settings, ["cpu"], Ranks(), cores=replicas)
        batches = Loop(job, {}, learner, Position(), torch.zeros(0).numpy()).batches()
        for step in range(-3, steps):
            if step == 0:
                start, frames = time.monotonic(), 0
            rows = batches.plan[step % len(batches)]
            count = int(rows["frames"].sum())
            learner.step(batches[step % len(batches)], len(rows), count, settings.lr / 100)
            frames += count
    return frames / (time.monotonic() - start)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--exp", type=Path, required=True, help="one with no trained encoder")
    parser.add_argument("--steps", type=int, default=80)
    parser.add_argument("--cores", type=int, help="time only one run, on so many")
    args = parser.parse_args()
    if args.cores:
        print(frames_per_second(args.exp, args.cores, args.steps))
        return
    os.environ.setdefault("GOMP_SPINCOUNT", "1000")  # as the commands do
    for name, runs in {"one core": [1], "two cores": [2], "two runs": [1, 1]}.items():
        commands = [[sys.executable, *sys.argv, "--cores", str(cores)] for cores in runs]
        started = [subprocess.Popen(command, stdout=subprocess.PIPE) for command in commands]
        print(f"{name}: {sum(float(run.communicate()[0]) for run in started):,.0f} frames/s")


if __name__ == "__main__":
    main()
