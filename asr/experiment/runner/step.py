"""A row of the table of steps, and what follows from the rows together."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from asr.experiment.folder import HELDOUT, TRAIN, Experiment
from asr.experiment.resources import Resources


@dataclass(frozen=True)
class Step:
    """Work that is done again when its inputs, or a step that it needs, have changed.

    A step with `parts` runs once for each, as `NAME/PART`, and its functions get the part last. In
    `needs` and `outputs`, `{}` stands for the part, `{dev}` for the set that is tuned on, and
    `{aligned}` for the step that labelled the part's audio. A need that names no part is of all.

    A step with `compare` writes its own stamps, because they name what its work found: a corpus's
    content, a network's weights. It runs every time, and `compare(exp, before)` lists what it is
    asked to do differently now. `before` is the experiment as it was before this command.
    """

    name: str
    stage: int
    run: Callable[..., Mapping[str, Any] | None]  # `run(exp, resources)`: the stamp's results
    inputs: Callable[..., Mapping[str, Any]] = lambda *_: {}  # `inputs(exp)`: settings and files
    needs: Sequence[str] = ()  # of those that the experiment has
    outputs: Sequence[str] = ()  # it runs again if one is missing
    extras: Sequence[str] = ()  # also written, and not shared by `--from`
    parts: Callable[[Experiment], Sequence[str]] | None = None
    when: Callable[[Experiment], bool] = lambda exp: True  # whether the experiment has it
    finish: Callable[[Experiment], None] = lambda exp: None  # at the end, also if all was done
    compare: Callable[[Experiment, Experiment], Sequence[str]] | None = None
    stamps: Sequence[str] = ()  # the kinds that its work records, besides its own
    timed_as: str = ""  # its row among the seconds of `results.json`; by default its name

    def names(self, exp: Experiment) -> list[str]:
        """List the names of the step's stamps in this experiment."""
        if not self.when(exp):
            return []
        own = [f"{self.name}/{part}" for part in self.parts(exp)] if self.parts else [self.name]
        return own + exp.stamped(self.stamps)

    def seconds(self, exp: Experiment) -> list[float]:
        """List how long each finished part took."""
        return [stamp.seconds for stamp in map(exp.stamp, self.names(exp)) if stamp]

    def needed(self, part: str = "", *, dev: str = "") -> list[str]:
        aligned = {TRAIN: "alignments", HELDOUT: "heldout"}.get(part, f"copies/{part}")
        return [need.format(part, dev=dev, aligned=aligned) for need in self.needs]

    def changes(self, exp: Experiment, name: str, before: Experiment) -> Sequence[str]:
        """List how the inputs of a finished part differ from those that it ran with."""
        if self.compare:
            return self.compare(exp, before)
        stamp, part = exp.stamp(name), name.split("/", 1)[1:]
        return stamp.changes(self.inputs(exp, *part), stamp.after) if stamp else []


class Table:
    """Steps, each after all that it needs."""

    def __init__(self, *steps: Step) -> None:
        self._steps = {step.name: step for step in steps}
        self._writers = {kind: step for step in steps for kind in (step.name, *step.stamps)}

    def __iter__(self) -> Iterator[Step]:
        return iter(self._steps.values())

    def __getitem__(self, stamp: str) -> Step:
        """Return the step that records a stamp such as `features/train`."""
        return self._writers[stamp.partition("/")[0]]

    def before(self, name: str) -> list[str]:
        """List in order the steps that this one needs, directly or through others."""
        needed = {name}
        for step in reversed(self._steps.values()):
            if step.name in needed:
                needed |= {self[need].name for need in step.needed()}
        return [other for other in self._steps if other in needed - {name}]

    def after(self, name: str) -> list[str]:
        """List in order the steps that need this one, directly or through others."""
        return [other for other in self._steps if name in self.before(other)]

    def run(self, exp: Experiment, resources: Resources, names: Iterable[str]) -> None:
        """Run the unfinished or outdated parts of those steps."""
        for step in map(self.__getitem__, names):
            if step.compare and step.when(exp):
                step.run(exp, resources)
                exp.clear_outdated(*step.names(exp))
            else:
                for name in step.names(exp):
                    self._run_part(exp, resources, name)
            step.finish(exp)

    def _run_part(self, exp: Experiment, resources: Resources, name: str) -> None:
        step, part = self[name], name.split("/", 1)[1:]
        after = []
        for need in step.needed(*part, dev=exp.catalog.tuning):
            after += [need] if "/" in need else self[need].names(exp)
        exp.run(
            name,
            partial(step.run, exp, resources, *part),
            inputs=step.inputs(exp, *part),
            after=after,
            outputs=[output.format(*part) for output in step.outputs],
        )
