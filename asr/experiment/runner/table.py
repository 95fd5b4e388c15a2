"""The whole pipeline: its stages, and their steps, each after those that it needs.

Order, staleness, what `--from` shares, the seconds of each stage and the recipes' commands all
follow from here. To add a step, write a function in `asr/experiment/stages` and give it a row.
"""

import contextlib
from collections import defaultdict
from collections.abc import Iterable
from functools import partial
from typing import NamedTuple

from asr.base.errors import AsrError
from asr.experiment.folder import Experiment, UnfinishedError, locked
from asr.experiment.resources import Resources
from asr.experiment.runner import nested
from asr.experiment.runner.step import Step, Table
from asr.experiment.stages import (
    alignments,
    copies,
    corpus,
    encoder,
    evaluation,
    examples,
    features,
    graph,
    labels,
    language,
    model,
    network,
    segments,
    untranscribed,
)


class Stage(NamedTuple):
    title: str
    command: str  # `asr COMMAND` runs it
    activity: str  # as the page of `asr correct` shows it


STAGES = {
    1: Stage("corpus", "prepare", "Gathering the corrections"),
    2: Stage("features", "extract", "Reading the recordings"),
    3: Stage("lexicon and LM", "make_lang", "Learning the words"),
    4: Stage("alignments", "bootstrap", "Matching the words to the sound"),
    5: Stage("BLSTM", "train", "Training"),
    6: Stage("graph and model", "make_model", "Tuning"),
    7: Stage("scores and report", "evaluate", "Testing"),
}


def _prepare_corpus(exp: Experiment, resources: Resources) -> None:
    train_seed = partial(nested.train_seed, exp, resources, STEPS)
    cut = partial(segments.cut_long_recordings, exp, resources, train_seed)
    corpus.prepare_corpus(exp, resources.jobs, cut)


def _write_results(exp: Experiment) -> None:
    seconds: dict[str, float] = defaultdict(float)
    for step in STEPS:
        if times := step.seconds(exp):
            seconds[step.timed_as or step.name] += sum(times)
    evaluation.write_results(exp, {row: round(total, 1) for row, total in seconds.items()})


# fmt: off
STEPS: Table = Table(
    Step("corpus", 1, _prepare_corpus, compare=corpus.changes, stamps=["segments", "audio", "text"],
         outputs=["data", "segments"], extras=["dropped.txt", "seed"]),
    Step("untranscribed", 1, untranscribed.list_audio, compare=corpus.changes, needs=["corpus"],
         when=untranscribed.is_given, outputs=["data/untranscribed"], timed_as="corpus"),

    Step("features", 2, features.extract, features.inputs, parts=lambda exp: exp.catalog.sets,
         needs=["audio/{}"], outputs=["feats/{}/fbank", "feats/{}/means"],
         finish=partial(corpus.check_dropped, stage=2)),

    Step("lexicon", 3, language.make_lexicon, language.lexicon_inputs,
         needs=["text/train"], outputs=["lang"], timed_as="language"),
    Step("lm", 3, language.make_lm, language.lm_inputs,
         needs=["lexicon", "text/{dev}"], outputs=["lm"], timed_as="language"),

    Step("alignments", 4, alignments.align_training_set, alignments.inputs,
         needs=["features/train", "text/train", "lexicon"],
         outputs=["ali/train/alignments", "ali/train/fmllr", "ali/tree", "ali/front_end"],
         finish=partial(corpus.check_dropped, stage=4)),
    Step("heldout", 4, alignments.align_heldout,
         needs=["alignments", "features/{dev}", "text/{dev}"],
         outputs=["ali/heldout/alignments", "ali/heldout/fmllr"], timed_as="alignments"),
    Step("copies", 4, copies.write_copy, copies.inputs, parts=copies.copy_numbers,
         needs=["alignments"], outputs=["copies/{}/fbank", "copies/{}/means", "copies/{}/fmllr"]),
    Step("encoder", 4, encoder.make_encoder, encoder.inputs, when=lambda exp: exp.has_encoder,
         needs=["alignments"], outputs=["encoder"], extras=["encoder-cache"]),
    Step("encoded", 4, encoder.encode_set, parts=encoder.encoded_sets,
         needs=["encoder", "{aligned}"], outputs=["encoded/{}"], timed_as="encoder"),
    Step("labels", 4, labels.make_labels, labels.inputs, when=lambda exp: exp.has_ctc_labels,
         needs=["encoded"], timed_as="alignments",
         outputs=["ctc/ali/train/alignments", "ctc/ali/train/fmllr", "ctc/ali/heldout/alignments",
                  "ctc/ali/heldout/fmllr", "ctc/ali/tree", "ctc/ali/front_end", "ctc/head"]),
    Step("samples", 4, examples.write_samples, parts=examples.sample_sets,
         needs=["{aligned}"], outputs=["samples/{}"], timed_as="encoder"),

    # `asr train` builds the graph ahead of its stage, for the dev WER and the first model.
    Step("graph", 6, graph.make_graph, graph.inputs,
         needs=["alignments", "labels", "lm"], outputs=["graph"]),

    Step("train", 5, network.train_network, compare=lambda exp, before: network.changes(exp),
         needs=["heldout", "copies", "encoded", "labels", "samples"],
         outputs=["nnet"], extras=["parts"]),
    Step("first_model", 5, model.make_first_model, model.tuning_inputs, when=untranscribed.is_given,
         needs=["train", "graph", "features/{dev}", "text/{dev}"],
         outputs=["round2/first_model/model.json"], timed_as="round 2"),
    Step("guesses", 5, untranscribed.make_guesses, untranscribed.guess_inputs,
         when=untranscribed.is_given, needs=["first_model", "untranscribed"],
         outputs=["round2/guesses"], timed_as="round 2"),
    Step("retrain", 5, lambda exp, resources: nested.train_again(exp, resources, STEPS),
         nested.second_round_inputs, when=untranscribed.is_given,
         needs=["guesses"], outputs=["round2"], timed_as="round 2"),

    Step("punctuation", 6, model.make_tagger, model.tagger_inputs,
         needs=["lm", "text/{dev}"], outputs=["punctuation"]),
    Step("model", 6, model.make_model, model.inputs,
         needs=["train", "retrain", "graph", "punctuation", "features/{dev}", "text/{dev}"],
         outputs=["model/model.json"], extras=["lattices"], timed_as="tuning"),

    Step("decode", 7, evaluation.decode_set, parts=lambda exp: exp.catalog.scored,
         needs=["model", "audio/{}"], outputs=["decode/{}.txt"],
         finish=_write_results, extras=["results.json", "report.html", "report-clips"]),
)
# fmt: on


def run_stages(exp: Experiment, stages: Iterable[int], resources: Resources) -> None:
    with locked(exp.root):
        for stage in stages:
            require_stages_before(exp, stage)
            STEPS.run(exp, resources, [step.name for step in STEPS if step.stage == stage])


def ensure_graph(exp: Experiment, resources: Resources) -> None:
    """Build the graph for whatever decodes before stage 6."""
    if not exp.is_current("graph"):
        with locked(exp.root):
            STEPS.run(exp, resources, ["graph"])


def require_stages_before(exp: Experiment, stage: int) -> None:
    if error := _first_unfinished(exp, stage):
        raise AsrError(f"{error.problem}; run `{exp.command(STEPS[error.step].stage)}`")


def next_stage(exp: Experiment) -> int | None:
    """Return the first stage that has work to do."""
    error = _first_unfinished(exp, max(STAGES) + 1)
    return STEPS[error.step].stage if error else None


def mark_outdated(exp: Experiment, before: Experiment) -> None:
    """Compare each finished step's inputs with today's, and record those that differ."""
    exp.outdated = {}
    first, *others = STEPS
    for step in [*others, first]:  # once the corpus is outdated, no other step can be compared
        # A step keeps its stamp if it cannot be compared, as when a file that it read has gone.
        with contextlib.suppress(AsrError, OSError):
            for name in filter(exp.stamp, step.names(exp)):
                if changes := step.changes(exp, name, before):
                    exp.outdated[name] = "; ".join(changes)
    exp.set_outdated(exp.outdated)


def _first_unfinished(exp: Experiment, before_stage: int) -> UnfinishedError | None:
    earlier = [step for step in STEPS if step.stage < before_stage]
    try:
        for step in sorted(earlier, key=lambda step: step.stage):
            for name in step.names(exp):
                exp.require(name)
    except UnfinishedError as error:
        return error
    return None
