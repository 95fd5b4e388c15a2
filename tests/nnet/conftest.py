import contextlib
import dataclasses
import importlib
import logging
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch import nn

from asr.console import log
from asr.nnet.archives import write_matrix
from asr.nnet.job import Job
from asr.nnet.settings import TrainSettings

NUM_PDFS = 7
TINY = TrainSettings(
    layers=2, hidden_size=8, stack=2, bottleneck=6, batch_size=4, chunk_frames=12, epochs=2, lr=0.02
)


class Toy:
    """`Examples` whose features are their label's mean plus noise."""

    dim = 5

    def __init__(self, utterances, seed=0):
        rng = np.random.default_rng(seed)
        means = 2 * np.random.default_rng(99).normal(size=(NUM_PDFS, self.dim))
        self.ids = [f"utt{seed}-{index:02d}" for index in range(utterances)]
        self.num_frames = rng.integers(5, 40, utterances)
        self.all_labels = [rng.integers(0, NUM_PDFS, n).repeat(3)[:n] for n in self.num_frames]
        self.all_features = [
            (10 + means[labels] + rng.normal(0, 0.3, (len(labels), self.dim))).astype(np.float32)
            for labels in self.all_labels
        ]

    def labels(self, index, start=0, stop=None):
        return self.all_labels[index][start:stop]

    def features(self, index, start, stop, rng):
        return self.all_features[index][start:stop].copy()

    def write(self, directory):
        """As Kaldi archives. Returns the flags of `asr.train` that name them."""
        directory.mkdir(exist_ok=True)
        with (directory / "feats.ark").open("wb") as stream:
            for key, features in zip(self.ids, self.all_features, strict=True):
                write_matrix(stream, key, features)
        pairs = zip(self.ids, self.all_labels, strict=True)
        lines = [" ".join([key, *map(str, labels)]) + "\n" for key, labels in pairs]
        (directory / "pdf.ark").write_text("".join(lines))
        feats, ali = str(directory / "feats.ark"), str(directory / "pdf.ark")
        return ["--feats", feats, "--ali", ali, "--num-pdfs", str(NUM_PDFS)]


@pytest.fixture(autouse=True)
def one_thread_and_captured_logs(monkeypatch, caplog):
    monkeypatch.setattr(log, "propagate", True)
    caplog.set_level(logging.INFO, "asr")
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    torch.manual_seed(0)
    yield
    torch.set_num_threads(threads)


@pytest.fixture
def toy():
    return Toy


@pytest.fixture
def make_job(tmp_path):
    def make(name="nnet", **settings):
        settings = dataclasses.replace(TINY, **{"precision": "fp32", **settings})
        return Job(Toy(13), Toy(3, 1), NUM_PDFS, settings, tmp_path / name, {"features": "a"})

    return make


@pytest.fixture
def make_config(tmp_path):
    def make(**settings):
        values = dataclasses.asdict(TINY) | {"precision": "fp32", **settings}
        lines = [f"{name} = {value!r}".lower() for name, value in values.items()]
        (tmp_path / "train.toml").write_text("\n".join(["[train]", *lines]))
        return ["--config", str(tmp_path / "train.toml"), "--jobs", "1"]

    return make


@pytest.fixture
def cpu_replicas(monkeypatch):
    """Make `DataParallel` really run, on CPU replicas.

    Its `forward`, `replicate` and threaded `parallel_apply` are PyTorch's own; only the copies
    between devices and the accelerator's queries are replaced. Returns the shapes gathered.
    """
    gathered = []

    def init(self, module, device_ids):
        nn.Module.__init__(self)
        self.module, self.device_ids = module, list(range(len(device_ids)))
        self.dim, self.output_device, self.src_device_obj = 0, 0, torch.device("cpu")

    def scatter(devices, _, dim, tensor):
        return tuple(part.clone() for part in tensor.chunk(len(devices), dim))

    def gather(_, dim, *tensors):
        gathered.append([tuple(tensor.shape) for tensor in tensors])
        return torch.cat(tensors, dim)

    def broadcast(tensors, devices, detach=False):
        return [[t.detach().clone() if detach else t.clone() for t in tensors] for _ in devices]

    transfers = importlib.import_module("torch.nn.parallel.scatter_gather")
    replicate = importlib.import_module("torch.nn.parallel.replicate")
    apply = importlib.import_module("torch.nn.parallel.parallel_apply")
    accelerator = SimpleNamespace(
        is_available=lambda: True,
        current_accelerator=lambda: torch.device("cpu"),
        current_stream=lambda _: contextlib.nullcontext(),
        device_index=lambda _: contextlib.nullcontext(),
    )
    monkeypatch.setattr(nn.DataParallel, "__init__", init)
    monkeypatch.setattr(transfers, "Scatter", SimpleNamespace(apply=scatter))
    monkeypatch.setattr(transfers, "Gather", SimpleNamespace(apply=gather))
    monkeypatch.setattr(replicate, "_broadcast_coalesced_reshape", broadcast)
    monkeypatch.setattr(
        apply, "torch", SimpleNamespace(**vars(torch) | {"accelerator": accelerator})
    )
    return gathered


@pytest.fixture
def assert_same_run():
    """Compare two runs' last checkpoints. Adam's moments show a wrongly scaled gradient, which
    its update would hide."""

    def compare(first, second, tolerance=0.0):
        one, other = (torch.load(d / "last.pt", "cpu", weights_only=True) for d in (first, second))
        for document in (one, other):
            document["learner"]["optimizer"].pop("param_groups")
        torch.testing.assert_close(one["learner"], other["learner"], atol=tolerance, rtol=0)
        histories = [
            [{**epoch, "seconds": 0} for epoch in document["position"]["history"]]
            for document in (one, other)
        ]
        for ours, theirs in zip(*histories, strict=True):
            assert ours == pytest.approx(theirs, abs=tolerance)

    return compare
