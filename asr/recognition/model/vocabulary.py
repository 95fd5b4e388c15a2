"""How a model says its words: by a lexicon or by their letters, whole or in pieces."""

import threading
import unicodedata
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache, partial
from pathlib import Path

from asr.base.errors import AsrError
from asr.base.storage.formats import Format
from asr.base.storage.migrations import with_old_values
from asr.base.storage.settings import from_mapping, to_mapping
from asr.corpus.text.normalize import UNKNOWN_WORD, is_unspaced
from asr.corpus.text.rule import TextRule
from asr.corpus.text.tokenizer import Token, Tokenizer
from asr.corpus.text.written import WrittenForms
from asr.hmm.phones import PhoneSet
from asr.language.g2p.model import G2P
from asr.language.lang.lexicon import Lexicon, Pronunciation
from asr.language.lang.subwords import WORD_START, Subwords, join_pieces, spell_piece
from asr.language.lm.ngram import BOS, EOS
from asr.output.transcript import Transcript

VOCABULARY = Format("vocabulary", 1)
NOT_WORDS = {BOS, EOS, UNKNOWN_WORD}
_MOST_LETTERS = 150  # a script with more has a sign for each syllable or word


@dataclass(frozen=True)
class Vocabulary:
    """A model's words. A *token* is what its LM predicts: a word, or a piece of one."""

    lexicon: Lexicon
    graphemic: bool
    subwords: Subwords | None = None
    rule: TextRule = field(default_factory=TextRule)
    written: WrittenForms = field(default_factory=WrittenForms)
    g2p: G2P | None = field(default=None, compare=False)
    """Kept where the lexicon holds many guesses, which it should not learn from."""
    _lock: threading.Lock = field(default_factory=threading.Lock, init=False, compare=False)

    def words(self, text: str) -> list[str]:
        return self._tokenizer.words(text)

    def given_tokens(self, text: str) -> list[Token]:
        """Cut `text` into tokens as it is written, each with the ways to read it as words."""
        return self._tokenizer.tokens(text)

    def with_written(
        self, *counts: Mapping[str, int], words: Container[str] | None = None
    ) -> "Vocabulary":
        """Learn how words are usually written, from counts of tokens such as `count_written`'s."""
        return replace(self, written=self.written.updated(self.rule, counts, words))

    def respell(self, transcript: Transcript) -> Transcript:
        """Give each recognised word the way that it is usually written."""
        write = partial(self.written.write, rule=self.rule)
        texts = ["", *(word.text for word in transcript.words)]
        words = tuple(
            replace(
                word,
                written=write(word.text),
                attached=is_unspaced(before) and is_unspaced(word.text),
            )
            for before, word in zip(texts, transcript.words, strict=False)
        )
        alternatives = tuple(
            replace(alternative, written=" ".join(map(write, alternative.text.split())))
            for alternative in transcript.alternatives
        )
        return replace(transcript, words=words, alternatives=alternatives)

    def tokens(self, words: Sequence[str]) -> list[str]:
        if self.subwords is None:
            return list(words)
        return [piece for word in words if word != UNKNOWN_WORD for piece in self._pieces(word)]

    def join(self, tokens: Sequence[str]) -> list[tuple[str, slice]]:
        """Join `tokens` into words, each with the slice of tokens that it is made of."""
        if self.subwords is None:
            return [(token, slice(place, place + 1)) for place, token in enumerate(tokens)]
        starts = [p for p, token in enumerate(tokens) if not p or token.startswith(WORD_START)]
        spans = map(slice, starts, [*starts[1:], len(tokens)])
        return [("".join(join_pieces(tokens[span])), span) for span in spans]

    def guess(self, words: Iterable[str], variants: int = 1, jobs: int = 1) -> Lexicon:
        """Guess pronunciations for those of `words` that the lexicon lacks, where it can."""
        missing = sorted({word for word in words if word not in self.lexicon} - NOT_WORDS)
        if self.graphemic:
            spell = self.rule.alphabet.spell
            return Lexicon({word: self._sounded(u) for word in missing if (u := spell(word))})
        if not missing:
            return Lexicon({})
        with self._lock:
            guesses = self._g2p.pronounce_all(missing, variants, jobs)
        return Lexicon({word: found for word, found in zip(missing, guesses, strict=True) if found})

    def with_g2p(self) -> "Vocabulary":
        """Train the G2P on the lexicon as it is now, and keep it for all later guesses."""
        return self if self.graphemic else replace(self, g2p=self._g2p)

    def pronounce(self, words: Sequence[str], phone_set: PhoneSet) -> Lexicon:
        """Make a lexicon of `words` alone, less what the acoustic model has no phones for."""
        known = {word: self.lexicon[word] for word in words if word in self.lexicon}
        return Lexicon(
            {
                word: [variant for variant in variants if phone_set.covers(variant.phones)]
                for word, variants in {**known, **self.guess(words)}.items()
            }
        )

    def token_lexicon(self, tokens: Sequence[str]) -> Lexicon:
        """Make the lexicon for a graph over an LM's `tokens`."""
        if self.subwords is not None:
            alphabet = self.rule.alphabet
            spelled = {t: spell_piece(t, alphabet) for t in tokens if t not in NOT_WORDS}
            return Lexicon({token: self._sounded(u) for token, u in spelled.items() if u})
        return Lexicon({**self.lexicon, **self.guess(tokens)}) if self.graphemic else self.lexicon

    def spell(self, word: str) -> tuple[str, ...]:
        """Split a word into letters, without the accents that the lexicon lacks."""
        return self._known_letters(self.rule.alphabet.spell(word))

    def _known_letters(self, units: Sequence[str]) -> tuple[str, ...]:
        """Take the accent off each letter that the lexicon has only without it."""
        bare = [unicodedata.normalize("NFD", unit)[0] for unit in units]
        return tuple(
            base if unit not in self._letters and base in self._letters else unit
            for unit, base in zip(units, bare, strict=True)
        )

    def _sounded(self, units: tuple[str, ...]) -> list[Pronunciation]:
        """Pronounce a spelling. One letter that was never heard may sound like any other.

        A digit is no one sound, and a word with several such letters is in another script.
        """
        if self._letters.issuperset(units):
            return [Pronunciation(units)]
        units = self._known_letters(units)
        new = set(units) - self._letters
        if len(new) != 1 or min(new).isnumeric() or not 0 < len(self._letters) <= _MOST_LETTERS:
            return [Pronunciation(units)]
        return [
            Pronunciation(tuple(letter if unit in new else unit for unit in units))
            for letter in sorted(self._letters)
        ]

    @cached_property
    def _letters(self) -> frozenset[str]:
        return frozenset(self.lexicon.phones)

    @cached_property
    def _tokenizer(self) -> Tokenizer:
        return self.rule.tokenizer(None if self.graphemic else self.lexicon)

    @cached_property
    def _pieces(self) -> Callable[[str], tuple[str, ...]]:
        assert self.subwords is not None
        return lru_cache(1 << 18)(partial(self.subwords.cut, alphabet=self.rule.alphabet))

    @cached_property
    def _g2p(self) -> G2P:
        return self.g2p or G2P.train(self.lexicon)

    def save(self, directory: Path) -> None:
        self.lexicon.write(directory / "lexicon.txt")
        if self.subwords is not None:
            self.subwords.save(directory / "subwords.model")
        self.written.save(directory)
        if self.g2p is not None:
            self.g2p.save(directory / "g2p")
        text = to_mapping(self.rule)
        fields = {"graphemic": self.graphemic, "subwords": self.subwords is not None}
        fields["g2p"] = self.g2p is not None
        VOCABULARY.write(
            directory / "vocabulary.json",
            {"normalization": text.pop("version"), "text": text, **fields},
        )

    @classmethod
    def load(cls, directory: Path) -> "Vocabulary":
        fields = VOCABULARY.read(directory / "vocabulary.json")
        subwords = Subwords.load(directory / "subwords.model") if fields["subwords"] else None
        lexicon = Lexicon.load(directory / "lexicon.txt")
        rule, written = stored_rule(directory), WrittenForms.load(directory)
        g2p = G2P.load(directory / "g2p") if fields.get("g2p") else None
        return cls(lexicon, fields["graphemic"], subwords, rule, written, g2p)


def stored_rule(directory: Path) -> TextRule:
    """Read the text rule of a saved vocabulary or a model, without its lexicon."""
    path = directory / "vocabulary.json"
    fields = VOCABULARY.read(path)
    version = fields["normalization"]
    if isinstance(version, int) and version > TextRule().version:
        raise AsrError(f"{directory}: uses a newer rule of text normalisation; upgrade asr")
    stored = with_old_values("text", {**fields.get("text", {}), "version": version})
    return from_mapping(TextRule, stored, path)
