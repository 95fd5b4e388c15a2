"""Pronunciation lexicons, and lists of new words."""

import re
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from asr.base.console import log
from asr.base.errors import AsrError, some
from asr.base.storage.atomic import write_text
from asr.corpus.text.normalize import UNKNOWN_WORD
from asr.corpus.text.rule import TextRule
from asr.language.lang.lexicon_lines import Entry, read_entries

MAX_PHONES = 2000  # in a user's lexicon

_NOT_WORDS = {"<s>", "</s>", UNKNOWN_WORD}
_SILENCE_WORDS = {"!SIL", "!SILENCE", "!NULL", "!ENTER", "!EXIT", "SENT-START", "SENT-END"}
_STORED_LINES = re.compile(r"(?:[^\t\n]++\t\d++\.?\d*+(?:e-\d+)?\t[^\t\n]++(?:\n|\Z))*+")


class Pronunciation(NamedTuple):
    phones: tuple[str, ...]
    probability: float = 1.0


Words = dict[str, tuple[Pronunciation, ...]]


class Lexicon(Mapping[str, tuple[Pronunciation, ...]]):
    """Words with their pronunciations. Silence and the unknown word are not among them."""

    def __init__(self, entries: Mapping[str, Iterable[Pronunciation]]) -> None:
        self._entries = {word: tuple(variants) for word, variants in entries.items()}

    def __or__(self, other: "Lexicon") -> "Lexicon":
        """Merge two lexicons. Where both have a word, keep `other`'s pronunciations."""
        return Lexicon({**self._entries, **other._entries})

    @property
    def phones(self) -> list[str]:
        used = {phone for variants in self.values() for v in variants for phone in v.phones}
        return sorted(used)

    def write(self, path: Path) -> None:
        """Write Kaldi's lexiconp.txt: word, probability and phones, separated by tabs."""
        lines = (
            f"{word}\t{float(probability)!r}\t{' '.join(phones)}\n"
            for word, variants in self.items()
            for phones, probability in variants
        )
        write_text(path, "".join(lines))

    @classmethod
    def load(cls, path: Path) -> "Lexicon":
        """Read exactly what `write` wrote. Users' files go through `read_lexicon`."""
        try:
            text = path.read_text(encoding="utf-8-sig")
        except (FileNotFoundError, NotADirectoryError, UnicodeError):
            raise AsrError(f"{path}: missing or damaged; restore it from a copy") from None
        if (good := next(_STORED_LINES.finditer(text)).end()) < len(text):
            number = text.count("\n", 0, good) + 1
            raise AsrError(f"{path}:{number}: damaged; restore the file from a copy")
        return _StoredLexicon(text.removesuffix("\n").split("\n") if text else [])

    def __getitem__(self, word: str) -> tuple[Pronunciation, ...]:
        return self._entries[word]

    def __iter__(self) -> Iterator[str]:
        return iter(self._entries)

    def __len__(self) -> int:
        return len(self._entries)


class _StoredLexicon(Lexicon):
    """A lexicon that parses a word's lines when it is looked up, and all lines only if iterated.

    Parsing a large lexicon would take longer than all the rest of `asr decode`'s start.
    """

    def __init__(self, lines: list[str]) -> None:
        self._lines, self._parsed = lines, Words()
        self._order = sorted(range(len(lines)), key=lines.__getitem__)  # quick: most are in order

    def __getitem__(self, word: str) -> tuple[Pronunciation, ...]:
        if word not in self._parsed:
            # A word's lines begin with it and a tab, and the next character in order is "\n".
            line = self._lines.__getitem__
            first, stop = (bisect_left(self._order, f"{word}{end}", key=line) for end in "\t\n")
            self._parse(sorted(self._order[first:stop]))
        return self._parsed[word]

    @cached_property
    def _entries(self) -> Words:  # type: ignore[override]
        return self._parse(range(len(self._lines)))

    def _parse(self, places: Iterable[int]) -> Words:
        """Parse and cache the lines at `places`."""
        entries: Words = {}
        for place in places:
            word, probability, phones = self._lines[place].split("\t")
            variant = Pronunciation(tuple(phones.split(" ")), float(probability))
            entries[word] = (*entries.get(word, ()), variant)
        self._parsed.update(entries)
        return entries


def read_lexicon(path: Path, rule: TextRule, encoding: str | None = None) -> Lexicon:
    """Read a Kaldi, CMUdict, Sphinx, HTK or MFA lexicon. Normalise its words, not its phones."""
    entries = read_entries(path, encoding, bare_words=False)
    for entry in entries:
        if not entry.phones and _word(entry.spelling, rule):
            raise AsrError(
                f"{path}:{entry.line}: {entry.spelling!r} has no phones; write a word and then its "
                "phones, with spaces between them"
            )
    lexicon = Lexicon(_group(path, entries, rule))
    if len(phones := lexicon.phones) > MAX_PHONES:
        raise AsrError(
            f"{path}: {len(phones):,} different phones, such as {max(phones, key=len)[:50]!r}, and "
            f"the limit is {MAX_PHONES:,}; put spaces between the phones of a word"
        )
    return lexicon


def read_word_list(
    path: Path, rule: TextRule, encoding: str | None = None, *, phones: Collection[str]
) -> Words:
    """Read a word a line, alone or before its phones, which must be among `phones`."""
    entries, inventory = read_entries(path, encoding, bare_words=True), set(phones)
    for entry in entries:
        unknown = next((phone for phone in entry.phones if phone not in inventory), None)
        if unknown and _word(entry.spelling, rule):
            alike = [p for p in inventory if p.rstrip("0123456789").lower() == unknown.lower()]
            choice = " ".join(sorted(alike) or sorted(inventory)[:100])
            raise AsrError(
                f"{path}:{entry.line}: {unknown!r} is not one of the model's phones; put one word "
                f"on each line, alone or followed by phones such as {choice}"
            )
    return _group(path, entries, rule)


def report_normalisation(path: Path, normalised: Mapping[str, str]) -> None:
    """Log merged and dropped words. `normalised` maps a spelling to its word, or "" if dropped."""
    uses = Counter(normalised.values())
    spellings = defaultdict(list)
    for spelling, word in normalised.items():
        if uses[word] > 1 or not word:
            spellings[word].append(spelling)
    if left_out := spellings.pop("", None):
        log.info("%s: left out, as they are not words: %s", path, some(left_out))
    merged = [f"{' + '.join(group)} = {word}" for word, group in spellings.items()]
    if merged:
        log.warning("%s: normalisation merged entries: %s", path, some(merged))


def _word(spelling: str, rule: TextRule) -> str:
    """Normalise a word. Return "" for silence, noise, sentence marks and punctuation."""
    word = rule.entry(spelling)
    return "" if word in _NOT_WORDS or spelling.upper() in _SILENCE_WORDS else word


def _group(path: Path, entries: list[Entry], rule: TextRule) -> Words:
    """Collect each word's distinct pronunciations. A repeated one keeps its highest probability."""
    words = {entry.spelling: _word(entry.spelling, rule) for entry in entries}
    report_normalisation(path, words)
    grouped: dict[str, dict[tuple[str, ...], float]] = {}
    for entry in entries:
        if word := words[entry.spelling]:
            variants = grouped.setdefault(word, {})
            if entry.phones:
                variants[entry.phones] = max(entry.probability, variants.get(entry.phones, 0))
    if not grouped:
        raise AsrError(f"{path}: no words; check that this is the right file")
    return {
        word: tuple(Pronunciation(*variant) for variant in variants.items())
        for word, variants in grouped.items()
    }
