"""Start an experiment on another's corpus together with the corrections in a folder.

Its corpus is a snapshot in `corrections/`, so people can go on correcting while it trains, and it
resumes on the same data. Some corrected sentences are kept aside, to compare the two models on.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache
from os.path import realpath
from pathlib import Path

from asr.base.console import log
from asr.base.errors import AsrError
from asr.base.storage.atomic import atomic_directory
from asr.base.storage.fingerprint import fingerprint
from asr.corpus.audio.samples import audio_info
from asr.corpus.datadir import write_data_dir
from asr.corpus.paths import absolute, as_id, number_repeats
from asr.corpus.utterance import Utterance, end_of
from asr.experiment.config import NO_LEXICON, Config
from asr.experiment.folder import TRAIN, Experiment
from asr.experiment.runner.setup import Request, store_config
from asr.experiment.stages.corpus import lexicon_path
from asr.recognition.server.editing import OpenDraft
from asr.recognition.server.library import Library

CORRECTIONS = "corrections"
ENOUGH_WORDS = 1000  # for a paired test to show a gain of about three points
_MOST_ASIDE = 0.25  # of the corrected words
_MOST_UNTRANSCRIBED = 10  # times the transcribed speech, so that an archive does not take days

Split = Callable[[str], Sequence[str]]  # a text into its words


def start_round(base: Experiment, root: Path, library: Library, words: Split) -> float:
    """Make `root` an experiment that is ready to run. Return its training set's growth factor."""
    catalog = base.catalog
    sets = {name: base.utterances(name) for name in catalog.sets}
    known = 60 * base.minutes(TRAIN)
    checked, untouched = _read(library)
    scored = [utterance for name in catalog.scored for utterance in sets[name]]
    corrected = _apart([u for u in checked if words(u.text or "")], scored)
    unheard = _apart(corrected, sets[TRAIN])
    aside = keep_aside(unheard, sum(len(words(u.text or "")) for u in corrected), words)
    train = _apart(sets[TRAIN], checked) + _apart(corrected, aside)
    if _content(train) == _content(sets[TRAIN]):
        raise AsrError(
            "There is nothing new to learn from. Correct or approve some sentences first"
        )
    seconds = known + sum(map(_seconds, _apart(unheard, aside)))
    rest = _up_to(_MOST_UNTRANSCRIBED * seconds, _apart(untouched, [*scored, *aside, *train]))
    test = next((name for name in catalog.scored[1:] if name.startswith("test")), "")
    parts = {"train": train, "dev": sets[catalog.tuning], "test": sets.get(test, [])}
    parts |= {"aside": aside, "untranscribed": rest}
    with atomic_directory(root / CORRECTIONS) as snapshot:
        for name in filter(parts.get, parts):
            ids = number_repeats([utterance.id for utterance in parts[name]])
            named = (replace(u, id=key) for u, key in zip(parts[name], ids, strict=True))
            write_data_dir(snapshot / name, named)
    folders = {name: absolute(root / CORRECTIONS / name) for name in parts if parts[name]}
    _configure(base, root, folders)
    return seconds / known


def keep_aside(unheard: Sequence[Utterance], corrected_words: int, words: Split) -> list[Utterance]:
    """Choose the test sentences, in a fixed order, among those that are new to the old model."""
    aside, room = [], min(ENOUGH_WORDS, _MOST_ASIDE * corrected_words)
    for utterance in sorted(unheard, key=lambda utterance: fingerprint(utterance.id)):
        if 0 < room < (size := len(words(utterance.text or ""))) / 2 or room <= 0:
            break
        aside.append(utterance)
        room -= size
    return aside


def _configure(base: Experiment, root: Path, parts: dict[str, str]) -> None:
    """Start `root` from `base` as `--from` would, but as a custom recipe on the folders `parts`."""
    inputs = base.inputs
    others = [path for path in inputs.untranscribed if Path(path).parent.name != CORRECTIONS]
    if inputs.recipe != "custom":
        lexicon = str(lexicon_path(base, base.catalog) or NO_LEXICON)
        inputs = replace(inputs, recipe="custom", corpus=None, download=None, mirror=None)
        inputs = replace(inputs, lexicon=lexicon, lm=base.arpa, rescore_lm=base.rescore_arpa)
    inputs = replace(
        inputs,
        train=(parts["train"],),
        dev=parts["dev"],
        test=parts.get("test"),
        untranscribed=tuple(filter(None, [*others, parts.get("untranscribed")])),
    )
    preset = replace(base.config.preset, settings=base.settings)
    config = Config(inputs, base.settings, preset, absolute(base.root))
    store_config(root, config, base, Request(source=base.root, allow_pipes=base.allows("pipes")))


def _read(library: Library) -> tuple[list[Utterance], list[Utterance]]:
    """List what people have written or marked in the folder, and the speech that is left."""
    checked, untouched = [], []
    for entry in library.entries.values():
        whole = Utterance(as_id(entry.name), entry.recording, as_id(entry.name))
        if entry.problem:
            log.warning("%s is left out, as it cannot be opened", entry.name)
            continue
        if not entry.draft.exists():
            untouched.append(whole)
            continue
        for each in OpenDraft(entry.draft, library.options.tiers).sentences:
            key, speaker = f"{whole.id}-{round(1000 * each.start):08d}", as_id(each.speaker)
            part = Utterance(key, whole.recording, speaker or whole.id, None, each.start, each.end)
            if each.is_guess or not each.text:
                untouched.append(part)
            else:
                checked.append(replace(part, text=each.text if each.is_speech else ""))
    return checked, untouched


def _apart(utterances: Iterable[Utterance], others: Iterable[Utterance]) -> list[Utterance]:
    """Keep the utterances that share no audio with any of `others`."""
    file_of, by_file = cache(realpath), defaultdict(list)
    for other in others:
        by_file[file_of(other.recording.source)].append(other)

    def overlaps(one: Utterance) -> bool:
        beside = by_file[file_of(one.recording.source)]
        return any(other.start < end_of(one) and one.start < end_of(other) for other in beside)

    return [utterance for utterance in utterances if not overlaps(utterance)]


def _up_to(seconds: float, utterances: Sequence[Utterance]) -> list[Utterance]:
    """Take utterances from all over the folder until they last that long."""
    taken = []
    for utterance in sorted(utterances, key=lambda utterance: fingerprint(utterance.id)):
        if seconds <= 0:
            break
        with suppress(AsrError):  # a file that cannot be read is listed as such on the page
            seconds -= _seconds(utterance)
            taken.append(utterance)
    return taken


def _seconds(utterance: Utterance) -> float:
    return (utterance.end or audio_info(utterance.recording).seconds) - utterance.start


def _content(utterances: Iterable[Utterance]) -> set[tuple[str, float, float | None, str | None]]:
    return {(u.recording.source, u.start, u.end, u.text) for u in utterances}
