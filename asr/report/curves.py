"""Learning curves: the numbers and axes that the page draws as SVG."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

Epoch = Mapping[str, float | None]

# A chart's title, what its values are multiplied by, and the label of each of its keys.
_CHARTS = [
    ("Cross-entropy, nats per frame", 1, {"train_loss": "training", "heldout_loss": "held-out"}),
    ("Frame accuracy, %", 100, {"train_accuracy": "training", "heldout_accuracy": "held-out"}),
    ("Dev WER, %", 1, {"dev_wer": "dev"}),
]


@dataclass(frozen=True)
class Axis:
    low: float
    high: float
    ticks: Sequence[float]

    def share(self, value: float) -> float:
        """0 at the low end and 1 at the high end."""
        return (value - self.low) / (self.high - self.low)


@dataclass(frozen=True)
class Chart:
    title: str
    x: Axis
    y: Axis
    curves: Mapping[str, Sequence[tuple[float, float]]]  # (epoch, value) by label


def round_axis(low: float, high: float, smallest_step: float = 0.001) -> Axis:
    """An axis over `low` to `high`, in at most six steps of 1, 2 or 5 times a power of ten."""
    rough = max((high - low) / 5, smallest_step, abs(high) / 1000)
    power = 10.0 ** math.floor(math.log10(rough))
    step = next(power * multiple for multiple in (1, 2, 5, 10) if power * multiple >= rough)
    first = math.floor(low / step)
    last = max(math.ceil(high / step), first + 1)
    ticks = [index * step for index in range(first, last + 1)]
    return Axis(ticks[0], ticks[-1], ticks)


def learning_curves(epochs: Sequence[Epoch]) -> list[Chart]:
    """The charts that have something to show, over one range of epochs."""
    charts = []
    numbers = [number for number, _ in _points(epochs, "epoch", 1)]
    for title, factor, labels in _CHARTS:
        curves = {
            label: points
            for key, label in labels.items()
            if (points := _points(epochs, key, factor))
        }
        if values := [value for points in curves.values() for _, value in points]:
            x = round_axis(min(numbers), max(numbers), smallest_step=1)
            charts.append(Chart(title, x, round_axis(min(values), max(values)), curves))
    return charts


def _points(epochs: Sequence[Epoch], key: str, factor: float) -> list[tuple[float, float]]:
    pairs = ((epoch.get("epoch"), epoch.get(key)) for epoch in epochs)
    return [
        (number, value * factor)
        for number, value in pairs
        if number is not None and value is not None and math.isfinite(value)
    ]
