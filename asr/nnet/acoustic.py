"""A trained network with its priors: what decoding and alignment load."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import safetensors.torch
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from asr.base.errors import AsrError
from asr.base.storage.atomic import atomic_directory
from asr.base.storage.fingerprint import fingerprint
from asr.features.encoder import Encoder
from asr.nnet.blstm import BLSTM, Architecture
from asr.nnet.description import NETWORK
from asr.nnet.devices import keep_fp32_exact, one_thread
from asr.nnet.factory import Network, build_network, read_architecture, store_architecture
from asr.nnet.loading import load_encoder
from asr.nnet.windows import WINDOW_STEPS, windows

USER_STEP_FRAMES = 3  # so that a user's network sees a minute at once
GPU_BATCH_FRAMES = 12_000  # each thread holds the scores of so many: 100 MB with 2,000 pdfs


class AcousticModel:
    """Scores features. It holds an `encoder` that trained with it, until a front end takes that."""

    def __init__(
        self, network: Network, log_priors: np.ndarray, encoder: Encoder | None = None
    ) -> None:
        self.encoder = encoder
        self.network = network.eval()
        keep_fp32_exact(network.input_mean.device)
        self.log_priors, shape = log_priors.astype(np.float32), network.architecture
        self.input_dim, self.num_pdfs = shape.input_dim, shape.num_pdfs
        self.step_frames = shape.stack if isinstance(shape, Architecture) else USER_STEP_FRAMES

    @property
    def batch_frames(self) -> int:
        return 0 if self.network.input_mean.is_cpu else GPU_BATCH_FRAMES

    @property
    def fingerprint(self) -> str:
        return _fingerprint(self._tensors())

    @classmethod
    def load(
        cls, directory: Path, device: str = "cpu", allow_code: bool = False
    ) -> "AcousticModel":
        """Load a stored model. A user's network is Python code, and needs `allow_code`."""
        directory = Path(directory)
        fields = NETWORK.read(directory / "network.json")
        network = build_network(read_architecture(fields, directory, allow_code))
        weights, log_priors = read_weights(directory)
        try:
            load_weights(network, weights)
        except RuntimeError:
            raise _damaged(directory) from None
        encoder = load_encoder(directory / "encoder") if (directory / "encoder").is_dir() else None
        return cls(network.to(device), log_priors, encoder and encoder.on(device))

    def save(self, directory: Path) -> None:
        with atomic_directory(Path(directory)) as partial:
            fields = store_architecture(self.network.architecture, partial)
            (partial / "weights.safetensors").write_bytes(safetensors.torch.save(self._tensors()))
            if self.encoder:
                self.encoder.save(partial / "encoder")
            NETWORK.write(partial / "network.json", {**fields, "fingerprint": self.fingerprint})

    def log_posteriors(self, pieces: Sequence[np.ndarray | Tensor]) -> list[np.ndarray]:
        """Compute `log p(pdf | features)`, float32 `[frames, pdfs]`, of each `[frames, input_dim]`.

        It uses one core, so call it from as many threads as there are cores to use. A GPU gets the
        pieces as one padded batch, unless the network is a user's, which may read its padding.
        """
        lengths = [len(piece) for piece in pieces]
        fits = lengths and 0 < min(lengths) <= max(lengths) <= WINDOW_STEPS * self.step_frames
        with torch.no_grad(), one_thread():
            if not (self.batch_frames and fits and isinstance(self.network, BLSTM)):
                return [
                    self._in_windows(p.cpu().numpy() if isinstance(p, Tensor) else p)
                    for p in pieces
                ]
            rows = pad_sequence([torch.as_tensor(p, dtype=torch.float32) for p in pieces], True)
            inputs = rows.to(self.network.input_mean.device), torch.tensor(lengths)
            padded = zip(self.network.hidden(*inputs)[0], lengths, strict=True)
            scores = self.network.output(torch.cat([row[:n] for row, n in padded])).log_softmax(1)
        return np.split(scores.cpu().numpy(), np.cumsum(lengths)[:-1])

    def _in_windows(self, features: np.ndarray) -> np.ndarray:
        result, done = np.empty((len(features), self.num_pdfs), np.float32), 0
        for rows, kept in windows(features, self.input_dim, self.step_frames):
            inputs = torch.tensor(rows, device=self.network.input_mean.device)[None]
            if isinstance(self.network, BLSTM):  # spares the output layer the context, and a copy
                logits = self.network.output(self.network.hidden(inputs)[0][0, kept])
            else:
                logits = self.network(inputs, torch.tensor([len(rows)]))[0, kept]
            torch.from_numpy(result[done : done + len(logits)]).copy_(logits.log_softmax(1))
            done += len(logits)
        return result

    def _tensors(self) -> dict[str, Tensor]:
        """Copy the tensors to store, since safetensors refuses tied weights."""
        weights = {
            name: value.cpu().clone(memory_format=torch.contiguous_format)
            for name, value in self.network.state_dict().items()
        }
        return {**weights, "log_priors": torch.from_numpy(self.log_priors)}


def read_weights(directory: Path) -> tuple[dict[str, Tensor], np.ndarray]:
    """Read the state dict and log priors, checked against `network.json`. No code is run."""
    expected = NETWORK.read(directory / "network.json").get("fingerprint")
    try:
        tensors = safetensors.torch.load_file(directory / "weights.safetensors")
        tensors = {name.removeprefix("module."): value for name, value in tensors.items()}
        intact = _fingerprint(tensors) == expected
        log_priors = tensors.pop("log_priors").numpy()
    except (FileNotFoundError, KeyError, TypeError, safetensors.SafetensorError):
        intact = False
    if not intact:
        raise _damaged(directory)
    return tensors, log_priors


def _fingerprint(tensors: Mapping[str, Tensor]) -> str:
    return fingerprint(*(tensors[name].numpy() for name in sorted(tensors)))


def _damaged(directory: Path) -> AsrError:
    return AsrError(
        f"{directory / 'weights.safetensors'}: missing, damaged, or not the weights that "
        "network.json describes; copy the model again"
    )


def load_weights(network: torch.nn.Module, weights: Mapping[str, Tensor]) -> None:
    """Load a state dict saved from the bare network, or through a parallel wrapper."""
    network.load_state_dict({name.removeprefix("module."): w for name, w in weights.items()})
