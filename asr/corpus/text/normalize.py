"""The unknown word, scripts without spaces, and sentence ends, which every text rule shares."""

from collections.abc import Sequence

import regex

UNKNOWN_WORD = "<UNK>"
SENTENCE_MARKS = ("<s>", "</s>")

UNSPACED_SCRIPTS = (
    r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Bopomofo}\p{Yi}\p{Javanese}\p{Balinese}ー〆"
    r"\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tai_Tham}\p{Tai_Le}\p{New_Tai_Lue}\p{Tai_Viet}]"
)
# Unicode files these under symbols or punctuation, though they are said: tone letters and other
# modifiers, and the one-character words of Sindhi and Burmese.
SPOKEN_SYMBOLS = r"\u02c2-\u02ff\ua700-\ua721\ua789\ua78a\uab5b\u06fd\u06fe\u104c-\u104f"
UNSPACED_CHARACTER = rf"(?:[[\p{{L}}\p{{N}}{SPOKEN_SYMBOLS}]&&{UNSPACED_SCRIPTS}]\p{{M}}*)"

_UNSPACED_RUN = regex.compile(rf"(?V1){UNSPACED_CHARACTER}+")

_CLOSERS = r"[\p{Pe}\p{Pi}\p{Pf}\u200f\"'_*\s]*$"
_STOP = regex.compile(rf"[\p{{Sentence_Terminal}}…།]{_CLOSERS}")
_COMMA = regex.compile(rf"(?:[\p{{Terminal_Punctuation}}—–]|--){_CLOSERS}")
_TITLES = "Mr|Mrs|Ms|Messrs|Dr|Prof|St|Rev|Capt|Col|Gen|Lt|Sgt|Mt|vs|Mme|Mlle|Sr|Sra|Dra|Hr|Fr|Nr"
# A title, an initial, or letters with stops between them. English `I` and Han are words.
_ABBREVIATION = regex.compile(rf"^\W*(?:(?i:{_TITLES})|(?!I)\p{{Lu}}|(?:\p{{L}}\.)+\p{{L}})\.$")
_GOES_ON = regex.compile(r"\W*\p{Ll}")


def is_unspaced(word: str) -> bool:
    """Test whether `word` is wholly in scripts that are written without spaces."""
    return not word.isascii() and _UNSPACED_RUN.fullmatch(word) is not None


def join_words(words: Sequence[str]) -> str:
    """Join words with spaces, but with none between two in scripts that use none."""
    pieces = []
    for position, word in enumerate(words):
        if position and not (is_unspaced(words[position - 1]) and is_unspaced(word)):
            pieces.append(" ")
        pieces.append(word)
    return "".join(pieces)


def ends_sentence(token: str, following: str, *, cased: bool = True) -> bool:
    """Test whether `token` ends a sentence. With `cased`, `"Go!" he said` is a single one."""
    if not _STOP.search(token) or _ABBREVIATION.match(token):
        return False
    return not (cased and _GOES_ON.match(following))


def ends_clause(token: str) -> bool:
    return bool(_COMMA.search(token)) and not _ABBREVIATION.match(token)
