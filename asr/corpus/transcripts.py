"""Read lines of text by id: Kaldi's tables and NIST's `trn`."""

import re
from collections.abc import Iterable
from pathlib import Path

from asr.base.errors import AsrError
from asr.base.storage.textfile import read_lines

Table = dict[str, tuple[int, str]]

_TRN_ID = re.compile(r"\(\s*([^\s()]+)(?:\s+-?\d+)?\s*\)\s*$")  # Sphinx adds a score to the id


def read_table(path: Path, encoding: str | None = None) -> Table:
    """Map each line's first field to the line's number and the rest of it."""
    return _by_id(path, read_lines(path, encoding), is_trn=False)


def read_kaldi_text(path: Path, encoding: str | None = None) -> dict[str, str]:
    """Read raw text by id from `id words...` lines that we wrote, without guessing the form."""
    return {key: text for key, (_, text) in read_table(path, encoding).items()}


def read_transcripts(path: Path, encoding: str | None = None) -> dict[str, str]:
    """Read raw text by id from a user's Kaldi `text` or `trn`. An id alone has empty text."""
    if path.name == "text" and (path.parent / "wav.scp").exists():
        return read_kaldi_text(path, encoding)
    lines = list(read_lines(path, encoding))
    table = _by_id(path, lines, _is_trn(path, [line for _, line in lines]))
    return {key: text for key, (_, text) in table.items()}


def _is_trn(path: Path, lines: list[str]) -> bool:
    """Check that most lines end in `(id)`, and not in a remark such as `(laughs)`."""
    endings = [match[1] for line in lines if (match := _TRN_ID.search(line))]
    if not endings or 2 * len(endings) < len(lines):
        return False
    if path.suffix.lower() == ".trn":
        return True
    first_fields = [line.split(maxsplit=1)[0] for line in lines]
    if len(set(first_fields)) < len(lines):
        return True
    if _all_have_digits(first_fields) and not _all_have_digits(endings):
        return False
    return len(set(endings)) == len(lines) or _all_have_digits(endings)


def _all_have_digits(fields: list[str]) -> bool:
    return all(re.search(r"\d", field) for field in fields)


def _by_id(path: Path, lines: Iterable[tuple[int, str]], is_trn: bool) -> Table:
    table: Table = {}
    for number, line in lines:
        if not is_trn:
            key, *rest = line.split(maxsplit=1)
            value = "".join(rest)
        elif match := _TRN_ID.search(line):
            key, value = match[1], line[: match.start()]
        else:
            raise AsrError(
                f"{path}:{number}: other lines end in `(id)` and this one does not; add it"
            )
        if key in table:
            raise AsrError(
                f"{path}:{number}: the id {key} is also on line {table[key][0]}; "
                "give each line its own id"
            )
        table[key] = number, value.strip()
    return table
