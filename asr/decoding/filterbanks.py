"""Audio as a model takes it: filterbanks at its sample rate, a block at a time."""

from collections.abc import Iterable, Iterator

import numpy as np

from asr.audio.samples import bandwidth
from asr.console import log
from asr.features.fbank import stream_fbank
from asr.model.front_end import FrontEnd

_NARROW = 0.6  # of the training audio's bandwidth


class FilterbankStream:
    """Iterates over filterbank blocks. Afterwards `seconds` is the length of the audio."""

    def __init__(self, name: str, samples: Iterable[np.ndarray], front_end: FrontEnd) -> None:
        self.seconds = 0.0
        self._name, self._samples, self._front_end = name, samples, front_end

    def __iter__(self) -> Iterator[np.ndarray]:
        return stream_fbank(self._measured(), self._front_end.features)

    def _measured(self) -> Iterator[np.ndarray]:
        rate, expected = self._front_end.features.sample_rate, self._front_end.bandwidth
        count, widest = 0, 0.0
        for block in self._samples:
            if widest < _NARROW * expected and (not count or len(block) > rate):
                widest = max(widest, bandwidth(block, rate))
            count += len(block)
            yield block
        self.seconds = count / rate
        if count and widest < _NARROW * expected:
            log.warning(
                "%s: the audio reaches %.1f kHz and the model was trained on %.1f kHz, so expect "
                "more errors; use a wider-band recording, or train a model on audio like this",
                *(self._name, widest / 1000, expected / 1000),
            )
