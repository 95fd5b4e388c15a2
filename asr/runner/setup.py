"""From a recipe's options to an experiment: its folder, its preset and its settings."""

import contextlib
from collections.abc import Mapping
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from asr.audio.samples import audio_info
from asr.console import log
from asr.corpus.options import CorpusOptions
from asr.corpus.paths import absolute
from asr.corpus.sources import read_corpus
from asr.datasets import librispeech
from asr.errors import AsrError
from asr.experiment.config import NO_LEXICON, Config, Inputs, bundled
from asr.experiment.folder import (
    FILES,
    OUTPUTS,
    Experiment,
    is_experiment,
    recipe_command,
    refuse_foreign_folder,
)
from asr.experiment.presets import (
    INHERITED,
    WITH_ENCODER,
    Preset,
    first_release_preset,
    for_encoder,
    read_preset,
)
from asr.model.location import find_model
from asr.model.vocabulary import stored_rule
from asr.runner.branching import check_branch, share_stages
from asr.storage.settings import override, read_toml
from asr.storage.textfile import use_encoding
from asr.text.rule import FIRST_RULE, TextRule

DOWNLOADS = Path("downloads")
_NAME_A_CORPUS = ("corpus", "download", "train")
_NAME_FILES = ("lexicon", "lm", "lm_text", "rescore_lm", "noise", "rooms", "text_dir")
_NAME_AN_LM = ("lm", "lm_text", "subwords")
_CUSTOM_PRESETS = {  # by the hours of training audio that they suit
    1.5: "an4/conf/an4",
    30: "librispeech/conf/mini",
    300: "librispeech/conf/100",
    float("inf"): "librispeech/conf/960",
}


def configure(
    recipe: str,
    root: Path | None,
    options: Mapping[str, Any],
    config: Path | None = None,
    source: Path | None = None,
) -> Experiment:
    """`options` are fields of `Inputs`, and `source` is the experiment that `--from` names.

    Without a corpus or a source, an experiment keeps the inputs and settings that it has.
    """
    given = {name: _stored(value) for name, value in options.items() if value}
    if len(given.get("lm_text", ())) == 1:  # stored as it was when there could be only one
        (given["lm_text"],) = given["lm_text"]
    use_encoding(given.get("encoding"))
    names_corpus = bool(given.keys() & _NAME_A_CORPUS)
    old = Experiment(root) if root and is_experiment(root) else None
    origin: Path | None
    if source:
        root, origin = check_branch(source, root), Path(absolute(source))
        model = old or Experiment(source)
        inputs = _changed(model, recipe, given)
        inputs = _with_default_corpus(inputs) if names_corpus else inputs
        preset = old.preset if old else _inherited(model, inputs)
        settings = preset.settings if preset else model.settings
    elif old and not names_corpus:
        root, origin, preset = old.root, old.origin, old.preset
        inputs, settings = _changed(old, recipe, given), old.settings
    else:
        inputs = _with_default_corpus(Inputs(recipe, **given))
        folder, name = _name_and_preset(inputs)
        root = root or Path("exp", folder)
        old = Experiment(root) if is_experiment(root) else None
        origin, preset = (
            old.origin if old else None,
            _preset_for(old, name, inputs),
        )
        settings = preset.settings
    use_encoding(inputs.encoding)
    _check(inputs)
    _check_files(given)
    if not old:
        refuse_foreign_folder(root)
    _check_inputs_are_outside(root, inputs)
    if "init" in given:
        settings = replace(settings, text=stored_rule(find_model(Path(given["init"]))))
    if config:
        before, settings = settings.text, override(settings, read_toml(config), config)
        if inputs.init and replace(settings.text, language=before.language) != before:
            raise AsrError(
                f"{config}: the --init model's words and units follow its own [text] settings; "
                "set only `language` there, or train without --init"
            )
    exp = Experiment.create(root, Config(inputs, settings), preset, origin)
    if source and not (root / "stamps").exists():
        share_stages(Experiment(source), exp)
    return exp


def _stored(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return tuple(map(_stored, value))
    return absolute(value) if isinstance(value, Path) else value


def _changed(exp: Experiment, recipe: str, given: Mapping[str, Any]) -> Inputs:
    if exp.inputs.recipe != recipe:
        raise AsrError(
            f"{exp.root}: belongs to the {exp.inputs.recipe} recipe; run "
            f"`{recipe_command(exp.inputs.recipe)}` on it, or choose another experiment"
        )
    if given.keys() & _NAME_AN_LM:
        given = {name: getattr(Inputs(recipe), name) for name in _NAME_AN_LM} | dict(given)
    if given.keys() & {"subwords", "whole_words"}:
        given = {"subwords": None, "whole_words": False} | dict(given)
    return replace(exp.inputs, **given)


def _inherited(source: Experiment, inputs: Inputs) -> Preset:
    if inputs.encoder and not source.inputs.encoder:
        use_encoding(inputs.encoding)
        return Preset(INHERITED, for_encoder(source.settings, _name_and_preset(inputs)[1]))
    return Preset(INHERITED, source.settings)


def _preset_for(old: Experiment | None, name: str, inputs: Inputs) -> Preset:
    """An experiment keeps the values that it was made with, so that no upgrade redoes it."""
    name += WITH_ENCODER if inputs.encoder else ""
    rule = TextRule(language="" if inputs.recipe == "custom" else "en")
    if old:
        rule = old.preset.settings.text if old.preset else FIRST_RULE
    current = Preset(name, replace(read_preset(name).settings, text=rule))
    kept = (old.preset or first_release_preset(name)) if old else None
    if kept is None or kept.name not in (name, INHERITED):
        return current
    if kept.name == name and kept != current:
        log.info("keeping the preset that this experiment was made with; a new --exp gets today's")
    return kept


def _with_default_corpus(inputs: Inputs) -> Inputs:
    if inputs.recipe == "custom" and not inputs.train:
        raise AsrError("no training set; give --train X: a data directory, a manifest or a folder")
    if inputs.recipe == "an4" and not inputs.corpus:
        if not (DOWNLOADS / "an4").is_dir():
            raise AsrError(
                f"no AN4 in {DOWNLOADS / 'an4'}; give --corpus DIR, or get it with "
                f"`git clone https://github.com/cmusphinx/an4 {DOWNLOADS / 'an4'}`"
            )
        return replace(inputs, corpus=absolute(DOWNLOADS / "an4"))
    if inputs.recipe == "librispeech":
        sample = absolute(bundled("data") / "sample")
        corpus = inputs.corpus or (absolute(DOWNLOADS) if inputs.download else sample)
        return replace(inputs, corpus=corpus, synthetic=Path(corpus).is_relative_to(sample))
    return inputs


def _name_and_preset(inputs: Inputs) -> tuple[str, str]:
    if inputs.recipe == "an4":
        return "an4", "an4/conf/an4"
    if inputs.train:
        path, hours = (
            Path(inputs.train),
            _estimate_hours(Path(inputs.train), CorpusOptions.of(inputs)),
        )
        preset = next(name for limit, name in _CUSTOM_PRESETS.items() if hours <= limit)
        return f"custom-{path.parent.name}-{path.stem}", preset
    if inputs.synthetic:
        return "sample", "librispeech/conf/sample"
    size = inputs.download or librispeech.detect_size(Path(inputs.corpus or ""))
    return f"librispeech-{size}", f"librispeech/conf/{size}"


def _estimate_hours(corpus: Path, options: CorpusOptions) -> float:
    """From the headers of about a hundred utterances. Bad ones are stage 1's to report."""
    utterances = read_corpus(corpus, options)
    lengths = []
    for utterance in utterances[:: 1 + len(utterances) // 100]:
        with contextlib.suppress(AsrError):
            end = utterance.end or audio_info(utterance.recording).seconds
            lengths.append(end - utterance.start)
    return len(utterances) * sum(lengths) / max(len(lengths), 1) / 3600


def _check(inputs: Inputs) -> None:
    """Refuse at once what would otherwise fail after an hour."""
    has_lexicon = inputs.lexicon not in (None, NO_LEXICON)
    if inputs.lm and inputs.lm_text:
        raise AsrError("--lm and --lm-text both give the language model; keep one")
    if inputs.subwords and inputs.whole_words:
        raise AsrError("--subwords and --whole-words ask for opposite things; keep one")
    if inputs.subwords and (has_lexicon or inputs.lm or inputs.rescore_lm):
        raise AsrError(
            "--subwords spells words by their letters and makes its own language model; leave out "
            "--lexicon, --lm and --rescore-lm (--lm-text is fine)"
        )


def _check_files(given: Mapping[str, Any]) -> None:
    """Only those just named: the finished stages of an experiment need its own no more."""
    if "init" in given:
        find_model(Path(given["init"]))
    for name in given.keys() & _NAME_FILES:
        for path in _paths(given[name]):
            if not path.exists():
                raise AsrError(f"{_flag(name)} {path}: no such file; check the path")


def _check_inputs_are_outside(root: Path, inputs: Inputs) -> None:
    outputs = [(root / name).resolve() for name in OUTPUTS + FILES if name != "nnet"]
    for name, value in asdict(inputs).items():
        for path in _paths(value):
            if any(map(path.resolve().is_relative_to, outputs)):
                raise AsrError(
                    f"{_flag(name)} {path}: this experiment would write over it; "
                    "copy it elsewhere, or choose another --exp"
                )


def _paths(value: object) -> list[Path]:
    """Those among an input's values. A name, such as a lexicon's `none`, is not absolute."""
    values = value if isinstance(value, tuple) else [value]
    return [Path(item) for item in values if isinstance(item, str) and Path(item).is_absolute()]


def _flag(name: str) -> str:
    return "--" + name.replace("_", "-")
