"""What the experiments of earlier releases need. The rest of the code sees only today's form."""

import re
from dataclasses import replace
from pathlib import Path
from typing import Any

from asr.base.storage.formats import Format
from asr.base.storage.migrations import OLD_VALUES, with_old_values
from asr.base.storage.ownership import list_files, stored_document, written_files
from asr.corpus.text.rule import TextRule
from asr.experiment.paths import Paths
from asr.language.lang.subwords import Subwords
from asr.recognition.model.vocabulary import Vocabulary

Fields = dict[str, Any]

_TABLES = ("text", "wav.scp", "segments", "utt2spk", "spk2utt")
_SIZE_OF_PRESET = {
    "an4/conf/an4": "hour",
    "librispeech/conf/sample": "sample",
    "librispeech/conf/mini": "5-hours",
    "librispeech/conf/100": "100-hours",
    "librispeech/conf/960": "960-hours",
}


def _to_version_2(fields: Fields) -> Fields:
    return fields | {"preset": None, "origin": None}


def _to_version_3(fields: Fields) -> Fields:
    """Drop the permissions to run code, and name the preset by its size."""
    inputs = {k: v for k, v in fields["inputs"].items() if k not in ("allow_pipes", "allow_code")}
    inputs["freeze_encoder"] = bool(inputs.get("encoder"))
    preset = fields["preset"] or {"name": "", "settings": fields["settings"]}
    size = _SIZE_OF_PRESET.get(preset["name"].removesuffix("-encoder"))
    return fields | {"inputs": inputs, "preset": {"size": size, "settings": preset["settings"]}}


CONFIG = Format("experiment", 3, (_to_version_2, _to_version_3))
STAMP = Format("stamp", 1)


def read_config(paths: Paths) -> Fields:
    """Read the fields of `config.json`, and add the settings that came after it."""
    fields = CONFIG.read(paths.config)
    inputs = fields.get("inputs", {})
    for name in ("train", "lm_text"):  # each was once a single path
        if not isinstance(value := inputs.get(name), list):
            inputs[name] = [value] if value else []
    # The first release dropped long recordings. An experiment that it began goes on without them.
    is_unsaid = "cut_long" not in fields.get("settings", {}).get("corpus", {})
    began = is_unsaid and paths.stamp("features/train").exists()
    cuts = stored_document(paths.stamp("corpus")).get("results") if began else None
    for holder in (fields, fields.get("preset") or {}):
        stored = {section: {} for section in OLD_VALUES} | holder.get("settings", {})
        if cuts is not None:
            stored["corpus"] = stored["corpus"] | {"cut_long": bool(cuts.get("cuts_long"))}
        holder["settings"] = {name: with_old_values(name, stored[name]) for name in stored}
    return fields


def read_stamp(paths: Paths, step: str) -> Fields:
    """Read a stamp's fields. A model from before there were taggers does not wait for one."""
    if step == "punctuation" and not paths.stamp(step).exists():
        model = stored_document(paths.stamp("model"))
        if model and step not in model.get("inputs", ()):
            return {"inputs": {}, "after": {}, "results": {"words": 0}}
    return STAMP.read(paths.stamp(step))


def read_lm_vocabulary(paths: Paths) -> Vocabulary:
    """Load the vocabulary in `EXP/lm`, where the first release kept only its subwords."""
    if (paths.lm / "vocabulary.json").exists():
        return Vocabulary.load(paths.lm)
    vocabulary, path = Vocabulary.load(paths.lang), paths.lm / "subwords.model"
    return replace(vocabulary, subwords=Subwords.load(path)) if path.exists() else vocabulary


def rule_in_stamps(rule: TextRule) -> list[TextRule]:
    """List what a text's fingerprint includes of its rule: nothing, for the first release's."""
    return [] if rule == TextRule(version=1) else [rule]


def list_unlisted_tables(paths: Paths, name: str) -> None:
    """Record a set's tables as ours, which the first release did not do."""
    folder = paths.data / name
    if paths.stamp(f"audio/{name}").exists() and folder.is_dir() and not written_files(folder):
        list_files(folder, _TABLES)


def plain_last_experiment(path: Path) -> Path | None:
    """Read the first release's one-line `exp/last`. Return None if it seems to be the user's."""
    line = path.read_text("utf-8", "surrogateescape")
    root = Path(line.removesuffix("\n"))
    is_ours = stored_document(Paths(root).config).get("format") == CONFIG.name
    return root if is_ours or re.fullmatch(r"exp/.+\n", line) else None
