"""Read, edit and write Praat's TextGrids, in the long or the short text form.

Both are one sequence of numbers and quoted strings; all else, such as `xmin =`, is comment.
praatio cannot serve: it searches for that comment, also inside labels, and drops minus signs.
"""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path
from typing import Self

from asr.base.errors import AsrError
from asr.base.storage.textfile import open_text, read_text
from asr.corpus.utterance import Interval, Tier

_TOKEN = re.compile(
    r'"(?P<string>(?:[^"]++|"")*+)"|(?P<number>[-+.0-9][^\s="]*|")|![^\n]*|\[[\d ]*\]|[^\s="]+'
)
_LINE_END = re.compile(r"[ \t]*\n?(?:item \[\]: *\n)?")
_EMPTY = """File type = "ooTextFile"
Object class = "TextGrid"

xmin = 0
xmax = {}
tiers? <exists>
size = 0
item []:
"""


@dataclass
class _Tier:
    name: str
    start: float
    end: float
    is_timed: bool = True  # or else it has points, which are only copied
    rows: dict[str, tuple[float, float, str]] = field(default_factory=dict)  # by place
    source: str = ""  # its text in the file, until it is edited
    is_recut: bool = False  # intervals were added or removed, so the empty ones are made anew


class TextGridFile:
    """A TextGrid in memory, edited as an `ElanFile` is. Unedited tiers keep their text."""

    def __init__(self, path: Path, encoding: str | None = None, text: str | None = None) -> None:
        self.path, self.content, self._encoding = path, b"", "utf-8"
        if text is None:
            with open_text(path, encoding) as stream:
                self._encoding = stream.encoding if stream.encoding.startswith("utf") else "utf-8"
            self.content, text = path.read_bytes(), read_text(path, encoding)
        self._places, values = map(str, count(1)), _Values(text)
        try:
            self._parse(values)
        except (ValueError, OverflowError, StopIteration):
            line = text.count("\n", 0, values.span[0]) + 1
            raise AsrError(
                f"{path}:{line}: not a whole TextGrid; save it as a text file in Praat"
            ) from None

    @classmethod
    def new(cls, seconds: float) -> Self:
        return cls(Path("a new TextGrid"), text=_EMPTY.format(_written(seconds)))

    def tiers(self, *, with_gaps: bool = False) -> list[Tier]:
        """Read the interval tiers, `with_gaps` including their empty intervals."""
        tiers = []
        for tier in self._tiers:
            if tier.is_timed:
                rows = [Interval(t.strip(), a, b, place=p) for p, (a, b, t) in tier.rows.items()]
                tiers.append(Tier(tier.name, [row for row in rows if with_gaps or row.text]))
        return tiers

    def relink(self, folder: Path) -> None:
        """Do nothing, as a TextGrid has no link to its audio."""

    def add_tier(self, name: str, parent: str | None = None, participant: str = "") -> None:
        if not any(tier.name == name and tier.is_timed for tier in self._tiers):
            self._tiers.append(_Tier(name, *self._span))

    def add(self, tier: str, start: float, end: float, text: str) -> str:
        place = next(self._places)
        own = next(own for own in self._tiers if own.name == tier and own.is_timed)
        own.rows[place], own.source, own.is_recut = (start, end, text), "", True
        return place

    def set_text(self, tier: str, place: str, text: str) -> None:
        for own in self._tiers:
            if place in own.rows:
                own.rows[place], own.source = (*own.rows[place][:2], text), ""

    def remove(self, places: Iterable[str]) -> None:
        doomed = set(places)
        for tier in self._tiers:
            if not doomed.isdisjoint(tier.rows):
                tier.rows = {place: row for place, row in tier.rows.items() if place not in doomed}
                tier.source, tier.is_recut = "", True

    def to_bytes(self) -> bytes:
        """Serialise the file, in its own form, line ends and kind of Unicode."""
        tiers = (tier.source or self._text_of(n, tier) for n, tier in enumerate(self._tiers, 1))
        text = "".join([self._head[0], str(len(self._tiers)), self._head[1], *tiers])
        text = text.replace("\n", "\r\n") if b"\r" in self.content else text
        return text.encode(self._encoding, "replace")

    def _parse(self, values: "_Values") -> None:
        _, kind, self._span = values.string(), values.string(), (values.number(), values.number())
        size, done = int(values.number()), values.line_end()
        self._head = values.text[: values.span[0]], values.text[values.span[1] : done]
        self._tiers = []
        for _ in range(size):
            is_timed, name = values.string() == "IntervalTier", values.string()
            tier = _Tier(name, values.number(), values.number(), is_timed)
            for _ in range(int(values.number())):
                start = values.number()
                end = values.number() if is_timed else start
                tier.rows[next(self._places)] = start, end, values.string()
            tier.source, done = values.text[done : values.line_end()], values.line_end()
            self._tiers.append(tier)
        if kind != "TextGrid" or next(values.tokens, None):
            raise ValueError(kind)

    def _text_of(self, number: int, tier: _Tier) -> str:
        rows, reached = [], tier.start
        for start, end, text in sorted(tier.rows.values()):
            if end > reached and (text or not tier.is_recut):
                rows += [(reached, start, "")] if start > reached else []
                rows.append((max(start, reached), end, text))
                reached = end
        rows += [(reached, tier.end, "")] if tier.end > reached else []
        is_long = "xmin" in self._head[0]

        def block(depth: int, title: str, fields: dict[str, str | float]) -> str:
            if not is_long:
                return "".join(f"{_written(value)}\n" for value in fields.values())
            lines = [f"{title}:", *(f"    {key} = {_written(v)} " for key, v in fields.items())]
            return "".join(f"{'    ' * depth}{line}\n" for line in lines)

        span = {"xmin": tier.start, "xmax": max(tier.end, reached), "intervals: size": len(rows)}
        head = block(1, f"item [{number}]", {"class": "IntervalTier", "name": tier.name, **span})
        return head + "".join(
            block(2, f"intervals [{n}]", {"xmin": start, "xmax": end, "text": text})
            for n, (start, end, text) in enumerate(rows, 1)
        )


class _Values:
    """The strings and numbers of a TextGrid's text. `span` is where the latest one is."""

    def __init__(self, text: str) -> None:
        self.text, self.span = text, (0, 0)
        self.tokens = (token for token in _TOKEN.finditer(text) if token.lastgroup)

    def string(self) -> str:
        return self._take("string").replace('""', '"')

    def number(self) -> float:
        return float(self._take("number"))

    def _take(self, kind: str) -> str:
        token = next(self.tokens)
        self.span = token.span()
        if token.lastgroup != kind:
            raise ValueError(token[0])
        return token[kind]

    def line_end(self) -> int:
        found = _LINE_END.match(self.text, self.span[1])
        return found.end() if found else self.span[1]


def _written(value: str | float) -> str:
    if isinstance(value, str):
        return '"' + value.replace('"', '""') + '"'
    return repr(float(value)).removesuffix(".0")
