"""Cutting text into words, and keeping each token as it was written beside them."""

from collections.abc import Callable, Container, Iterator
from dataclasses import dataclass, replace
from itertools import chain
from typing import TYPE_CHECKING, TypeVar

import regex

from asr.corpus.text.alphabet import Alphabet
from asr.corpus.text.normalize import SENTENCE_MARKS, UNKNOWN_WORD, UNSPACED_CHARACTER, is_unspaced

if TYPE_CHECKING:
    from asr.corpus.text.numbers import NumberReader

Reading = tuple[str, ...]
Value = TypeVar("Value")

# Their apostrophe stands for missing letters, so it never opens a quotation.
_ELISIONS = {"'CAUSE", "'EM", "'N", "'N'", "'S", "'T", "'TIL", "'TIS", "'TWAS", "'TWERE", "'TWILL"}
_LONGEST_UNSPACED_WORD = 16
_MOST_REMEMBERED_BYTES = 4_000_000  # of text; some 400,000 different English tokens

_DIGIT = regex.compile(r"\d")
_OPENING = r"[\p{Ps}\p{Pi}¿¡]"
_OPENS = regex.compile(rf"{_OPENING}+")
_CHARACTER = regex.compile(rf"(?V1){UNSPACED_CHARACTER}")
# The least that can be a token where there are no spaces, with the punctuation that leans on it.
_ATOM = regex.compile(
    rf"(?V1){_OPENING}*(?:{UNSPACED_CHARACTER}(?:(?!{_OPENING})\p{{P}})*"
    rf"|(?:(?!{_OPENING}*{UNSPACED_CHARACTER})[^་])+(?:་[་།]*)?|་)"
)

_FIRST_UNKNOWN = {UNKNOWN_WORD, "[UNK]", "[INAUDIBLE]", "[UNINTELLIGIBLE]"}
_UNKNOWN_NAMES = {"UNK", "INAUDIBLE", "UNINTELLIGIBLE"}
# Round brackets mostly hold speech, so only these names are tags in them.
_ROUND = "INAUDIBLE|UNINTELLIGIBLE|LAUGHTER|LAUGHS|APPLAUSE|MUSIC|NOISE|COUGHS?|SIGHS|SILENCE"
# Linguists bracket phonetic transcriptions, and speech that they have corrected.
_PHONETIC = regex.compile(r"[\u0250-\u02ff\ua700-\ua721]")
_OPENS_A_TAG = regex.compile(r"[<\[{(+!%]")
_FIRST_ALTERNATIVE = regex.compile(r"\{([^/]*)/")


@dataclass(frozen=True, slots=True)
class Token:
    """What stands between two spaces, or a word of a script that has none.

    `written` keeps case and punctuation. Each reading is one or more normalised words. Only a
    number has several, the likeliest first: `1984,` is NINETEEN EIGHTY FOUR, or ONE THOUSAND ….
    """

    written: str
    readings: tuple[Reading, ...]
    attached: bool = False
    """No space stood between it and the token before."""


class Tokenizer:
    """Punctuation separates words, and in scripts without spaces each character is one.

    Entries of `vocabulary`, such as `WELL-KNOWN` or `学生`, are kept whole. A *chunk* is the text
    between two spaces. Most chunks give the same words anywhere, so they are looked up; only
    markup and single quotes make the rest of the line matter.
    """

    def __init__(self, alphabet: Alphabet, language: str, vocabulary: Container[str]) -> None:
        self.alphabet, self._vocabulary = alphabet, vocabulary
        self._language = "" if alphabet.as_written else language
        self.markup = Markup(alphabet)
        self._drops_punctuation = not (alphabet.as_written or alphabet.extra_letters)
        letter = alphabet.spaced_letter
        opening = rf"'(?<!{letter}')(?P<opens>(?=[\p{{L}}\p{{N}}]))"
        self._quote = regex.compile(rf"(?V1){opening}|'(?!{letter})")
        self._needs_line = regex.compile(rf"(?V1)[<\[{{(]|\+\+|![Ss]|%[HB]|{opening}")
        self._folded = _Memo(lambda chunk: " ".join(alphabet.fold(chunk).split()))
        self._readings = _Memo(self._read)
        self._alone = _Memo(self._words_alone)

    def words(self, text: str) -> list[str]:
        """Cut `text` into normalised words, taking the first reading of each token."""
        chunks = self.chunks(self.alphabet.undot(text))
        found = list(map(self._alone.__getitem__, chunks))
        if None in found:
            found = [self._readings[piece][0] for piece in self._in_line(chunks)]
        return list(chain.from_iterable(found))  # type: ignore[arg-type]

    def tokens(self, text: str) -> list[Token]:
        """Cut `text` into tokens, without markup. Lone punctuation joins the token beside it."""
        tokens: list[Token] = []
        waiting: list[str] = []
        for chunk, piece in self.pieces(text):
            readings = self._readings[piece]
            if readings[0]:
                first, *rest = self._divide(chunk, readings)
                tokens += [replace(first, written=" ".join([*waiting, first.written])), *rest]
                waiting = []
            elif any(map(str.isalnum, chunk)):
                continue
            elif waiting or not tokens or _OPENS.fullmatch(chunk):
                waiting.append(chunk)
            else:
                tokens[-1] = replace(tokens[-1], written=f"{tokens[-1].written} {chunk}")
        if tokens and waiting:
            tokens[-1] = replace(tokens[-1], written=" ".join([tokens[-1].written, *waiting]))
        return tokens

    def pieces(self, text: str) -> Iterator[tuple[str, str]]:
        """Pair each chunk with its *piece*: the chunk folded, and without markup and quotes."""
        chunks = self.chunks(text)
        undotted = self.alphabet.undot("\n".join(chunks)).split("\n") if chunks else []
        return zip(chunks, self._in_line(undotted), strict=True)

    def entry(self, spelling: str) -> str:
        """Normalise a lexicon's or an LM's word whole: punctuation inside becomes a hyphen.

        `<s>` and `</s>` stay. Other tags, and entries without a letter or digit, give "".
        """
        if spelling.isascii() and spelling.isalpha():
            return self.alphabet.fold(spelling)
        if spelling.lower() in SENTENCE_MARKS:
            return spelling.lower()
        untagged = self.markup.remove(self.alphabet.fold(spelling)).strip()
        if untagged == UNKNOWN_WORD or self.alphabet.as_written:
            return untagged
        return self._hyphenate(untagged.replace(UNKNOWN_WORD, " "))

    def chunks(self, text: str) -> list[str]:
        """Split at spaces, but keep an amount such as `10 000 €` in one piece."""
        numbers = self.numbers_in(text)
        return numbers.chunks(text) if numbers else text.split()

    def numbers_in(self, text: str) -> "NumberReader | None":
        """Load the language's number reader, but only if `text` has a digit, since that is slow."""
        if not (self._language and _DIGIT.search(text)):
            return None
        from asr.corpus.text.numbers import number_reader

        return number_reader(self._language, self.alphabet.version)

    def _words_alone(self, chunk: str) -> Reading | None:
        """Read a chunk by itself. Return None if its words depend on the rest of the line."""
        bare = chunk.lstrip('"“').rstrip(',.;!?"”')
        if bare.isascii() and bare.isalpha() and self._drops_punctuation:  # most chunks
            return (self.alphabet.fold(bare),)
        folded = self._folded[chunk]
        return None if self._needs_line.search(folded) else self._readings[folded][0]

    def _in_line(self, chunks: list[str]) -> list[str]:
        line = self.markup.remove("\n".join(map(self._folded.__getitem__, chunks)))
        if "'" in line and not self.alphabet.apostrophe_is_letter:
            line = self._drop_quotes(line)
        return line.split("\n") if chunks else []

    def _drop_quotes(self, text: str) -> str:
        """Replace with spaces each pair of apostrophes that opens and closes a phrase."""
        characters = list(text)
        open_quotes: list[int] = []
        for mark in self._quote.finditer(text):
            position = mark.start()
            if mark["opens"] is not None:
                word = self.alphabet.run.match(text, position)
                if not word or not (word[0].upper() in _ELISIONS or word[0] in self._vocabulary):
                    open_quotes.append(position)
            elif open_quotes:
                characters[open_quotes.pop()] = characters[position] = " "
        return "".join(characters)

    def _read(self, piece: str) -> tuple[Reading, ...]:
        plain = self._split(piece)
        if (numbers := self.numbers_in(piece)) is None:
            return (plain,)
        spoken = numbers.spoken_forms(piece, self.alphabet)
        readings = [self._split(self.alphabet.fold(form)) for form in spoken]
        if not readings or (len(plain) == 1 and plain[0] in self._vocabulary and piece.isalnum()):
            readings.insert(0, plain)
        return tuple(dict.fromkeys(readings))

    def _split(self, piece: str) -> Reading:
        words: list[str] = []
        for part in piece.split():
            if part == UNKNOWN_WORD or (part.isascii() and part.isalpha()):
                words.append(part)
            elif self.alphabet.as_written:
                words += self._cut_run(part)
            elif (whole := self._hyphenate(part)) and whole in self._vocabulary:
                words.append(whole)
            else:
                words += chain.from_iterable(map(self._cut_run, self.alphabet.run.findall(part)))
        return tuple(words)

    def _hyphenate(self, text: str) -> str:
        """Join the runs of letters in `text`, with a hyphen wherever something parted two."""
        word, previous_end = "", 0
        for run in self.alphabet.run.finditer(text):
            word += f"-{run[0]}" if word and run.start() > previous_end else run[0]
            previous_end = run.end()
        return word

    def _cut_run(self, run: str) -> Iterator[str]:
        """Cut unspaced text from the left into the longest known words, or else characters."""
        known = self._vocabulary
        if not is_unspaced(run):
            # A quotation that goes on in another line leaves its mark on a known word.
            strips = self.alphabet.version > 1 and not self.alphabet.apostrophe_is_letter
            bare = run.strip("'")
            yield bare if strips and run not in known and bare in known else run
            return
        characters = _CHARACTER.findall(run)
        start = 0
        while start < len(characters):
            end = min(start + _LONGEST_UNSPACED_WORD, len(characters)) if known else start + 1
            while end > start + 1 and "".join(characters[start:end]) not in known:
                end -= 1
            yield "".join(characters[start:end])
            start = end

    def _divide(self, chunk: str, readings: tuple[Reading, ...]) -> list[Token]:
        """Make one token of a chunk, or one for each word if its script has no spaces.

        Atoms are taken from the left until, read alone, they give the chunk's next words.
        """
        if chunk.isascii() or not (_CHARACTER.search(chunk) or "་" in chunk):
            return [Token(chunk, readings)]
        words, done = readings[0], 0
        atoms, first = _ATOM.findall(chunk), 0
        tokens: list[Token] = []
        for stop in range(1, len(atoms)):
            if stop - first > 4 * _LONGEST_UNSPACED_WORD:
                break
            written = "".join(atoms[first:stop])
            own = self._readings[self._in_line([written])[0]]
            end = done + len(own[0])
            if done < end < len(words) and own[0] == words[done:end]:
                tokens.append(Token(written, own, attached=first > 0))
                first, done = stop, end
        written = "".join(atoms[first:])
        own = self._readings[self._in_line([written])[0]]
        rest = own if own[0] == words[done:] else (words[done:],)
        return [*tokens, Token(written, rest, attached=first > 0)]


class _Memo(dict[str, Value]):
    """A cache of a function's results. Unlike `lru_cache`, it is bounded by its keys' bytes."""

    def __init__(self, function: Callable[[str], Value]) -> None:
        self._function, self._size = function, 0

    def __missing__(self, key: str) -> Value:
        self._size += len(key.encode(errors="replace"))
        if self._size > _MOST_REMEMBERED_BYTES:
            self.clear()
            self._size = 0
        value = self[key] = self._function(key)
        return value


class Markup:
    """Finds the tags for noises, pauses and words that nobody could make out, in folded text.

    A bracket that the alphabet has as a letter opens none.
    """

    def __init__(self, alphabet: Alphabet) -> None:
        self._version = alphabet.version
        kinds = {
            "<>": r"<[^<>\s]{1,40}>",
            "[]": r"\[[^\[\]]{1,40}\]",
            "+": r"\+\+\w{1,40}\+\+",
            "": r"(?<!\S)![Ss][Iiİ][Ll](?!\S)",
        }
        if self._version > 1:
            kinds["<>"] += r"|<\w{1,10}\s[\w-]{1,20}=[^<>]{1,80}>"  # <font color="red">
            kinds[""] += r"|\x1b\[[\d;]{0,20}[Mm]"  # a terminal's colours
            kinds["{}"] = r"\{[^{}/]{1,40}\}"
            kinds["()"] = rf"(?<=\p{{L}}\p{{M}}*'?)\(\d\d?\)|\(\(\s?\)\)|(?i:\((?:{_ROUND})\))"
        else:
            kinds[""] = r"(?<!\S)!SIL(?!\S)"
        if self._version > 3:  # sclite's alternatives, and its sounds that need not be recognised
            kinds["{}/"] = r"\{[^{}/]{0,80}/[^{}]{0,160}\}"
            kinds["%"] = r"\(%\w{1,20}\)|%(?:HESITATION|BCN?ACK)\b"
        tags = [tag for marks, tag in kinds.items() if alphabet.extra_letters.isdisjoint(marks)]
        reserved = r"(?<!\S)(?i:<(?:unk|/?s)>)(?!\S)"
        self._tag = regex.compile(
            "|".join([reserved] if alphabet.as_written else [*tags, reserved])
        )

    def tags(self, text: str) -> list[str]:
        return [tag for tag in self._tag.findall(text) if not self._is_speech(tag)]

    def remove(self, text: str) -> str:
        """Replace each tag by a space or the unknown word, and `{ A / B }` by A. Line ends stay."""
        return self._tag.sub(self._replacement, text) if _OPENS_A_TAG.search(text) else text

    def is_unknown(self, tag: str) -> bool:
        tag = tag.upper()
        if self._version == 1:
            return tag in _FIRST_UNKNOWN
        name = tag[1:-1].replace("İ", "I")
        is_new_name = self._version > 3 and name == "UNCLEAR"  # Common Voice's
        return name in _UNKNOWN_NAMES or is_new_name or "".join(name.split()) == "()"

    def _is_speech(self, tag: str) -> bool:
        return self._version > 1 and not tag.isascii() and bool(_PHONETIC.search(tag.lower()))

    def _replacement(self, match: "regex.Match[str]") -> str:
        tag = match[0]
        if first := _FIRST_ALTERNATIVE.match(tag):
            return f" {first[1]} " + "\n" * tag.count("\n", first.end())
        if self._is_speech(tag):
            return tag
        return (f" {UNKNOWN_WORD} " if self.is_unknown(tag) else " ") + "\n" * tag.count("\n")
