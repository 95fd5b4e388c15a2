"""Letters as the acoustic units, for languages with no lexicon."""

import unicodedata

from asr.text.normalize import UNKNOWN_WORD

_NOT_SPELT = {UNKNOWN_WORD, "<s>", "</s>"}


def split_syllables(text: str) -> str:
    """Write Hangul as its 67 letters, in place of 11,172 syllable blocks."""
    return "".join(unicodedata.normalize("NFD", c) if "가" <= c <= "힣" else c for c in text)


def is_sounded(character: str) -> bool:
    """Letters, marks and digits are; apostrophes, hyphens and joiners are not."""
    return unicodedata.category(character)[0] in "LMN"


def spell(word: str) -> tuple[str, ...]:
    """The units of a normalised word.

    An accented letter such as `É` is one unit. A mark with no composed form, such as a Devanagari
    or Thai vowel sign, is a unit of its own. No rule looks at a neighbour, so the parts of a word
    spell what the word does.
    """
    if word in _NOT_SPELT:
        return ()
    return tuple(filter(is_sounded, split_syllables(word)))
