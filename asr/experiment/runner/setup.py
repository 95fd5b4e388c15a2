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

    It starts from the `--from` experiment; or, if no corpus is named, from the inputs and settings
    that it has; or else from a preset.
    """
    asked = asked or Request()
    given = {name: _stored(value) for name, value in options.items() if value}
    _check_files(given)
    before: Experiment | None
    if asked.source:
        root = check_branch(asked.source, root)
        before = Experiment(root if is_experiment(root) else asked.source)
        preset, origin = before.config.preset, absolute(asked.source)
        if not is_experiment(root):
            preset = replace(preset, settings=before.settings)
        config = Config(_changed(before, recipe, given), preset.settings, preset, origin)
    elif root and is_experiment(root) and not given.keys() & _NAME_A_CORPUS:
        before = Experiment(root)
        config = replace(before.config, inputs=_changed(before, recipe, given))
    else:
        inputs = _with_default_corpus(Inputs(recipe, **given))
        root = root or Path("exp", _folder_name(inputs))
        before = Experiment(root) if is_experiment(root) else None
        preset = _preset_for(before, inputs, asked)
        config = Config(inputs, preset.settings, preset, before.config.origin if before else None)
    if before:  # dev is held out from the first corpus, which so stays the first
        train = sorted(config.inputs.train, key=lambda path: path not in before.inputs.train[:1])
        config = replace(config, inputs=replace(config.inputs, train=tuple(train)))
    _check(root, config.inputs)
    config = _with_encoder(root, config, before, given, asked)
    config, names_network = _with_user_settings(config, given, asked)
    return store_config(root, config, before, replace(asked, names_network=names_network))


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
    config: Config, given: Mapping[str, Any], asked: Request
) -> tuple[Config, bool]:
    """Lay `--config` and `--network` over the settings. Also tell whether they name a network."""
    settings = config.settings
    if "init" in given:
        settings = replace(settings, text=stored_rule(find_model(Path(given["init"]))))
    typed = read_toml(asked.config, config.inputs.encoding) if asked.config else {}
    rule, settings = settings.text, override(settings, typed, asked.config)
    if config.inputs.init and replace(settings.text, language=rule.language) != rule:
        raise AsrError(
            f"{asked.config}: the --init model's words and units follow its own [text] settings; "
            "set only `language` there, or train without --init"
        )
    if asked.network is not None:
        settings = replace(settings, train=replace(settings.train, network=asked.network))
    typed_network = override(Settings(), typed, asked.config).train.network
    return replace(config, settings=settings), asked.network is not None or bool(typed_network)


def _with_encoder(
    root: Path, config: Config, before: Experiment | None, given: Mapping[str, Any], asked: Request
) -> Config:
    """Decide whether any encoder is frozen, and add its preset unless the settings have that."""
    inputs, preset = config.inputs, config.preset
    if not _has_encoder(inputs, root):
        if inputs.freeze_encoder or asked.train_encoder:
            flag = "--train-encoder" if asked.train_encoder else "--freeze-encoder"
            raise AsrError(f"{flag}, but there is no encoder; name one with --encoder")
        return config
    had = None  # the inputs whose encoder the settings are for; a new size's preset is for none
    if before and before.config.preset.size == preset.size:
        had = before.inputs if _has_encoder(before.inputs, before.root) else None
    is_other = not had or had.encoder != inputs.encoder
    is_named_anew = "encoder" in given and not is_experiment(root)
    is_large = (is_other or is_named_anew) and bool(_large_family(inputs))
    kept = None if is_large or is_named_anew else had
    frozen = "freeze_encoder" in given or _freezes(is_large, kept, asked)
    config = replace(config, inputs=replace(inputs, freeze_encoder=frozen))
    if had and frozen == had.freeze_encoder and not (is_other and (is_large or _was_large(had))):
        return config
    kind = preset.size or _size(inputs, before, asked), frozen, _large_family(inputs)
    preset = replace(preset, settings=for_encoder(preset.settings, *kind))
    return replace(config, settings=for_encoder(config.settings, *kind), preset=preset)


def _has_encoder(inputs: Inputs, root: Path) -> bool:
    """Tell whether there is an encoder. If the `--init` model is gone, look for `root`'s copy."""
    if not inputs.init:
        return bool(inputs.encoder)
    try:
        front_end = find_model(Path(inputs.init)) / "front_end" / "front_end.json"
        return bool(FRONT_END.read(front_end)["encoder"])
    except AsrError:
        return Paths(root).encoder.is_dir()


def _large_family(inputs: Inputs) -> str:
    """Name the encoder's family if it is large. An `--init` model's is cut, so its width tells."""
    if inputs.init:
        described = find_model(Path(inputs.init)) / "front_end" / "encoder" / "encoder.json"
        return "inherited" if ENCODER.read(described)["dim"] >= presets.LARGE_ENCODER_DIM else ""
    from asr.nnet.encoder_families import describe  # torch takes a second to import

    family, weights = describe(inputs.encoder or "")
    return family if weights >= presets.LARGE_ENCODER_WEIGHTS else ""


def _was_large(inputs: Inputs) -> bool:
    with contextlib.suppress(AsrError):  # an encoder that is being replaced may be gone
        return bool(_large_family(inputs))
    return False


def _freezes(is_large: bool, kept: Inputs | None, asked: Request) -> bool:
    """Decide whether to freeze the encoder. `kept` has an earlier choice, if that still holds."""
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


def _stored(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return tuple(map(_stored, value))
    return absolute(value) if isinstance(value, Path) else value


def _changed(exp: Experiment, recipe: str, given: Mapping[str, Any]) -> Inputs:
    """Update the experiment's inputs with `given`, and clear those that it conflicts with."""
    if exp.inputs.recipe != recipe:
        raise AsrError(
            f"{exp.root}: belongs to the {exp.inputs.recipe} recipe; run "
            f"`{recipe_command(exp.inputs.recipe)}` on it, or choose another experiment"
        )
    inputs = exp.inputs
    if given.keys() & {"lm", "lm_text", "subwords"}:
        inputs = replace(inputs, lm=None, lm_text=(), subwords=None)
    if "encoder" in given:
        inputs = replace(inputs, adapter=None)
    if given.keys() & {"subwords", "whole_words"}:
        inputs = replace(inputs, subwords=None, whole_words=False)
    inputs = replace(inputs, **given)
    return _with_default_corpus(inputs) if given.keys() & _NAME_A_CORPUS else inputs


def _preset_for(old: Experiment | None, inputs: Inputs, asked: Request) -> Preset:
    """Choose the preset. An experiment keeps its own, so that no upgrade redoes it.

    It gets a new one if its corpus has another size or its encoder is gone.
    """
    size = _size(inputs, old, asked)
    rule = TextRule(language="" if inputs.recipe == "custom" else "en")
    if old:
        kept, rule = old.config.preset, old.config.preset.settings.text
        suits = kept.size in (size, None) or (kept.size, size) == ("hour", "minutes")
        loses_encoder = _has_encoder(old.inputs, old.root) and not _has_encoder(inputs, old.root)
        if (suits or old.config.origin) and not loses_encoder:
            return kept
    return Preset(size, replace(read_preset(size), text=rule))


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


def _check(root: Path, inputs: Inputs) -> None:
    """Refuse at once what would otherwise fail after an hour, or lose the user's files."""
    has_lexicon = inputs.lexicon not in (None, NO_LEXICON)
    if inputs.subwords and inputs.whole_words:
        raise AsrError("--subwords and --whole-words ask for opposite things; keep one")
    if inputs.subwords and (has_lexicon or inputs.lm or inputs.rescore_lm):
        raise AsrError(
            "--subwords spells words by their letters and makes its own language model; leave out "
            "--lexicon, --lm and --rescore-lm (--lm-text is fine)"
        )
    outputs = {Path(path).parts[0] for step in STEPS for path in (*step.outputs, *step.extras)}
    paths = Paths(root)
    written = sorted(outputs | {paths.config.name, paths.stamps.name, paths.outdated.name})
    if not is_experiment(root):
        refuse_foreign_folder(root, written)
    # `nnet/init` is the model that `--init nnet/best` makes.
    replaced = [(root / name).resolve() for name in written if root / name != paths.nnet]
    for name, value in asdict(inputs).items():
        for path in _paths(value):
            if any(map(path.resolve().is_relative_to, replaced)):
                raise AsrError(
                    f"{_flag(name)} {path}: this experiment would write over it; "
                    "copy it elsewhere, or choose another --exp"
                )


def _check_files(given: Mapping[str, Any]) -> None:
    """Check the files that were just named. Finished stages need their own files no more."""
    if "init" in given:
        refuse_stale_model(find_model(Path(given["init"])))
    for name in given.keys() & _FILES:
        for path in _paths(given[name]):
            if not path.exists():
                raise AsrError(f"{_flag(name)} {path}: no such file; check the path")


def _paths(value: object) -> list[Path]:
    """Pick the paths among an input's values. A name, such as `none`, is not absolute."""
    values = value if isinstance(value, tuple) else [value]
    return [Path(item) for item in values if isinstance(item, str) and Path(item).is_absolute()]


def _flag(name: str) -> str:
    return "--" + name.replace("_", "-")
