"""From examples to an epoch's padded batches.

An epoch's *plan* lists the rows of each batch, and depends on the lengths, the settings and the
epoch alone. So every rank computes the same one, and a run resumes at any step on any devices.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from asr.training.data.augment import mask, stretch, stretch_labels
from asr.training.data.examples import IGNORE_INDEX, Examples, Guesses
from asr.training.settings import TrainSettings

ROW = np.dtype([("utterance", "i4"), ("start", "i4"), ("stop", "i4"), ("frames", "i4")])
"""Frames `start:stop` of an utterance, stretched to `frames` frames."""

LENGTH_JITTER = 0.05  # so that an utterance has other neighbours in each epoch


class Batch(NamedTuple):
    """Rows of a batch. The usual batches of a run have one shape, no padding and no `lengths`."""

    features: Tensor  # [rows, frames, dim]; beside `samples`, the filterbanks alone
    lengths: Tensor | None  # [rows], which stays on the CPU
    labels: Tensor  # [rows, frames]
    samples: Tensor | None = None  # [rows, 160 * frames], for an encoder
    heard: Tensor | None = None  # [rows, frames]: 0 where the encoder's input is to be masked
    owners: Tensor | None = None  # [rows, frames]: a number for the frame's utterance

    @property
    def num_frames(self) -> int:
        return self.labels.numel() if self.lengths is None else int(self.lengths.sum())

    def to(self, device: torch.device) -> "Batch":
        return Batch._make(
            x if x is None or x is self.lengths else x.to(device, non_blocking=True) for x in self
        )

    def split(self, count: int) -> list["Batch"]:
        """Cut the rows into `count` micro-batches, or into fewer if some would be empty."""
        shares = (share_of(len(self.labels), number, count) for number in range(count))
        return [self._rows(slice(rows.start, rows.stop)) for rows in shares if rows]

    def _rows(self, rows: slice) -> "Batch":
        part = Batch._make(None if x is None else x[rows] for x in self)
        if part.lengths is None:
            return part
        longest = int(part.lengths.max())
        features, labels = (x[:, :longest].contiguous() for x in (part.features, part.labels))
        return Batch(features, part.lengths, labels)


def share_of(rows: int, number: int, count: int) -> range:
    """Divide `rows` evenly into `count` shares, and return one. Share 0 gets a row first."""
    return range(-(-rows * number // count), -(-rows * (number + 1) // count))


@dataclass
class Batches:
    """One rank's share of an epoch's batches. With no `epoch`, rows are whole and unaugmented."""

    examples: Examples
    settings: TrainSettings
    epoch: int | None = None
    mean: np.ndarray | None = None  # of each column; masked features are set to it
    guesses: Guesses | None = None
    rank: int = 0
    ranks: int = 1
    map: Callable[..., Iterable[Any]] = map  # or a thread pool's, to make rows in parallel

    def __post_init__(self) -> None:
        settings, order = self.settings, self._order()
        most_chunks = settings.batch_frames // max(1, settings.chunk_frames)
        self._full_rows = max(1, min(settings.batch_size, most_chunks))
        self.plan = plan_epoch(self.examples.num_frames[order], settings, self.epoch)
        for rows in self.plan:
            rows["utterance"] = order[rows["utterance"]]

    def __len__(self) -> int:
        return len(self.plan)

    def __getitem__(self, step: int) -> Batch:
        frames, own = self.plan[step]["frames"], self._own(step)
        features = np.zeros((len(own), frames.max(), self.examples.dim), np.float32)
        labels = np.full(features.shape[:2], IGNORE_INDEX, np.int64)

        def fill(number: int) -> None:
            row, rng = self.plan[step][own[number]], self._generator(step, own[number])
            utterance, start, stop, length = row.item()
            labels[number, :length] = self._labels(row, rng)
            stretched = stretch(self.examples.features(utterance, start, stop, rng), length)
            if rng and self.mean is not None:
                mask(stretched, self.mean, self.settings, rng)
            features[number, :length] = stretched

        list(self.map(fill, range(len(own))))
        is_usual = len(frames) == self._full_rows and (frames == self.settings.chunk_frames).all()
        lengths = None if is_usual else torch.tensor(frames[own], dtype=torch.int64)
        return Batch(torch.from_numpy(features), lengths, torch.from_numpy(labels))

    def frames(self, step: int) -> int:
        """Count a batch's labelled frames, over all ranks."""
        return int(self.plan[step]["frames"].sum())

    def utterances(self, step: int) -> list[list[int]]:
        """List the utterances that each of this rank's rows is from."""
        return self.plan[step]["utterance"][self._own(step), None].tolist()

    def largest(self) -> int:
        """Find the last of the steps with the most frames, padding included."""
        return max((len(rows) * rows["frames"].max(), n) for n, rows in enumerate(self.plan))[1]

    def most_replicas(self) -> int:
        """Count the replicas that get two rows each. With fewer, one would idle for long."""
        mean_rows = sum(map(len, self.plan)) // len(self)
        return (self._full_rows if self.settings.chunk_frames else mean_rows) // 2

    def _own(self, step: int) -> range:
        return share_of(len(self.plan[step]), self.rank, self.ranks)

    def _order(self) -> np.ndarray:
        """List the utterances of an epoch, with repeats."""
        ids = self.examples.ids
        return self.guesses.epoch_order(ids) if self.guesses else np.arange(len(ids))

    def _generator(self, step: int, row: int) -> np.random.Generator | None:
        """Seed a generator for one row, so that it is the same row on whichever device."""
        if self.epoch is None:
            return None
        return np.random.default_rng([self.settings.seed, self.epoch, step, row, 1])

    def _labels(self, row: np.void, rng: np.random.Generator | None) -> np.ndarray:
        utterance, start, stop, frames = row.item()
        labels = self.examples.labels(utterance, start, stop)
        if self.guesses and rng:
            labels = self.guesses.drawn(self.examples.ids[utterance], start, labels, rng)
        return stretch_labels(labels, frames)


def plan_epoch(
    num_frames: np.ndarray, settings: TrainSettings, epoch: int | None
) -> list[np.ndarray]:
    """Plan shuffled batches of chunks, or of whole utterances of about one length.

    Without an `epoch`, plan whole and unstretched utterances, as decoding will see them.
    """
    if epoch is None:
        rows = _whole(num_frames, np.ones(len(num_frames)))
        return _fill(rows[np.argsort(-rows["frames"], kind="stable")], settings)
    rng = np.random.default_rng([settings.seed, epoch])
    tempo = 1 + settings.stretch * rng.uniform(-1, 1, len(num_frames))
    if chunk_frames := settings.chunk_frames:
        rows = rng.permutation(_chunks(num_frames, tempo, chunk_frames, rng))
        # Rows from utterances shorter than a chunk go last, so that the others need no padding.
        shortness = np.digitize(rows["frames"], [chunk_frames, 0.75 * chunk_frames])
        rows = rows[np.argsort(shortness, kind="stable")]
    else:
        rows = _whole(num_frames, tempo)
        jitter = 1 + LENGTH_JITTER * rng.uniform(-1, 1, len(rows))
        rows = rows[np.argsort(-rows["frames"] * jitter)]
    batches = _fill(rows, settings)
    return [batches[step] for step in rng.permutation(len(batches))]


def plan_pieces(
    num_frames: np.ndarray, stretch: float, longest: int, rng: np.random.Generator
) -> np.ndarray:
    """Stretch the utterances, cut each into equal rows of at most `longest` frames, and shuffle."""
    whole = _whole(num_frames, 1 + stretch * rng.uniform(-1, 1, len(num_frames)))
    counts = -(-np.maximum(whole["stop"], whole["frames"]).astype(np.int64) // longest)
    rows, count = np.repeat(whole, counts), np.repeat(counts, counts)
    nth = np.arange(len(rows)) - np.repeat(np.cumsum(counts) - counts, counts)
    length, frames = rows["stop"].copy(), rows["frames"].copy()
    rows["start"], rows["stop"] = length * nth // count, length * (nth + 1) // count
    rows["frames"] = frames * (nth + 1) // count - frames * nth // count
    return rng.permutation(rows)


def _whole(num_frames: np.ndarray, tempo: np.ndarray) -> np.ndarray:
    rows = np.zeros(len(num_frames), ROW)
    rows["utterance"] = np.arange(len(rows))
    rows["stop"] = num_frames
    rows["frames"] = np.maximum(1, np.rint(num_frames / tempo))
    return rows[rows["stop"] > 0]


def _chunks(
    num_frames: np.ndarray, tempo: np.ndarray, chunk_frames: int, rng: np.random.Generator
) -> np.ndarray:
    """Lay a grid over each utterance at a random offset, and take the chunks centred inside it.

    One that overhangs is pushed inside, so all are full and a frame is seen about once.
    """
    whole = _whole(num_frames, tempo)
    length = whole["stop"]
    span = np.clip(np.rint(chunk_frames * tempo[whole["utterance"]]), 1, length).astype(np.int64)
    centre = rng.integers(0, span)
    counts = -((centre - length) // span)
    owner = np.repeat(np.arange(len(whole)), counts)
    nth = np.arange(len(owner)) - (np.cumsum(counts) - counts)[owner]
    span, length = span[owner], length[owner]

    rows = whole[owner]
    rows["start"] = np.clip(centre[owner] + nth * span - span // 2, 0, length - span)
    rows["stop"] = rows["start"] + span
    rows["frames"] = np.where(span < length, chunk_frames, np.minimum(rows["frames"], chunk_frames))
    return rows


def _fill(rows: np.ndarray, settings: TrainSettings) -> list[np.ndarray]:
    """Cut rows into batches within both budgets. A row over the frame budget goes alone."""
    batches = []
    while len(rows):
        longest = np.maximum.accumulate(rows["frames"][: settings.batch_size])
        padded = longest * np.arange(1, len(longest) + 1)
        count = max(1, int((padded <= settings.batch_frames).sum()))
        batches.append(rows[:count])
        rows = rows[count:]
    return batches
