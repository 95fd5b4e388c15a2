"""Cuts a long recording with loose text into utterances whose every word was found in the audio."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np

from asr.base.errors import AsrError
from asr.base.storage.atomic import atomic_directory, write_text
from asr.corpus.audio.samples import stream_audio
from asr.corpus.datadir import write_data_dir
from asr.corpus.text.normalize import UNKNOWN_WORD
from asr.corpus.utterance import Utterance
from asr.features.fbank import FRAMES_PER_SECOND
from asr.output.formats import tsv
from asr.recognition.alignment.aligner import MIN_SPEECH, PARTIAL, Placement, as_written, place_text
from asr.recognition.alignment.matching import Found
from asr.recognition.decoding.decoder import Decoder
from asr.recognition.decoding.sources import Source
from asr.recognition.model.vocabulary import Vocabulary

MAX_SECONDS = 20.0
_MIN_FRAMES = 100  # of an utterance, with its margins
_MARGIN = 75  # frames of silence kept at each end; a pause of over twice this always cuts
_YIELD_COLUMNS = ("id", "seconds", "seconds_kept", "words", "words_kept", "utterances")
_LEFT_OUT_COLUMNS = ("id", "start", "end", "problem", "text")


class Excerpt(NamedTuple):
    start: float  # seconds from the start of what was cut
    end: float
    text: str


@dataclass(frozen=True)
class Cut:
    """The utterances cut from one recording, and the text and audio that were left out."""

    seconds: float
    num_tokens: int
    num_kept_tokens: int
    pieces: list[Excerpt]
    unsaid: list[tuple[float, str]]  # text that was not found, and the time after which it was due
    untranscribed: list[tuple[float, float]]

    @property
    def kept_seconds(self) -> float:
        return sum(piece.end - piece.start for piece in self.pieces)

    def utterances(self, whole: Utterance) -> list[Utterance]:
        """Make the utterances. Each id ends in its start time, in hundredths of a second."""
        return [
            replace(
                whole,
                id=f"{whole.id}-{round(100 * (whole.start + start)):07d}",
                text=text,
                start=round(whole.start + start, 3),
                end=round(whole.start + end, 3),
            )
            for start, end, text in self.pieces
        ]


def cut_recording(
    decoder: Decoder,
    whole: Utterance,
    max_seconds: float = MAX_SECONDS,
    on_truncated: Callable[[], object] | None = None,
) -> Cut:
    """Cut one recording. A video's tracks are not joined, since training will read only one."""
    if whole.text is None:
        raise AsrError(f"{whole.id}: {whole.fault or 'has no transcript; add one'}")
    rate = decoder.model.sample_rate
    samples = stream_audio(whole.recording, rate, whole.span, on_truncated=on_truncated)
    placement = place_text(decoder, Source(whole.id, None, samples), whole.text, PARTIAL)
    return cut_placement(placement, decoder.model.vocabulary, max_seconds)


def cut_placement(placement: Placement, vocabulary: Vocabulary, max_seconds: float) -> Cut:
    longest = round(max_seconds * FRAMES_PER_SECOND)
    groups = [group for passage in _passages(placement) for group in _divide(passage, longest)]
    middles = [(left[-1].end + right[0].start) // 2 for left, right in pairwise(groups)]
    bounds = pairwise([0, *middles, len(placement.speech)])
    pieces, num_kept = [], 0
    for group, (low, high) in zip(groups, bounds, strict=False):
        start, end = group[0].start, group[-1].end
        room = min(_MARGIN, max(0, longest - (end - start)) // 2)
        start -= _silent_frames(placement.speech[max(low, start - room) : start][::-1])
        end += _silent_frames(placement.speech[end : min(high, end + room)])
        if min(_MIN_FRAMES, longest // 2) <= end - start <= longest:
            text = _text(placement, group, vocabulary)
            pieces.append(Excerpt(start / FRAMES_PER_SECOND, end / FRAMES_PER_SECOND, text))
            num_kept += len(group)
    unsaid, untranscribed = list(placement.unsaid()), list(placement.untranscribed())
    return Cut(placement.seconds, len(placement.tokens), num_kept, pieces, unsaid, untranscribed)


def _passages(placement: Placement) -> Iterator[list[Found]]:
    """Yield runs of tokens consecutive in text and audio, with no long pause or unknown word."""
    passage: list[Found] = []
    for item in placement.found:
        if any(word.text == UNKNOWN_WORD for word in item.words):
            continue
        if passage:
            pause = placement.speech[passage[-1].end : item.start]
            skips = item.place > passage[-1].place + 1
            if skips or len(pause) > 2 * _MARGIN or pause.sum() >= MIN_SPEECH:
                yield passage
                passage = []
        passage.append(item)
    if passage:
        yield passage


def _divide(passage: Sequence[Found], longest: int) -> Iterator[Sequence[Found]]:
    """Split a passage into parts of at most `longest` frames, at long pauses away from its ends."""
    starts, ends = np.array([(item.start, item.end) for item in passage]).T
    limit = max(longest - 2 * _MARGIN, longest // 2)
    first = 0
    while ends[-1] - starts[first] > limit and first < len(passage) - 1:
        stops = np.arange(first + 1, max(first + 1, ends.searchsorted(starts[first] + limit)) + 1)
        shorter = np.minimum(ends[stops - 1] - starts[first], ends[-1] - starts[stops])
        scores = starts[stops] - ends[stops - 1] + np.minimum(shorter - limit // 5, 0)
        stop = int(stops[::-1][scores[::-1].argmax()])
        yield passage[first:stop]
        first = stop
    yield passage[first:]


def _silent_frames(speech: np.ndarray) -> int:
    return int(np.append(speech, True).argmax())


def _text(placement: Placement, group: Sequence[Found], vocabulary: Vocabulary) -> str:
    """Return a group's text as it was written, but with numbers spelled as they were said."""
    tokens, spoken = [], []
    for item in group:
        token, words = placement.tokens[item.place], [word.text for word in item.words]
        is_number = any(map(str.isdecimal, token.written))
        tokens.append(replace(token, written=" ".join(words)) if is_number else token)
        spoken += words
    # Out of their context, such as inside brackets, tokens may normalise to other words.
    text = as_written(tokens)
    return text if vocabulary.words(text) == spoken else " ".join(spoken)


def write_cuts(directory: Path, cuts: Sequence[tuple[Utterance, Cut]]) -> None:
    """Write a data directory, with each recording's yield and a list of what was left out."""
    yields: list[Sequence[str | float]] = []
    left_out: list[Sequence[str | float]] = []
    for whole, cut in cuts:
        counts = cut.num_tokens, cut.num_kept_tokens, len(cut.pieces)
        yields.append((whole.id, float(cut.seconds), float(cut.kept_seconds), *counts))
        rows = [(time, time, "text with no audio", text) for time, text in cut.unsaid]
        rows += [(start, end, "audio with no text", "") for start, end in cut.untranscribed]
        left_out += [
            (whole.id, float(whole.start + start), float(whole.start + end), problem, text)
            for start, end, problem, text in sorted(rows)
        ]
    with atomic_directory(directory) as partial:
        write_data_dir(partial, [u for whole, cut in cuts for u in cut.utterances(whole)])
        write_text(partial / "yield.tsv", tsv([_YIELD_COLUMNS, *yields]))
        write_text(partial / "left_out.tsv", tsv([_LEFT_OUT_COLUMNS, *left_out]))


def describe_yield(cuts: Sequence[Cut]) -> str:
    seconds, kept_seconds = sum(c.seconds for c in cuts), sum(c.kept_seconds for c in cuts)
    tokens, kept_tokens = sum(c.num_tokens for c in cuts), sum(c.num_kept_tokens for c in cuts)
    return (
        f"kept {kept_seconds / 60:.1f} of {seconds / 60:.1f} minutes "
        f"({kept_seconds / (seconds or 1):.1%}) and {kept_tokens:,} of {tokens:,} words "
        f"({kept_tokens / (tokens or 1):.1%}), as {sum(len(c.pieces) for c in cuts):,} utterances"
    )
