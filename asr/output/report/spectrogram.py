"""An alignment over its spectrogram.

The picture is one PNG. The page shows it as a row of tiles, one for each word or pause, so that
it wraps like text on any screen, and the browser sets the words in whatever script they are.
"""

import base64
import io
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from PIL import Image
from scipy.ndimage import uniform_filter1d

from asr.features.fbank import FRAMES_PER_SECOND
from asr.output.subtitles import display_width
from asr.output.transcript import Word

PIXELS_PER_FRAME = 2
LABEL_ROWS = 6  # a wrong transcript often has many words squeezed into a moment

_LONGEST_TILE = 100  # frames; it has to fit a phone's screen
_PIXELS_PER_LETTER = 7.5
_MAX_COLUMNS = 2000
_SMOOTHING_FRAMES = 5

_GREYS = 24  # more would only make the file larger
_BAR, _BEHIND_BAR = _GREYS, _GREYS + 1
_PALETTE = np.vstack(
    [np.linspace((250, 251, 253), (12, 20, 38), _GREYS), (208, 59, 47), (253, 240, 238)]
).astype(np.uint8)


@dataclass(frozen=True)
class Suspect:
    """A training utterance whose transcript fits its audio badly.

    Scores are the nats per frame by which the transcript's path falls short of the best free path,
    so higher is worse.
    """

    set: str
    id: str
    text: str
    score: float
    spectrogram: np.ndarray  # log-mel, [frames, bands], a frame each 10 ms
    words: Sequence[Word]
    frame_scores: np.ndarray  # [frames]


@dataclass(frozen=True)
class Tile:
    start: int  # frames
    end: int
    spoken: bool  # within a word, not a pause
    word: str = ""  # on the first tile of each word
    row: int = 0  # of the label; short words step down so as not to collide


class Figure:
    def __init__(self, suspect: Suspect, bars: np.ndarray) -> None:
        """Draw a suspect under its `bars`, `[frames]` from 0 to 1. The PNG is in base64."""
        self.suspect, self.num_frames = suspect, len(suspect.spectrogram)
        self.png = _png(_picture(suspect.spectrogram, bars)) if len(bars) else ""
        self.tiles = list(_tiles(suspect))
        self.label_rows = max((tile.row + 1 for tile in self.tiles), default=0)


def draw_suspects(suspects: Sequence[Suspect]) -> tuple[list[Figure], float]:
    """Draw the figures. Also return the frame score that a full bar stands for in all."""
    finite = (np.nan_to_num(suspect.frame_scores, posinf=1e3, neginf=0) for suspect in suspects)
    shortfalls = [uniform_filter1d(each, _SMOOTHING_FRAMES, mode="nearest") for each in finite]
    full_bar = max(1, math.ceil(np.percentile(np.concatenate([[0.0], *shortfalls]), 99)))
    pairs = zip(suspects, shortfalls, strict=True)
    return [Figure(suspect, scores / full_bar) for suspect, scores in pairs], full_bar


def _picture(log_mel: np.ndarray, bars: np.ndarray) -> np.ndarray:
    """Draw palette indices `[rows, frames]`: high bands on top, under `bars` (0 to 1)."""
    energies = np.nan_to_num(log_mel.astype(np.float64).T[::-1], posinf=1e3, neginf=-1e3)
    quiet, loud = np.percentile(energies, [15, 99.5])
    darkness = np.clip((energies - quiet) / max(loud - quiet, 1e-6), 0, 1)
    picture = np.rint(darkness**1.5 * (_GREYS - 1))  # the power lets formants stand out
    height = max(1, len(picture) // 3)
    levels = (np.arange(height, 0, -1)[:, None] - 0.5) / height
    strip = np.where(bars >= levels, _BAR, _BEHIND_BAR)
    return np.vstack([strip, picture]).astype(np.uint8)


def _png(indices: np.ndarray) -> str:
    picture, content = Image.fromarray(indices), io.BytesIO()
    picture.putpalette(_PALETTE.tobytes())
    size = min(picture.width, _MAX_COLUMNS), picture.height
    picture.resize(size, Image.Resampling.NEAREST).save(content, "PNG")
    return base64.b64encode(content.getvalue()).decode()


def _tiles(suspect: Suspect) -> Iterator[Tile]:
    """Cut the frames into tiles, which cover each once, in order."""
    num_frames = len(suspect.spectrogram)
    rows_free_from = [0.0] * LABEL_ROWS
    done = 0
    for word in suspect.words:
        start = min(max(round((word.start or 0) * FRAMES_PER_SECOND), done), num_frames)
        end = min(max(round((word.end or 0) * FRAMES_PER_SECOND), start + 1), num_frames)
        row = min(range(LABEL_ROWS), key=lambda row: max(rows_free_from[row], start))
        label_pixels = (display_width(word.text) + 0.5) * _PIXELS_PER_LETTER
        rows_free_from[row] = start + label_pixels / PIXELS_PER_FRAME
        yield from _cut(done, start)
        yield from _cut(start, end, word.text, row)
        done = end
    yield from _cut(done, num_frames)


def _cut(start: int, end: int, word: str = "", row: int = 0) -> Iterator[Tile]:
    for first in range(start, end, _LONGEST_TILE):
        label = word if first == start else ""
        yield Tile(first, min(first + _LONGEST_TILE, end), bool(word), label, row)
