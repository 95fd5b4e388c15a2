"""Write a report or a comparison: a page with no script, audio or absolute path in it."""

import os
import re
import shlex
from collections import Counter, defaultdict
from collections.abc import Callable, Container, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import quote

import jinja2

from asr import __version__
from asr.base.storage.atomic import atomic_directory, remove_directory, write_text
from asr.output.report import spectrogram
from asr.output.report.accuracy import ScoredSet, SetAccuracy, SetCounts
from asr.output.report.comparison import Entry, Table
from asr.output.report.curves import Epoch, compared_curves, learning_curves, ticks_up_to
from asr.output.report.diagnosis import Diagnosis, Step
from asr.output.report.spectrogram import Suspect
from asr.output.scoring.wer import is_mostly_unspaced

MAX_DROPPED_ROWS = 10_000
_COMPARER = "asr.compare"
_Key = tuple[str, str]  # a set, and an utterance of it
_HIDDEN = "…/"
_START = r"(?<![^\s'\"`(\[=])"
# A folder's name may hold spaces, but not end with one: that is the start of the next path.
_FOLDERS = re.compile(_START + r"/(?:(?:(?![:;] )[^/\n])*[^/\s'\"`(]/)+(?=\S)")


@dataclass(frozen=True)
class DroppedRow:
    set: str
    stage: str
    id: str
    reason: str


@dataclass(frozen=True)
class Run:
    title: str
    synthetic: bool
    sets: Sequence[ScoredSet]
    tuning_set: str
    epochs: Sequence[Epoch]
    seconds: Mapping[str, float]  # wall time by stage
    counts: Mapping[str, SetCounts]
    dropped: Sequence[DroppedRow]
    suspects: Sequence[Suspect]  # worst first
    notes: Sequence[str]
    diagnosis: Diagnosis = field(default_factory=Diagnosis)
    older_dev_wers: int = 0  # that were taken out of `epochs`
    new_words: Container[str] = ()  # those of `sets` that the model has never seen
    clip: Callable[[str, str], bytes] = lambda *_: b""  # the MP3 of a set's utterance, if any


def write_report(path: Path, run: Run) -> None:
    """Write the page. Its clips lie beside it, so that it can be shared without them."""
    by_characters = any(is_mostly_unspaced(scored.references) for scored in run.sets)
    sets = [SetAccuracy(scored, by_characters, run.new_words) for scored in run.sets]
    drops_by_set: dict[str, Counter[str]] = defaultdict(Counter)
    for row in run.dropped:
        drops_by_set[row.set][row.stage] += 1
    figures, full_bar = spectrogram.draw_suspects(run.suspects)
    heard = [(shown.total.name, utterance.id) for shown in sets for utterance in shown.heard]
    heard += [(suspect.set, suspect.id) for suspect in run.suspects]
    clips = path.with_name(f"{path.stem}-clips")
    page = _template("page.html").render(
        run=run,
        generator="asr",
        by_characters=by_characters,
        sets=sets,
        commands=_runnable(run.diagnosis.steps, path.with_name(f"{path.stem}-steps")),
        charts=learning_curves(run.epochs),
        dropped=run.dropped[:MAX_DROPPED_ROWS],
        drops_by_set=drops_by_set,
        figures=figures,
        full_bar=full_bar,
        clips_folder=clips.name,
        clips=_write_clips(clips, {key: run.clip(*key) for key in dict.fromkeys(heard)}),
    )
    write_text(path, page)


def _write_clips(folder: Path, mp3s: Mapping[_Key, bytes]) -> dict[_Key, str]:
    """Store the clips that have audio, and return the URL of each from the page."""
    names = {key: f"{n:02d}.mp3" for n, key in enumerate(mp3s, 1) if mp3s[key]}
    _write_beside(folder, {name: mp3s[key] for key, name in names.items()})
    return {key: quote(f"{folder.name}/{name}") for key, name in names.items()}


def _runnable(steps: Sequence[Step], folder: Path) -> list[tuple[str, bool]]:
    """Give each step a command that runs as the page shows it, and say whether it is a script's.

    A command that names a folder which the page must hide goes into a script beside the page.
    """
    commands, scripts = [], {}
    for number, step in enumerate(steps, 1):
        shown = _hide_folders_in_command(step.command)
        if is_script := _HIDDEN in shown:
            script = f"cd {shlex.quote(str(Path.cwd()))} &&\n{step.command}\n"
            scripts[f"{number}.sh"], shown = os.fsencode(script), f"sh {folder.name}/{number}.sh"
        commands.append((shown, is_script))
    _write_beside(folder, scripts)
    return commands


def _write_beside(folder: Path, files: Mapping[str, bytes]) -> None:
    """Replace the files that a page keeps in `folder`. With none, there is no folder."""
    if not files:
        return remove_directory(folder)
    with atomic_directory(folder) as partial:
        for name, content in files.items():
            (partial / name).write_bytes(content)


def write_comparison(
    path: Path,
    entries: Sequence[Entry],
    settings: Mapping[str, Sequence[str]],
    tables: Sequence[Table],
) -> None:
    names = told_apart([entry.name for entry in entries])
    charts = compared_curves({names[entry.name]: entry.epochs for entry in entries})
    content = {"entries": entries, "settings": settings, "tables": tables, "charts": charts}
    write_text(path, _template("comparison.html").render(content, names=names, generator=_COMPARER))


def is_comparison(path: Path) -> bool:
    with path.open("rb") as stream:
        return f'<meta name="generator" content="{_COMPARER} '.encode() in stream.read(1024)


def _template(name: str) -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("asr.output.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(
        thousands="{:,}".format, counted=_counted, decimals=_decimals, duration=_duration
    )
    environment.filters.update(no_folders=hide_folders, told_apart=told_apart)
    environment.globals.update(
        version=__version__,
        ticks_up_to=ticks_up_to,
        frames_per_second=spectrogram.FRAMES_PER_SECOND,
        pixels_per_frame=spectrogram.PIXELS_PER_FRAME,
    )
    return environment.get_template(name)


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def _decimals(value: float | None, digits: int = 2, factor: float = 1) -> str:
    return "–" if value is None else f"{value * factor:.{digits}f}"


def _duration(seconds: float) -> str:
    if seconds < 59.95:
        return f"{seconds:.1f} s"
    if seconds < 3599.5:
        return "{} min {:02d} s".format(*divmod(round(seconds), 60))
    return "{} h {:02d} min".format(*divmod(round(seconds / 60), 60))


def hide_folders(text: str, keep: int = 0) -> str:
    """Make paths in the current folder relative. Cut any other to its name and `keep` folders."""
    if (here := Path.cwd()) != here.parent:
        text = re.sub(_START + re.escape(f"{here}/"), "", text)
    return _FOLDERS.sub(lambda path: _HIDDEN + "/".join(path[0][1:].split("/")[-1 - keep :]), text)


def told_apart(texts: Sequence[str]) -> dict[str, str]:
    """Hide the folders in each text, keeping the fewest that distinguish it from the others."""

    def shortest(text: str) -> str:
        for keep in range(text.count("/")):
            others = {hide_folders(other, keep) for other in texts if other != text}
            if hide_folders(text, keep) not in others:
                return hide_folders(text, keep)
        return hide_folders(text)

    return {text: shortest(text) for text in texts}


def _hide_folders_in_command(command: str) -> str:
    """Hide the folders in a shell command, and keep its quoting valid."""
    words = shlex.split(command)
    return " ".join(word if word == "&&" else shlex.quote(hide_folders(word)) for word in words)
