"""The records of JSON Lines, JSON and YAML files, and the regions in Label Studio's exports.

Numbers stay text, so the id 1.10 is not 1.1.
"""

import json
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from asr.base.errors import AsrError
from asr.base.storage.formats import MAX_DEPTH, too_deep
from asr.base.storage.textfile import not_decodable, open_text, read_lines, read_text
from asr.corpus.paths import is_audio, locate, suffix_of

YAML = (".yaml", ".yml")

Record = dict[str, Any]

_OPENS_JSON = re.compile(r'\s*(\{\s*["\'}]|\{\s*$|\[\s*(\{|\[|\]|$))')
_YAML_NULLS = ("", "~", "null", "Null", "NULL")
_JSON = json.JSONDecoder(  # NaN is pandas' empty cell
    parse_int=str, parse_float=str, parse_constant=lambda name: None if name == "NaN" else name
)

_REGIONS = re.compile(r'\[\s*\{.*"start"', re.DOTALL)
_NAMES_A_SPEAKER = re.compile(r"(?i)speaker|spk")


def holds_records(path: Path, encoding: str | None) -> bool:
    """Detect YAML or JSON. Binary data is left to the reader of lines, which has a limit."""
    with open_text(path, encoding) as stream:
        head = stream.read(1000)
    is_named = head.strip() and suffix_of(path) in (*YAML, ".json", ".jsonl")
    return "\0" not in head and bool(is_named or _OPENS_JSON.match(head))


def read_records(path: Path, encoding: str | None) -> Iterator[tuple[int | str, Record]]:
    """Yield each record with its line, or with `record N` where the file is one document."""
    document = _load_yaml(path, encoding) if suffix_of(path) in YAML else _load_json(path, encoding)
    if document is None:
        for number, line in read_lines(path, encoding):
            if not isinstance(record := parse_json(line, path, number), dict):
                raise AsrError(f"{path}:{number}: not a JSON object; write one on each line")
            yield number, record
    elif (records := _records_in(document)) is None:
        yield 1, document
    else:
        for number, record in enumerate(records, 1):
            yield f"record {number}", record if isinstance(record, dict) else {}


def parse_json(text: str, path: Path, line: int) -> Any:
    """Parse `text`, which begins on that line of `path`."""
    try:
        return _JSON.decode(text)
    except RecursionError:
        raise too_deep(f"{path}:{line}") from None
    except json.JSONDecodeError as error:
        place = f"{path}:{line + error.lineno - 1}"
        raise AsrError(f"{place}: not JSON ({error.msg}); correct it") from None


def _load_json(path: Path, encoding: str | None) -> Any:
    """Parse a file that is one document. Return None for JSON Lines."""
    with open_text(path, encoding) as stream:
        lines = (line for line in stream if line.strip())
        first, second = next(lines, "").strip(), next(lines, "")
        if second and first.endswith("}") and not second.lstrip().startswith((",", "}", "]")):
            return None
        stream.seek(0)
        text = stream.read()
    if fault := re.search("[\ud800-\udfff]", text):
        line = text.count("\n", 0, fault.start()) + 1
        raise AsrError(f"{path}:{line}: {not_decodable(encoding)}")
    return parse_json(text, path, 1)


def _load_yaml(path: Path, encoding: str | None) -> Any:
    """Build the document from the parser's events.

    `yaml.load` would make the word `no` a boolean, keep only the last of two equal keys, and take
    several times the time and memory.
    """
    import yaml

    text, anchors = read_text(path, encoding), dict[str | None, Any]()
    value: Any
    anchor = None
    stack: list[list[Any]] = [[]]  # the items of each open collection; a mapping's alternate
    try:
        for event in yaml.parse(text, getattr(yaml, "CBaseLoader", yaml.BaseLoader)):
            if isinstance(event, yaml.ScalarEvent):
                value = None if event.value in _YAML_NULLS and not event.style else event.value
            elif isinstance(event, yaml.AliasEvent):
                value = anchors[event.anchor]
            elif isinstance(event, yaml.CollectionStartEvent):
                stack.append([event.anchor])
                if len(stack) > MAX_DEPTH:
                    raise too_deep(path)
                continue
            elif isinstance(event, yaml.CollectionEndEvent):
                anchor, *value = stack.pop()
                if isinstance(event, yaml.MappingEndEvent):
                    value = _as_mapping(value, path)
            else:
                continue
            anchors[getattr(event, "anchor", anchor)] = value
            stack[-1].append(value)
    except (yaml.YAMLError, KeyError, TypeError) as error:
        raise AsrError(f"{path}: not YAML ({' '.join(str(error).split())}); correct it") from None
    return stack[0][0] if len(stack[0]) == 1 else stack[0]


def _as_mapping(items: list[Any], path: Path) -> Record:
    mapping: Record = {}
    for key, value in zip(items[::2], items[1::2], strict=True):
        if mapping.setdefault(str(key), value) != value:
            raise AsrError(f"{path}: {key} occurs twice, with different values; keep one")
    return mapping


def _records_in(document: Any) -> list[Any] | None:
    """List the records of a list, a mapping by file or id, or a mapping that wraps a list.

    Return None if the document is one record.
    """
    if not isinstance(document, dict):
        return document if isinstance(document, list) else []
    if any(map(is_audio, document)) or all(isinstance(v, dict) for v in document.values()):
        return [
            {"file" if is_audio(key) else "key": key}
            | (value if isinstance(value, dict) else {"text": value})
            for key, value in document.items()
        ]
    lists = [value for value in document.values() if isinstance(value, list)]
    names_audio = any(isinstance(value, str) and is_audio(value) for value in document.values())
    is_record = names_audio or "annotations" in document or "text" in document
    return lists[0] if len(lists) == 1 and not is_record else None


def is_export(record: Record) -> bool:
    """Recognise a task of Label Studio's JSON, JSON-MIN or CSV."""
    marks = ({"annotation_id", "annotator"}, {"annotations", "data"})
    return any(names <= record.keys() for names in marks) or bool(_regions_of(record))


def read_export(
    path: Path, tasks: Iterable[tuple[int | str, Record]], bases: Sequence[Path]
) -> Iterator[tuple[int | str, Record]]:
    """Yield a record for each region. Of several annotations of a task, the last is taken."""
    latest = {task.get("id") or line: (line, task) for line, task in tasks}
    for line, task in latest.values():
        try:
            regions = _from_results(task) if "annotations" in task else _from_columns(path, task)
            audio = {"audio": _local_file(link, bases)} if (link := regions[0].get("audio")) else {}
            yield from ((line, region | audio) for region in regions)
        except (AttributeError, LookupError, TypeError, ValueError):
            raise AsrError(
                f"{path}:{line}: the texts of this Label Studio task cannot be matched with its "
                "regions; export the project as JSON, which says which belongs to which"
            ) from None


def _local_file(link: str, bases: Sequence[Path]) -> str:
    """Find a linked file by its name, without the hash that Label Studio puts before an upload."""
    path = unquote(link).rpartition("?d=")[2].partition("?")[0]
    names = [link, path, Path(path).name, re.sub(r"^[0-9a-f]{8}-", "", Path(path).name)]
    return next((name for name in names if os.path.isfile(locate(name, bases))), link)  # noqa: PTH113


def _from_results(task: Record) -> list[Record]:
    """Read full JSON, where the results of one region share an id. Predictions are not read."""
    done = [each for each in task["annotations"] if not each.get("was_cancelled")]
    done.sort(key=lambda annotation: bool(annotation.get("ground_truth")))
    regions: dict[str, Record] = {}
    for result in done[-1]["result"] if done else []:
        value = result.get("value", {})
        if "start" in value or "text" in value:
            region = regions.setdefault(result["id"] if "start" in value else "", {})
            region |= _placed(value)
            if "text" in value:
                region[result["from_name"]] = " ".join(value["text"])
    audio = {"audio": task["data"].get("audio") or next(iter(task["data"].values()))}
    texts = [r for r in regions.values() if r.keys() - {"start", "end", "speaker"}]
    return [audio | region for region in [r for r in texts if "start" in r] or texts or [{}]]


def _from_columns(path: Path, task: Record) -> list[Record]:
    """Read JSON-MIN or CSV, where the regions and their texts are parallel lists."""
    if not (regions := _regions_of(task, path)):
        return [task]
    rows = [_placed(region) for region in regions]
    for name, cell in task.items():
        cell = parse_json(cell, path, 1) if str(cell).startswith('["') else cell
        if isinstance(cell, list) and cell and isinstance(cell[0], str):
            rows = [row | {name: text} for row, text in zip(rows, cell, strict=True)]
        elif isinstance(cell, str) and name != "id":
            if rows[1:] and cell and name in ("transcription", "text"):
                raise ValueError("one text for several regions")
            rows = [{name: cell} | row for row in rows]
    return rows


def _regions_of(task: Record, path: Path = Path()) -> list[Record]:
    for cell in task.values():
        cell = parse_json(cell, path, 1) if isinstance(cell, str) and _REGIONS.match(cell) else cell
        first = cell[0] if isinstance(cell, list) and cell else None
        if isinstance(first, dict) and {"start", "labels"} <= first.keys():
            return cell
    return []


def _placed(value: Record) -> Record:
    """Take a region's times, and its label if that is a speaker's and not `Speech` or `Noise`."""
    speakers = [label for label in value.get("labels", []) if _NAMES_A_SPEAKER.search(label)]
    times = {name: value[name] for name in ("start", "end") if name in value}
    return times | ({"speaker": speakers[0]} if speakers else {})
