"""What decoding asks of an acoustic model, whatever runs it."""

from pathlib import Path
from typing import Protocol

import numpy as np


class Network(Protocol):
    log_priors: np.ndarray  # float32 [pdfs]

    @property
    def num_pdfs(self) -> int: ...

    @property
    def input_dim(self) -> int: ...

    def log_posteriors(self, features: np.ndarray) -> np.ndarray:
        """`log p(pdf | features)`, a new float32 `[frames, pdfs]`, of `[frames, input_dim]`."""

    def save(self, directory: Path) -> None: ...


def load_network(directory: Path, device: str = "cpu", allow_code: bool = False) -> Network:
    from asr.nnet.acoustic import AcousticModel  # torch takes a second to import

    return AcousticModel.load(directory, device)
