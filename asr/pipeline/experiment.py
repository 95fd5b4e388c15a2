"""An experiment's folder, and the record of which steps in it are finished.

A step's *stamp* is removed before its work starts and written when that is done. It holds the
step's inputs and the fingerprints of the steps that it used, so a change reaches all that follows.
"""

import contextlib
import shlex
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from asr.console import log
from asr.errors import AsrError
from asr.pipeline.config import Config
from asr.storage.atomic import exclusive, write_text
from asr.storage.fingerprint import fingerprint
from asr.storage.formats import Format
from asr.storage.settings import differences, from_mapping, to_mapping

CONFIG = Format("experiment", 1)
STAMP = Format("stamp", 1)
LAST_PREPARED = Path("exp/last")

# A step is `KIND` or `KIND/SET`. Each kind belongs to a numbered stage of the recipe.
_STAGE_OF = {
    **dict.fromkeys(["corpus", "audio", "text"], 1),
    "features": 2,
    **dict.fromkeys(["lexicon", "lm"], 3),
    **dict.fromkeys(["alignments", "heldout"], 4),
    "train": 5,
    **dict.fromkeys(["graph", "model"], 6),
    "decode": 7,
}


@dataclass(frozen=True)
class Stamp:
    inputs: dict[str, Any]
    after: dict[str, str]
    seconds: float = 0.0
    results: dict[str, Any] = field(default_factory=dict)

    @property
    def fingerprint(self) -> str:
        return fingerprint(self.inputs, self.after)


class Experiment:
    def __init__(self, root: Path) -> None:
        path = root / "config.json"
        if not path.is_file():
            raise AsrError(
                f"{root}: no experiment here; start one with a recipe's run.sh --exp DIR"
            )
        config = from_mapping(Config, CONFIG.read(path), path)
        self.root, self.inputs, self.settings = root, config.inputs, config.settings

    @classmethod
    def create(cls, root: Path, config: Config) -> "Experiment":
        with locked(root):
            CONFIG.write(root / "config.json", to_mapping(config))
        return cls(root)

    def remember(self) -> None:
        """Become the experiment that commands run in this folder take by default."""
        with contextlib.suppress(OSError):
            write_text(LAST_PREPARED, f"{self.root}\n")

    def run(
        self,
        step: str,
        work: Callable[[], Mapping[str, Any] | None],
        *,
        inputs: Mapping[str, Any],
        after: Sequence[str] = (),
        outputs: Sequence[str] = (),
    ) -> None:
        """Do `work` unless it is done. What it returns is kept as the step's results."""
        wanted = Stamp(to_mapping(inputs), {name: self.require(name).fingerprint for name in after})
        old = self.stamp(step)
        if old and old.fingerprint != wanted.fingerprint:
            changed = [name for name in after if old.after.get(name) != wanted.after[name]]
            reasons = [
                *differences(old.inputs, wanted.inputs),
                *(f"new {name}" for name in changed),
            ]
            log.info("%s: running again (%s)", step, "; ".join(reasons))
        elif old and all((self.root / output).exists() for output in outputs):
            log.info("%s: already done", step)
            return
        self._stamp_path(step).unlink(missing_ok=True)
        start = time.monotonic()
        results = dict(work() or {})
        self.record(step, Stamp(wanted.inputs, wanted.after, time.monotonic() - start, results))

    def record(self, step: str, stamp: Stamp) -> None:
        STAMP.write(self._stamp_path(step), to_mapping(stamp))

    def stamp(self, step: str) -> Stamp | None:
        path = self._stamp_path(step)
        try:
            return from_mapping(Stamp, STAMP.read(path), path)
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


def last_prepared() -> Path | None:
    if not LAST_PREPARED.is_file():
        return None
    root = Path(LAST_PREPARED.read_text("utf-8", "surrogateescape").removesuffix("\n"))
    return root if (root / "config.json").is_file() else None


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
