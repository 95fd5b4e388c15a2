"""An experiment's folder: its config, its sets, and the record of which steps in it are finished.

A step's *stamp* is removed before its work starts and written when that is done. It holds the
step's inputs and the fingerprints of the steps that it used, so a change reaches all that follows.
A setting that a stamp lacks came with a later release, and has its value in `OLD_VALUES`. A step
that the stamp does not name is no change either. Such a stamp stays as it was written, so its
fingerprint holds, and with it every later step's.
"""

import contextlib
import shlex
import shutil
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

import platformdirs

from asr.base.console import log
from asr.base.errors import AsrError
from asr.base.storage.atomic import exclusive
from asr.base.storage.fingerprint import fingerprint
from asr.base.storage.formats import Format, NewerFormatError
from asr.base.storage.migrations import with_old_values
from asr.base.storage.ownership import stored_document
from asr.base.storage.settings import differences, from_mapping, to_mapping
from asr.corpus.datadir import read_data_dir, read_kaldi_text
from asr.corpus.options import CorpusOptions
from asr.corpus.utterance import Utterance
from asr.experiment.config import SECTIONS, Config
from asr.experiment.migrations import CONFIG, STAMP, read_config, read_stamp
from asr.experiment.paths import Paths
from asr.features.fbank import FRAMES_PER_SECOND
from asr.features.store import FeatureStore
from asr.recognition.model.location import find_model
from asr.training.history import has_trained_on

OUTDATED = Format("outdated-steps", 1)
RESULTS = Format("results", 1)
CORPUS = Format("corpus", 1)
TRAIN, HELDOUT, UNTRANSCRIBED = "train", "heldout", "untranscribed"

Permission = Literal["pipes", "code"]  # the commands of a wav.scp; a network's Python
_given_to_this_process: set[Path] = set()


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
        """List how a step with those inputs and needs differs from the one stamped here."""
        filled = self.inputs | {
            name: with_old_values(SECTIONS[type(value)], self.inputs.get(name, {}))
            for name, value in inputs.items()
            if type(value) in SECTIONS
        }
        newer = [step for step, used in self.after.items() if used != after.get(step)]
        return [*differences(filled, to_mapping(inputs)), *(f"new {name}" for name in newer)]


@dataclass(frozen=True)
class Catalog:
    """The sets, of which the first after `train` is for tuning, and what came with the corpus."""

    sets: list[str]
    lexicon: str | None
    lm: str | None
    rescore_lm: str | None

    @property
    def scored(self) -> list[str]:
        return [name for name in self.sets if name != TRAIN]

    @property
    def tuning(self) -> str:
        return self.scored[0]


class Experiment:
    """A folder with its config. `outdated` says how each finished step's inputs have changed."""

    def __init__(self, root: Path) -> None:
        if not is_experiment(root):
            raise AsrError(
                f"{root}: no experiment here; start one with a recipe's run.sh --exp DIR, or on "
                "another's features and alignments by adding --from EXP"
            )
        self.root, self.paths = root, Paths(root)
        self.config = from_mapping(Config, read_config(self.paths), self.paths.config)
        self.inputs, self.settings = self.config.inputs, self.config.settings
        self.running = ""  # a hash of the step that is at work, and of all that it depends on
        self.outdated: dict[str, str] = {}
        if self.paths.outdated.exists():
            self.outdated = OUTDATED.read(self.paths.outdated)["steps"]

    @classmethod
    def create(cls, root: Path, config: Config) -> "Experiment":
        with locked(root):
            CONFIG.write(Paths(root).config, to_mapping(config))
        return cls(root)

    @property
    def catalog(self) -> Catalog:
        self.require("corpus")
        return Catalog(**CORPUS.read(self.paths.catalog))

    def source_set(self, name: str) -> str:
        """Name the set whose audio `heldout`, `train` or a copy's number is made from."""
        return self.catalog.tuning if name == HELDOUT else TRAIN

    def utterances(self, name: str) -> list[Utterance]:
        options = CorpusOptions(allow_pipes=self.allows("pipes"))
        return read_data_dir(self.paths.data / name, options)

    def texts(self, name: str) -> dict[str, str]:
        """Read a set's transcripts as they were written."""
        return read_kaldi_text(self.paths.data / name / "text")

    def features(self, name: str) -> FeatureStore:
        return FeatureStore(self.paths.feats / name)

    def minutes(self, name: str) -> float:
        return int(self.features(name).fbank.lengths.sum()) / FRAMES_PER_SECOND / 60

    @property
    def init_model(self) -> Path | None:
        return find_model(Path(self.inputs.init)) if self.inputs.init else None

    @property
    def arpa(self) -> str | None:
        """Name the given LM: `--lm`, or the corpus's own unless an option makes another."""
        return self.inputs.lm if self.inputs.names_lm else self.catalog.lm

    @property
    def rescore_arpa(self) -> str | None:
        return self.inputs.rescore_lm or (None if self.inputs.names_lm else self.catalog.rescore_lm)

    @property
    def has_encoder(self) -> bool:
        """Tell whether there is one, from `--encoder` or from the `--init` model."""
        inherited = self.inputs.init and self.require("alignments").results.get("encoder")
        return bool(self.inputs.encoder or inherited)

    @property
    def trains_encoder(self) -> bool:
        return bool(self.settings.train.encoder_lr) and self.has_encoder

    @property
    def has_ctc_labels(self) -> bool:
        is_new_encoder = self.inputs.encoder and not self.inputs.init
        return bool(is_new_encoder and self.settings.labels.ctc_epochs)

    @property
    def label_paths(self) -> Paths:
        """Locate the alignments, tree and GMM that the network learns from."""
        return Paths(self.paths.ctc) if self.has_ctc_labels else self.paths

    def allow(self, permission: Permission) -> None:
        record = self._permit(permission)
        _given_to_this_process.add(record)
        try:
            record.parent.mkdir(0o700, parents=True, exist_ok=True)
            record.touch()
        except OSError as error:
            message = "%s: %s; later commands need --allow-%s too"
            log.warning(message, record.parent, error, permission)

    def allows(self, permission: Permission) -> bool:
        record = self._permit(permission)
        try:
            return record in _given_to_this_process or record.is_file()
        except OSError:
            return False

    def _permit(self, permission: Permission) -> Path:
        """Name the file that says that this user has allowed the experiment to run code.

        An experiment may come from anybody, so the file is in the user's own state folder. It holds
        for one place, and for the corpus or the network that was named when it was given.
        """
        inputs, network = self.config.inputs, self.config.settings.train.network
        named = inputs.corpora if permission == "pipes" else [inputs.init, network]
        name = f"{permission}-{fingerprint(str(self.root.resolve()), named)}"
        return platformdirs.user_state_path("asr") / "allowed" / name

    def set_outdated(self, reasons: Mapping[str, str]) -> None:
        self.outdated = dict(reasons)
        if reasons:
            OUTDATED.write(self.paths.outdated, {"steps": self.outdated})
        else:
            self.paths.outdated.unlink(missing_ok=True)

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

        Give settings as their section's dataclass, by which their old values are found. Any other
        input that a later release adds must be None, False or empty wherever it changes nothing.
        """
        used = {name: self.require(name).fingerprint for name in after}
        old, stored = self.stamp(step), to_mapping(inputs)
        if old and (reasons := old.changes(inputs, used)):
            log.info("%s: running again (%s)", step, "; ".join(reasons))
        elif old and all((self.root / output).exists() for output in outputs):
            log.info("%s: already done", step)
            self.clear_outdated(step)
            return
        elif old:
            stored = old.inputs
        self.paths.stamp(step).unlink(missing_ok=True)
        start = time.monotonic()
        self.running = fingerprint(step, stored, used)
        results = dict(work() or {})
        shutil.rmtree(self.paths.parts / self.running, ignore_errors=True)
        with contextlib.suppress(OSError):
            self.paths.parts.rmdir()
        self.record(step, Stamp(stored, used, time.monotonic() - start, results))

    def record(self, step: str, stamp: Stamp) -> None:
        old = self.stamp(step)
        if old and not old.changes(stamp.inputs, stamp.after):
            stamp = replace(stamp, inputs=old.inputs)
        STAMP.write(self.paths.stamp(step), to_mapping(stamp))
        self.clear_outdated(step)

    def stamp(self, step: str) -> Stamp | None:
        path = self.paths.stamp(step)
        try:
            return from_mapping(Stamp, read_stamp(self.paths, step), path)
        except NewerFormatError:
            raise
        except AsrError:
            return None

    def stamped(self, steps: Iterable[str]) -> list[str]:
        """List the stamps that there are of those steps, and of their parts."""
        folder = self.paths.stamps
        paths = [p for s in steps for p in (*folder.glob(f"{s}.json"), *folder.glob(f"{s}/*.json"))]
        return sorted(path.relative_to(folder).with_suffix("").as_posix() for path in paths)

    def require(self, step: str) -> Stamp:
        """Return a step's stamp. Raise `UnfinishedError` if it, or one that it used, is stale."""
        stamp = self.stamp(step)
        if stamp is None:
            raise UnfinishedError(self, step, "is not finished")
        if reason := self.outdated.get(step):
            raise UnfinishedError(self, step, f"is out of date ({reason})")
        if "weights" in stamp.inputs and has_trained_on(self.paths.nnet, stamp.inputs["weights"]):
            raise UnfinishedError(self, step, "is not finished")
        if any(self.require(name).fingerprint != used for name, used in stamp.after.items()):
            raise UnfinishedError(self, step, "is out of date")
        return stamp

    def is_current(self, step: str) -> bool:
        try:
            self.require(step)
        except UnfinishedError:
            return False
        return True

    def command(self, stage: int | None = None) -> str:
        """Write the command that goes on from `stage`, or from the first unfinished one."""
        command = f"{recipe_command(self.inputs.recipe)} --exp {shlex.quote(str(self.root))}"
        return f"{command} --stage {stage}" if stage else command

    def clear_outdated(self, *steps: str) -> None:
        if self.outdated.keys() & steps:
            self.set_outdated({s: why for s, why in self.outdated.items() if s not in steps})


class UnfinishedError(AsrError):
    """A step that is needed has not run, or must run again."""

    def __init__(self, exp: Experiment, step: str, state: str) -> None:
        self.step, self.problem = step, f"{exp.root}: {step} {state}"
        super().__init__(f"{self.problem}; run `{exp.command()}`")

    def __reduce__(self) -> tuple[type, tuple[str]]:
        """Pickle as a plain `AsrError`, in which form torchrun's ranks share it."""
        return AsrError, (str(self),)


def recipe_command(recipe: str) -> str:
    script = Path("recipes", recipe, "run.sh")
    return f"bash {script}" if script.is_file() else f"asr recipe {recipe}"


@contextlib.contextmanager
def locked(root: Path) -> Iterator[None]:
    """Lock an experiment against other runs, and its `nnet/`, which training locks by itself."""
    with exclusive(root), exclusive(Paths(root).nnet):
        yield


def is_experiment(root: Path) -> bool:
    """Tell whether asr made the folder. A damaged `config.json` is ours if a stamp is there too."""
    paths = Paths(root)
    if stored_document(paths.config).get("format") == CONFIG.name:
        return True
    stamp = stored_document(paths.stamp("corpus"))
    return paths.config.is_file() and stamp.get("format") == STAMP.name
