"""Named columns from CSV, TSV and JSON Lines, as spreadsheets and scripts write them."""

import csv
import json
import re
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from itertools import chain, islice, product
from pathlib import Path

from asr.errors import AsrError
from asr.storage.textfile import read_lines

MAX_TITLE_LINES = 50

Columns = Mapping[str, Sequence[str]]
Row = tuple[int, dict[str, str]]
_Lines = Iterator[tuple[int, str]]

_DELIMITERS = "\t,;|"
_QUOTED_CELL = re.compile(r'"((?:[^"]|"")*)"')


def read_rows(path: Path, columns: Columns, required: str) -> Iterator[Row]:
    """Yield `(line number, values by column)`. A value that is absent or null is left out.

    `columns` gives each column's accepted names, best first. A header must name the `required`
    one.
    """
    lines = read_lines(path, keep_blank=True)
    head = list(islice(lines, MAX_TITLE_LINES + 1))
    first = next((line.lstrip() for _, line in head if line.strip()), "")
    if not first:
        raise AsrError(f"{path}: the file is empty; check that it is the right one")
    if re.match(r'\{\s*["\'}]|\{$|\[\s*(\{|$)', first):
        return _json_rows(path, chain(head, lines), columns)
    found = _find_header(head, columns, required)
    if found is None:
        raise AsrError(
            f"{path}: no header that names the {required} column; start with a line of column "
            f"names, one of them {', '.join(columns[required])}"
        )
    number, delimiter, header = found
    body = chain(head[number:], lines)
    tabbed = delimiter == "\t" and len(header) > 1
    records = _tab_cells(path, body, len(header)) if tabbed else _csv_cells(path, body, delimiter)
    return _table_rows(path, records, header, _find_columns(header, columns, f"{path}:{number}"))


def _find_header(
    head: list[tuple[int, str]], columns: Columns, required: str
) -> tuple[int, str, list[str]] | None:
    """The line number, separator and cells that name the most columns: a title may name one."""
    known = {column: set(map(_plain_name, names)) for column, names in columns.items()}
    best, most = None, 0
    for (number, line), delimiter in product(head, _DELIMITERS):
        cells = next(csv.reader([line[:10_000]], delimiter=delimiter, skipinitialspace=True), [])
        if len(cells) == 1 and set(line) & set(_DELIMITERS):
            continue
        names = set(map(_plain_name, cells))
        count = sum(bool(names & accepted) for accepted in known.values())
        if names & known[required] and count > most:
            best, most = (number, delimiter, cells), count
    return best


def _find_columns(header: Sequence[str], columns: Columns, place: str) -> dict[str, int]:
    """Each column's position. Case, punctuation and a unit of seconds in a name do not count."""
    names = [_plain_name(name) for name in header]
    places = {}
    for column, accepted in columns.items():
        best = next((name for name in map(_plain_name, accepted) if name in names), None)
        if best is not None:
            if names.count(best) > 1:
                raise AsrError(f"{place}: two columns are named {best}; rename one")
            places[column] = names.index(best)
    return places


@lru_cache(maxsize=1024)
def _plain_name(name: str) -> str:
    return re.sub(r"[ _(\[]+(s|secs?|seconds)[)\]]?$|[\W_]", "", name.strip().lower())


def _tab_cells(path: Path, lines: _Lines, width: int) -> Iterator[tuple[int, list[str]]]:
    """Common Voice leaves quotation marks unbalanced, so here a cell never spans lines."""
    unclosed = False
    for number, line in lines:
        cells = line.split("\t")
        if unclosed and len(cells) < width and line.count('"') % 2:
            raise AsrError(f"{path}:{number}: a cell has a line break; remove it, or save as CSV")
        unclosed = line.count('"') % 2 == 1
        yield number, [_unquote(cell) for cell in cells]


def _unquote(cell: str) -> str:
    quoted = _QUOTED_CELL.fullmatch(cell)
    return quoted[1].replace('""', '"') if quoted else cell


def _csv_cells(path: Path, lines: _Lines, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    for number, line in lines:
        # The reader takes further lines only while it is inside a quoted cell.
        record = chain([line.rstrip() + "\n"], (f"{following}\n" for _, following in lines))
        try:
            reader = csv.reader(record, delimiter=delimiter, skipinitialspace=True, strict=True)
            yield number, next(reader)
        except csv.Error as error:
            raise AsrError(
                f"{path}:{number}: unbalanced quotation marks or an oversized cell ({error}); "
                'put the whole cell in "...", and double each " inside it'
            ) from None


def _table_rows(
    path: Path,
    records: Iterator[tuple[int, list[str]]],
    header: list[str],
    places: Mapping[str, int],
) -> Iterator[Row]:
    named = max(position for position, name in enumerate(header) if name.strip()) + 1
    for number, cells in records:
        if not "".join(cells).strip() or cells == header:  # files joined with `cat` repeat it
            continue
        if "".join(cells[named:]).strip():
            raise AsrError(
                f"{path}:{number}: {len(cells)} cells under a header of {named}; put text that "
                'holds the separator in "..."'
            )
        yield number, {name: cells[at].strip() for name, at in places.items() if at < len(cells)}


def _json_rows(path: Path, lines: _Lines, columns: Columns) -> Iterator[Row]:
    for number, line in lines:
        if not line.strip():
            continue
        place = f"{path}:{number}"
        try:
            # Numbers stay as written, so that the id 1.10 is not 1.1.
            record = json.loads(line, parse_int=str, parse_float=str, parse_constant=_constant)
        except (ValueError, RecursionError) as error:
            raise AsrError(f"{place}: not JSON ({error}); write one object on each line") from None
        if not isinstance(record, dict):
            raise AsrError(f"{place}: not a JSON object; write one object on each line")
        record = {name: value for name, value in record.items() if value is not None}
        values = list(record.values())
        places = _find_columns(list(record), columns, place)
        yield number, {name: _json_text(values[at], name, place) for name, at in places.items()}


def _constant(name: str) -> str | None:
    return None if name == "NaN" else name  # NaN is how pandas marks an empty cell


def _json_text(value: object, column: str, place: str) -> str:
    if isinstance(value, dict):  # Hugging Face's {"audio": {"path": ...}}
        value = value.get("path")
    if not isinstance(value, str) or re.search("[\0\ud800-\udfff]", value):
        raise AsrError(f"{place}: the {column} is not plain text or a number; correct it")
    return value.strip()
