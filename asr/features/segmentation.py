"""Cuts a recording of any length into pieces of speech, in bounded memory.

Speech is told from silence and steady noise by how much its spectrum moves, which does not depend
on gain. The test is lenient: what it lets through, the acoustic model can still call silence.
"""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

MAX_FRAMES = 3000
_MIN_FRAMES = 500  # shorter pieces are too little to adapt on
_LONG_PAUSE = 200  # a still stretch of this many frames is left out
_MARGIN = 3  # frames kept beside speech, on top of half a window
_SHORT_PAUSE = 20  # quiet for less may be inside a word
_WINDOW = 31  # frames over which movement is measured
_MOVEMENT = 0.45  # standard deviation in nats; steady noise stays near 0.2
_GROUPS = 5  # of neighbouring bands, whose average is steadier in noise than any one band


class Segment(NamedTuple):
    start: int  # frame of the recording
    frames: np.ndarray


def segment(blocks: Iterable[np.ndarray]) -> Iterator[Segment]:
    """Pieces of at most `MAX_FRAMES` filterbank frames, in order and without overlap."""
    start, pending = 0, None
    for block in blocks:
        pending = block if pending is None else np.concatenate([pending, block])
        while len(pending) > 2 * MAX_FRAMES:
            cut = _next_cut(pending)
            yield from _speech(pending[:cut], start)
            start, pending = start + cut, pending[cut:]
    while pending is not None and len(pending):
        cut = _next_cut(pending)
        yield from _speech(pending[:cut], start)
        start, pending = start + cut, pending[cut:]


def _next_cut(frames: np.ndarray) -> int:
    """The middle of the longest quiet stretch, or failing that of the quietest moment."""
    if len(frames) <= MAX_FRAMES:
        return len(frames)
    frames = frames[: MAX_FRAMES + _MIN_FRAMES]
    level = frames.max(axis=1)
    quiet = ~_is_moving(frames) | (level < np.percentile(level, 90) - 7)
    last = min(MAX_FRAMES, len(frames) - _MIN_FRAMES)
    pauses = _runs(quiet[_MIN_FRAMES:last]) + _MIN_FRAMES
    lengths = pauses[:, 1] - pauses[:, 0]
    if len(pauses) and lengths.max() >= _SHORT_PAUSE:
        return int(pauses[lengths.argmax()].mean())
    return _MIN_FRAMES + int(_smooth(level[:, None], 15)[_MIN_FRAMES:last].argmin())


def _speech(frames: np.ndarray, offset: int) -> Iterator[Segment]:
    """`frames` less its long still stretches."""
    moving = _is_moving(frames)
    keep = np.ones(len(frames), bool)
    for start, stop in _runs(~moving):
        if stop - start >= _LONG_PAUSE:
            keep[start + _MARGIN : stop - _MARGIN] = False
    for start, stop in _runs(keep).tolist():
        # A click or a step in gain moves the spectrum only while it is inside the window.
        if moving[start:stop].sum() > min(_WINDOW + 5, len(frames) // 2):
            yield Segment(offset + start, frames[start:stop])


def _is_moving(frames: np.ndarray) -> np.ndarray:
    groups = np.array_split(frames.astype(np.float64), _GROUPS, axis=1)
    bands = _smooth(np.stack([group.mean(axis=1) for group in groups], axis=1), 5)
    variance = _smooth(bands**2, _WINDOW) - _smooth(bands, _WINDOW) ** 2
    return variance.max(axis=1) > _MOVEMENT**2


def _smooth(values: np.ndarray, width: int) -> np.ndarray:
    """A moving average down the rows; `width` is odd."""
    padded = np.pad(values, ((width // 2 + 1, width // 2), (0, 0)), mode="edge")
    total = np.cumsum(padded, axis=0, dtype=np.float64)
    return (total[width:] - total[:-width]) / width


def _runs(mask: np.ndarray) -> np.ndarray:
    """`[runs, (start, stop)]` of the true stretches."""
    return np.flatnonzero(np.diff(mask, prepend=False, append=False)).reshape(-1, 2)
