"""How wide text is on a screen, and where a line may break in scripts without spaces."""

import unicodedata
from functools import lru_cache


def display_width(text: str) -> int:
    """Columns on a screen: two for an East Asian character, none for a combining mark."""
    if text.isascii():
        return len(text)
    return sum(
        2 if unicodedata.east_asian_width(character) in ("W", "F") else 1
        for character in text
        if unicodedata.category(character) not in ("Mn", "Me", "Cf")
    )


def may_break(before: str, after: str) -> bool:
    """Between two characters, by Unicode's annex 14: not after `「`, nor before `ー` or `。`.

    Each is tried beside an ideograph, since the annex leaves Thai and its kin to a dictionary.
    """
    return _breaks_around(before)[1] and _breaks_around(after)[0]


@lru_cache(4096)
def is_one_word(before: str, after: str) -> bool:
    """Whether two characters are of one word by Unicode's annex 29, as two katakana are."""
    from uniseg.wordbreak import word_breakables  # slow to import, and spaced scripts need none

    return not list(word_breakables(before + after))[1]


@lru_cache(4096)
def _breaks_around(character: str) -> tuple[bool, bool]:
    from uniseg.linebreak import line_break_breakables

    _, before, after = line_break_breakables(f"字{character}字")
    return bool(before), bool(after)
