"""How a model says its words: by a lexicon or by their letters, whole or in pieces."""

import threading
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from asr.errors import AsrError
from asr.hmm.phones import PhoneSet
from asr.lang.graphemes import spell
from asr.lang.lexicon import Lexicon, Pronunciation
from asr.lang.subwords import WORD_START, Subwords, join_pieces, spell_piece
from asr.lm.ngram import BOS, EOS
from asr.storage.formats import Format
from asr.storage.textfile import read_lines
from asr.text.normalize import RULE_VERSION, UNKNOWN_WORD, normalize_words

if TYPE_CHECKING:
    from asr.g2p.model import G2P

VOCABULARY = Format("vocabulary", 1)
NOT_WORDS = {BOS, EOS, UNKNOWN_WORD}


@dataclass(frozen=True)
class Vocabulary:
    """A *token* is what the LM predicts: a word, or with `subwords` a piece of one."""

    lexicon: Lexicon
    graphemic: bool
    subwords: Subwords | None = None
    _lock: threading.Lock = field(default_factory=threading.Lock, init=False, compare=False)

    def words(self, text: str) -> list[str]:
        return normalize_words(text, None if self.graphemic else self.lexicon)

    def tokens(self, words: Sequence[str]) -> list[str]:
        if self.subwords is None:
            return list(words)
        return self.subwords.encode([word for word in words if word != UNKNOWN_WORD])

    def join(self, tokens: Sequence[str]) -> list[tuple[str, slice]]:
        """The words that `tokens` spell, each with the tokens that it is made of."""
        if self.subwords is None:
            return [(token, slice(place, place + 1)) for place, token in enumerate(tokens)]
        starts = [p for p, token in enumerate(tokens) if not p or token.startswith(WORD_START)]
        spans = map(slice, starts, [*starts[1:], len(tokens)])
        return [("".join(join_pieces(tokens[span])), span) for span in spans]

    def guess(self, words: Iterable[str], variants: int = 1) -> Lexicon:
        """Pronunciations for those of `words` that the lexicon lacks, where any can be made."""
        missing = sorted({word for word in words if word not in self.lexicon} - NOT_WORDS)
        if self.graphemic:
            return Lexicon(
                {word: [Pronunciation(units)] for word in missing if (units := spell(word))}
            )
        if not missing:
            return Lexicon({})
        with self._lock:
            guesses = {word: self._g2p.pronounce(word, variants) for word in missing}
        return Lexicon({word: found for word, found in guesses.items() if found})

    def pronounce(self, words: Sequence[str], phone_set: PhoneSet) -> Lexicon:
        """A lexicon for `words` alone, without what the acoustic model has no phones for."""
        known = {word: self.lexicon[word] for word in words if word in self.lexicon}
        return Lexicon(
            {
                word: [variant for variant in variants if phone_set.covers(variant.phones)]
                for word, variants in {**known, **self.guess(words)}.items()
            }
        )

    def token_lexicon(self, tokens: Sequence[str]) -> Lexicon:
        """The lexicon for a graph over an LM's `tokens`."""
        if self.subwords is not None:
            spelled = {token: spell_piece(token) for token in tokens if token not in NOT_WORDS}
            return Lexicon({token: [Pronunciation(u)] for token, u in spelled.items() if u})
        return Lexicon({**self.lexicon, **self.guess(tokens)}) if self.graphemic else self.lexicon

    @cached_property
    def _g2p(self) -> "G2P":
        from asr.g2p.model import G2P

        return G2P.train(self.lexicon)

    def save(self, directory: Path) -> None:
        self.lexicon.write(directory / "lexicon.txt")
        if self.subwords is not None:
            self.subwords.save(directory / "subwords.model")
        fields = {"graphemic": self.graphemic, "subwords": self.subwords is not None}
        VOCABULARY.write(directory / "vocabulary.json", {"normalization": RULE_VERSION, **fields})

    @classmethod
    def load(cls, directory: Path) -> "Vocabulary":
        fields = VOCABULARY.read(directory / "vocabulary.json")
        if fields["normalization"] != RULE_VERSION:
            raise AsrError(f"{directory}: uses a newer rule of text normalisation; upgrade asr")
        subwords = Subwords.load(directory / "subwords.model") if fields["subwords"] else None
        return cls(Lexicon.load(directory / "lexicon.txt"), fields["graphemic"], subwords)


def read_sentences(path: Path, vocabulary: Vocabulary) -> Iterator[list[str]]:
    """The words of each line of a text file."""
    sentences = filter(None, (vocabulary.words(line) for _, line in read_lines(path)))
    if (first := next(sentences, None)) is None:
        raise AsrError(f"{path}: no words; put a sentence or a phrase on each line")
    yield first
    yield from sentences
