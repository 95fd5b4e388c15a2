"""An experiment's folder, and the record of which steps in it are finished.

A step's *stamp* is removed before its work starts and written when that is done. It holds the
step's inputs and the fingerprints of the steps that it used, so a change reaches all that follows.
An input that a stamp lacks came with a later release, and counts as having had its default. Such a
stamp stays as it was written, so its fingerprint holds, and with it every later step's.
"""

import contextlib
import re
import shlex
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from asr.console import log
from asr.errors import AsrError
from asr.experiment.config import Config
from asr.experiment.presets import Preset
from asr.storage.atomic import exclusive
from asr.storage.fingerprint import fingerprint
from asr.storage.formats import Format, NewerFormatError
from asr.storage.ownership import stored_document
from asr.storage.settings import defaults_of, differences, from_mapping, to_mapping, with_defaults

CONFIG = Format("experiment", 2, (lambda fields: fields | {"preset": None, "origin": None},))
STAMP = Format("stamp", 1)
LAST = Format("last-experiment", 1)
LAST_PREPARED = Path("exp/last")

# A step is `KIND` or `KIND/SET`. Each kind belongs to a numbered stage of the recipe.
_STAGE_OF = {
    **dict.fromkeys(["segments", "corpus", "audio", "text"], 1),
    "features": 2,
    **dict.fromkeys(["lexicon", "lm"], 3),
    **dict.fromkeys(["alignments", "heldout", "copies", "encoder", "encoded"], 4),
    "train": 5,
    **dict.fromkeys(["graph", "model"], 6),
    "decode": 7,
}
PREPARED = (
    "data",
    "segments",
    "feats",
    "lang",
    "lm",
    "ali",
    "copies",
    "encoder",
    "encoded",
    "graph",
)
"""The folders that do not depend on the network."""
OUTPUTS = (*PREPARED, "seed", "nnet", "lattices", "model", "decode", "stamps")
FILES = ("config.json", "dropped.txt", "results.json", "report.html")


@dataclass(frozen=True)
class Stamp:
    inputs: dict[str, Any]
    after: dict[str, str]
    seconds: float = 0.0
    results: dict[str, Any] = field(default_factory=dict)

    @property
    def fingerprint(self) -> str:
        return fingerprint(self.inputs, self.after)

    def changes(self, inputs: Mapping[str, Any], after: Mapping[str, str]) -> list[str]:
        """Why this is not the stamp of a step with those inputs; empty if it is."""
        filled = with_defaults(self.inputs, defaults_of(inputs))
        steps = {**self.after, **after}
        newer = [step for step in steps if self.after.get(step) != after.get(step)]
        return [*differences(filled, to_mapping(inputs)), *(f"new {name}" for name in newer)]


class Experiment:
    """`preset` is what `--config` is laid over, and `origin` the experiment named by `--from`."""

    def __init__(self, root: Path) -> None:
        path = root / "config.json"
        if not is_experiment(root):
            raise AsrError(
                f"{root}: no experiment here; start one with a recipe's run.sh --exp DIR, or on "
                "another's features and alignments by adding --from EXP"
            )
        fields = CONFIG.read(path)
        preset, origin = fields.pop("preset", None), fields.pop("origin", None)
        config = from_mapping(Config, fields, path)
        self.root, self.inputs, self.settings = root, config.inputs, config.settings
        self.preset = from_mapping(Preset, preset, path) if preset else None
        self.origin = Path(origin) if origin else None

    @classmethod
    def create(
        cls, root: Path, config: Config, preset: Preset | None = None, origin: Path | None = None
    ) -> "Experiment":
        history = {"preset": preset, "origin": origin and str(origin)}
        with locked(root):
            CONFIG.write(root / "config.json", to_mapping(config) | to_mapping(history))
        return cls(root)

    def remember(self) -> None:
        """Become the experiment that commands run in this folder take by default."""
        with contextlib.suppress(OSError, AsrError):
            if not LAST_PREPARED.exists() or _last_named():
                LAST.write(LAST_PREPARED, {"path": str(self.root)})

    def run(
        self,
        step: str,
        work: Callable[[], Mapping[str, Any] | None],
        *,
        inputs: Mapping[str, Any],
        after: Sequence[str] = (),
        outputs: Sequence[str] = (),
    ) -> None:
        """Do `work` unless it is done. What it returns is kept as the step's results.

        Give settings as their dataclass, which knows their defaults. Any other input that is added
        in a later release must be None, False or empty wherever it changes nothing.
        """
        used = {name: self.require(name).fingerprint for name in after}
        old, stored = self.stamp(step), to_mapping(inputs)
        if old and (reasons := old.changes(inputs, used)):
            log.info("%s: running again (%s)", step, "; ".join(reasons))
        elif old and all((self.root / output).exists() for output in outputs):
            log.info("%s: already done", step)
            return
        elif old:
            stored = old.inputs
        self._stamp_path(step).unlink(missing_ok=True)
        start = time.monotonic()
        results = dict(work() or {})
        self.record(step, Stamp(stored, used, time.monotonic() - start, results))

    def record(self, step: str, stamp: Stamp) -> None:
        old = self.stamp(step)
        if old and not old.changes(stamp.inputs, stamp.after):
            stamp = replace(stamp, inputs=old.inputs)
        STAMP.write(self._stamp_path(step), to_mapping(stamp))

    def stamp(self, step: str) -> Stamp | None:
        path = self._stamp_path(step)
        try:
            return from_mapping(Stamp, STAMP.read(path), path)
        except NewerFormatError:
            raise
        except AsrError:
            return None

    def require(self, step: str) -> Stamp:
        """The stamp of a step that is finished, and not older than what it used."""
        stamp = self.stamp(step)
        if stamp and all(
            self.require(name).fingerprint == used for name, used in stamp.after.items()
        ):
            return stamp
        raise AsrError(
            f"{self.root}: {step} is {'out of date' if stamp else 'not finished'}; "
            f"run `{self.command(_STAGE_OF[step.partition('/')[0]])}`"
        )

    def is_current(self, step: str) -> bool:
        try:
            self.require(step)
        except NewerFormatError:
            raise
        except AsrError:
            return False
        return True

    def command(self, stage: int) -> str:
        """What a user types to continue from `stage`."""
        recipe = recipe_command(self.inputs.recipe)
        return f"{recipe} --exp {shlex.quote(str(self.root))} --stage {stage}"

    def _stamp_path(self, step: str) -> Path:
        return self.root / "stamps" / f"{step}.json"


def recipe_command(recipe: str) -> str:
    script = Path("recipes", recipe, "run.sh")
    return f"bash {script}" if script.is_file() else f"asr recipe {recipe}"


@contextlib.contextmanager
def locked(root: Path) -> Iterator[None]:
    """Be the only writer of an experiment. Training locks its own folder, so that is taken too."""
    with exclusive(root), exclusive(root / "nnet"):
        yield


def is_experiment(root: Path) -> bool:
    """Whether asr made this one. A damaged `config.json` is ours if a stamp lies beside it."""
    if stored_document(root / "config.json").get("format") == CONFIG.name:
        return True
    stamp = stored_document(root / "stamps" / "corpus.json")
    return (root / "config.json").is_file() and stamp.get("format") == STAMP.name


def refuse_foreign_folder(root: Path, names: Sequence[str] = OUTPUTS + FILES) -> None:
    """Before `root` becomes an experiment. Kaldi users have folders of the same names as ours."""
    if root.exists() and not root.is_dir():
        raise AsrError(f"{root}: is a file; choose a new folder as --exp")
    for path in (root / name for name in names):
        if path.is_file() or any(entry.name != ".lock" for entry in path.glob("*")):
            raise AsrError(
                f"{path}: exists, and {root} is no experiment; choose a new folder as --exp"
            )


def last_prepared() -> Path | None:
    root = _last_named()
    return root if root and is_experiment(root) else None


def _last_named() -> Path | None:
    """The folder that `exp/last` names, if asr wrote that file."""
    if not LAST_PREPARED.is_file():
        return None
    if stored_document(LAST_PREPARED):
        return Path(LAST.read(LAST_PREPARED)["path"])
    line = LAST_PREPARED.read_text("utf-8", "surrogateescape")  # as the first release wrote it
    root = Path(line.removesuffix("\n"))
    return root if re.fullmatch(r"exp/.+\n", line) or is_experiment(root) else None


def default_model() -> Path:
    """The model of the experiment that was last prepared here."""
    root = last_prepared()
    if root is None:
        raise AsrError(
            f"no model; give --model DIR, or run `{recipe_command('librispeech')}` first"
        )
    if not (root / "model").is_dir():
        raise AsrError(f"{root}: has no model yet; run `{Experiment(root).command(1)}`")
    log.info("using %s; --model names another", root / "model")
    return root / "model"
