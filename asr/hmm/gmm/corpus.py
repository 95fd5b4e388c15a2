"""A data set as GMM training sees it: passes over features and alignments that stay on disk."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from pathlib import Path
from typing import TypeVar

import numpy as np

from asr.base.console import progress
from asr.base.parallel import round_robin_map, thread_map
from asr.base.storage.shards import ArrayStore
from asr.corpus.utterance import Dropped
from asr.features.fbank import FRAMES_PER_SECOND
from asr.features.store import FeatureStore, group_by_speaker, write_usable
from asr.hmm.alignment import Alignment
from asr.hmm.gmm.adaptation import Adapter, apply_affine, spliced_cepstra
from asr.hmm.graph.transcript import Pronunciations
from asr.hmm.search.viterbi import AlignmentFailure, align_with
from asr.hmm.tree import Tree

Aligner = Callable[[str], Alignment]
Total = TypeVar("Total")
_BLOCKS = 32  # fixed, so that sums do not depend on the number of jobs


def attempts(
    aligners: Sequence[Aligner], ids: Sequence[str], jobs: int
) -> Iterable[np.ndarray | str]:
    """Yield the rows of each utterance's alignment, or the reason why it failed."""

    def attempt(align: Aligner, utterance: str) -> np.ndarray | str:
        try:
            return align(utterance).rows
        except AlignmentFailure as failure:
            return str(failure)

    return progress(round_robin_map(attempt, aligners, ids, jobs), "aligning", total=len(ids))


@dataclass(frozen=True)
class Corpus:
    store: FeatureStore
    transcripts: Mapping[str, Sequence[str]]  # of the utterances to use
    lexicon: Pronunciations
    directory: Path  # for its alignments and transforms
    jobs: int
    alignments: Mapping[str, np.ndarray]
    transforms: Mapping[str, np.ndarray]  # fMLLR, by speaker; empty before adaptation
    guide: Callable[[str], np.ndarray] | None = None
    """Gives an utterance's `[frames, units]` scores from a better model, to add to the GMM's."""

    def subset(self, hours: float, *, shortest: bool) -> "Corpus":
        """Take about `hours` of audio: the shortest utterances, or else random whole speakers."""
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
        """Run `collect` on blocks of every `stride`th aligned utterance, and `add` the results."""

        def one_block(ids: Sequence[str]) -> Total:
            return collect(
                (self.features(u, projection), Alignment(self.alignments[u])) for u in ids
            )

        ids = list(self.alignments)[::stride]
        size = max(-(-len(ids) // _BLOCKS), 16)
        blocks = [ids[start : start + size] for start in range(0, len(ids), size)]
        return reduce(add, thread_map(one_block, blocks, self.jobs))

    def aligned(self, aligner: Aligner) -> tuple["Corpus", list[Dropped]]:
        return self.with_alignments(attempts([aligner], list(self.transcripts), self.jobs))

    def with_alignments(
        self, results: Iterable[np.ndarray | str]
    ) -> tuple["Corpus", list[Dropped]]:
        """Store the results of `attempts`. Return the new corpus and the failures."""
        store, failures = write_usable(self.directory / "alignments", self.transcripts, results)
        return replace(self, alignments=store), failures

    def realigned(self, tree: Tree, model: Adapter) -> tuple["Corpus", list[Dropped]]:
        return self.aligned(self.aligner(tree, model))

    def aligner(self, tree: Tree, model: Adapter) -> Aligner:
        def align(utterance: str) -> Alignment:
            features = self.features(utterance, model.projection)
            sweep = model.mixtures.sweep(features, self.guide(utterance) if self.guide else None)
            return align_with(self.transcripts[utterance], self.lexicon, tree, len(features), sweep)

        return align

    def adapted(self, tree: Tree, model: Adapter, passes: int = 1) -> "Corpus":
        """Re-estimate each speaker's fMLLR transform from the alignments."""
        estimate = partial(self.transform, tree, model, passes)
        return self.with_transforms(thread_map(estimate, self.speakers().values(), self.jobs))

    def speakers(self) -> dict[str, list[str]]:
        """Group the aligned utterances by speaker."""
        return self._groups(self.alignments)

    def transform(self, tree: Tree, model: Adapter, passes: int, ids: Sequence[str]) -> np.ndarray:
        """Estimate the fMLLR transform of the speaker of `ids`, from the current one."""

        def labelled() -> Iterator[tuple[np.ndarray, np.ndarray]]:
            for utterance in ids:
                labels = tree.labels(Alignment(self.alignments[utterance]))
                yield model.project(self.store.normalized(utterance)), labels

        return model.estimate(labelled, self.transforms.get(self.store.speakers[ids[0]]), passes)

    def with_transforms(self, transforms: Iterable[np.ndarray]) -> "Corpus":
        items = zip(self.speakers(), transforms, strict=True)
        return replace(self, transforms=ArrayStore.write(self.directory / "fmllr", items))

    def _groups(self, ids: Iterable[str]) -> dict[str, list[str]]:
        return group_by_speaker({utterance: self.store.speakers[utterance] for utterance in ids})
