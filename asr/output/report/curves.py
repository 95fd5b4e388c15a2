"""Learning curves, drawn by matplotlib. The page sets the legends, so that any script shows."""

import base64
import io
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import cycle

Epoch = Mapping[str, float | None]  # the fields of `asr.training.history.Epoch`
# Each stands out from the light page and from the dark one.
COLOURS = ("#3b7ddd", "#d2691e", "#1f9a74", "#c351ae", "#838c9b", "#e0484f", "#1499b1", "#9c8a12")

_LOSS, _ACCURACY, _WER = (
    "cross-entropy, nats per frame",
    "frame accuracy, %",
    "Word errors on a sample of dev, %",
)
_DASHES = ("solid", "dashed", "dotted")
_MARKERS = {"o": "○", "s": "□", "^": "△", "D": "◇", "v": "▽"}  # matplotlib's, and the legend's
_GREY, _FEW_POINTS = "#7d8696", 30


@dataclass(frozen=True)
class Curve:
    label: str
    points: Sequence[tuple[float, float]]  # (epoch, value)
    colour: str
    dashes: str = "solid"  # matplotlib and CSS have the same names
    marker: str = "o"

    @property
    def symbol(self) -> str:
        return _MARKERS[self.marker]


@dataclass(frozen=True)
class Chart:
    title: str
    curves: Sequence[Curve]
    last_epoch: int

    def twin_of(self, curve: Curve) -> str | None:
        """Name an earlier curve that has the very same points, as after `--from`."""
        first = next(other for other in self.curves if other.points == curve.points)
        return None if first is curve else first.label

    @property
    def svg(self) -> str:
        """Draw the chart, in base64. Later curves are thinner, so that none hides another."""
        from matplotlib import figure, style, ticker

        look = {"svg.fonttype": "none", "svg.hashsalt": "asr", "axes.formatter.useoffset": False}
        with style.context(["default", look]):
            picture = figure.Figure(figsize=(4.2, 2.8), layout="constrained")
            axes = picture.subplots()
            for place, curve in enumerate(self.curves):
                size = 2 - place / (len(self.curves) - 1) if self.curves[1:] else 1.4
                axes.plot(
                    *zip(*curve.points, strict=True),
                    color=curve.colour,
                    linestyle=curve.dashes,
                    linewidth=size**1.5,
                    marker=curve.marker if len(curve.points) <= _FEW_POINTS else "",
                    markersize=3.5 * size,
                    fillstyle="none",
                )
            axes.set_xlim(0, self.last_epoch * 1.04)
            axes.set_xlabel("epoch", color=_GREY)
            axes.xaxis.set_major_locator(ticker.MaxNLocator(6, integer=True, steps=[1, 2, 5, 10]))
            axes.grid(axis="y", color=_GREY, alpha=0.25)
            axes.spines[:].set_visible(False)
            axes.tick_params(length=0, labelcolor=_GREY)
            content = io.BytesIO()
            picture.savefig(content, format="svg", transparent=True, metadata={"Date": None})
        return base64.b64encode(content.getvalue()).decode()


def learning_curves(epochs: Sequence[Epoch]) -> list[Chart]:
    """Make one run's charts, leaving out those with no points."""

    def both(measure: str) -> list[Curve]:
        return [
            Curve("training", _points(epochs, f"train_{measure}"), COLOURS[0]),
            Curve("held-out", _points(epochs, f"heldout_{measure}"), COLOURS[1], "dashed", "s"),
        ]

    wers = _points(epochs, "dev_wer")
    dev = [Curve("dev", wers, COLOURS[2])] * (len(wers) > 1)  # one point shows no trend
    titled = {_LOSS.capitalize(): both("loss"), _ACCURACY.capitalize(): both("accuracy"), _WER: dev}
    return _charts(titled, len(epochs))


def compared_curves(runs: Mapping[str, Sequence[Epoch]]) -> list[Chart]:
    """Give each run a curve, which looks the same in every chart."""
    titles = {
        "train_loss": f"Training {_LOSS}",
        "heldout_loss": f"Held-out {_LOSS}",
        "heldout_accuracy": f"Held-out {_ACCURACY}",
        "dev_wer": _WER,
    }
    titled = {
        title: [
            Curve(name, _points(runs[name], key), *look)
            for name, *look in zip(runs, cycle(COLOURS), cycle(_DASHES), cycle(_MARKERS))
        ]
        for key, title in titles.items()
    }
    return _charts(titled, max(map(len, runs.values())))


def ticks_up_to(high: float) -> list[float]:
    """Choose round numbers from 0 to `high` or just beyond."""
    from matplotlib.ticker import MaxNLocator

    return list(MaxNLocator(6, integer=True, steps=[1, 2, 5, 10]).tick_values(0, max(high, 1)))


def _charts(titled: Mapping[str, Sequence[Curve]], last_epoch: int) -> list[Chart]:
    charts = (Chart(title, [c for c in titled[title] if c.points], last_epoch) for title in titled)
    return [chart for chart in charts if chart.curves]


def _points(epochs: Sequence[Epoch], key: str) -> list[tuple[float, float]]:
    factor = 100 if key.endswith("accuracy") else 1
    pairs = ((epoch.get("epoch"), epoch.get(key)) for epoch in epochs)
    return [
        (number, value * factor)
        for number, value in pairs
        if number is not None and value is not None and math.isfinite(value)
    ]
