"""An ELAN file as the sentences that a page shows, and a page's edits to it."""

import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Annotated, NamedTuple

import msgspec
import xxhash
from msgspec.structs import replace

from asr.base.errors import AsrError
from asr.corpus import drafts
from asr.corpus.elan import ElanFile
from asr.corpus.tiers import choose_tiers
from asr.corpus.utterance import MAX_SECONDS, Interval, Tier

Seconds = Annotated[float, msgspec.Meta(ge=0, le=MAX_SECONDS)]
_MODEL_TIER = re.compile(r"(?:.+ - )?(?:words|confidence)(?: \d+)?")
_NEAR_SECONDS = 60  # an edit cannot change whether a sentence farther away reads as a guess


class TimedWord(msgspec.Struct, frozen=True):
    start: Seconds
    end: Seconds
    text: str
    confidence: float | None = None


class Sentence(msgspec.Struct, frozen=True):
    """A sentence in the recording's time, to the millisecond, with the `words` that were heard."""

    start: Seconds
    end: Seconds
    speaker: str
    text: str
    is_guess: bool
    words: list[TimedWord]

    @property
    def key(self) -> tuple[float, float, str]:
        return self.start, self.end, self.speaker

    @property
    def is_speech(self) -> bool:
        return bool(self.text.strip()) and self.text != drafts.NOT_SPEECH

    def overlaps(self, other: "Sentence") -> bool:
        return self.start < other.end and other.start < self.end


class _Row(NamedTuple):
    sentence: Sentence
    tier: str
    place: str


class OpenDraft:
    """An ELAN file that stays in memory between edits, since a long one takes a second to read."""

    def __init__(self, path: Path, tiers: Sequence[str] = (), content: bytes | None = None) -> None:
        self._wanted = tiers
        self._is_warm = False
        self._rows: list[_Row]
        self._tiers: dict[str, Tier]  # only the record's intervals are kept up to date
        self._load(ElanFile(path, content))

    @property
    def version(self) -> str:
        return xxhash.xxh3_64_hexdigest(self.file.content)

    @property
    def sentences(self) -> list[Sentence]:
        return sorted((row.sentence for row in self._rows), key=lambda sentence: sentence.start)

    def reread(self) -> None:
        if self._is_unsaved or self.file.path.read_bytes() != self.file.content:
            self._load(ElanFile(self.file.path))

    def save(self, removed: Sequence[Sentence], added: Sequence[Sentence]) -> str:
        """Edit the file on disk. Return "", or why the file cannot hold this edit."""
        if not (removed or added):  # the page is idle, so do the slow first serialising now
            self._is_warm = self._is_warm or bool(self.file.to_bytes())
            return ""
        try:
            self.edit(removed, added)
        except AsrError as error:
            return f"{error}."
        drafts.save(self.file)
        self._is_unsaved = False
        return ""

    def edit(self, removed: Sequence[Sentence], added: Sequence[Sentence]) -> None:
        """Replace sentences in memory.

        A new sentence takes over the annotation of an old one in its place, and so keeps what
        hangs on that, such as a translation.
        """
        self._is_unsaved = True
        if not any(map(drafts.RECORD_TIER.fullmatch, self._tiers)):
            self._record([])  # which the drafts of earlier releases lack
        keys = {sentence.key for sentence in removed}
        old = [row for row in self._rows if row.sentence.key in keys]
        self._rows = [row for row in self._rows if row.sentence.key not in keys]
        pairs = []
        for new in sorted(added, key=lambda new: (new.key not in keys, new.start)):
            own = [r for r in old if r.sentence.speaker == new.speaker and r.sentence.overlaps(new)]
            heir = min(own, key=lambda row: row.sentence.key != new.key, default=None)
            old = [row for row in old if row is not heir]
            pairs.append((replace(new, text=" ".join(new.text.split())), heir))
        self._clear(old, [heir for new, heir in pairs if heir and heir.sentence.key != new.key])
        known = len(self._tiers)
        for new, heir in pairs:
            self._rows.append(self._put(new, heir))
        self._mark([*removed, *added])
        if len(self._tiers) > known:
            self._check_readable()

    def _load(self, file: ElanFile) -> None:
        tiers = file.tiers()
        origin = next((medium.origin for medium in file.media()), 0.0)
        chosen, rows = choose_tiers(file.path, tiers, self._wanted), []
        for tier in drafts.mark_guesses(file.path, tiers, chosen):
            words, scores = (drafts.Under(tier, kind, tiers) for kind in ("words", "confidence"))
            for own in tier.intervals:
                if not drafts.is_speech(own):
                    own = own._replace(text=drafts.NOT_SPEECH, is_guess=False)
                start, end = (round(time + origin, 3) for time in (own.start, own.end or 0.0))
                heard = _timed_words(words.of(own), scores.of(own), origin)
                sentence = Sentence(start, end, own.speaker, own.text, own.is_guess, heard)
                rows.append(_Row(sentence, tier.name, own.place))
        rows.sort(key=lambda row: row.sentence.start)
        self.file, self._origin, self._rows, self._is_unsaved = file, origin, rows, False
        self._tiers, self._is_warm = {tier.name: tier for tier in tiers}, False
        self._speakers = {row.sentence.speaker: row.tier for row in reversed(rows)}
        self._is_draft = any(word.confidence is not None for r in rows for word in r.sentence.words)

    def _clear(self, gone: Sequence[_Row], moved: Sequence[_Row]) -> None:
        """Remove the annotations that are `gone`, and the model's words under the `moved` ones."""
        if not (gone or moved):
            return
        below = self.file.dependents(row.place for row in (*gone, *moved))
        doomed = [row.place for row in gone] + [p for p in below if self._is_models(below[p])]
        if not all(map(self._is_models, below.values())):
            for tier in self.file.dependents(doomed).values():
                if not self._is_models(tier):
                    raise AsrError(f"This would delete a part of the tier {tier}, so do it in ELAN")
        self.file.remove(doomed)

    def _is_models(self, tier: str) -> bool:
        return self._is_draft and bool(_MODEL_TIER.fullmatch(tier))

    def _put(self, new: Sentence, heir: _Row | None) -> _Row:
        if heir and heir.sentence.key == new.key:
            self.file.set_text(heir.tier, heir.place, new.text)
            return heir._replace(sentence=replace(new, words=heir.sentence.words))
        named = f"{new.speaker} - sentences".removeprefix(" - ")
        tier = heir.tier if heir else self._speakers.setdefault(new.speaker, named)
        self._add_tier(tier, "", new.speaker)
        start, end = new.start - self._origin, new.end - self._origin
        if self._tiers[tier].parent:
            raise AsrError(f"The tier {tier} takes its times from another, so change them in ELAN")
        is_taken = any(row.tier == tier and row.sentence.overlaps(new) for row in self._rows)
        if is_taken or not 0 <= start < end:
            raise AsrError(f"The tier {tier} has no room for a sentence at these times")
        if heir:
            self.file.move(heir.place, start, end)
            self.file.set_text(tier, heir.place, new.text)
        place = heir.place if heir else self.file.add(tier, start, end, new.text)
        return _Row(replace(new, words=self._add_words(tier, new)), tier, place)

    def _add_words(self, tier: str, sentence: Sentence) -> list[TimedWord]:
        """Write the model's words under a sentence, cut to its edges as ELAN demands."""
        prefix, found, lane = tier.replace("utterances", "sentences").rpartition("sentences")
        words, scores, written = f"{prefix}words{lane}", f"{prefix}confidence{lane}", []
        earliest = sentence.start
        for word in sentence.words if found and self._is_draft else ():
            start, end = max(word.start, earliest), min(word.end, sentence.end)
            if end - start >= 0.001:
                self._add_tier(words, tier, sentence.speaker)
                self._add_tier(scores, words, sentence.speaker)
                span = start - self._origin, end - self._origin
                self.file.add(words, *span, word.text)
                score = "" if word.confidence is None else f"{word.confidence:.2f}"
                self.file.add(scores, *span, score)
                written.append(replace(word, start=start, end=(earliest := end)))
        return written

    def _add_tier(self, name: str, parent: str, speaker: str) -> None:
        self.file.add_tier(name, parent or None, speaker)
        self._tiers.setdefault(name, Tier(name, [], parent=parent))

    def _mark(self, edited: Sequence[Sentence]) -> None:
        """Make the sentences around an edit read back as what they are, guesses or a person's."""
        first = min((sentence.start for sentence in edited), default=0) - _NEAR_SECONDS
        last = max((sentence.end for sentence in edited), default=0) + _NEAR_SECONDS
        rows = [r for r in self._rows if first < r.sentence.start < last and r.sentence.text]
        typed = [Interval(s.text, s.start - self._origin, s.end - self._origin) for s, *_ in rows]
        (read,) = drafts.mark_guesses(self.file.path, [*self._tiers.values()], [Tier("", typed)])
        unrecorded = []
        for row, interval in zip(rows, read.intervals, strict=True):
            if interval.is_guess and not row.sentence.is_guess:
                self.file.set_text(row.tier, row.place, row.sentence.text + drafts.APPROVAL)
            elif row.sentence.is_guess and not interval.is_guess:
                unrecorded.append(drafts.Guess.of(interval))
        if unrecorded:
            self._record(unrecorded)

    def _record(self, guesses: Sequence[drafts.Guess]) -> None:
        if any(sentence.is_guess for sentence in self.sentences):
            drafts.record_guesses(self.file, guesses)
            self._tiers = {tier.name: tier for tier in self.file.tiers()}

    def _check_readable(self) -> None:
        """Refuse a new speaker whose tier would make it unclear which tiers are speech."""
        hidden = {row.tier for row in self._rows if row.sentence.text}
        with suppress(AsrError):
            tiers = self.file.tiers()
            hidden -= {tier.name for tier in choose_tiers(self.file.path, tiers, self._wanted)}
        if hidden:
            raise AsrError("This file has tiers of its own for speakers, so add a new one in ELAN")


def _timed_words(words: list[Interval], scores: list[Interval], origin: float) -> list[TimedWord]:
    confidences = {}
    for score in scores:
        with suppress(ValueError):
            confidences[score.start] = float(score.text) if 0 <= float(score.text) <= 1 else None
    return [
        TimedWord(start + origin, end + origin, text, confidences.get(start))
        for start, end, text in map(drafts.Guess.of, words)
    ]
