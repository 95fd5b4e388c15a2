"""How `decode` and `align` resume a run over many files, and divide it among torchrun's ranks."""

from collections.abc import Collection, Hashable, Sequence
from pathlib import Path

from asr.base.errors import AsrError
from asr.corpus.sets import linked_groups, share_out
from asr.corpus.utterance import Utterance
from asr.experiment.resources import Resources
from asr.output.filling import FillingWriter
from asr.output.writer import TranscriptWriter


def check_output(resources: Resources, out: Path | None) -> None:
    if resources.is_shared and out is None:
        raise AsrError("under torchrun, each process writes files of its own; add --out DIR")


def own_share(
    resources: Resources,
    writer: TranscriptWriter | FillingWriter,
    utterances: Sequence[Utterance],
    by_speaker: bool = False,
    unindexed: Collection[Utterance] = (),
) -> list[Utterance]:
    """Return this rank's shard of the utterances that the writer or an index still lacks.

    Those of one file, or with `by_speaker` of one speaker, stay together and are all done again.
    So results depend neither on the number of processes nor on where a run stopped.
    """
    ranks = resources.ranks

    def keys(utterance: Utterance) -> list[Hashable]:
        speakers = [("speaker", utterance.speaker)] if by_speaker else []
        return [writer.file_of(utterance), *speakers]

    def plan() -> list[set[str]]:
        left = {u.id for u in [*writer.unfinished(), *unindexed]}
        groups = linked_groups(utterances, keys)
        groups = [group for group in groups if any(u.id in left for u in group)]
        return share_out(groups, ranks.size if ranks else 1)

    if ranks:
        ranks.any(False)  # nothing is written until all have looked at the folder
    own = resources.on_rank_zero(plan)[ranks.rank if ranks else 0]
    return [utterance for utterance in utterances if utterance.id in own]


def common_status(resources: Resources, status: int) -> int:
    """Wait for all ranks, which an early exit would stop, and return 1 if any failed."""
    return int(resources.ranks.any(bool(status))[0]) if resources.ranks else status


def own_gpus(resources: Resources) -> str | None:
    """Return `--gpus`, or under torchrun the one GPU of that list that this rank takes."""
    return resources.chosen_gpus if resources.is_shared and resources.gpus else resources.gpus
