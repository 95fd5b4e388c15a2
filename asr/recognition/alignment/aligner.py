"""Word and phone times for known text, from the BLSTM, and how badly the text fits its audio.

A recording of any length is heard a window at a time, and the end of each window again at the start
of the next. So neither the memory nor a window's work depends on the length of the text.

The misfit is the mean number of nats, over the frames of speech, by which the text's path falls
short of each frame's best pdf. A weak model misfits the right text too.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby, islice, pairwise

import numpy as np

from asr.base.console import log, progress
from asr.base.errors import AsrError, some
from asr.corpus.text.normalize import UNKNOWN_WORD
from asr.corpus.text.tokenizer import Token
from asr.features.fbank import FRAMES_PER_SECOND
from asr.features.normalize import speech_mean
from asr.features.segmentation import MAX_FRAMES, segment
from asr.hmm.gmm.mixtures import shortfall
from asr.hmm.graph.transcript import Pronunciations, Readings
from asr.output.transcript import Transcript, Word, join_written, written_tokens
from asr.recognition.alignment.matching import Found, Match, Matcher, Tolerance, Window
from asr.recognition.alignment.spotting import Gap
from asr.recognition.decoding.decoder import Decoder
from asr.recognition.decoding.sources import AudioBuffer, Source
from asr.recognition.model.directory import Model
from asr.recognition.model.front_end import FrontEnd

PARTIAL = Tolerance(0.45, (Gap(30, 8, 0.3), Gap(200, 0.2, 0)))
"""A short gap, as for one wrong word, and a long one."""
WHOLE = Tolerance(0.3, (Gap(100, 10_000, 0), Gap(400, 0.2, 0)))
"""A gap for audio alone, and one for text that opens only where several words are wrong."""
FORCED = Tolerance(0.3, (Gap(100, 10_000, 0), Gap(1_000_000, 10_000, 0)))
"""Text is passed over only where the audio is too short for it."""

MIN_SPEECH = 10  # frames; less between two words is a breath or a click
_OVERLAP = 300  # frames
_OVERLAP_WHEN_LOST = 800  # the text may have resumed too late in the window to be found
_CONTEXT = 50  # frames before a window's start that the network hears too

_REMEDY = "correct the transcript, or align what fits with --partial (partial=True in Python)"
_LISTED = 20  # stretches of each kind that a warning names
_QUOTED = 60  # characters of a text

MIN_LIMIT = 3.0
"""The lowest limit, and the limit of a model that stores no dev misfit."""
_LIMIT_FACTOR = 1.5  # users' audio is less like the training audio than dev is, and is not adapted
_DEV_UTTERANCES = 200
_DEV_QUANTILE = 0.9


@dataclass(frozen=True)
class Placement:
    tokens: list[Token]
    found: list[Found]  # in order; a `place` is one in `tokens`
    speech: np.ndarray  # for each frame, whether a word is said there or seems to be
    seconds: float
    misfit: float  # nats per frame of speech by which the path falls short of the best pdfs

    def unsaid(self) -> Iterator[tuple[float, str]]:
        """Yield each stretch of text that was not found, as (seconds when it was due, text)."""
        ends = [(-1, 0), *((item.place, item.end) for item in self.found), (len(self.tokens), 0)]
        for (before, frame), (after, _) in pairwise(ends):
            if before + 1 < after:
                yield frame / FRAMES_PER_SECOND, as_written(self.tokens[before + 1 : after])

    def untranscribed(self) -> Iterator[tuple[float, float]]:
        """Yield the start and end, in seconds, of any speech between two found tokens."""
        starts = [*(item.start for item in self.found), len(self.speech)]
        for end, start in zip([0, *(item.end for item in self.found)], starts, strict=True):
            frames = (end + np.flatnonzero(self.speech[end:start])).tolist()
            if len(frames) >= MIN_SPEECH:
                yield frames[0] / FRAMES_PER_SECOND, (frames[-1] + 1) / FRAMES_PER_SECOND


def place_text(decoder: Decoder, source: Source, text: str, tolerance: Tolerance) -> Placement:
    """Find the times of a text's tokens in a recording.

    A word with no pronunciation gets a warning, and takes whatever speech its neighbours leave.
    With `PARTIAL` it counts as not found, since nothing shows that it was said.
    """
    model, partial = decoder.model, tolerance == PARTIAL
    tokens = model.vocabulary.given_tokens(text)
    if not tokens and not partial:
        num_samples = sum(map(len, source.checked_samples(model.front_end)))
        return Placement([], [], np.zeros(0, bool), num_samples / model.sample_rate, 0.0)
    words = {word for token in tokens for reading in token.readings for word in reading}
    lexicon = model.vocabulary.pronounce(sorted(words), model.tree.phone_set)
    items = [_sayable(token.readings, lexicon) for token in tokens]
    mute = {place for place, item in enumerate(items) if not _can_say(item[0], lexicon)}
    _warn_of_unpronounceable(source.id, [tokens[place] for place in sorted(mute)])

    matcher = Matcher(model, items, lexicon, tolerance)
    found, speech, misfit = _follow(decoder, source, matcher, adapt=not partial)
    found = [item for item in found if not (partial and item.place in mute)]
    return Placement(tokens, found, speech, source.seconds, misfit)


class _Windows:
    """Overlapping windows of a recording, each normalised alone: gain and speaker may change."""

    def __init__(self, source: Source, front_end: FrontEnd) -> None:
        self._blocks, self._front_end = source.checked_samples(front_end), front_end
        self._audio = AudioBuffer(front_end.features)
        self._mean: np.ndarray | None = None

    def at(self, start: int) -> Window | None:
        """Return the window at frame `start`, inside the last one, or None for empty audio."""
        audio, context = self._audio, min(start, _CONTEXT)
        audio.drop(start - context - audio.start)
        while len(audio.frames) <= MAX_FRAMES and (block := next(self._blocks, None)) is not None:
            audio.extend(block)
        filterbanks = audio.frames[:MAX_FRAMES]
        if not len(filterbanks):
            return None
        active = np.zeros(len(filterbanks), bool)
        for piece in segment([filterbanks]):
            active[piece.start : piece.start + len(piece.frames)] = True
        if active.any() or self._mean is None:  # silence keeps the last speech's mean
            self._mean = speech_mean([filterbanks[active] if active.any() else filterbanks])
        (frames,) = self._front_end.frames([(audio.piece(0, MAX_FRAMES), self._mean)])
        return Window(start, frames, context, active[context:], len(audio.frames) <= MAX_FRAMES)


def _follow(
    decoder: Decoder, source: Source, matcher: Matcher, *, adapt: bool
) -> tuple[list[Found], np.ndarray, float]:
    """Align window by window. Return a `Placement`'s `found`, `speech` and `misfit`."""
    speech, nats = [np.empty(0, bool)], [np.empty(0, np.float32)]
    windows = _Windows(source, decoder.model.front_end)
    window = windows.at(0)
    with progress(None, "in this recording", unit=" s") as bar:
        while window:
            match = _match(decoder, matcher, window, adapt)
            kept, stop = _commit(match, window)
            matcher.keep(kept, in_run=any(run.start < stop < run.end for run, _ in match.runs))
            speech.append(match.speech[:stop])
            nats.append(match.shortfall[:stop][~np.isnan(match.shortfall[:stop])])
            bar.update(round(stop / FRAMES_PER_SECOND))
            window = None if window.is_last else windows.at(window.start + stop)
    misfit = sum(float(part.sum()) for part in nats) / max(1, sum(map(len, nats)))
    return matcher.chain.longest(), np.concatenate(speech), misfit


def _match(decoder: Decoder, matcher: Matcher, window: Window, adapt: bool) -> Match:
    """Match a window and, with `adapt`, match it again with its own fMLLR transform."""
    (scores,) = decoder.scores([(window.frames, None)])
    first = matcher.match(scores[window.context :], window)
    if not (adapt and decoder.model.front_end.adapts and first.runs):
        return first
    frames = window.frames[window.context :]
    aligned = [(frames[run.start : run.end], alignment) for run, alignment in first.runs]
    del scores  # only one window's exist at a time
    (scores,) = decoder.scores([(window.frames, decoder.estimate_transform(aligned))])
    # Adapting to wrong words makes them fit better, so the misfit stays the first pass's.
    return matcher.match(scores[window.context :], window)._replace(shortfall=first.shortfall)


def _commit(match: Match, window: Window) -> tuple[list[Found], int]:
    """Return the items to keep, and the frame between items at which the next window begins."""
    length = len(match.speech)
    if window.is_last:
        return match.found, length
    limit = length - _OVERLAP
    if match.lost_from is not None:
        limit = min(limit, max(match.lost_from, length - _OVERLAP_WHEN_LOST))
    kept: list[Found] = []
    for item in match.found:
        start, end = item.start - window.start, item.end - window.start
        if end > limit and start > limit // 2:
            return kept, min(start, limit)
        kept.append(item)
        limit = max(limit, end)  # one very long item must not stop the windows from moving on
    return kept, limit


def as_written(tokens: Sequence[Token]) -> str:
    return "".join(("" if token.attached else " ") + token.written for token in tokens).lstrip()


def _can_say(reading: Sequence[str], lexicon: Pronunciations) -> bool:
    return all(word == UNKNOWN_WORD or lexicon.get(word) for word in reading)


def _sayable(readings: Readings, lexicon: Pronunciations) -> Readings:
    """Drop readings with an unpronounceable word, which matches anything and would always win."""
    return [reading for reading in readings if _can_say(reading, lexicon)] or readings[:1]


def _warn_of_unpronounceable(name: str, tokens: Sequence[Token]) -> None:
    if distinct := list(dict.fromkeys(token.written for token in tokens)):
        numbers = any(map(str.isdecimal, "".join(distinct)))
        log.warning(
            "%s: no pronunciation for %s, so no reliable times; spell each as it is said, or "
            "give its phones with `asr customize --words`%s",
            name,
            some([f'"{word}"' for word in distinct]),
            "; with --language, such as en, numbers are read out" if numbers else "",
        )


def align_audio(
    decoder: Decoder, source: Source, text: str, *, partial: bool = False, force: bool = False
) -> Transcript:
    """Time every word of `text`. A word not found is an error, or with `partial` has no times.

    With `force`, the words are given their likeliest times however badly they fit.
    """
    if partial and force:
        raise AsrError("partial leaves out what does not fit, and force does not; choose one")
    tolerance = PARTIAL if partial else FORCED if force else WHOLE
    placement = place_text(decoder, source, text, tolerance)
    transcript = Transcript(
        words=tuple(_words(placement)),
        duration=placement.seconds,
        untranscribed=tuple(placement.untranscribed()),
        truncated=source.truncated,
    )
    if partial:
        return transcript
    if reason := _misfit(placement, misfit_limit(decoder.model.misfit)):
        fault = f"{source.id}: the text does not fit the audio ({reason})"
        if not force:
            raise AsrError(f"{fault}; {_REMEDY}. If it is right, add --force (force=True)")
        if len(placement.found) < len(placement.tokens):
            raise AsrError(f"{fault}, even by force; {_REMEDY}")
        log.warning("%s, so its times may be wrong", fault)
    warn_of_gaps(source.id, transcript)
    return transcript


def warn_of_gaps(name: str, transcript: Transcript) -> None:
    """Warn of audio with no text, and of text with no audio."""
    if spans := transcript.untranscribed:
        seconds = sum(end - start for start, end in spans)
        places = [(end - start, f"{start:.1f} to {end:.1f} s") for start, end in spans]
        log.warning("%s: %.1f s of audio with no text: %s", name, seconds, _longest(places))
    tokens, time, unsaid = written_tokens(transcript.words), 0.0, []
    for missing, group in groupby(tokens, lambda token: token.end is None):
        stretch = list(group)
        if missing:
            unsaid.append((len(stretch), f"{_quoted(join_written(stretch))} after {time:.1f} s"))
        time = stretch[-1].end or time
    if unsaid:
        counts = f"{sum(count for count, _ in unsaid):,} of {len(tokens):,} words"
        log.warning("%s: text with no audio, %s: %s", name, counts, _longest(unsaid))


def _words(placement: Placement) -> Iterator[Word]:
    found = {item.place: item.words for item in placement.found}
    for place, token in enumerate(placement.tokens):
        first, *rest = found.get(place) or [Word(text, None, None) for text in token.readings[0]]
        yield replace(first, written=token.written, attached=token.attached)
        yield from (replace(word, written="") for word in rest)


def _misfit(placement: Placement, limit: float) -> str | None:
    """Explain why the text does not fit the audio. Return None if it does."""
    for time, text in placement.unsaid():
        return f"{_quoted(text)} is not heard after {time:.1f} s"
    if placement.misfit <= limit:
        return None
    reason = f"its misfit is {placement.misfit:.1f}, and the limit {limit:.1f}"
    if spans := list(placement.untranscribed()):
        start, end = max(spans, key=lambda span: span[1] - span[0])
        reason += f"; {start:.1f} to {end:.1f} s has no text"
    return reason


def _quoted(text: str) -> str:
    half = _QUOTED // 2
    return f'"{text}"' if len(text) <= _QUOTED else f'"{text[:half]} … {text[-half:]}"'


def _longest(stretches: Sequence[tuple[float, str]]) -> str:
    """Join the descriptions of the longest (length, description) pairs, in their order."""
    chosen = sorted(sorted(range(len(stretches)), key=lambda n: -stretches[n][0])[:_LISTED])
    listed, others = ", ".join(stretches[n][1] for n in chosen), len(stretches) - len(chosen)
    return f"{listed}, and {others} shorter, which --format json has" if others else listed


def misfit_limit(dev_misfit: float | None) -> float:
    return max(MIN_LIMIT, _LIMIT_FACTOR * (dev_misfit or 0))


def measure_misfit(
    model: Model, utterances: Iterable[tuple[Sequence[str], np.ndarray]]
) -> float | None:
    """Return the 90th percentile of the misfit, given words and `[frames, pdfs]` scores.

    Utterances with a guessed pronunciation are skipped. Return None if that leaves none.
    """
    decoder, vocabulary, misfits = Decoder(model), model.vocabulary, []
    known = (
        (words, scores)
        for words, scores in utterances
        if words and (vocabulary.graphemic or all(word in vocabulary.lexicon for word in words))
    )
    for words, scores in islice(known, _DEV_UTTERANCES):
        if alignment := decoder.align_words(list(words), scores.astype(np.float32)):
            nats, speech = shortfall(scores, model.tree.labels(alignment))
            if speech.any():
                misfits.append(nats[speech].mean())
    return round(float(np.quantile(misfits, _DEV_QUANTILE)), 2) if misfits else None
