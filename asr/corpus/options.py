"""What a user may have to say about a corpus, besides where it is."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from pathlib import Path


@dataclass(frozen=True)
class CorpusOptions:
    allow_pipes: bool = False
    tiers: Sequence[str] = ()  # names, types or patterns such as `tx@*`
    text_suffix: str | None = None
    text_dir: Path | str | None = None
    encoding: str | None = None  # of text files that are not Unicode
    track: int | None = None

    @classmethod
    def of(cls, source: object) -> "CorpusOptions":
        """From parsed arguments, or from an experiment's inputs. What it lacks has its default."""
        names = [field.name for field in fields(cls) if hasattr(source, field.name)]
        return cls(**{name: getattr(source, name) for name in names})


DEFAULT_OPTIONS = CorpusOptions()
