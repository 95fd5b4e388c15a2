"""A trained network with its priors: what decoding and alignment load."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path

import numpy as np
import safetensors.torch
import torch
from torch import Tensor

from asr.errors import AsrError
from asr.nnet.blstm import BLSTM, Architecture
from asr.nnet.description import NETWORK
from asr.nnet.devices import keep_fp32_exact
from asr.storage.atomic import atomic_directory
from asr.storage.fingerprint import fingerprint
from asr.storage.settings import from_mapping

WINDOW_STEPS = 2000  # longer input is scored in windows, which bounds the network's memory
CONTEXT_STEPS = 100


class AcousticModel:
    def __init__(self, network: BLSTM, log_priors: np.ndarray) -> None:
        self.network = network.eval()
        keep_fp32_exact(network.input_mean.device)
        self.log_priors = log_priors.astype(np.float32)

    @property
    def num_pdfs(self) -> int:
        return self.network.architecture.num_pdfs

    @property
    def input_dim(self) -> int:
        return self.network.architecture.input_dim

    @property
    def fingerprint(self) -> str:
        return fingerprint(*(tensor.numpy() for _, tensor in sorted(self._tensors().items())))

    @classmethod
    def load(cls, directory: Path, device: str = "cpu") -> "AcousticModel":
        description, path = Path(directory, "network.json"), Path(directory, "weights.safetensors")
        fields = NETWORK.read(description)
        network = BLSTM(from_mapping(Architecture, fields.get("architecture", {}), description))
        try:
            tensors = safetensors.torch.load_file(path)
            log_priors = tensors.pop("log_priors").numpy()
            load_weights(network, tensors)
            intact = cls(network, log_priors).fingerprint == fields["fingerprint"]
        except (FileNotFoundError, KeyError, RuntimeError, safetensors.SafetensorError):
            intact = False
        if not intact:
            raise AsrError(
                f"{path}: missing, damaged, or not the weights that {description.name} "
                "describes; copy the model again"
            )
        return cls(network.to(device), log_priors)

    def save(self, directory: Path) -> None:
        fields = {
            "architecture": asdict(self.network.architecture),
            "fingerprint": self.fingerprint,
        }
        with atomic_directory(Path(directory)) as partial:
            (partial / "weights.safetensors").write_bytes(safetensors.torch.save(self._tensors()))
            NETWORK.write(partial / "network.json", fields)

    def log_posteriors(self, features: np.ndarray) -> np.ndarray:
        """`log p(pdf | features)`, float32 `[frames, pdfs]`, of `[frames, input_dim]`.

        It uses one core, so call it from as many threads as there are cores to use.
        """
        if len(features) and features.shape[1:] != (self.input_dim,):
            raise AsrError(
                f"the network takes {self.input_dim} features a frame, not {features.shape[-1]}; "
                "compute them as they were computed for training"
            )
        result = np.empty((len(features), self.num_pdfs), np.float32)
        stack = self.network.architecture.stack
        window, context = WINDOW_STEPS * stack, CONTEXT_STEPS * stack
        with torch.no_grad(), _one_thread():
            for start in range(0, len(features), window):
                first = max(0, start - context)
                hidden = self._encode(features[first : start + window + context])
                logits = self.network.output(hidden[start - first :][:window])
                torch.from_numpy(result[start : start + window]).copy_(logits.log_softmax(1))
        return result

    def _encode(self, features: np.ndarray) -> Tensor:
        row = torch.tensor(np.ascontiguousarray(features, np.float32))
        row = row.to(self.network.input_mean.device)
        return self.network.encode(row[None], torch.tensor([len(row)]))[0]

    def _tensors(self) -> dict[str, Tensor]:
        weights = {name: value.cpu() for name, value in self.network.state_dict().items()}
        return {**weights, "log_priors": torch.from_numpy(self.log_priors)}


def load_weights(network: BLSTM, weights: Mapping[str, Tensor]) -> None:
    """Load a state dict saved from the bare network, or through a parallel wrapper."""
    network.load_state_dict({name.removeprefix("module."): w for name, w in weights.items()})


@contextmanager
def _one_thread() -> Iterator[None]:
    threads = torch.get_num_threads()
    if threads == 1:
        yield
        return
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)
