"""The training loop: epochs of steps, with checkpoints between any two of them."""

import copy
import math
import time
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from asr.base.console import log, on_interrupt
from asr.base.errors import AsrError, some
from asr.nnet.acoustic import AcousticModel
from asr.nnet.encoder import TorchEncoder
from asr.training.checkpoint import Checkpoint, Position
from asr.training.data.batches import Batch, Batches
from asr.training.data.loader import Epochs, read_ahead
from asr.training.data.windows import batch_class
from asr.training.history import Epoch, write_history
from asr.training.job import DevResult, Job
from asr.training.learner import Learner
from asr.training.monitor import Monitor, StepReport
from asr.training.optimizer import scalars_at

GPU_STEPS_IN_FLIGHT = 20  # reading a step's results stalls a GPU, so it is done this seldom
EPOCH_CHECKPOINT_SECONDS = 60  # an epoch ends with a checkpoint if the last is as old as this
# An encoder is costly, so it is measured on no more than this share of what it trains on.
HELDOUT_SHARE, FEWEST_HELDOUT_FRAMES = 0.1, 18_000
KEPT_HELDOUT_FRAMES = 150_000  # stay in memory beside a GPU, whose epochs may last only seconds

LossAndAccuracy = tuple[float | None, float | None]


@dataclass
class Loop:
    """Takes a learner from `position` to the end of the job's last epoch."""

    job: Job
    identity: dict[str, Any]
    learner: Learner
    position: Position
    log_priors: np.ndarray
    workers: int = 0

    def __post_init__(self) -> None:
        job, learner = self.job, self.learner
        self.settings, self.ranks = job.settings, learner.ranks
        self._on_gpu = learner.device.type == "cuda"
        self._unread: list[tuple[int, StepReport, Tensor]] = []  # with `Learner.step`'s results
        # Signals are acted on between steps. A second one changes nothing: torchrun passes on the
        # Ctrl-C that its workers have had already.
        self._signals: list[int] = []
        self._best: AcousticModel | None = None  # until it is written, with the next checkpoint
        self._heldout: dict[int, Batch] = {}
        self._saved_at = self._timed_at = time.monotonic()
        self._share: dict[str, Any] = {"rank": self.ranks.rank, "ranks": self.ranks.size}
        if not self.workers:
            self._share["map"] = learner.replicas.cores.map
        mean, kind = learner.network.input_mean.cpu().numpy(), batch_class(job.train)
        first = kind(job.train, job.settings, self.position.epoch, mean, job.guesses, **self._share)
        self.epochs = Epochs(first)

    def run(self) -> None:
        position, epochs = self.position, self.settings.epochs
        if position.epoch >= epochs:
            return
        batches = self.epochs.batches(position.epoch)
        self._rehearse(batches)
        self._monitor = Monitor(
            self.job.directory / "tensorboard" if self.ranks.is_rank_zero else None,
            self.learner.updates,
            position.epoch + min(1, position.step / len(batches)),
            epochs,
        )
        keys = self.epochs.keys(position.epoch, position.step)
        loader = read_ahead(self.epochs, keys, self.workers, pin=self._on_gpu)
        with closing(self._monitor), closing(loader):
            while position.epoch < epochs:
                with on_interrupt(self._signals.append):
                    self._train_epoch(loader)
                    heldout = self._measure_heldout()
                dev = self._decode_dev()  # may be long, so a signal stops it at once
                with on_interrupt(self._signals.append):
                    self._finish_epoch(heldout, dev)

    def model(self, copied: bool = False) -> AcousticModel:
        """Return the averaged model; or if `copied`, a snapshot of it on the CPU."""
        network, tuned, encoder = self.learner.average.network, self.learner.average.encoder, None
        if self.job.audio and tuned:
            mixed = copy.deepcopy(tuned.mixed).cpu() if copied else tuned.mixed
            encoder = replace(self.job.audio.encoder, network=TorchEncoder(mixed))
        network = copy.deepcopy(network).cpu() if copied else network
        return AcousticModel(network, self.log_priors, encoder)

    def _rehearse(self, batches: Batches) -> None:
        """Try the largest batch in the last phase, so that a fault shows now and not in hours.

        With an encoder, time it too. The first two calls capture and check a GPU's graph.
        """
        phase = scalars_at(self.settings, self.settings.epochs, 0, 0).phase
        self.learner.rehearse(batches[batches.largest()], phase)
        if not self.learner.encoder:
            return
        for _ in range(1 + self._on_gpu):
            batch, start = batches[0], time.monotonic()
            self.learner.rehearse(batch, phase)
            self.learner.replicas.first.sums.tolist()  # waits for the device
        left = (self.settings.epochs - self.position.epoch) * len(batches) - self.position.step
        minutes = (time.monotonic() - start) * left / 60
        log.info(
            "training will take about %s; --freeze-encoder is quicker, and may be less accurate",
            f"{minutes / 60:.1f} hours" if minutes > 90 else f"{max(1, minutes):.0f} min",
        )

    def _train_epoch(self, loader: Iterator[Batch]) -> None:
        self._timed_at = time.monotonic()
        batches = self.epochs.batches(self.position.epoch)
        while self.position.step < len(batches):
            self._step(next(loader), batches)
            self._save_or_stop(self.settings.checkpoint_seconds)
            if len(self._unread) >= (GPU_STEPS_IN_FLIGHT if self._on_gpu else 1):
                self._read_results()
        self._read_results()
        if not self.position.frames:
            raise _diverged(f"all steps of epoch {self.position.epoch + 1}")
        self._monitor.plot_recent()
        self.learner.average.calibrate(self._micro_batches_of_all_ranks(batches))

    def _micro_batches_of_all_ranks(self, batches: Batches) -> Iterator[Batch]:
        shares = self.ranks.size * len(self.learner.replicas.replicas) * self.settings.accumulate
        whole = replace(batches, rank=0, ranks=1)
        for step in range(len(whole)):
            yield from (part.to(self.learner.device) for part in whole[step].split(shares))

    def _step(self, batch: Batch, batches: Batches) -> None:
        position, step = self.position, self.position.step
        key = [self.settings.seed, position.epoch, step, self.ranks.rank, 2]
        torch.manual_seed(int(np.random.SeedSequence(key).generate_state(1)[0]))  # for dropout
        middle = position.epoch + (step + 0.5) / len(batches)
        scalars = scalars_at(self.settings, middle, position.warmup_from, batches.frames(step))
        results = self.learner.step(batch, scalars)
        position.step += 1
        done, updates = position.epoch + position.step / len(batches), self.learner.updates
        report = StepReport(updates, done, scalars, batch.num_frames, batch.labels.numel())
        self._unread.append((step, report, results))

    def _read_results(self) -> None:
        unread, self._unread = self._unread, []
        for step, report, results in unread:
            loss, correct, norm, skipped, *by_row = results.tolist()
            if skipped:
                self._note_skip(step, report.update, loss, by_row)
                continue
            self.position.loss += loss
            self.position.correct += correct
            self.position.frames += report.scalars.frames
            self.position.bad_steps = 0
            self._monitor.step(report, loss, correct, norm)

    def _note_skip(self, step: int, update: int, loss: float, by_row: list[float]) -> None:
        """Warn of a skipped step, naming the utterances that may be at fault. Stop after many."""
        rows = zip(self.epochs.batches(self.position.epoch).utterances(step), by_row, strict=True)
        suspects = [own for own, x in rows if math.isfinite(loss) or not math.isfinite(x)]
        names = some(sorted({self.job.train.ids[index] for own in suspects for index in own}))
        if names:
            what = "gradient" if math.isfinite(loss) else "loss"
            log.warning("skipped step %d: non-finite %s on %s", update, what, names)
        self.position.bad_steps += 1
        if (count := self.position.bad_steps) >= self.settings.max_bad_steps:
            raise _diverged(f"{count} steps in a row, the last on {names or 'another rank'},")

    def _save_or_stop(self, seconds: float) -> bool:
        """Save and return True if the last checkpoint is `seconds` old. Stop after a signal."""
        is_due = time.monotonic() - self._saved_at >= seconds
        stop, save = self.ranks.any(bool(self._signals), is_due)
        if stop or save:
            self._read_results()
            self._count_time()
            self.ranks.on_rank_zero(self._write)
            self._saved_at = time.monotonic()
        if stop:
            step, epoch = self.position.step, self.position.epoch + 1
            log.info("saved after step %d of epoch %d; run the same command to resume", step, epoch)
            raise KeyboardInterrupt
        return save

    def _write(self) -> None:
        directory, best, self._best = self.job.directory, self._best, None
        try:
            if best:
                best.save(directory / "best")
        finally:
            Checkpoint(self.identity, self.position, self.learner.state_dict()).save(directory)
        if self.position.history:
            write_history(directory, self.position.history)

    def _count_time(self) -> None:
        now = time.monotonic()
        self.position.seconds += now - self._timed_at
        self._timed_at = now

    def _measure_heldout(self) -> LossAndAccuracy:
        """Measure the averaged network's mean loss and frame accuracy on the held-out set."""
        heldout, settings, every = self.job.heldout, self.settings, 1
        if self.learner.encoder:
            most = max(FEWEST_HELDOUT_FRAMES, HELDOUT_SHARE * self.job.train.num_frames.sum())
            every = max(1, math.ceil(heldout.num_frames.sum() / most))
        elif self.learner.uses_graphs:  # with no gradients there is room, and a GPU waits on steps
            rows, frames = 4 * settings.batch_size, 4 * settings.batch_frames
            settings = replace(settings, batch_size=rows, batch_frames=frames)
        batches = batch_class(heldout)(heldout, settings, **self._share)
        steps, total = range(0, len(batches), every), torch.zeros(3, dtype=torch.float64)
        for step in steps:
            batch = self._heldout.get(step) or batches[step]
            if self._on_gpu and heldout.num_frames.sum() <= KEPT_HELDOUT_FRAMES:
                self._heldout[step] = batch
            total += self.learner.measure(batch).cpu()
            self._save_or_stop(math.inf)
        loss, correct, frames = self.ranks.sum(total).tolist()
        lost = int(sum(map(batches.frames, steps)) - frames)
        if lost and self.ranks.is_rank_zero:
            log.warning("left out %d held-out frames of utterances with a non-finite loss", lost)
        return (loss / frames, correct / frames) if frames else (None, None)

    def _decode_dev(self) -> DevResult | None:
        epoch, every = self.position.epoch + 1, self.settings.evaluate_every
        evaluate = self.job.evaluate
        if not evaluate or not (epoch == self.settings.epochs or (every and epoch % every == 0)):
            return None
        self._save_or_stop(0)
        return self.ranks.on_rank_zero(lambda: evaluate(self.model()))

    def _finish_epoch(self, heldout: LossAndAccuracy, dev: DevResult | None) -> None:
        position, history = self.position, self.position.history
        self._count_time()
        train = position.loss / position.frames, position.correct / position.frames
        wer, lm = (dev.wer, dev.lm) if dev else (None, None)
        epoch = Epoch(position.epoch + 1, *train, *heldout, position.seconds, wer, lm)
        position.finish_epoch(epoch)
        losses = [e.train_loss if e.heldout_loss is None else e.heldout_loss for e in history]
        scalars = scalars_at(self.settings, position.epoch, 0, 0)
        # The sequence loss lowers the error rate while it raises the cross-entropy.
        is_best = losses[-1] == min(losses) or scalars.sequence_weight
        if is_best and self.ranks.is_rank_zero:
            self._best = self.model()
        seconds = min(EPOCH_CHECKPOINT_SECONDS, self.settings.checkpoint_seconds)
        is_saved = self._save_or_stop(0 if position.epoch == self.settings.epochs else seconds)
        if is_best and self.ranks.is_rank_zero and not is_saved:
            self._best = self.model(copied=True)
        self._monitor.epoch(epoch, self.learner.updates, dev)


def _diverged(which: str) -> AsrError:
    return AsrError(
        f"{which} had a non-finite loss or gradient, so training stopped; look for NaN or "
        "infinity in the features, or lower --lr and use --restart"
    )
