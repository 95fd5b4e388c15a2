"""A data set as GMM training sees it: passes over features and alignments that stay on disk."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from pathlib import Path
from typing import TypeVar

import numpy as np

from asr.console import progress
from asr.corpus.utterance import Dropped
from asr.features.fbank import FRAMES_PER_SECOND
from asr.features.store import FeatureStore, group_by_speaker
from asr.gmm.adaptation import Adapter, spliced_cepstra
from asr.gmm.transforms import apply_affine
from asr.graph.transcript import Pronunciations
from asr.hmm.alignment import Alignment
from asr.hmm.tree import Tree
from asr.parallel import round_robin_map, thread_map
from asr.search.viterbi import AlignmentFailure
from asr.storage.shards import ArrayStore

Aligner = Callable[[str], Alignment]
Total = TypeVar("Total")
_BLOCKS = 32  # fixed, so that sums do not depend on the number of jobs


@dataclass(frozen=True)
class Corpus:
    store: FeatureStore
    transcripts: Mapping[str, Sequence[str]]  # of the utterances to use
    lexicon: Pronunciations
    directory: Path  # for its alignments and transforms
    jobs: int
    alignments: Mapping[str, np.ndarray]
    transforms: Mapping[str, np.ndarray]  # fMLLR, by speaker; empty before adaptation

    def subset(self, hours: float, *, shortest: bool) -> "Corpus":
        """The shortest utterances, or else whole speakers drawn at random."""
        ids = list(self.transcripts)
        if shortest:
            ids.sort(key=lambda utterance: len(self.store.fbank[utterance]))
        else:
            groups = list(self._groups(ids).values())
            ids = [u for g in np.random.default_rng(0).permutation(len(groups)) for u in groups[g]]
        frames = np.cumsum([len(self.store.fbank[utterance]) for utterance in ids])
        chosen = sorted(ids[: 1 + np.searchsorted(frames, hours * 3600 * FRAMES_PER_SECOND)])
        return replace(self, transcripts={key: self.transcripts[key] for key in chosen})

    def features(self, utterance: str, projection: np.ndarray) -> np.ndarray:
        features = spliced_cepstra(self.store.normalized(utterance)) @ projection.T
        transform = self.transforms.get(self.store.speakers[utterance])
        return features if transform is None else apply_affine(transform, features)

    def total(
        self,
        projection: np.ndarray,
        collect: Callable[[Iterator[tuple[np.ndarray, Alignment]]], Total],
        add: Callable[[Total, Total], Total],
        stride: int = 1,
    ) -> Total:
        """Sum what `collect` makes of each block of every `stride`th aligned utterance."""

        def one_block(ids: Sequence[str]) -> Total:
            return collect(
                (self.features(u, projection), Alignment(self.alignments[u])) for u in ids
            )

        ids = list(self.alignments)[::stride]
        size = max(-(-len(ids) // _BLOCKS), 16)
        blocks = [ids[start : start + size] for start in range(0, len(ids), size)]
        return reduce(add, thread_map(one_block, blocks, self.jobs))

    def aligned(self, *aligners: Aligner) -> tuple["Corpus", list[Dropped]]:
        """With new alignments from `aligners`, which take the ids in turn; and the failures."""
        failures = []

        def attempt(align: Aligner, utterance: str) -> tuple[str, np.ndarray] | None:
            try:
                return utterance, align(utterance).rows
            except AlignmentFailure as failure:
                failures.append(Dropped(utterance, str(failure)))
                return None

        results = round_robin_map(attempt, aligners, self.transcripts, self.jobs)
        rows = filter(None, progress(results, "aligning", total=len(self.transcripts)))
        store = ArrayStore.write(self.directory / "alignments", rows)
        return replace(self, alignments=store), sorted(failures, key=lambda item: item.id)

    def realigned(self, tree: Tree, model: Adapter) -> tuple["Corpus", list[Dropped]]:
        def align(utterance: str) -> Alignment:
            features = self.features(utterance, model.projection)
            return model.mixtures.align(self.transcripts[utterance], self.lexicon, tree, features)

        return self.aligned(align)

    def adapted(self, tree: Tree, model: Adapter, passes: int = 1) -> "Corpus":
        """With each speaker's transform estimated from the alignments, starting at the last one."""

        def estimate(group: tuple[str, list[str]]) -> tuple[str, np.ndarray]:
            speaker, ids = group

            def labelled() -> Iterator[tuple[np.ndarray, np.ndarray]]:
                for utterance in ids:
                    labels = tree.labels(Alignment(self.alignments[utterance]))
                    yield model.project(self.store.normalized(utterance)), labels

            return speaker, model.estimate(labelled, self.transforms.get(speaker), passes)

        transforms = thread_map(estimate, self._groups(self.alignments).items(), self.jobs)
        return replace(self, transforms=ArrayStore.write(self.directory / "fmllr", transforms))

    def _groups(self, ids: Iterable[str]) -> dict[str, list[str]]:
        return group_by_speaker({utterance: self.store.speakers[utterance] for utterance in ids})
