"""Praat's TextGrids, in the long or the short text form.

Both are one sequence of numbers and quoted strings; all else, such as `xmin =`, is comment.
praatio cannot serve: it searches for that comment, also inside labels, and drops minus signs.
"""

import re
from collections.abc import Iterator
from pathlib import Path

from asr.corpus.tiers import Tier
from asr.corpus.utterance import Interval
from asr.errors import AsrError
from asr.storage.textfile import read_text

_TOKEN = re.compile(r'"(?P<string>(?:[^"]++|"")*+)"|![^\n]*|\[[\d ]*\]|(?P<word>[^\s="]+|")')


def read_textgrid(path: Path, encoding: str | None) -> list[Tier]:
    """The interval tiers, without their empty intervals. The audio begins at time 0."""
    text, offset = read_text(path, encoding), 0

    def values() -> Iterator[str | float]:
        nonlocal offset
        for token in _TOKEN.finditer(text):
            offset = token.start()
            if token["string"] is not None:
                yield token["string"].replace('""', '"')
            elif token["word"] and token["word"][0] in '+-.0123456789"':
                yield float(token["word"])

    try:
        return _tiers(values())
    except (ValueError, OverflowError):
        line = text.count("\n", 0, offset) + 1
        raise AsrError(
            f"{path}:{line}: not a whole TextGrid; save it as a text file in Praat"
        ) from None


def _tiers(values: Iterator[str | float]) -> list[Tier]:
    def string() -> str:
        if not isinstance(value := next(values, None), str):
            raise ValueError(value)
        return value

    def number() -> float:
        if not isinstance(value := next(values, None), float):
            raise ValueError(value)
        return value

    _, kind, _, _ = string(), string(), number(), number()
    tiers = []
    for _ in range(int(number())):
        tier_kind, name, _, _, count = string(), string(), number(), number(), int(number())
        if tier_kind != "IntervalTier":
            for _ in range(count):
                number(), string()
            continue
        rows = [(number(), number(), string().strip()) for _ in range(count)]
        tiers.append(Tier(name, [Interval(label, a, b) for a, b, label in rows if label]))
    if kind != "TextGrid" or next(values, None) is not None:
        raise ValueError(kind)
    return tiers
