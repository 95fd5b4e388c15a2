"""The decoding graph in `EXP/graph`, with pronunciation and silence probabilities learnt."""

import copy
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from asr.base.console import log
from asr.base.storage.atomic import atomic_directory
from asr.experiment.folder import Experiment
from asr.experiment.resources import Resources
from asr.experiment.stages.alignments import aligned_training_set, front_end_of, tree_of
from asr.experiment.stages.language import lm_of, vocabulary_of, whole_lm_of
from asr.hmm.alignment import NO_WORD, Alignment
from asr.hmm.graph.decoding import DecodingGraph
from asr.hmm.phones import PhoneSet
from asr.language.lang.lexicon import Lexicon, Pronunciation
from asr.language.lm.repeated import Repeated
from asr.recognition.model.ctc_head import CtcHead
from asr.recognition.model.directory import Model, Network
from asr.recognition.model.texts import graph_for
from asr.recognition.model.vocabulary import Vocabulary


def assemble_model(exp: Experiment, network: Network, device: str = "cpu") -> Model:
    """Build an untuned model around `network`, with any encoder on `device`."""
    tree, front_end = tree_of(exp), front_end_of(exp, device)
    if trained := getattr(network, "encoder", None):  # it moves from the network to the front end
        front_end, network = replace(front_end, encoder=trained.on(device)), copy.copy(network)
        vars(network)["encoder"] = None
    return Model(
        front_end=front_end,
        network=network,
        tree=tree,
        vocabulary=Vocabulary.load(exp.paths.graph),
        lm=lm_of(exp),
        graph=DecodingGraph.load(exp.paths.graph / "hclg", tree.hash),
        search=exp.settings.search,
        silence_probability=exp.require("graph").results["silence_probability"],
        synthetic=exp.inputs.synthetic,
        rescore_lm=whole_lm_of(exp),
        repeated=Repeated.load(exp.paths.lm),
        ctc_head=None if exp.settings.train.encoder_lr else _ctc_head(exp),
    )


def _ctc_head(exp: Experiment) -> CtcHead | None:
    """Load the head of a frozen encoder: the experiment's own, or its `--init` model's."""
    if exp.inputs.init and exp.has_encoder:
        inherited = exp.paths.encoder / "ctc_head"
        return CtcHead.load(inherited) if inherited.is_dir() else None
    has_letters = exp.has_ctc_labels and Vocabulary.load(exp.paths.lang).graphemic
    return CtcHead.load(exp.paths.ctc_head) if has_letters else None


def inputs(exp: Experiment) -> dict[str, Any]:
    """Record whether `labels` made the tree: a newly needed step does not outdate a stamp."""
    return {"ctc_labels": exp.has_ctc_labels}


def make_graph(exp: Experiment, resources: Resources) -> dict[str, Any]:
    tree, vocabulary, corpus = tree_of(exp), vocabulary_of(exp), aligned_training_set(exp)
    spoken, silence = _count_usage(corpus.alignments, corpus.transcripts, tree.phone_set)
    vocabulary = replace(vocabulary, lexicon=_with_probabilities(vocabulary.lexicon, spoken))
    log.info("graph: building")
    graph = graph_for(vocabulary, lm_of(exp), tree, silence, resources.jobs)
    with atomic_directory(exp.paths.graph) as directory:
        vocabulary.save(directory)
        graph.save(directory / "hclg", tree.hash)
    return {"silence_probability": silence}


def _count_usage(
    alignments: Mapping[str, np.ndarray], transcripts: Mapping[str, Sequence[str]], phones: PhoneSet
) -> tuple[Counter[tuple[str, ...]], float]:
    """Count how often each `(word, *units)` was said, and the share of words before silence."""
    spoken: Counter[tuple[str, ...]] = Counter()
    pauses = 0
    for utterance, rows in alignments.items():
        alignment = Alignment(rows)
        units = [phones.unit(phone) for phone in alignment.phones.tolist()]
        for word, places in zip(transcripts[utterance], alignment.word_rows(), strict=True):
            spoken[word, *units[places[0] : places[-1] + 1]] += 1
        pauses += int((alignment.words[1:] == NO_WORD).sum())
    return spoken, (pauses + 1) / (spoken.total() + 2)


def _with_probabilities(lexicon: Lexicon, spoken: Counter[tuple[str, ...]]) -> Lexicon:
    """Weigh each pronunciation by its count plus its prior, relative to the word's commonest."""
    entries = {}
    for word, variants in lexicon.items():
        counts = [spoken[word, *phones] + prior for phones, prior in variants]
        entries[word] = [
            Pronunciation(variant.phones, round(count / max(counts), 6) or 1e-6)
            for variant, count in zip(variants, counts, strict=True)
        ]
    return Lexicon(entries)
