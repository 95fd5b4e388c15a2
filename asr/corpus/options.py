"""The user's options for reading a corpus."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from pathlib import Path

from asr.base.errors import AsrError
from asr.corpus.audio.recording import Recording


@dataclass(frozen=True)
class CorpusOptions:
    allow_pipes: bool = False
    tiers: Sequence[str] = ()  # names, types or patterns such as `tx@*`; or a manifest's column
    text_suffix: str | None = None
    text_dir: Path | str | None = None
    encoding: str | None = None  # of text files that are not Unicode
    track: int | None = None
    text_only: bool = False  # for an LM: no audio is needed, and none will be read

    @classmethod
    def of(cls, source: object) -> "CorpusOptions":
        """Take the options from parsed arguments or an experiment's inputs, with defaults."""
        names = [field.name for field in fields(cls) if hasattr(source, field.name)]
        return cls(**{name: getattr(source, name) for name in names})

    def check_permitted(self, recording: Recording, place: str) -> None:
        """Refuse a recording that is a command, unless the user allowed those."""
        if recording.is_command and not (self.allow_pipes or self.text_only):
            raise AsrError(
                f"{place}: `{recording.source[:200]} |` is a command that does more than convert a "
                "file; if you trust this corpus, pass --allow-pipes to run it"
            )


DEFAULT_OPTIONS = CorpusOptions()
