"""Turns raw prose into sentences of normalised words.

A *chunk* is what stands between two spaces. A long text has few distinct ones, so it is first read
as their numbers; what each says, and whether it can end a sentence, is then worked out only once.
"""

import re
from array import array
from collections import Counter, defaultdict
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from itertools import count
from pathlib import Path
from typing import NamedTuple

import numpy as np

from asr.base.compiled import lean_kernel
from asr.base.console import progress
from asr.base.errors import AsrError
from asr.corpus.text.rule import TextRule
from asr.language.lm.documents import BREAK, CLOSERS, ends_with_stop, prose_blocks
from asr.language.lm.ngram import BOS, EOS
from asr.language.lm.text import BOS_ID, EOS_ID, Text, tally

MAX_WORDS = 500_000_000

# English abbreviations that are never read as they are written. Titles end no sentence.
_TITLES = {
    **{"Mr": "mister", "Mrs": "missus", "Dr": "doctor", "St": "saint", "Messrs": "messieurs"},
    **{"Mme": "madame", "Mlle": "mademoiselle", "Prof": "professor", "Rev": "reverend"},
    **{"Capt": "captain", "Col": "colonel", "Gen": "general", "Sgt": "sergeant"},
    **{"Lieut": "lieutenant", "Lt": "lieutenant", "Gov": "governor", "Mt": "mount"},
}
_ABBREVIATIONS = {**_TITLES, "Etc": "et cetera", "Vs": "versus", "Jr": "junior", "Esq": "esquire"}
# In any language, a short capitalised word is a title if it is common and nearly always has a dot.
_LEAST_USES, _DOTTED_SHARE, _LONGEST_TITLE = 20, 0.9, 4

_OUTER_MARKS = '.,;:!?"“”„«»…'
_SEPARATORS = ("--", "—", "。", "！", "？", "，", "、", "；")
_REMARK = re.compile(r"\[[^\[\]\0]{1,40}\]")
_FIRST_LETTER = re.compile(r"\w(?<!_)")
_DIGIT = re.compile(r"\d")


class _Chunks(NamedTuple):
    """What each distinct chunk says, and how it bears on a sentence's end. Chunk 0 is `BREAK`."""

    first: np.ndarray  # [chunks + 1]: where its words are in `words`
    words: np.ndarray
    stops: np.ndarray  # bool: it ends a sentence, unless the next chunk `continues` it
    continues: np.ndarray  # bool: it starts with a small letter, as `she` in `"Why?" she asked`


class Chunked(NamedTuple):
    chunks: list[str]
    stream: np.ndarray  # the text, as places in `chunks`
    words: list[str]
    table: _Chunks


class ProseReader:
    """Reads prose as sentences.

    `words` normalises a chunk. `spoken` holds the transcripts' words, and `listed` the lexicon's.
    """

    def __init__(
        self,
        rule: TextRule,
        words: Callable[[str], list[str]],
        spoken: Container[str],
        listed: Container[str],
    ) -> None:
        self._rule, self._words, self._spoken, self._listed = rule, words, spoken, listed
        self._marks = "".join(m for m in _OUTER_MARKS if m not in rule.letters)
        self._has_tags = not rule.as_written and set("<>[]").isdisjoint(rule.letters)
        self._is_english = rule.language.lower().partition("-")[0] == "en" or all(
            word in spoken or word in listed for word in words("the and of")
        )

    def read(self, files: Sequence[Path], encoding: str | None = None) -> tuple[Text, Counter[str]]:
        """Return the text, and how often each chunk stood elsewhere than at a sentence's start."""
        paths = progress(files, "reading text", unit=" files")
        blocks = ((path, block) for path in paths for block in self.blocks(path, encoding))
        chunks, stream, words, table = self.chunked(blocks)
        uses = tally(stream, len(chunks))
        size = uses @ np.diff(table.first) + 2 * (uses[0] + uses[table.stops].sum())
        tokens, inside = np.empty(int(size), np.int32), np.zeros(len(chunks), np.int64)
        text = Text(words, tokens[: _make_sentences(stream, table, tokens, inside)])
        del stream
        written = Counter({c: n for c, n in zip(chunks, inside.tolist(), strict=True) if n})
        return self._without_quotation_marks(text), written

    def blocks(self, path: Path, encoding: str | None) -> Iterator[str]:
        return prose_blocks(path, encoding, tags=self._has_tags)

    def chunked(self, blocks: Iterable[tuple[object, str]], enough: float = np.inf) -> Chunked:
        """Number and describe the chunks of (name, block) pairs. Stop after `enough` chunks."""
        numbers: dict[str, int] = defaultdict(count(1).__next__, {BREAK: 0})
        places = array("i")
        for name, block in blocks:
            chunks = self._chunks(self._separate(block))
            if len(places) + len(chunks) > MAX_WORDS:
                raise AsrError(f"{name}: the text passes {MAX_WORDS:,} words here; give less")
            places.frombytes(np.fromiter(map(numbers.__getitem__, chunks), np.int32).tobytes())
            if len(places) >= enough:
                break
        chunks, stream = list(numbers), np.frombuffer(places, np.int32)
        return Chunked(chunks, stream, *self._describe(chunks, tally(stream, len(chunks))))

    def _chunks(self, block: str) -> list[str]:
        if self._rule.version < 3 or not self._rule.language:
            return block.split()
        chunks = self._rule.tokenizer().chunks  # slow only in a paragraph that has a digit
        return [chunk for part in block.split(BREAK) for chunk in (BREAK, *chunks(part))][1:]

    def _separate(self, block: str) -> str:
        """Put spaces where print has none, and drop remarks such as `[Footnote 3]`."""
        block = block.replace("\ufeff", "")
        if self._rule.as_written:
            return block
        for mark in _SEPARATORS:
            if mark[0] not in self._rule.letters:
                block = block.replace(mark, f"{mark} ")
        return _REMARK.sub(lambda remark: " " if " " in remark[0] else remark[0], block)

    def _describe(self, chunks: list[str], uses: np.ndarray) -> tuple[list[str], _Chunks]:
        ids = {BOS: BOS_ID, EOS: EOS_ID}
        known: dict[str, tuple[int, ...]] = {BREAK: ()}
        lengths, flat, stops, continues = [0], list[int](), [], []
        titles = _titles(chunks, uses)
        for chunk in chunks:
            core = chunk if self._rule.as_written else self._core(chunk)
            if (found := known.get(core)) is None:
                words = (word for word in self._words(core) if word not in (BOS, EOS))
                found = known[core] = tuple(ids.setdefault(word, len(ids)) for word in words)
            lengths.append(len(found))
            flat += found
            stops.append(not chunk[-1].isalnum() and self._can_stop(chunk, titles))
            letter = _FIRST_LETTER.search(chunk)
            continues.append(letter is not None and letter[0].islower())
        table = _Chunks(np.cumsum(lengths), np.array(flat, np.int32), *np.array([stops, continues]))
        if not any(char.isupper() for chunk in chunks[:1000] for char in chunk):
            table.continues[:] = False  # a sentence may start with a small letter here
        return list(ids), table

    def _core(self, chunk: str) -> str:
        """Strip a chunk's outer marks, so that fewer need reading, or expand its abbreviation."""
        core = chunk.strip(self._marks)
        if len(core) < 10 and self._is_english:
            short = core.strip(f"{CLOSERS}({_OUTER_MARKS}-—")
            spelled = _ABBREVIATIONS.get(short.capitalize())
            is_marked = f"{short}." in chunk or short in ("Mr", "Mrs", "Dr", "St")
            if spelled and is_marked and not any(w in self._spoken for w in self._words(short)):
                return spelled
        return core if core.isalpha() or not _DIGIT.search(core) else chunk

    def _can_stop(self, chunk: str, titles: Container[str]) -> bool:
        chunk = chunk.rstrip("-—")
        if self._rule.as_written or not ends_with_stop(chunk) or chunk[-1] in self._rule.letters:
            return False
        if not chunk.endswith("."):
            return True
        name = chunk[:-1].lstrip(f"{CLOSERS}(")
        is_initial = name[-2:-1] in ("", ".") and name[-1:].isupper() and name != "I"
        return not (is_initial or name in titles or name.capitalize() in _TITLES)

    def _without_quotation_marks(self, text: Text) -> Text:
        """Strip outer apostrophes, unless the word is known or usually has one, like `'EM`."""
        if self._rule.as_written or self._rule.alphabet.apostrophe_is_letter:
            return text
        counts = text.counts()
        by_bare_word: Counter[str] = Counter()
        for word, uses in counts.items():
            by_bare_word[word.strip("'")] += uses

        def plain(word: str) -> list[str]:
            bare = word.strip("'")
            is_usual = 2 * counts.get(word, 0) > max(by_bare_word[bare], _LEAST_USES)
            return [word if is_usual or word in self._spoken or word in self._listed else bare]

        return text.rewritten(plain)


def _titles(chunks: Sequence[str], uses: np.ndarray) -> set[str]:
    common = {chunks[number]: int(uses[number]) for number in np.flatnonzero(uses > 1).tolist()}
    return {
        chunk[:-1]
        for chunk, dotted in common.items()
        if dotted >= _LEAST_USES
        and len(chunk) <= _LONGEST_TITLE + 1
        and chunk.endswith(".")
        and chunk.istitle()
        and chunk[:-1].lower() not in common
        and dotted >= _DOTTED_SHARE * sum(common.get(chunk[:-1] + m, 0) for m in ("", *".,!?"))
    }


@lean_kernel
def _make_sentences(
    stream: np.ndarray, chunks: _Chunks, out: np.ndarray, inside: np.ndarray
) -> int:
    """Write the tokens, and return their number. The stream ends with `BREAK`."""
    size, is_open = 0, False
    for place in range(len(stream)):
        chunk = stream[place]
        if chunks.first[chunk] < chunks.first[chunk + 1]:
            if is_open:
                inside[chunk] += 1
            else:
                out[size] = BOS_ID
                size, is_open = size + 1, True
            for index in range(chunks.first[chunk], chunks.first[chunk + 1]):
                out[size] = chunks.words[index]
                size += 1
        ends = chunk == 0 or (chunks.stops[chunk] and not chunks.continues[stream[place + 1]])
        if ends and is_open:
            out[size] = EOS_ID
            size, is_open = size + 1, False
    return size
