"""Batches of one shape for an encoder that is being trained.

Utterances are perturbed and levelled one by one, laid end to end, and cut into windows of one
length. Every frame has its label, so a cut may fall anywhere.
"""

import math
from dataclasses import dataclass

import numpy as np
import torch

from asr.features.encoder import FRAMES_PER_STEP
from asr.training.data.aligned import AudioExamples
from asr.training.data.augment import time_masks
from asr.training.data.batches import Batch, Batches, plan_pieces, share_of
from asr.training.data.examples import IGNORE_INDEX, Examples
from asr.training.settings import TrainSettings

CHUNK_FRAMES, LONGEST_CHUNK, SHORTEST_WINDOW = 150, 500, 250
TRIMMED_SHARE = 0.8  # of the utterances' ends; the others teach what a long pause sounds like
KEPT_MARGIN = (5, 25)  # frames of silence


def network_frames(settings: TrainSettings) -> int:
    """Choose the length of the chunks in which the network takes a window; 0 for all of it."""
    return min(settings.chunk_frames or (0 if settings.network else CHUNK_FRAMES), LONGEST_CHUNK)


@dataclass
class Windows(Batches):
    """Batches of `count` windows of `width` frames.

    The last batch is filled up from the start of the first. In training those frames count again,
    and in measuring they have no labels.
    """

    examples: AudioExamples

    def __post_init__(self) -> None:
        examples, settings = self.examples, self.settings
        usual = max(SHORTEST_WINDOW, np.percentile(examples.num_frames, 90))
        unit = math.lcm(network_frames(settings) or 1, FRAMES_PER_STEP)
        self.width = math.ceil(min(usual, examples.window_frames) / unit) * unit
        even = 2 * round(settings.batch_frames / self.width / 2)  # so that two cores share them
        enough = math.ceil(examples.num_frames.sum() / self.width)
        self.count = max(1, min(even, settings.batch_size, enough))

        rng, order = np.random.default_rng([settings.seed, self.epoch or 0]), self._order()
        cuts, stretch = np.zeros((len(order), 2), np.int64), 0.0
        if self.epoch is not None:  # silence costs an encoder as much as speech does
            cuts = np.maximum(0, examples.margins[order] - rng.integers(*KEPT_MARGIN, cuts.shape))
            cuts, stretch = cuts * (rng.random(cuts.shape) < TRIMMED_SHARE), settings.stretch
        lengths = examples.num_frames[order] - cuts.sum(1)
        self.pieces = pieces = plan_pieces(lengths, stretch, examples.window_frames, rng)
        for edge in ("start", "stop"):
            pieces[edge] += cuts[pieces["utterance"], 0]
        pieces["utterance"] = order[pieces["utterance"]]
        self._ends = np.cumsum(pieces["frames"], dtype=np.int64)

    def __len__(self) -> int:
        return -(-int(self._ends[-1]) // (self.count * self.width))

    def __getitem__(self, step: int) -> Batch:
        times, owners, offsets = self._find(step)
        needed, nth = np.unique(owners, return_inverse=True)
        needed = needed if len(needed) else np.zeros(1, np.int64)  # for a rank without a window
        made = self.map(lambda n: self._row(self.pieces[n], self._generator(0, n)), needed.tolist())
        starts = np.cumsum(self.pieces["frames"][needed]) - self.pieces["frames"][needed]
        places = starts[nth.reshape(times.shape)] + offsets
        bands, labels, samples, heard = (
            torch.from_numpy(np.concatenate(column)[places]) for column in zip(*made, strict=True)
        )
        if self.epoch is None:
            labels[torch.from_numpy(times >= self._ends[-1])] = IGNORE_INDEX
        return Batch(bands, None, labels, samples.flatten(1), heard, torch.from_numpy(owners))

    def frames(self, step: int) -> int:
        size = self.count * self.width
        return min(size, int(self._ends[-1]) - step * size) if self.epoch is None else size

    def utterances(self, step: int) -> list[list[int]]:
        return [np.unique(row).tolist() for row in self.pieces["utterance"][self._find(step)[1]]]

    def largest(self) -> int:
        return len(self) - 1

    def most_replicas(self) -> int:
        return self.count

    def _find(self, step: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Find each frame's time in the epoch, its piece and its offset there: `[rows, width]`."""
        own = np.array(share_of(self.count, self.rank, self.ranks), np.int64)
        times = (step * self.count + own[:, None]) * self.width + np.arange(self.width)
        wrapped = times % self._ends[-1]
        owners = np.searchsorted(self._ends, wrapped, side="right")
        return times, owners, wrapped - self._ends[owners] + self.pieces["frames"][owners]

    def _row(self, row: np.void, rng: np.random.Generator | None) -> tuple[np.ndarray, ...]:
        utterance, start, stop, frames = row.item()
        labels = self._labels(row, rng)
        bands, samples = self.examples.row(utterance, start, stop, frames, rng)
        heard = np.ones(frames, np.float32)
        for masked in time_masks(frames, self.settings, rng) if rng else ():
            bands[masked] = heard[masked] = 0
        return bands, labels.astype(np.int64), samples, heard


def batch_class(examples: Examples) -> type[Batches]:
    return Windows if isinstance(examples, AudioExamples) and len(examples.ids) else Batches
