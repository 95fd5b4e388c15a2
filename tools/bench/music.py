"""Generated music without singing: a tune, chords, bass and drums, on random instruments."""

import numpy as np

SCALES = ((0, 2, 4, 5, 7, 9, 11), (0, 2, 3, 5, 7, 8, 10), (0, 3, 5, 7, 10))


class Instrument:
    """Harmonics under one resonance, either plucked or held with vibrato."""

    def __init__(self, rate: int, rng: np.random.Generator) -> None:
        self._rate, self._slope = rate, rng.uniform(0.7, 2.0)
        self._resonance = rng.uniform(400, 2500)
        self._decay, self._vibrato = (
            (rng.uniform(2, 8), 0.0) if rng.random() < 0.5 else (0.2, rng.uniform(0, 0.015))
        )

    def note(self, pitch: float, seconds: float) -> np.ndarray:
        """`pitch` is a MIDI note number."""
        hertz = 440 * 2 ** ((pitch - 69) / 12)
        time = np.arange(int(seconds * self._rate)) / self._rate
        phase = 2 * np.pi * hertz * (time + self._vibrato * np.sin(35 * time) / 35)
        orders = np.arange(1, min(12, int(0.45 * self._rate / hertz)) + 1)
        gains = orders**-self._slope * (
            1 + 3 / (1 + ((orders * hertz - self._resonance) / 300) ** 2)
        )
        envelope = np.exp(-self._decay * time) * np.minimum(
            1, np.minimum(time, seconds - time) * 50
        )
        return envelope * (gains @ np.sin(np.outer(orders, phase).astype(np.float32)))


def music(seconds: float, rate: int, rng: np.random.Generator) -> np.ndarray:
    """One piece, in one key and tempo."""
    beat, key, scale = 60 / rng.uniform(70, 160), rng.integers(48, 62), SCALES[rng.integers(3)]
    lead, backing, bass = (Instrument(rate, rng) for _ in range(3))
    has_backing, has_drums = rng.random(2) < (0.75, 0.5)
    mix = np.zeros(int((seconds + 8 * beat) * rate))

    def add(start: float, sound: np.ndarray) -> None:
        mix[int(start * rate) :][: len(sound)] += sound

    def pitch(degree: int) -> int:
        return key + 12 * (degree // len(scale)) + scale[degree % len(scale)]

    start, degree = 0.0, 5
    while start < seconds:
        length = beat * rng.choice([0.5, 0.5, 1, 1, 2])
        degree = int(np.clip(degree + rng.integers(-2, 3), 0, 12))
        if rng.random() < 0.9:
            add(start, lead.note(pitch(degree), length))
        start += length
    for start in np.arange(0, seconds, 4 * beat) if has_backing else ():
        root = int(rng.integers(len(scale)))
        add(start, 0.3 * sum(backing.note(pitch(root + step), 4 * beat) for step in (0, 2, 4)))
        add(start, 0.5 * bass.note(pitch(root) - 24, 2 * beat))
    time = np.arange(rate // 5) / rate
    for count, start in enumerate(np.arange(0, seconds, beat) if has_drums else ()):
        hit = rng.standard_normal(len(time)) if count % 2 else 2 * np.sin(900 * np.sqrt(time) / 5)
        add(start, hit * np.exp(-25 * time))
    mix = mix[: int(seconds * rate)]
    return (0.1 * mix / mix.std()).astype(np.float32)
