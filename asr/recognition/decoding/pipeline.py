"""A recording's path through decoding: `read_pieces`, `score_pieces`, then `Decoder.search`.

`decode_sources` runs the three for any number of sources, in parallel and in bounded memory.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain, islice
from typing import TypeVar

import numpy as np

from asr.base.console import progress
from asr.base.errors import AsrError
from asr.base.parallel import interleaved, round_robin_map, thread_map
from asr.features.fbank import FRAMES_PER_SECOND
from asr.features.normalize import speech_mean
from asr.features.segmentation import Segment
from asr.recognition.decoding.decoder import Decoder, Scored
from asr.recognition.decoding.sources import Source

ADAPTATION_FRAMES = 60_000  # the most frames of one speaker that share a mean and a transform
_PIECES_AHEAD = 4  # of each of a speaker's next files
_JOBS_PER_READER = 4  # on a CPU, reading and detection are up to a quarter of the work

Item = TypeVar("Item")
Result = TypeVar("Result")


@dataclass
class Group:
    """Pieces of one speaker, each with its source's id, that share a mean and a transform."""

    pieces: list[tuple[str, Segment]] = field(default_factory=list)
    ended: list[str] = field(default_factory=list)  # the sources that have no more pieces
    num_frames: int = 0
    mean: np.ndarray = field(init=False)
    transform: np.ndarray | None = None


def read_pieces(decoder: Decoder, sources: Sequence[Source], jobs: int = 1) -> Iterator[Group]:
    """Cut the sources into pieces of speech, and group them by speaker.

    Each thread takes a speaker. Spare threads share a speaker's files, or a file's pieces.
    """
    by_speaker = defaultdict(list)
    for source in sources:
        by_speaker[source.speaker or (source.id,)].append(source)
    per_speaker, per_source = (max(1, jobs // max(1, len(each))) for each in (by_speaker, sources))

    def pieces(source: Source) -> Iterator[Segment]:
        try:
            yield from source.speech(decoder.model.front_end, decoder.vad, per_source)
        except AsrError as error:
            source.error = error

    def begun(source: Source) -> Iterator[Segment]:
        rest = pieces(source)
        return chain(list(islice(rest, _PIECES_AHEAD)), rest)

    def groups(own: list[Source]) -> Iterator[Group]:
        streams = thread_map(begun, own, per_speaker) if per_speaker > 1 else map(pieces, own)
        return _grouped(zip(own, streams, strict=True))

    return interleaved(map(groups, by_speaker.values()), min(jobs, max(1, len(by_speaker))))


def _grouped(sources: Iterable[tuple[Source, Iterable[Segment]]]) -> Iterator[Group]:
    group = Group()
    for source, pieces in sources:
        for piece in pieces:
            if group.num_frames > (ADAPTATION_FRAMES if source.speaker else 0):
                yield group
                group = Group()
            group.pieces.append((source.id, piece))
            group.num_frames += len(piece.frames)
        group.ended.append(source.id)
    yield group


def score_pieces(decoder: Decoder, groups: Sequence[Group]) -> Iterator[list[Scored]]:
    """Adapt to each group's speaker, and score its pieces in batches that suit the device."""
    groups = [group for group in groups if group.pieces]
    for group in groups:
        group.pieces = [(key, decoder.dereverberate(piece)) for key, piece in group.pieces]
        group.mean = speech_mean(piece.frames for _, piece in group.pieces)
    if decoder.model.front_end.adapts:
        first_pass = chain.from_iterable(_network_pass(decoder, groups))
        for group in groups:
            group.transform = decoder.adapt(islice(first_pass, len(group.pieces)))
    return _network_pass(decoder, groups)


def _network_pass(decoder: Decoder, groups: Sequence[Group]) -> Iterator[list[Scored]]:
    model = decoder.model
    pieces = ((key, piece, group) for group in groups for key, piece in group.pieces)
    for batch in filled_to(model.network.batch_frames, pieces, lambda each: len(each[1].frames)):
        with_means = [(piece, group.mean) for _, piece, group in batch]
        frames = model.front_end.frames(with_means, on_device=bool(model.network.batch_frames))
        transforms = [group.transform for *_, group in batch]
        scores = decoder.scores(list(zip(frames, transforms, strict=True)))
        yield [
            Scored(matrix, piece.start, rows, piece.frames, key)
            for (key, piece, _), rows, matrix in zip(batch, frames, scores, strict=True)
        ]


def decode_sources(
    decoders: Sequence[Decoder],
    sources: Sequence[Source],
    search: Callable[[Decoder, list[Scored]], Sequence[Result]],
    jobs: int = 1,
    label: str | None = None,
) -> Iterator[tuple[Source, list[Result] | AsrError]]:
    """Yield each source, in order, with what `search` made of its pieces or why it is unreadable.

    The `decoders`, one for each device, take turns. `label` names a progress bar.
    """

    def work(decoder: Decoder, groups: list[Group]) -> tuple[list[Group], list[Result]]:
        batches = score_pieces(decoder, groups)
        return groups, [result for batch in batches for result in search(decoder, batch)]

    budget = decoders[0].model.network.batch_frames  # a GPU takes many speakers at once
    readers = jobs if budget else -(-jobs // _JOBS_PER_READER)
    tasks = filled_to(
        budget, read_pieces(decoders[0], sources, readers), lambda group: group.num_frames
    )
    found: dict[str, list[Result]] = defaultdict(list)
    ended: set[str] = set()
    done, minutes, hidden = 0, 0.0, {} if label else {"disable": True}
    with progress(None, label or "", total=len(sources), unit=" files", **hidden) as bar:
        for groups, results in round_robin_map(work, decoders, tasks, jobs):
            pieces = (piece for group in groups for piece in group.pieces)
            for (key, _), result in zip(pieces, results, strict=True):
                found[key].append(result)
            for group in groups:
                ended.update(group.ended)
                minutes += group.num_frames / FRAMES_PER_SECOND / 60
                bar.set_postfix_str(f"{minutes:.0f} min of speech", refresh=False)
                bar.update(len(group.ended))
            while done < len(sources) and sources[done].id in ended:
                own = found.pop(sources[done].id, [])
                yield sources[done], sources[done].error or own
                done += 1


def filled_to(
    budget: float, items: Iterable[Item], size: Callable[[Item], float]
) -> Iterator[list[Item]]:
    """Gather consecutive items in lists, each of which ends when its sizes reach `budget`."""
    batch, total = [], 0.0
    for item in items:
        batch.append(item)
        if (total := total + size(item)) >= budget:
            yield batch
            batch, total = [], 0.0
    if batch:
        yield batch
