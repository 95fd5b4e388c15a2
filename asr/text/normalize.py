"""The one rule that turns written text into words. docs/corpora.md states it for users."""

import html
import unicodedata
from collections.abc import Container, Iterator, Sequence

import regex

RULE_VERSION = 1
UNKNOWN_WORD = "<UNK>"

_UNKNOWN_TAGS = {UNKNOWN_WORD, "[UNK]", "[INAUDIBLE]", "[UNINTELLIGIBLE]"}
# Their apostrophe stands for missing letters, so it never opens a quotation.
_ELISIONS = {"'CAUSE", "'EM", "'N", "'N'", "'S", "'T", "'TIL", "'TIS", "'TWAS", "'TWERE", "'TWILL"}
_LONGEST_UNSPACED_WORD = 16

_REPLACEMENTS = {
    **dict.fromkeys(map(ord, "’‘‛‚ʼ`´′"), "'"),
    ord("ẞ"): "SS",  # as `ß` becomes
    0x200B: " ",  # a zero-width space separates words
    # Georgian has capitals in Unicode, but is not written in them.
    **{capital: chr(capital).lower() for capital in range(0x1C90, 0x1CC0)},
}
# Width variants, ligatures and Arabic presentation forms. Full NFKC would also rewrite Thai vowels.
_COMPATIBILITY = regex.compile(r"[\u2f00-\u2fdf\ufb00-\ufdff\ufe70-\ufefc\uff00-\uffef]+")
_INVISIBLE = regex.compile(
    r"(?V1)[[\p{Cf}\u0640\ufe00-\ufe0f\U000e0100-\U000e01ef]--[\u200c\u200d]]"
)
_HTML_ENTITY = regex.compile(r"&(?:[A-Za-z]{2,8}|#\d{1,6}|#x[0-9A-Fa-f]{1,5});")
_TAG = regex.compile(r"(<[^<>\s]{1,40}>|\[[^\[\]]{1,40}\]|\+\+\w{1,40}\+\+|(?<!\S)!SIL(?!\S))")

_UNSPACED_SCRIPTS = (
    r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Bopomofo}\p{Yi}\p{Javanese}\p{Balinese}ー〆"
    r"\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tai_Tham}\p{Tai_Le}\p{New_Tai_Lue}\p{Tai_Viet}]"
)
_UNSPACED = rf"(?:[[\p{{L}}\p{{N}}]&&{_UNSPACED_SCRIPTS}]\p{{M}}*)"
_SPACED = rf"(?:[[\p{{L}}\p{{N}}]--{_UNSPACED_SCRIPTS}]\p{{M}}*)"
# Inside a word: an apostrophe, the (non-)joiner, Catalan's middle dot, Hebrew's geresh.
_INNER = r"(?:['·׳״]|[\u200c\u200d]\p{M}*)"
_SPACED_WORD = rf"'?{_SPACED}(?:{_INNER}?{_SPACED})*(?:(?<=\p{{M}})\u200d|['׳])?"
_RUN = regex.compile(rf"(?V1){_UNSPACED}+|{_SPACED_WORD}")
_UNSPACED_CHARACTER = regex.compile(rf"(?V1){_UNSPACED}")
_UNSPACED_RUN = regex.compile(rf"(?V1){_UNSPACED}+")
_OUTER_APOSTROPHE = regex.compile(
    rf"(?V1)(?<!{_SPACED})'(?P<opens>(?=[\p{{L}}\p{{N}}]))|'(?!{_SPACED})"
)
_PLAIN_TEXT = regex.compile(r"(?:[A-Z0-9 ]++|(?<=[A-Z])'(?=[A-Z]))*+")


def normalize_words(text: str, vocabulary: Container[str] | None = None) -> list[str]:
    """The words of a transcript or a line of LM text.

    Punctuation separates words, and in scripts without spaces each character is one. Entries of
    `vocabulary` (in `normalize_word` form), such as `WELL-KNOWN` or `学生`, are kept whole.
    """
    if _PLAIN_TEXT.fullmatch(text):
        return text.split()
    known = () if vocabulary is None else vocabulary
    untagged = _TAG.sub(_replace_tag, _fold(text))
    return [
        word for token in _drop_quotes(untagged, known).split() for word in _split(token, known)
    ]


def normalize_word(word: str) -> str:
    """One lexicon or ARPA entry, never split: punctuation inside it becomes a hyphen.

    `<s>` and `</s>` stay. Other tags, and entries without a letter or digit, give "".
    """
    if word.isascii() and word.isalpha():
        return word.upper()
    if word.lower() in ("<s>", "</s>"):
        return word.lower()
    folded = _fold(word)
    if folded in _UNKNOWN_TAGS:
        return UNKNOWN_WORD
    return _hyphenate(_TAG.sub(" ", folded))


def is_unspaced(word: str) -> bool:
    """Whether `word` is wholly in scripts that are written without spaces."""
    return not word.isascii() and _UNSPACED_RUN.fullmatch(word) is not None


def join_words(words: Sequence[str]) -> str:
    """Running text: spaces between words, but none between two in scripts that use none."""
    pieces = []
    for position, word in enumerate(words):
        if position and not (is_unspaced(words[position - 1]) and is_unspaced(word)):
            pieces.append(" ")
        pieces.append(word)
    return "".join(pieces)


def _fold(text: str) -> str:
    """One spelling for each letter: composed, upper case, ordinary width."""
    if "&" in text:
        text = _HTML_ENTITY.sub(lambda entity: html.unescape(entity[0]), text)
    if text.isascii():
        return text.upper().replace("`", "'")
    text = _COMPATIBILITY.sub(lambda forms: unicodedata.normalize("NFKC", forms[0]), text)
    text = unicodedata.normalize("NFC", text).upper().translate(_REPLACEMENTS)
    return unicodedata.normalize("NFC", _INVISIBLE.sub("", text))


def _replace_tag(tag: "regex.Match[str]") -> str:
    return f" {UNKNOWN_WORD} " if tag[0] in _UNKNOWN_TAGS else " "


def _drop_quotes(text: str, vocabulary: Container[str]) -> str:
    """Blank each pair of apostrophes that opens and closes a phrase."""
    if "'" not in text:
        return text
    characters = list(text)
    open_quotes: list[int] = []
    for mark in _OUTER_APOSTROPHE.finditer(text):
        position = mark.start()
        if mark["opens"] is not None:
            word = _RUN.match(text, position)
            if word is None or not (word[0] in _ELISIONS or word[0] in vocabulary):
                open_quotes.append(position)
        elif open_quotes:
            characters[open_quotes.pop()] = characters[position] = " "
    return "".join(characters)


def _hyphenate(text: str) -> str:
    """The runs of letters in `text`, with a hyphen wherever something stood between two."""
    word, previous_end = "", 0
    for run in _RUN.finditer(text):
        word += f"-{run[0]}" if word and run.start() > previous_end else run[0]
        previous_end = run.end()
    return word


def _split(token: str, vocabulary: Container[str]) -> Iterator[str]:
    if token == UNKNOWN_WORD or (token.isascii() and token.isalpha()):
        yield token
    elif (whole := _hyphenate(token)) and whole in vocabulary:
        yield whole
    else:
        for run in _RUN.findall(token):
            yield from _longest_matches(run, vocabulary) if is_unspaced(run) else [run]


def _longest_matches(run: str, vocabulary: Container[str]) -> Iterator[str]:
    """Cut unspaced text from the left into the longest known words, or else single characters."""
    characters = _UNSPACED_CHARACTER.findall(run)
    start = 0
    while start < len(characters):
        end = min(start + _LONGEST_UNSPACED_WORD, len(characters)) if vocabulary else start + 1
        while end > start + 1 and "".join(characters[start:end]) not in vocabulary:
            end -= 1
        yield "".join(characters[start:end])
        start = end
