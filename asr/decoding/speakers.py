"""Scores pieces of speech in batches of one speaker, who is normalised and adapted to."""

import threading
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, TypeVar

import numpy as np

from asr.decoding.decoder import Decoder
from asr.errors import AsrError
from asr.features.normalize import speech_mean
from asr.features.segmentation import Segment
from asr.parallel import round_robin_map

ADAPTATION_FRAMES = 60_000  # the most frames of one speaker that share a mean and a transform

Item = TypeVar("Item")
Result = TypeVar("Result")


class Speech(NamedTuple):
    id: str
    speaker: str | None  # None adapts to each piece on its own
    pieces: Iterable[Segment]  # read lazily, which may raise `AsrError`


class Scored(NamedTuple):
    id: str  # of the speech that the piece is from
    start: int
    scores: np.ndarray


@dataclass
class _Batch:
    """Pieces of one speaker. `finished` maps the ids that end in this batch to any read error."""

    pieces: list[tuple[str, Segment]] = field(default_factory=list)
    finished: dict[str, AsrError | None] = field(default_factory=dict)
    num_frames: int = 0


class _Pace:
    """Spreads `calls` calls of `report` evenly over `steps` steps of work."""

    def __init__(self, report: Callable[[], object], calls: int, steps: int) -> None:
        self._report, self._calls, self._steps, self._done = report, calls, steps, 0

    def over(self, items: Iterable[Item]) -> Iterator[Item]:
        for item in items:
            yield item
            before = self._calls * self._done // self._steps
            self._done += 1
            for _ in range(before, self._calls * self._done // self._steps):
                self._report()


def map_pieces(
    function: Callable[[Decoder, Scored], Result],
    decoders: Sequence[Decoder],
    speeches: Sequence[Speech],
    jobs: int,
    on_progress: Callable[[], object],
) -> Iterator[tuple[str, list[Result] | AsrError]]:
    """Each id, by speaker, with what `function` makes of its pieces or why they cannot be read.

    `on_progress` is called once for each speech, at a steady pace and by one thread at a time.
    """
    lock = threading.Lock()

    def report() -> None:
        with lock:
            on_progress()

    def work(decoder: Decoder, batch: _Batch) -> tuple[_Batch, list[Result]]:
        return batch, [function(decoder, piece) for piece in _score(decoder, batch, report)]

    parts: dict[str, list[Result]] = defaultdict(list)
    for batch, results in round_robin_map(work, decoders, _batches(speeches), jobs):
        for (key, _), result in zip(batch.pieces, results, strict=True):
            parts[key].append(result)
        for key, error in batch.finished.items():
            found = parts.pop(key, [])
            yield key, error or found


def _score(decoder: Decoder, batch: _Batch, report: Callable[[], None]) -> Iterator[Scored]:
    if not batch.pieces:
        for _ in batch.finished:
            report()
        return
    front_end, mean = decoder.model.front_end, speech_mean(p.frames for _, p in batch.pieces)
    pace = _Pace(report, len(batch.finished), len(batch.pieces) * (1 + front_end.adapts))
    frames: Iterable[np.ndarray] = (front_end.frames(piece, mean) for _, piece in batch.pieces)
    transform = None
    if front_end.adapts:
        frames = list(frames)
        transform = decoder.adapt(pace.over(frames))
    for rows, (key, piece) in zip(pace.over(frames), batch.pieces, strict=True):
        yield Scored(key, piece.start, decoder.scores(rows, transform))


def _batches(speeches: Sequence[Speech]) -> Iterator[_Batch]:
    groups = defaultdict(list)
    for speech in speeches:
        groups[speech.speaker or (speech.id,)].append(speech)
    for group in groups.values():
        batch = _Batch()
        for key, speaker, pieces in group:
            try:
                for piece in pieces:
                    if batch.num_frames > (0 if speaker is None else ADAPTATION_FRAMES):
                        yield batch
                        batch = _Batch()
                    batch.pieces.append((key, piece))
                    batch.num_frames += len(piece.frames)
                batch.finished[key] = None
            except AsrError as error:
                batch.finished[key] = error
        yield batch
