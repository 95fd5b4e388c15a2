"""A data set's features on disk: filterbanks with each speaker's mean, or an encoder's output."""

import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np

from asr.base.console import progress
from asr.base.errors import AsrError
from asr.base.parallel import thread_map
from asr.base.storage.shards import ArrayStore
from asr.corpus.audio.samples import read_audio
from asr.corpus.utterance import Dropped, Utterance
from asr.features.fbank import FeatureSettings, fbank
from asr.features.normalize import normalize, speech_mean


def group_by_speaker(speakers: Mapping[str, str]) -> dict[str, list[str]]:
    """Invert Kaldi's `utt2spk` into `spk2utt`."""
    groups = defaultdict(list)
    for utterance, speaker in speakers.items():
        groups[speaker].append(utterance)
    return dict(groups)


class FeatureStore:
    def __init__(self, directory: Path) -> None:
        self.fbank = ArrayStore(directory / "fbank")
        self.means = ArrayStore(directory / "means")
        self.speakers: dict[str, str] = self.means.info["speakers"]

    def normalized(self, utterance: str) -> np.ndarray:
        return normalize(self.fbank[utterance], self.means[self.speakers[utterance]])


def filterbanks_of(
    utterances: Sequence[Utterance], settings: FeatureSettings, jobs: int
) -> Iterable[np.ndarray | str]:
    """Yield each utterance's filterbanks, or the reason why it has none."""

    def compute(utterance: Utterance) -> np.ndarray | str:
        try:
            samples = read_audio(utterance.recording, settings.sample_rate, utterance.span)
        except AsrError as error:
            return str(error)
        return frames if len(frames := fbank(samples, settings)) else "shorter than one frame"

    return progress(thread_map(compute, utterances, jobs), "features", total=len(utterances))


def write_usable(
    directory: Path, ids: Iterable[str], results: Iterable[np.ndarray | str]
) -> tuple[ArrayStore, list[Dropped]]:
    """Store each utterance's array, and list those that have a reason in place of one."""
    dropped = []

    def usable() -> Iterator[tuple[str, np.ndarray]]:
        for utterance, result in zip(ids, results, strict=True):
            if isinstance(result, str):
                dropped.append(Dropped(utterance, result))
            else:
                yield utterance, result

    store = ArrayStore.write(directory, usable())
    return store, sorted(dropped, key=lambda item: item.id)


def write_features(
    utterances: Sequence[Utterance], results: Iterable[np.ndarray | str], directory: Path
) -> list[Dropped]:
    """Store the results of `filterbanks_of` as a `FeatureStore`. Return the utterances dropped."""
    store, dropped = write_usable(directory / "fbank", (item.id for item in utterances), results)
    speakers = {item.id: item.speaker for item in utterances if item.id in store}
    means = (
        (speaker, speech_mean(store[utterance] for utterance in group))
        for speaker, group in group_by_speaker(speakers).items()
    )
    ArrayStore.write(directory / "means", means, speakers=speakers)
    return dropped


class PartedStore:
    """An encoder's output: `part-000`, and in experiments of earlier releases more parts."""

    def __init__(self, directory: Path, num_parts: int) -> None:
        parts = [ArrayStore(directory / f"part-{number:03d}") for number in range(num_parts)]
        self._part_of = {key: part for part in parts for key in part}
        self.dim = parts[0].row_shape[0] if self._part_of else 0

    def read(self, key: str, start: int = 0, stop: int = sys.maxsize) -> np.ndarray:
        return self._part_of[key].read(key, start, stop)
