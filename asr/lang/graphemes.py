"""Letters as G2P sees them."""

import unicodedata

from asr.text.alphabet import split_syllables

__all__ = ["is_sounded", "split_syllables"]


def is_sounded(character: str) -> bool:
    """Letters, marks and digits are; apostrophes, hyphens and joiners are not."""
    return unicodedata.category(character)[0] in "LMN"
