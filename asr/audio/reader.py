"""What the two decoding libraries have in common."""

import sys
from abc import ABC, abstractmethod

import numpy as np

# Lossy decoders need earlier frames to get a frame right, so a seek lands this much before it.
RUN_UP_SECONDS = 1
_SKIP_BLOCK = 1 << 16


class Reader(ABC):
    """An open file, as a stream of frames. What is wrong with it is known once it has ended."""

    sample_rate: int
    channels: int
    seconds: float | None = None  # as the header states or suggests it
    position = 0  # in frames
    doubt: str | None = None  # for a warning

    @abstractmethod
    def read(self, frames: int) -> np.ndarray:
        """Up to `frames` more frames, as float32 `[frames, channels]`; none at the end."""

    @abstractmethod
    def seek_towards(self, frame: int) -> None:
        """Move on to `frame` or somewhere before it, if that is quicker than reading."""

    @abstractmethod
    def missing_seconds(self) -> float:
        """How much the file promised and did not hold; infinite where the amount is unknown."""

    def advance_to(self, frame: int) -> None:
        """Stops early at the end of the file."""
        self.seek_towards(frame)
        while self.position < frame and len(self.read(min(_SKIP_BLOCK, frame - self.position))):
            pass

    def measure(self) -> float:
        """The length in seconds, by reading to the end only where the header has none."""
        if self.seconds is not None:
            return self.seconds
        self.advance_to(sys.maxsize)
        return self.position / self.sample_rate
