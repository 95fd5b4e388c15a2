"""From a recipe's options to an experiment: its folder, its preset and its settings."""

import contextlib
from collections.abc import Mapping
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from asr.audio.samples import audio_info
from asr.corpus.paths import absolute
from asr.corpus.sources import read_corpus
from asr.datasets import librispeech
from asr.errors import AsrError
from asr.model.location import find_model
from asr.pipeline.config import NO_LEXICON, Config, Inputs, Settings, bundled
from asr.pipeline.experiment import Experiment
from asr.storage.settings import override, read_toml

DOWNLOADS = Path("downloads")
_NAME_A_CORPUS = ("corpus", "download", "train")
_OUTPUTS = ("data", "feats", "lang", "lm", "ali", "graph", "lattices", "model", "decode")
_CUSTOM_PRESETS = {  # by the hours of training audio that they suit
    1.5: "an4/conf/an4",
    30: "librispeech/conf/mini",
    300: "librispeech/conf/100",
    float("inf"): "librispeech/conf/960",
}


def configure(
    recipe: str, root: Path | None, options: Mapping[str, Any], config: Path | None = None
) -> Experiment:
    """`options` are fields of `Inputs`. If none names a corpus, an experiment keeps its own."""
    given: dict[str, Any] = {
        name: absolute(value) if isinstance(value, Path) else value
        for name, value in options.items()
        if value
    }
    if root and (root / "config.json").exists() and not given.keys() & _NAME_A_CORPUS:
        old = Experiment(root)
        if old.inputs.recipe != recipe:
            raise AsrError(
                f"{root}: belongs to the {old.inputs.recipe} recipe; choose another --exp"
            )
        if given.keys() & {"lm", "lm_text", "subwords"}:
            given = {"lm": None, "lm_text": None, "subwords": None} | given
        inputs, settings = replace(old.inputs, **given), old.settings
    else:
        inputs = _with_default_corpus(Inputs(recipe, **given))
        name, preset = _name_and_preset(inputs)
        path = bundled("recipes") / f"{preset}.toml"
        root, settings = root or Path("exp", name), override(Settings(), read_toml(path), path)
    _check(inputs)
    _check_nothing_is_overwritten(root, inputs)
    if config:
        settings = override(settings, read_toml(config), config)
    return Experiment.create(root, Config(inputs, settings))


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
        path, hours = Path(inputs.train), _estimate_hours(Path(inputs.train), inputs.allow_pipes)
        preset = next(name for limit, name in _CUSTOM_PRESETS.items() if hours <= limit)
        return f"custom-{path.parent.name}-{path.stem}", preset
    if inputs.synthetic:
        return "sample", "librispeech/conf/sample"
    size = inputs.download or librispeech.detect_size(Path(inputs.corpus or ""))
    return f"librispeech-{size}", f"librispeech/conf/{size}"


def _estimate_hours(corpus: Path, allow_pipes: bool) -> float:
    """From the headers of about a hundred utterances. Bad ones are stage 1's to report."""
    utterances = read_corpus(corpus, allow_pipes=allow_pipes)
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
    if inputs.subwords and (has_lexicon or inputs.lm or inputs.rescore_lm):
        raise AsrError(
            "--subwords spells words by their letters and makes its own language model; leave out "
            "--lexicon, --lm and --rescore-lm (--lm-text is fine)"
        )
    if inputs.init:
        find_model(Path(inputs.init))
    files = {"lm": inputs.lm, "lm-text": inputs.lm_text, "rescore-lm": inputs.rescore_lm}
    for flag, path in (files | {"lexicon": has_lexicon and inputs.lexicon}).items():
        if path and not Path(path).exists():
            raise AsrError(f"--{flag} {path}: no such file; check the path")


def _check_nothing_is_overwritten(root: Path, inputs: Inputs) -> None:
    """The stages replace their folders, and Kaldi users have folders of the same names."""
    outputs = [(root / name).resolve() for name in _OUTPUTS]
    if not (root / "config.json").exists() and (taken := next(filter(Path.exists, outputs), None)):
        raise AsrError(
            f"{taken}: exists, and {root} is no experiment; choose a new folder as --exp"
        )
    for name, value in asdict(inputs).items():
        path = Path(value) if isinstance(value, str) else Path()
        if path.is_absolute() and any(map(path.resolve().is_relative_to, outputs)):
            raise AsrError(
                f"--{name.replace('_', '-')} {path}: this experiment would write over it; "
                "copy it elsewhere, or choose another --exp"
            )
