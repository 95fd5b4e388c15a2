"""What the BLSTM is given: filterbanks, beside fMLLR features if the speaker is known yet.

One network serves both passes of decoding. In the first, the adapted columns are zero.
"""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from asr.features.fbank import FeatureSettings
from asr.features.normalize import normalize
from asr.features.segmentation import Segment
from asr.gmm.adaptation import Adapter
from asr.gmm.transforms import apply_affine
from asr.storage.formats import Format
from asr.storage.settings import from_mapping, to_mapping

FRONT_END = Format("front-end", 1)


@dataclass(frozen=True)
class FrontEnd:
    features: FeatureSettings
    bandwidth: float  # of the training audio, in Hz
    adapter: Adapter

    @property
    def dim(self) -> int:
        return self.features.num_bins + self.adapter.dim

    @property
    def adapts(self) -> bool:
        """Whether the network takes fMLLR features. If not, one pass with no transform is all."""
        return True

    @property
    def needs_samples(self) -> bool:
        """Whether `frames` reads a segment's samples, and not its filterbanks alone."""
        return False

    def frames(self, piece: Segment, mean: np.ndarray) -> np.ndarray:
        """What a decoder takes, a row for each filterbank frame. `mean` is the speaker's."""
        return normalize(piece.frames, mean)

    def inputs(self, normalized: np.ndarray, transform: np.ndarray | None) -> np.ndarray:
        if transform is None:
            adapted = np.zeros((len(normalized), self.adapter.dim), normalized.dtype)
        else:
            adapted = apply_affine(transform, self.adapter.project(normalized))
        return np.concatenate([normalized, adapted], axis=1)

    def save(self, directory: Path) -> None:
        self.adapter.save(directory / "adapter")
        fields = {"features": to_mapping(self.features), "bandwidth": self.bandwidth}
        FRONT_END.write(directory / "front_end.json", fields)

    @classmethod
    def load(cls, directory: Path) -> "FrontEnd":
        path = directory / "front_end.json"
        fields = FRONT_END.read(path)
        features = from_mapping(FeatureSettings, fields["features"], path)
        return cls(features, fields["bandwidth"], Adapter.load(directory / "adapter"))
