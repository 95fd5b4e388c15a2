"""Settings are frozen dataclasses; this checks the TOML or JSON that fills them."""

import dataclasses
import difflib
import re
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, TypeVar, get_args, get_type_hints

import msgspec

from asr.errors import AsrError
from asr.storage.textfile import read_text

Settings = TypeVar("Settings")

PositiveInt = Annotated[int, msgspec.Meta(ge=1, le=2**31 - 1)]
Count = Annotated[int, msgspec.Meta(ge=0, le=2**31 - 1)]
Positive = Annotated[float, msgspec.Meta(gt=0, le=1e30)]
NonNegative = Annotated[float, msgspec.Meta(ge=0, le=1e30)]
Share = Annotated[float, msgspec.Meta(ge=0, le=1)]

# Text pasted from a web page has no-break spaces. Those inside a string are left as they are.
_STRING_OR_ODD_SPACE = re.compile(r"""("(?:\\.|[^"\\\n])*"|'[^'\n]*')|[\xa0\u202f\u3000]""")


def read_toml(path: Path) -> dict[str, Any]:
    text = _STRING_OR_ODD_SPACE.sub(lambda match: match[1] or " ", read_text(path))
    try:
        return tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        raise AsrError(
            f"{path}: {error}; write TOML, with `[section]` and `name = value` lines"
        ) from None


def to_mapping(settings: object) -> dict[str, Any]:
    """The settings as JSON would hold them."""
    return msgspec.json.decode(msgspec.json.encode(settings))


def from_mapping(kind: type[Settings], values: Mapping[str, Any], source: object) -> Settings:
    """Build `kind`, refusing unknown names and wrong values. `source` is named in errors."""
    values = _known_names(kind, values, source, "")
    try:
        return msgspec.convert(values, kind)
    except msgspec.ValidationError as error:
        raise AsrError(f"{source}: {str(error).replace('$.', '')}; correct that setting") from None


def override(settings: Settings, values: Mapping[str, Any], source: object) -> Settings:
    """`settings` with `values` laid over it, section by section."""
    kind = type(settings)
    changes = _known_names(kind, values, source, "")
    return from_mapping(kind, _merge(to_mapping(settings), changes), source)


def differences(old: Mapping[str, Any], new: Mapping[str, Any], prefix: str = "") -> list[str]:
    """One `name: old -> new` for each value that differs."""
    found = []
    for name in {**old, **new}:
        before, after = old.get(name), new.get(name)
        if isinstance(before, Mapping) and isinstance(after, Mapping):
            found += differences(before, after, f"{prefix}{name}.")
        elif before != after:
            found.append(f"{prefix}{name}: {before} -> {after}")
    return found


def _merge(base: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    merged = dict(base)
    for name, value in changes.items():
        nested = isinstance(value, Mapping) and isinstance(base.get(name), Mapping)
        merged[name] = _merge(base[name], value) if nested else value
    return merged


def _known_names(
    kind: type, values: Mapping[str, Any], source: object, prefix: str
) -> dict[str, Any]:
    """`values` under the fields' own spelling: `Hidden-Size` is `hidden_size`."""
    fields = get_type_hints(kind)
    result: dict[str, Any] = {}
    for written, value in values.items():
        name = written.lower().replace("-", "_")
        if name in result:
            raise AsrError(f"{source}: {prefix}{name} is set twice; keep one")
        if name not in fields:
            raise AsrError(f"{source}: unknown setting {prefix}{written}; {_hint(name, fields)}")
        if section := _section_kind(fields[name]):
            inner = f"{prefix}{name}."
            if isinstance(value, Mapping):
                value = _known_names(section, value, source, inner)
            elif isinstance(value, list | tuple) and all(isinstance(v, Mapping) for v in value):
                value = [_known_names(section, entry, source, inner) for entry in value]
        result[name] = value
    return result


def _section_kind(annotation: Any) -> type | None:
    """The dataclass in `Section`, `Section | None` or `tuple[Section, ...]`."""
    candidates = (annotation, *get_args(annotation))
    return next(
        (c for c in candidates if isinstance(c, type) and dataclasses.is_dataclass(c)), None
    )


def _hint(name: str, fields: Mapping[str, Any]) -> str:
    homes = [
        f"[{field}]"
        for field, annotation in fields.items()
        if (section := _section_kind(annotation)) and name in get_type_hints(section)
    ]
    if homes:
        return f"put it under {' or '.join(homes)}"
    close = difflib.get_close_matches(name, fields, 1)
    return f"did you mean {close[0]}?" if close else f"choose from {', '.join(fields)}"
