"""From a recipe's options to an experiment: its folder, its preset and its settings."""

import contextlib
from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from asr.base.console import log
from asr.base.errors import AsrError
from asr.base.storage.settings import override, read_toml
from asr.corpus.audio.samples import audio_info
from asr.corpus.datasets import librispeech
from asr.corpus.options import CorpusOptions
from asr.corpus.paths import absolute
from asr.corpus.sources import read_corpus
from asr.corpus.text.rule import TextRule
from asr.experiment import presets
from asr.experiment.config import NO_LEXICON, Config, Inputs, Preset, Settings, bundled
from asr.experiment.folder import Experiment, is_experiment, locked, recipe_command
from asr.experiment.location import refuse_foreign_folder, refuse_stale_model
from asr.experiment.paths import Paths
from asr.experiment.presets import for_encoder, read_preset, size_for
from asr.experiment.runner.branching import check_branch, share_stages
from asr.experiment.runner.table import STEPS, mark_outdated
from asr.experiment.stages.corpus import corpus_options
from asr.features.encoder import ENCODER
from asr.nnet.user_code import UserCode
from asr.recognition.model.front_end import FRONT_END
from asr.recognition.model.location import find_model
from asr.recognition.model.vocabulary import stored_rule

DOWNLOADS = Path("downloads")
_NAME_A_CORPUS = ("corpus", "download", "train")
_FILES = ("lexicon", "lm", "lm_text", "rescore_lm", "noise", "rooms", "text_dir", "untranscribed")
_NAME_AN_LM = ("lm", "lm_text", "subwords")
_LIBRISPEECH_SIZES = {"mini": "5-hours", "100": "100-hours", "960": "960-hours"}


@dataclass(frozen=True)
class Request:
    """What a command line says besides the fields of `Inputs`."""

    config: Path | None = None
    source: Path | None = None  # `--from`
    network: str | None = None
    allow_pipes: bool = False
    allow_code: bool = False
    names_network: bool = False  # whether this user chose the network, by a flag or in `config`
    train_encoder: bool = False
    gpus: str | None = None


def configure(
    recipe: str, root: Path | None, options: Mapping[str, Any], asked: Request | None = None
) -> Experiment:
    """Make or update an experiment from `options`, which are fields of `Inputs`.

    Without a corpus or a source, an experiment keeps the inputs and settings that it has.
    """
    asked = asked or Request()
    given = {name: _stored(value) for name, value in options.items() if value}
    _check_files(given)
    root = check_branch(asked.source, root) if asked.source else root
    old = Experiment(root) if root and is_experiment(root) else None
    base = old or (Experiment(asked.source) if asked.source else None)
    names_corpus = bool(given.keys() & _NAME_A_CORPUS)
    if base and (asked.source or not names_corpus):
        inputs = _changed(base, recipe, given)
        inputs = _with_default_corpus(inputs) if names_corpus else inputs
        preset = old.config.preset if old else replace(base.config.preset, settings=base.settings)
        settings = preset.settings if asked.source else base.settings
    else:
        inputs = _with_default_corpus(Inputs(recipe, **given))
        root = root or Path("exp", _folder_name(inputs))
        base = old = Experiment(root) if is_experiment(root) else None
        preset, base = _preset_for(old, inputs, asked)
        settings = preset.settings
    assert root is not None
    if earlier := old or base:  # dev is held out from the first corpus, which so stays the first
        first = earlier.inputs.train[:1]
        inputs = replace(inputs, train=tuple(sorted(inputs.train, key=lambda p: p not in first)))
    _check(inputs)
    if not old:
        refuse_foreign_folder(root, _written_names())
    _check_inputs_are_outside(root, inputs)

    if _has_encoder(inputs, root):
        before = base.inputs if base and _has_encoder(base.inputs, base.root) else None
        is_other = not before or before.encoder != inputs.encoder
        is_named_anew = not old and "encoder" in given
        is_large = (is_other or is_named_anew) and _is_large(inputs)
        kept = None if is_large or is_named_anew else before
        frozen = "freeze_encoder" in given or _freezes(is_large, kept, asked)
        inputs = replace(inputs, freeze_encoder=frozen)
        if not before or frozen != before.freeze_encoder or (is_other and is_large):
            changes = preset.size or _size(inputs, old or base, asked), frozen, _is_large(inputs)
            preset = replace(preset, settings=for_encoder(preset.settings, *changes))
            settings = for_encoder(settings, *changes)
    elif inputs.freeze_encoder or asked.train_encoder:
        flag = "--train-encoder" if asked.train_encoder else "--freeze-encoder"
        raise AsrError(f"{flag}, but there is no encoder; name one with --encoder")

    if "init" in given:
        settings = replace(settings, text=stored_rule(find_model(Path(given["init"]))))
    typed = read_toml(asked.config, inputs.encoding) if asked.config else {}
    chosen = _with_user_settings(settings, typed, inputs, asked)
    typed_network = override(Settings(), typed, asked.config).train.network
    names_network = asked.network is not None or bool(typed_network)
    origin = absolute(asked.source) if asked.source else old.config.origin if old else None
    config = Config(inputs, chosen, preset, origin)
    return store_config(root, config, old or base, replace(asked, names_network=names_network))


def store_config(
    root: Path, config: Config, before: Experiment | None, asked: Request
) -> Experiment:
    """Write the config, carry permissions over, and mark the steps that are now out of date.

    `before` is the experiment as it was, or the one that it is started from.
    """
    with locked(root):
        exp = Experiment.create(root, config)
        if _may_run_pipes(exp.inputs, before, asked):
            exp.allow("pipes")
        if asked.allow_code or _may_run_code(exp, before, asked.names_network):
            exp.allow("code")
        is_new = bool(asked.source) and not exp.paths.stamps.exists()
        if asked.source and is_new:
            share_stages(Experiment(asked.source), exp)
        if before and (is_new or before.config != config):
            mark_outdated(exp, before)
    return exp


def _may_run_pipes(inputs: Inputs, before: Experiment | None, asked: Request) -> bool:
    """Tell whether pipes are allowed. Permission carries over, but not to a new corpus."""
    is_known = before is not None and set(inputs.corpora) <= set(before.inputs.corpora)
    return asked.allow_pipes or bool(before and is_known and before.allows("pipes"))


def _may_run_code(exp: Experiment, before: Experiment | None, names_network: bool) -> bool:
    """Tell whether a network's code is allowed.

    Permission carries over, and naming a network gives it; but not to code that came with another
    model or with somebody else's experiment.
    """
    init, network = exp.inputs.init, exp.settings.train.network
    files = [Path(init, place, "network/network.py") for place in ("", "model")] if init else []
    if before and before.allows("code"):
        return init == before.inputs.init or not any(map(Path.exists, files))
    if not (names_network and network):
        return False
    files += [*exp.paths.nnet.rglob("network.py"), exp.paths.model / "network/network.py"]
    own = UserCode.find(network).source.encode()
    return all(file.read_bytes() == own for file in files if file.exists())


def _with_user_settings(
    preset: Settings, typed: Mapping[str, Any], inputs: Inputs, asked: Request
) -> Settings:
    settings = override(preset, typed, asked.config)
    if inputs.init and replace(settings.text, language=preset.text.language) != preset.text:
        raise AsrError(
            f"{asked.config}: the --init model's words and units follow its own [text] settings; "
            "set only `language` there, or train without --init"
        )
    if asked.network is None:
        return settings
    return replace(settings, train=replace(settings.train, network=asked.network))


def _has_encoder(inputs: Inputs, root: Path) -> bool:
    """Look for `--encoder` or the `--init` model's, of which `root` has a copy after stage 4."""
    if not inputs.init:
        return bool(inputs.encoder)
    try:
        front_end = find_model(Path(inputs.init)) / "front_end" / "front_end.json"
        return bool(FRONT_END.read(front_end)["encoder"])
    except AsrError:
        return Paths(root).encoder.is_dir()


def _is_large(inputs: Inputs) -> bool:
    """Tell whether the encoder is large. An `--init` model's has been cut, so its width tells."""
    if inputs.init:
        described = find_model(Path(inputs.init)) / "front_end" / "encoder" / "encoder.json"
        return ENCODER.read(described)["dim"] >= presets.LARGE_ENCODER_DIM
    from asr.nnet.encoder_families import count_weights  # torch takes a second to import

    return count_weights(inputs.encoder or "") >= presets.LARGE_ENCODER_WEIGHTS


def _freezes(is_large: bool, kept: Inputs | None, asked: Request) -> bool:
    """Choose, without `--freeze-encoder`. An encoder that is `kept` stays frozen, or trained."""
    if asked.train_encoder:
        return False
    if kept:
        return kept.freeze_encoder
    from asr.nnet.devices import training_devices

    if is_large and training_devices(asked.gpus) == ["cpu"]:
        log.info("encoder: frozen, as it is too large to train on a CPU; --train-encoder trains it")
        return True
    log.info("encoder: it is trained too; --freeze-encoder is quicker")
    return False


def _written_names() -> list[str]:
    """List all that the stages write at the top of an experiment."""
    written = {Path(path).parts[0] for step in STEPS for path in (*step.outputs, *step.extras)}
    paths = Paths(Path())
    return sorted(written | {paths.config.name, paths.stamps.name, paths.outdated.name})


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
    if "encoder" in given:
        given = {"adapter": None} | dict(given)
    if given.keys() & {"subwords", "whole_words"}:
        given = {"subwords": None, "whole_words": False} | dict(given)
    return replace(exp.inputs, **given)


def _preset_for(
    old: Experiment | None, inputs: Inputs, asked: Request
) -> tuple[Preset, Experiment | None]:
    """Choose the preset. Also return `old`, if its preset is kept.

    An experiment keeps the values that it was made with, so that no upgrade redoes it. It gets a
    new preset if its corpus has another size or its encoder is gone.
    """
    size = _size(inputs, old, asked)
    rule = TextRule(language="" if inputs.recipe == "custom" else "en")
    if old:
        kept, rule = old.config.preset, old.config.preset.settings.text
        suits = kept.size in (size, None) or (kept.size, size) == ("hour", "minutes")
        loses_encoder = _has_encoder(old.inputs, old.root) and not _has_encoder(inputs, old.root)
        if (suits or old.config.origin) and not loses_encoder:
            return kept, old
    return Preset(size, replace(read_preset(size), text=rule)), None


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


def _folder_name(inputs: Inputs) -> str:
    if inputs.train:
        first = Path(inputs.train[0])
        return f"custom-{first.parent.name}-{first.stem}"
    if inputs.recipe == "an4":
        return "an4"
    return "sample" if inputs.synthetic else f"librispeech-{_librispeech_part(inputs)}"


def _size(inputs: Inputs, before: Experiment | None, asked: Request) -> str:
    if inputs.train:
        options = corpus_options(inputs, _may_run_pipes(inputs, before, asked))
        return size_for(sum(_estimate_hours(Path(path), options) for path in inputs.train))
    if inputs.recipe == "an4":
        return "hour"
    return "sample" if inputs.synthetic else _LIBRISPEECH_SIZES[_librispeech_part(inputs)]


def _librispeech_part(inputs: Inputs) -> str:
    return inputs.download or librispeech.detect_size(Path(inputs.corpus or ""))


def _estimate_hours(corpus: Path, options: CorpusOptions) -> float:
    """Estimate from the headers of about a hundred utterances. Stage 1 reports the bad ones."""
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
    if inputs.subwords and inputs.whole_words:
        raise AsrError("--subwords and --whole-words ask for opposite things; keep one")
    if inputs.subwords and (has_lexicon or inputs.lm or inputs.rescore_lm):
        raise AsrError(
            "--subwords spells words by their letters and makes its own language model; leave out "
            "--lexicon, --lm and --rescore-lm (--lm-text is fine)"
        )


def _check_files(given: Mapping[str, Any]) -> None:
    """Check the files that were just named. Finished stages need their own files no more."""
    if "init" in given:
        refuse_stale_model(find_model(Path(given["init"])))
    for name in given.keys() & _FILES:
        for path in _paths(given[name]):
            if not path.exists():
                raise AsrError(f"{_flag(name)} {path}: no such file; check the path")


def _check_inputs_are_outside(root: Path, inputs: Inputs) -> None:
    outputs = [(root / name).resolve() for name in _written_names() if name != "nnet"]
    for name, value in asdict(inputs).items():
        for path in _paths(value):
            if any(map(path.resolve().is_relative_to, outputs)):
                raise AsrError(
                    f"{_flag(name)} {path}: this experiment would write over it; "
                    "copy it elsewhere, or choose another --exp"
                )


def _paths(value: object) -> list[Path]:
    """Pick the paths among an input's values. A name, such as `none`, is not absolute."""
    values = value if isinstance(value, tuple) else [value]
    return [Path(item) for item in values if isinstance(item, str) and Path(item).is_absolute()]


def _flag(name: str) -> str:
    return "--" + name.replace("_", "-")
