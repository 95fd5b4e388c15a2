"""What the BLSTM is given: filterbanks, beside fMLLR features or a pretrained encoder's output.

With fMLLR, one network serves both passes of decoding. In the first, the adapted columns are zero.
An encoder needs no adaptation, and so one pass.
"""

import shutil
from collections.abc import Sequence
from dataclasses import dataclass, replace
from importlib import metadata
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from asr.base.storage.formats import Format
from asr.base.storage.settings import from_mapping, to_mapping
from asr.features.encoder import Encoder, at_frames
from asr.features.fbank import FeatureSettings
from asr.features.normalize import normalize
from asr.features.segmentation import Segment
from asr.hmm.gmm.adaptation import Adapter, apply_affine
from asr.nnet.loading import load_encoder

FRONT_END = Format("front-end", 2, (lambda fields: {**fields, "encoder": False},))
_SILERO = "silero-vad"


class DetectorFiles(NamedTuple):
    """The speech detector. Silero's package requires PyTorch, so an export carries a copy."""

    weights: Path
    licence: Path

    @classmethod
    def inside(cls, directory: Path) -> "DetectorFiles":
        return cls(directory / "silero_vad.onnx", directory / "LICENSE")

    @classmethod
    def installed(cls) -> "DetectorFiles | None":
        """Locate the files in Silero's package, without running any of its code."""
        try:
            files = {file.name: Path(file.locate()) for file in metadata.files(_SILERO) or ()}
        except metadata.PackageNotFoundError:
            return None
        return cls(files["silero_vad.onnx"], files["LICENSE"])

    def save(self, directory: Path) -> None:
        directory.mkdir()
        for source, copy in zip(self, self.inside(directory), strict=True):
            shutil.copyfile(source, copy)


@dataclass(frozen=True)
class FrontEnd:
    features: FeatureSettings
    bandwidth: float  # of the training audio, in Hz
    adapter: Adapter
    encoder: Encoder | None = None
    detector: DetectorFiles | None = None  # an export's own copy of the speech detector

    @property
    def dim(self) -> int:
        return self.features.num_bins + (self.encoder or self.adapter).dim

    @property
    def adapts(self) -> bool:
        """Tell whether the network takes fMLLR features, and so needs two passes."""
        return self.encoder is None

    def on(self, device: str) -> "FrontEnd":
        return replace(self, encoder=self.encoder.on(device)) if self.encoder else self

    def frames(
        self, pieces: Sequence[tuple[Segment, np.ndarray]], on_device: bool = False
    ) -> list[Any]:
        """Normalise each piece by its speaker's mean, and add the encoder's columns to its rows.

        With `on_device` and an encoder, they are tensors that stay where it ran.
        """
        normalized = [normalize(piece.frames, mean) for piece, mean in pieces]
        if self.encoder is None:
            return normalized
        clips = [piece.samples for piece, _ in pieces if piece.samples is not None]
        if on_device:
            from asr.nnet.encoder import frames_on_device

            return frames_on_device(self.encoder, normalized, clips, self.features.sample_rate)
        encoded = self.encoder.encode(clips, self.features.sample_rate)
        return [
            np.concatenate([own, at_frames(steps, 0, len(own))], axis=1)
            for own, steps in zip(normalized, encoded, strict=True)
        ]

    def inputs(self, normalized: np.ndarray, transform: np.ndarray | None) -> np.ndarray:
        """Make the network's input from the rows of `frames`."""
        if not self.adapts:
            return normalized
        if transform is None:
            adapted = np.zeros((len(normalized), self.adapter.dim), normalized.dtype)
        else:
            adapted = apply_affine(transform, self.adapter.project(normalized))
        return np.concatenate([normalized, adapted], axis=1)

    def save(self, directory: Path) -> None:
        self.adapter.save(directory / "adapter")
        fields = {"features": to_mapping(self.features), "bandwidth": self.bandwidth}
        fields["encoder"] = self.encoder is not None
        if self.encoder:
            self.encoder.save(directory / "encoder")
        if self.detector:
            self.detector.save(directory / "detector")
        FRONT_END.write(directory / "front_end.json", fields)

    @classmethod
    def load(cls, directory: Path) -> "FrontEnd":
        path = directory / "front_end.json"
        fields = FRONT_END.read(path)
        features = from_mapping(FeatureSettings, fields["features"], path)
        encoder = load_encoder(directory / "encoder") if fields["encoder"] else None
        adapter, folder = Adapter.load(directory / "adapter"), directory / "detector"
        detector = DetectorFiles.inside(folder) if folder.is_dir() else None
        return cls(features, fields["bandwidth"], adapter, encoder, detector)
