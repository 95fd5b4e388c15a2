"""What a run shows of itself: log lines, a progress bar and TensorBoard."""

import re
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np
from torch.utils.tensorboard import SummaryWriter

from asr.base.console import log, progress
from asr.training.history import Epoch
from asr.training.job import DevResult
from asr.training.optimizer import Scalars

STEPS_PER_POINT = 20


class StepReport(NamedTuple):
    update: int
    position: float  # epochs done
    scalars: Scalars
    own_frames: int  # real, on this rank
    padded_frames: int  # real and padding, on this rank


class Monitor:
    """Reports steps and epochs. Only rank zero has a `directory`, for TensorBoard's events."""

    def __init__(self, directory: Path | None, update: int, position: float, epochs: int) -> None:
        # Purging hides the points that a killed run wrote after its last checkpoint.
        self._writer = directory and SummaryWriter(directory, purge_step=update + 1)
        self._epochs = epochs
        self._recent: list[tuple[float, ...]] = []  # the steps since the last point
        self._since = time.monotonic()
        self._epoch_frames, self._epoch_seconds = 0.0, 0.0
        self._encoder_learns = False
        self._start_bar(position)

    def _start_bar(self, position: float) -> None:
        """Start a bar whose time left comes from the mean speed since `position`."""
        self._bar = progress(
            None,
            "training",
            total=self._epochs,
            initial=position,
            smoothing=0,
            bar_format="{desc} {percentage:3.0f}%|{bar}| {remaining} left{postfix}",
        )

    def step(self, report: StepReport, loss: float, correct: float, norm: float) -> None:
        """Count a step, with its summed loss, its correct frames and its gradient's norm."""
        if report.scalars.encoder_lr and not self._encoder_learns:  # steps now take twice as long
            self._encoder_learns = True
            self._bar.close()
            self._start_bar(report.position)
        self._last = report
        sizes = report.scalars.frames, report.own_frames, report.padded_frames
        self._recent.append((loss, correct, norm, *sizes))
        epoch = min(int(report.position) + 1, self._epochs)
        self._bar.set_description_str(f"epoch {epoch}/{self._epochs}", refresh=False)
        if len(self._recent) >= STEPS_PER_POINT:
            self.plot_recent()
        self._bar.update(report.position - self._bar.n)

    def plot_recent(self) -> None:
        """Plot the latest steps. Call it before evaluation, which must not count as their time."""
        if not self._recent:
            return
        steps, seconds = len(self._recent), time.monotonic() - self._since
        loss, correct, norm, frames, own, padded = np.sum(self._recent, axis=0).tolist()
        self._recent, self._since = [], self._since + seconds
        self._epoch_frames += frames
        self._epoch_seconds += seconds
        loss, speed = loss / frames, frames / max(seconds, 1e-6)
        self._bar.set_postfix_str(f"{speed:,.0f} frames/s, loss {loss:.3f}", refresh=False)
        self._plot(
            "train",
            self._last.update,
            loss=loss,
            accuracy=correct / frames,
            learning_rate=self._last.scalars.lr,
            gradient_norm=norm / steps,
            frames_per_second=speed,
            padding_share=1 - own / padded,
        )

    def epoch(self, epoch: Epoch, update: int, dev: DevResult | None) -> None:
        line = f"epoch {epoch.epoch}/{self._epochs}: train loss {epoch.train_loss:.3f}, "
        line += f"accuracy {epoch.train_accuracy:.1%}"
        if epoch.heldout_loss is not None and epoch.heldout_accuracy is not None:
            line += f"; held-out loss {epoch.heldout_loss:.3f}, "
            line += f"accuracy {epoch.heldout_accuracy:.1%}"
            self._plot("heldout", update, loss=epoch.heldout_loss, accuracy=epoch.heldout_accuracy)
        if dev:
            line += f"; dev WER {dev.wer:.2f}"
            self._plot("dev", update, wer=dev.wer)
            if self._writer:  # indented, so that none of the text is taken for markup
                text = "\n\n".join(f"REF {said}\nHYP {heard}" for said, heard in dev.transcripts)
                self._writer.add_text("dev/transcripts", re.sub(r"(?m)^", "    ", text), update)
        line += f"; {epoch.seconds:.0f} s"
        if self._epoch_seconds:
            line += f", {self._epoch_frames / self._epoch_seconds:,.0f} frames/s"
        log.info("%s", line)
        self._epoch_frames, self._epoch_seconds = 0.0, 0.0
        if self._writer:
            self._writer.flush()
        self._since = time.monotonic()

    def close(self) -> None:
        self._bar.close()
        if self._writer:
            self._writer.close()

    def _plot(self, section: str, update: int, **values: float) -> None:
        if self._writer:
            for name, value in values.items():
                self._writer.add_scalar(f"{section}/{name}", value, update)
