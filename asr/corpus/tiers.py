"""Find the speech in an ELAN file or a TextGrid: its tiers, speakers and microphones."""

import os
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from fnmatch import fnmatchcase
from itertools import takewhile
from pathlib import Path

import numpy as np

from asr.base.console import log
from asr.base.errors import AsrError
from asr.corpus.audio.recording import Span
from asr.corpus.audio.samples import count_channels, read_audio
from asr.corpus.drafts import RECORD_TIER, TierFile, is_speech, mark_guesses, open_tiers
from asr.corpus.elan_reader import ElanReader, Medium
from asr.corpus.options import CorpusOptions
from asr.corpus.paths import is_video
from asr.corpus.utterance import MAX_SECONDS, Interval, Tier

_OUR_TIER = re.compile(r"(?:(.+) - )?(?:utterances|sentences)(?: \d+)?")  # as we write them
# Toolbox, FLEx and their followers number each segment on one tier, and transcribe it on a child.
_ID_TIER = re.compile(r"(?i)(?<![a-z])(?:ref|reference|id|segnum)(?![a-z])")
_TEXT_TIER = re.compile(r"(?i)(?<![a-z])(?:(?:tx|txt|text|trs)(?![a-z])|transcri|orth)")

_RATE, _FRAME = 8000, 400  # powers are measured every 50 ms
_MOST_INTERVALS, _MOST_SECONDS = 12, 20  # heard of each speaker, and of each interval
_DOMINANCE = 10  # a speaker's own microphone has this many times the power of any other
_AUDIBLE = 0.01  # of the power of the speaker's intervals as a whole

_Speakers = Mapping[str, Sequence[Interval]]


def read_tiered(path: Path, audio: Path, options: CorpusOptions) -> list[Interval]:
    """Read the tiers of speech. `audio` is the recording for those that have no other."""
    file = open_tiers(path, options.encoding)
    tiers = file.tiers()
    chosen = mark_guesses(path, tiers, choose_tiers(path, tiers, options.tiers))
    return list(filter(is_speech, placed_in_audio(file, audio, chosen, options)))


def choose_tiers(path: Path, tiers: Sequence[Tier], wanted: Sequence[str]) -> list[Tier]:
    """Return the tiers of speech, with speakers. `wanted` has `NAME` or `NAME=SOURCE`."""
    tiers = [tier for tier in tiers if not RECORD_TIER.fullmatch(tier.name)]
    requests = [_split_request(request, tiers) for request in wanted]
    chosen = []
    for tier in tiers:
        if sources := [source for pattern, source in requests if _matches(tier, pattern)]:
            chosen.append(tier._replace(source=next(filter(None, sources), "")))
    if not (chosen := chosen if wanted else _evident(candidates(tiers))):
        listed = ", ".join(map(_describe, tiers)) or "none"
        patterns = " or ".join(pattern for pattern, _ in requests)
        fault = f"no tier is {patterns}" if wanted else "it is not clear which tier is speech"
        raise AsrError(f"{path}: {fault}; give --tier for each that is. Its tiers: {listed}")
    names_are_speakers = max(len(chosen), len(wanted)) > 1
    for number, tier in enumerate(chosen):
        name = tier.name.rpartition("@")[2] if names_are_speakers or "@" in tier.name else ""
        ours = _OUR_TIER.fullmatch(tier.name)
        speaker = tier.participant or (ours[1] or "" if ours else name)
        intervals = [interval._replace(speaker=speaker) for interval in tier.intervals]
        chosen[number] = tier._replace(intervals=intervals)
    return chosen


def candidates(tiers: Sequence[Tier]) -> list[Tier]:
    """Leave out the record of guesses, and put each transcription in the place of its id tier."""
    found = {tier.name: tier for tier in tiers if not RECORD_TIER.fullmatch(tier.name)}

    def is_named(tier: Tier, pattern: re.Pattern[str]) -> bool:
        return bool(pattern.search(tier.name.partition("@")[0]) or pattern.fullmatch(tier.kind))

    for top in [tier for tier in found.values() if not tier.parent]:
        texts = [tier for tier in tiers if tier.parent == top.name and is_named(tier, _TEXT_TIER)]
        is_ids = is_named(top, _ID_TIER) or not (_has_text(top) or is_named(top, _TEXT_TIER))
        if is_ids and len(texts) == 1:
            speaker = texts[0].participant or top.participant
            found[texts[0].name] = texts[0]._replace(parent="", participant=speaker)
            del found[top.name]
        elif is_named(top, _ID_TIER) and any(tier.parent == top.name for tier in tiers):
            del found[top.name]
    return list(found.values())


def _split_request(request: str, tiers: Sequence[Tier]) -> tuple[str, str]:
    pattern, _, source = request.rpartition("=")
    is_whole = not pattern or any(_matches(tier, request) for tier in tiers)
    return (request, "") if is_whole else (pattern, source)


def _evident(tiers: Sequence[Tier]) -> list[Tier]:
    """Choose without `--tier`. Return none if a tier could be a translation, a gloss or ids."""
    written = list(filter(_has_text, tiers))
    ours = [tier for tier in written if _OUR_TIER.fullmatch(tier.name)]
    if ours and any(re.search(r"\b(?:utterances|words|confidence)\b", t.name) for t in tiers):
        return ours
    if not written:
        return [tier for tier in tiers if not tier.parent]
    said = set().union(*(_words(tier) for tier in written if not tier.parent))
    written = [tier for tier in written if not _only_splits(tier, said)]
    participants = {tier.participant for tier in written} - {""}
    if len(written) > max(1, len(participants)):
        return []
    return [] if any(_may_translate(tier, tiers) for tier in written) else written


def _may_translate(tier: Tier, tiers: Sequence[Tier]) -> bool:
    """Test whether a tier has a parent, or follows an empty one that may be the transcription."""
    above = takewhile(lambda other: other is not tier, tiers)
    return bool(tier.parent) or any(
        not (_has_text(other) or other.parent)
        and (other.name != "default" or other.intervals)  # which ELAN puts in every new file
        and len({other.participant, tier.participant} - {""}) < 2
        for other in above
    )


def _has_text(tier: Tier) -> bool:
    return any(interval.text for interval in tier.intervals)


def _words(tier: Tier) -> set[str]:
    return set(re.findall(r"\w+", " ".join(interval.text for interval in tier.intervals).lower()))


def _only_splits(tier: Tier, said: set[str]) -> bool:
    """Test whether a tier only repeats the phrases above it, word by word."""
    words = _words(tier)
    return bool(tier.parent) and len(words & said) >= 0.8 * len(words)


def _matches(tier: Tier, pattern: str) -> bool:
    return pattern in (tier.name, tier.kind) or fnmatchcase(tier.name.lower(), pattern.lower())


def _describe(tier: Tier) -> str:
    example = next((interval.text for interval in tier.intervals if interval.text), "")
    return f"{tier.name} ({example[:30]!r})" if example else f"{tier.name} (empty)"


def placed_in_audio(
    file: TierFile, audio: Path, chosen: Sequence[Tier], options: CorpusOptions
) -> list[Interval]:
    """Give each interval of the `chosen` tiers, in order, its recording and its time there."""
    path, media = file.path, file.media() if isinstance(file, ElanReader) else []
    nearest = min(media, key=lambda m: (m.path.name != audio.name, is_video(m.path)), default=None)
    main = Medium(audio, nearest.origin if nearest else 0, track=options.track)
    speakers = defaultdict(list)
    for interval in (i for tier in chosen if not tier.source for i in tier.intervals):
        if -MAX_SECONDS < interval.start < (interval.end or 0) < MAX_SECONDS:
            speakers[interval.speaker].append(interval)
    own = _own_microphones(path, speakers, main, [m for m in media if m is not nearest])
    intervals = []
    for tier in chosen:
        named = _named(path, tier.source, main, media) if tier.source else None
        for interval in tier.intervals:
            heard, origin, channel, _ = named or own.get(interval.speaker, main)
            start, end = round(interval.start + origin, 9), round((interval.end or 0) + origin, 9)
            start = 0.0 if start < 0 < end else start
            intervals.append(interval._replace(start=start, end=end, channel=channel, audio=heard))
    return intervals


def _named(path: Path, source: str, main: Medium, media: Sequence[Medium]) -> Medium:
    """Resolve what follows `=` in `--tier`."""
    if source == "mix":
        return main
    if source.isdecimal() and len(source) < 4:
        return main._replace(channel=int(source))
    for medium in media:
        if medium.path.match(source):
            return medium
    files = "".join(f", {medium.path.name}" for medium in media)
    raise AsrError(
        f"{path}: a tier cannot be read from {source!r}; after `=`, write one of: a channel's "
        f"number from 0, mix{files}"
    )


def _own_microphones(
    path: Path, speakers: _Speakers, main: Medium, others: Sequence[Medium]
) -> dict[str, Medium]:
    """Find the speakers who have a linked sound file of their own, or else a channel."""
    files = [m for m in others if os.path.isfile(m.path) and not is_video(m.path)]  # noqa: PTH113
    microphones = [main, *files]
    if len(speakers) > 1 and not files:
        with suppress(AsrError):  # which is reported when the utterances are read
            microphones = [main._replace(channel=n) for n in range(count_channels(main.recording))]
    if not speakers or len(microphones) < 2:
        return {}
    option = "--tier NAME=FILE" if files else "--tier NAME=CHANNEL (from 0) or NAME=mix"
    if (own := _assign(speakers, microphones)) is None:
        raise AsrError(
            f"{path}: its speakers seem to have a microphone each, but never speak alone, so it is "
            f"not clear whose is which; give {option} for each tier"
        )
    if not files and len(set(own.values())) < 2:
        return {}
    listed = ", ".join(f"{name or 'the speech'} from {own.get(name, main)}" for name in speakers)
    if files:
        linked = " and ".join(map(str, microphones))
        log.warning("%s: links %s; reading %s. %s chooses", path, linked, listed, option)
    else:
        log.info("%s: reading %s. %s chooses", path, listed, option)
    return own


def _assign(speakers: _Speakers, microphones: Sequence[Medium]) -> dict[str, Medium] | None:
    """Give each speaker the microphone that is 10 dB above the others while they alone speak.

    One who never speaks alone has the microphone that is left, if only one is. Return None if the
    microphones hold different speech, but nothing tells whose.
    """
    own, never_alone = {}, {}
    for speaker, intervals in speakers.items():
        times, powers = _powers(intervals, microphones)
        others = [i for name, listed in speakers.items() if name != speaker for i in listed]
        alone = powers[~_covered(times, others)]
        if not len(alone) or alone.mean(axis=0).max() <= _AUDIBLE * powers.mean(axis=0).max():
            never_alone[speaker] = powers
        elif (leads := _leads(alone.sum(axis=0, keepdims=True))[0]).any():
            own[speaker] = microphones[leads.argmax()]
    left = [n for n, microphone in enumerate(microphones) if microphone not in own.values()]
    is_one_left = len(never_alone) == len(left) == 1
    for speaker, powers in never_alone.items():
        if is_one_left and powers[:, left[0]].sum() > _AUDIBLE * powers.sum():
            return {**own, speaker: microphones[left[0]]}
        if np.count_nonzero((powers * _leads(powers)).sum(axis=0) > 0.1 * powers.sum()) > 1:
            return None
    return own


def _powers(
    intervals: Sequence[Interval], microphones: Sequence[Medium]
) -> tuple[np.ndarray, np.ndarray]:
    """Measure times `[frames]` and powers `[frames, microphones]` in a spread of the intervals."""
    times, powers = [np.empty(0)], [np.empty((0, len(microphones)))]
    for interval in intervals[:: 1 + len(intervals) // (_MOST_INTERVALS + 1)]:
        start = max(interval.start, *(-microphone.origin for microphone in microphones))
        end = min(interval.end or 0, start + _MOST_SECONDS)
        try:
            heard = [
                read_audio(m.recording, _RATE, Span(start + m.origin, end + m.origin))
                for m in microphones
            ]
        except AsrError:  # which is reported when the utterance is read
            continue
        count = min(map(len, heard)) // _FRAME
        frames = np.stack([samples[: count * _FRAME].reshape(count, _FRAME) for samples in heard])
        powers.append(frames.var(axis=2).T)
        times.append(start + (np.arange(count) + 0.5) * _FRAME / _RATE)
    return np.concatenate(times), np.concatenate(powers)


def _covered(times: np.ndarray, intervals: Sequence[Interval]) -> np.ndarray:
    begun = np.searchsorted(sorted(interval.start for interval in intervals), times)
    return begun > np.searchsorted(sorted(interval.end or 0 for interval in intervals), times)


def _leads(powers: np.ndarray) -> np.ndarray:
    """Mark where a microphone dominates the frame, `[frames, microphones]`."""
    return powers > _DOMINANCE * np.sort(powers, axis=1)[:, -2:-1]
