"""Tell a model's guesses in an ELAN file or a TextGrid from what people wrote.

The file holds a *record*: tiers with each sentence as the model wrote it. They depend on no other
tier, so they stay as they are when a sentence is split, joined, moved or given to another speaker.
A sentence is a guess for as long as its text can be put together from the record under it.
"""

import os
import re
import shutil
import unicodedata
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from itertools import count
from pathlib import Path
from typing import NamedTuple

import platformdirs
import regex
from filelock import BaseFileLock, FileLock

from asr.base.errors import AsrError
from asr.base.storage.atomic import atomic_file
from asr.base.storage.fingerprint import fingerprint
from asr.corpus.elan import ElanFile
from asr.corpus.text.normalize import UNSPACED_SCRIPTS
from asr.corpus.textgrid import TextGridFile
from asr.corpus.utterance import Interval, Tier

APPROVAL = " *"
NOT_SPEECH = "[not speech]"
DRAFT_RECORD = "asr draft"  # it counts only while the file has a confidence tier
_FILL_RECORD = "asr guesses"

RECORD_TIER = re.compile(r"asr (?:draft|guesses)(?: \d+)?")
_LEVEL = re.compile(r"(.+ - |)(?:sentences|utterances|words)( \d+|)")
_CONFIDENCE = re.compile(r"(?:.+ - )?confidence(?: \d+)?")
_LONE_STAR = re.compile(r"(?<!\S)\*+(?!\S)")
_OUTER_STAR = regex.compile(r"^\*+|\*+(?=\p{P}*$)")
_NEEDS_NO_SPACE = regex.compile(rf"[\p{{P}}\p{{Tibetan}}]|{UNSPACED_SCRIPTS}")
_SLACK_SECONDS = 0.1  # neighbours that overlap by less only touch

TierFile = ElanFile | TextGridFile


class Guess(NamedTuple):
    start: float
    end: float
    text: str

    @classmethod
    def of(cls, interval: Interval) -> "Guess":
        """Take an interval's text with its spaces and accents in one form, as editors vary them."""
        text = unicodedata.normalize("NFC", " ".join(interval.text.split()))
        return cls(interval.start, interval.end or 0.0, text)

    def overlaps(self, other: "Guess") -> bool:
        shortest = min(self.end - self.start, other.end - other.start)
        shared = min(self.end, other.end) - max(self.start, other.start)
        return shared > min(_SLACK_SECONDS, shortest / 2)


def open_tiers(path: Path, encoding: str | None = None) -> TierFile:
    return ElanFile(path) if path.suffix.lower() == ".eaf" else TextGridFile(path, encoding)


@contextmanager
def editing(path: Path, encoding: str | None = None) -> Iterator[TierFile]:
    """Open a file for editing, and `save` it when the block ends."""
    with _editing_lock():
        file = open_tiers(path, encoding)
        yield file
        save(file)


def save(file: TierFile) -> None:
    """Write an edited file back whole, unless another program has saved it since it was read."""
    target, content = file.path.resolve(), file.to_bytes()
    if target.exists() and not os.access(target, os.W_OK):
        raise AsrError(f"{file.path}: is read-only; make it writable, or work on a copy")
    with _editing_lock(), atomic_file(target) as partial:
        partial.write_bytes(content)
        shutil.copymode(target, partial)
        if target.read_bytes() != file.content:
            raise AsrError(f"{file.path}: another program has just saved it; try again")
    file.content = content


def _editing_lock() -> BaseFileLock:
    folder = platformdirs.user_cache_path("asr", ensure_exists=True)
    return FileLock(folder / "editing.lock", is_singleton=True)  # a thread may nest it


def is_speech(interval: Interval) -> bool:
    return interval.text.lower() not in (NOT_SPEECH, "%ignore%")  # the second is SayMore's


def mark_guesses(path: Path, tiers: Sequence[Tier], chosen: Sequence[Tier]) -> list[Tier]:
    """Set `is_guess` in the `chosen` among a file's `tiers`, and remove the stars of approval."""
    record = _Record(guesses_in(path, tiers), [Guess.of(i) for t in chosen for i in t.intervals])
    is_draft = any(_CONFIDENCE.fullmatch(t.name) or t.name == DRAFT_RECORD for t in tiers)
    star_is_letter = any("*" in guess.text for guess in record.guesses)

    def marked(interval: Interval) -> Interval:
        if record.explains(own := Guess.of(interval)):
            return interval._replace(is_guess=True)
        if "*" not in own.text:
            return interval
        text, bare = _LONE_STAR.sub("", interval.text), interval.text.replace("*", "")
        if record.explains(Guess.of(interval._replace(text=bare))):
            text = bare
        elif not star_is_letter and (is_draft or record.under(own)):
            text = _OUTER_STAR.sub("", text.strip())
        return interval._replace(text=" ".join(text.split()))

    return [tier._replace(intervals=list(map(marked, tier.intervals))) for tier in chosen]


def guesses_in(path: Path, tiers: Sequence[Tier]) -> list[Guess]:
    """Read what a model wrote in a file, in order of time."""
    records = _records_among(tiers)
    found = {Guess.of(interval) for tier in records for interval in tier.intervals}
    for tier in [] if records else tiers:
        found.update(_spelled_by_words(tier, tiers), _listed_by_hash(tier, path.parent))
    return sorted(guess for guess in found if guess.text)


def record_guesses(
    file: TierFile, added: Iterable[Guess] = (), replaced: Collection[Guess] = ()
) -> None:
    """Rewrite the record: add `added`, and remove the guesses under the `replaced` sentences.

    Call it before the sentences are edited, since an old file shows its guesses by their words.
    """
    tiers, gone = file.tiers(), _Record(sorted(replaced), [])
    kept = [
        guess
        for guess in guesses_in(file.path, tiers)
        if not any(guess.text in sentence.text for sentence in gone.under(guess))
    ]
    file.remove(interval.place for tier in _records_among(tiers) for interval in tier.intervals)
    for lane, guesses in record_tiers(_record_name(tiers), [*kept, *added]).items():
        file.add_tier(lane)
        for guess in guesses:
            file.add(lane, *guess)


def record_tiers(name: str, guesses: Iterable[Guess]) -> dict[str, list[Guess]]:
    """Spread guesses over as many tiers as it takes for none to overlap."""
    lanes: dict[str, list[Guess]] = defaultdict(list)
    for guess in sorted({guess for guess in guesses if guess.text}):
        names = (f"{name} {number}" if number > 1 else name for number in count(1))
        free = next(n for n in names if n not in lanes or lanes[n][-1].end <= guess.start)
        lanes[free].append(guess)
    return lanes


class Under:
    """The tier of one kind, such as `words`, that a draft has under a tier of sentences."""

    def __init__(self, tier: Tier, kind: str, tiers: Sequence[Tier]) -> None:
        level = _LEVEL.fullmatch(tier.name)
        name = f"{level[1]}{kind}{level[2]}" if level else None
        own = next((other for other in tiers if other.name == name and name != tier.name), None)
        self.name = own.name if own else ""
        self.intervals = sorted(own.intervals if own else [], key=_middle)

    def of(self, sentence: Interval) -> list[Interval]:
        return self.intervals[self.index(sentence.start) : self.index(sentence.end or 0.0)]

    def index(self, time: float) -> int:
        return bisect_left(self.intervals, time, key=_middle)


class _Record:
    """A file's sorted `guesses`, matched by time with its present `sentences`."""

    def __init__(self, guesses: Sequence[Guess], sentences: Sequence[Guess]) -> None:
        self.guesses = guesses
        self._longest = max((guess.end - guess.start for guess in guesses), default=0.0)
        self._sharers: dict[Guess, list[Guess]] = defaultdict(list)
        for sentence in sentences:
            for guess in self.under(sentence):
                self._sharers[guess].append(sentence)
        spans = {sentence[:2] for sentence in sentences}
        self._moved = {_shape(guess) for guess in guesses if guess[:2] not in spans}

    def under(self, sentence: Guess) -> list[Guess]:
        times = sentence.start - self._longest, sentence.end
        first, stop = (bisect_left(self.guesses, (time,)) for time in times)
        return [guess for guess in self.guesses[first:stop] if guess.overlaps(sentence)]

    def explains(self, sentence: Guess) -> bool:
        """Test whether a sentence is a guess moved elsewhere, or is made of the guesses under it.

        Joined guesses have a space between them in ELAN, and none in Praat. Part of a guess counts
        only where it was split, so that another sentence lies on the rest: else words were deleted.
        """
        under, text = self.under(sentence), sentence.text
        reached, offsets = {0}, [0] if text else []
        for offset in offsets:  # which grows
            rest = text[offset:].lstrip()
            for guess in under:
                others = [other for other in self._sharers[guess] if not other.overlaps(sentence)]
                lacks_head = not offset and any(other.start < sentence.start for other in others)
                lacks_tail = any(other.end > sentence.end for other in others)
                for piece in (guess.text[n:] for n in range(len(guess.text) if lacks_head else 1)):
                    if piece == rest or (lacks_tail and piece.startswith(rest)):
                        return True
                    end = len(text) - len(rest) + len(piece)
                    if rest.startswith(piece) and end not in reached:
                        reached.add(end)
                        offsets.append(end)
        return _shape(sentence) in self._moved


def _shape(guess: Guess) -> tuple[str, int]:
    return guess.text, round((guess.end - guess.start) * 1000)


def _middle(interval: Interval) -> float:
    return (interval.start + (interval.end or 0.0)) / 2


def _records_among(tiers: Sequence[Tier]) -> list[Tier]:
    names = (_FILL_RECORD, _record_name(tiers))
    return [t for t in tiers if RECORD_TIER.fullmatch(t.name) and t.name.startswith(names)]


def _record_name(tiers: Sequence[Tier]) -> str:
    return DRAFT_RECORD if any(_CONFIDENCE.fullmatch(t.name) for t in tiers) else _FILL_RECORD


# Earlier releases wrote no record. Their drafts show guesses by the words under the sentences, and
# their filled files by a hidden list of hashes.


def _spelled_by_words(tier: Tier, tiers: Sequence[Tier]) -> Iterator[Guess]:
    """Find the sentences whose text is that of the words under them."""
    if not Under(tier, "confidence", tiers).name:
        return
    words = Under(tier, "words", tiers)
    for sentence, whole in _with_copies(tier):
        first = place = words.index(sentence.start)
        rest = sentence.text
        while rest and place < len(words.intervals):
            before, word = (Guess.of(words.intervals[n]) for n in (place - 1, place))
            may_touch = place == first or word.start - before.end >= 0.5  # where Praat has joined
            may_touch = may_touch or bool(_NEEDS_NO_SPACE.search(before.text[-1:] + word.text[:1]))
            if not ((may_touch or rest[0] == " ") and rest.lstrip().startswith(word.text)):
                break
            rest, place = rest.lstrip()[len(word.text) :], place + 1
        # When ELAN splits a sentence, it deletes the words of the second half.
        if place >= max(first + 1, words.index(sentence.end)) and (not rest or whole != sentence):
            yield whole


def _listed_by_hash(tier: Tier, folder: Path) -> Iterator[Guess]:
    lists = [place / ".guesses-v1" for place in (folder, platformdirs.user_state_path("asr"))]
    known = [_hashes(path, path.stat().st_size) for path in lists if path.is_file()]
    if not known:
        return
    for interval, (_, whole) in zip(tier.intervals, _with_copies(tier), strict=True):
        words = interval.text.replace("*", "").split()
        for start, end, _ in (Guess.of(interval), whole):
            key = fingerprint((round(start * 1000), round(end * 1000)), words)
            if any(key in hashes for hashes in known):
                yield Guess.of(Interval(" ".join(words), start, end))


@lru_cache(4)
def _hashes(path: Path, size: int) -> set[str]:
    return set(path.read_text("ascii", "replace").split())


def _with_copies(tier: Tier) -> list[tuple[Guess, Guess]]:
    """Pair each sentence with its span before any split, since ELAN copies text into both parts."""
    pairs: list[tuple[Guess, Guess]] = []
    for own in map(Guess.of, reversed(tier.intervals)):
        after = pairs[-1][1] if pairs else None
        is_copy = after and after.text == own.text and after.start - own.end < 0.001
        pairs.append((own, own._replace(end=after.end) if after and is_copy else own))
    return pairs[::-1]
