"""Train the punctuation tagger on the texts that have punctuation."""

import copy
from collections.abc import Container, Iterable, Sequence
from contextlib import closing
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from asr.base.console import log, progress
from asr.corpus.text.normalize import ends_sentence
from asr.language.lm.prose import ProseReader
from asr.nnet.devices import cpu_tuned
from asr.output.casing import SentenceCase
from asr.output.punctuation import tagger as shape
from asr.output.punctuation.labels import (
    UNLABELLED,
    Labelled,
    case_of,
    is_stop,
    mark_of,
    read_labelled,
)
from asr.output.punctuation.tagger import ROW_WORDS, Punctuation, PunctuationSettings, Tagger
from asr.output.transcript import Transcript, Word
from asr.recognition.model.vocabulary import Vocabulary
from asr.training.optimizer import Muon
from asr.training.replicas import Cores

FEWEST_STOPS = 40
_MOST_OWN_EMBEDDINGS, _FEWEST_USES = 20_000, 3
_WIDTH = 128
_MOST_EPOCHS, _MOST_ROWS, _FEWEST_STEPS = 6, 48, 20  # rows in a batch; steps in an epoch
_LR, _EMBEDDING_LR = 4e-3, 2e-2
_WORD_DROPOUT = 0.02  # and more with little text
_EDGE_SHARE = 0.04  # of sentences, after which the tagger is told that a turn ends
_MOST_HELD_OUT_ROWS = 500
_JUDGED_WORDS = 100, 5000  # the fewest and the most on which the tagger is measured

_Example = list[tuple[str, str | None, int]]  # each word, its mark if known, and its case


class _Network(nn.Module):
    def __init__(self, num_words: int, num_symbols: int) -> None:
        super().__init__()
        self.words = nn.Embedding(shape.NUM_SPECIAL + num_words, _WIDTH)
        self.endings = nn.Embedding(shape.ENDINGS, _WIDTH)
        self.lstm = nn.LSTM(_WIDTH, _WIDTH, shape.LAYERS, bidirectional=True, batch_first=True)
        self.output = nn.Linear(2 * _WIDTH, num_symbols + 2)
        for table in (self.words, self.endings):
            nn.init.normal_(table.weight, std=0.2)

    def forward(self, inputs: Tensor) -> Tensor:
        return self.output(self.lstm(self.words(inputs[..., 0]) + self.endings(inputs[..., 1]))[0])

    def loss(self, rows: Tensor) -> Tensor:
        """Sum the cross-entropy of marks and of cases over the words of `_rows`."""
        rows = rows.to(self.output.bias.device)
        logits, labels = self(rows).flatten(0, 1), rows.flatten(0, 1).long()
        marks = nn.functional.cross_entropy(logits[:, :-2], labels[:, 2], reduction="sum")
        return marks + nn.functional.cross_entropy(logits[:, -2:], labels[:, 3], reduction="sum")


def read_punctuated(
    vocabulary: Vocabulary,
    spoken: Container[str],
    transcripts: Iterable[str],
    files: Sequence[Path],
    settings: PunctuationSettings,
    encoding: str | None,
) -> Labelled | None:
    """Read and label the texts. Return None if they have few marks, or marks as letters."""
    if vocabulary.rule.as_written or not settings.training_words:
        return None
    words = replace(vocabulary).words  # a copy, since it remembers all that it has read
    reader = ProseReader(vocabulary.rule, words, spoken, vocabulary.lexicon)
    text = read_labelled(reader, transcripts, files, encoding, settings.training_words)
    has_enough = _stops(text).sum() >= FEWEST_STOPS and len(text.tokens) >= 4 * ROW_WORDS
    return text if has_enough else None


def train_if_useful(
    text: Labelled,
    dev: Iterable[str],
    vocabulary: Vocabulary,
    settings: PunctuationSettings,
    jobs: int,
    device: str,
) -> Tagger | None:
    """Train a tagger, and return it unless plain sentences do better on the `dev` transcripts.

    If those have no punctuation, the end of the text is held out in their place.
    """
    if not (examples := _dev_examples(dev, vocabulary)):
        text, examples = _hold_out_end(text)
    tagger = train_tagger(text, vocabulary, settings, jobs, device)
    plain = SentenceCase(vocabulary.rule, vocabulary.written, vocabulary.lexicon)
    # A plain sentence ends with its line or its cue, which counts as the commonest stop.
    stop = next(filter(is_stop, tagger.symbols), "")
    tagged = _percent_wrong(Punctuation(tagger, plain), "", vocabulary, examples)
    untagged = _percent_wrong(plain, stop, vocabulary, examples)
    verdict = "it is used" if tagged <= untagged else "it needs more text, and is not used"
    log.info(
        f"punctuation: {tagged:.1f}% of held-out words get a wrong mark or capital from the "
        f"tagger, and {untagged:.1f}% in plain sentences, so {verdict}"
    )
    return tagger if tagged <= untagged else None


def _dev_examples(transcripts: Iterable[str], vocabulary: Vocabulary) -> list[_Example]:
    """Label the words of each transcript. Return none if too few have punctuation to judge by."""
    examples, total = [], 0
    for transcript in transcripts:
        example: _Example = []
        for token in vocabulary.given_tokens(transcript):
            *head, last = token.readings[0]
            mark = mark_of(token.written, ends_sentence(token.written, ""))
            example += [(word, "", UNLABELLED) for word in head]
            example.append((last, mark, UNLABELLED if head else case_of(token.written)))
        examples.append(example)
        if (total := total + len(example)) >= _JUDGED_WORDS[1]:
            break
    marks = sum(bool(mark) for example in examples for _, mark, _ in example)
    return examples if total >= _JUDGED_WORDS[0] and 50 * marks >= total else []


def _hold_out_end(text: Labelled) -> tuple[Labelled, list[_Example]]:
    """Split off the text's end as examples of two sentences each, as if pauses were that rare."""
    cut = len(text.tokens) - int(np.clip(len(text.tokens) // 10, *_JUDGED_WORDS))
    rows = np.column_stack([text.tokens[cut:], text.marks[cut:], text.cases[cut:]]).tolist()
    words = [(text.words[n], None if m < 0 else text.symbols[m], case) for n, m, case in rows]
    ends = (np.flatnonzero(_stops(text)[cut:])[1::2] + 1).tolist()
    kept = text._replace(tokens=text.tokens[:cut], marks=text.marks[:cut], cases=text.cases[:cut])
    return kept, [words[start:stop] for start, stop in pairwise([0, *ends, len(words)])]


def _percent_wrong(
    write: Punctuation | SentenceCase, ending: str, vocabulary: Vocabulary, examples: list[_Example]
) -> float:
    """Measure how many words get a wrong mark or capital, if each example ends in `ending`."""
    wrong = []
    for example in filter(None, examples):
        words = tuple(Word(word, 0.0, 0.0) for word, _, _ in example)
        shown = write(vocabulary.respell(Transcript(words, 0)))
        found = [word.written or word.text for word in shown.words]
        found[-1] += ending
        for own, (_, mark, case) in zip(found, example, strict=True):
            is_right = mark in (None, mark_of(own, True)) and case in (UNLABELLED, case_of(own))
            wrong.append(not is_right)
    return 100 * float(np.mean(wrong))


def train_tagger(
    text: Labelled, vocabulary: Vocabulary, settings: PunctuationSettings, jobs: int, device: str
) -> Tagger:
    counts = np.bincount(text.tokens, minlength=len(text.words))
    commonest = np.argsort(-counts, kind="stable")[:_MOST_OWN_EMBEDDINGS]
    own = [text.words[number] for number in commonest[counts[commonest] >= _FEWEST_USES]]
    tagger = Tagger(own, text.symbols, text.openers, len(text.tokens), {})
    usual = (vocabulary.written.write(word, vocabulary.rule) for word in text.words)
    inputs = tagger.inputs(text.words, [form[:1].isupper() for form in usual])[text.tokens]
    marks = " ".join(text.symbols[1:])
    log.info("punctuation: learning %s from %s words", marks, f"{len(inputs):,}")

    rng = np.random.default_rng(0)
    torch.manual_seed(0)
    network = _Network(len(own), len(text.symbols)).to(device)
    with cpu_tuned(jobs), closing(Cores(jobs if device == "cpu" else 1, 4)) as cores:
        best = _fit(network, _rows(inputs, text, rng), settings.training_words, cores, rng)
    weights = {name: weight.cpu().numpy() for name, weight in best.items()}
    weights["words.weight"] = weights["words.weight"].astype(np.float16)
    return replace(tagger, weights=weights)


def _stops(text: Labelled) -> np.ndarray:
    return np.isin(text.marks, [n for n, symbol in enumerate(text.symbols) if is_stop(symbol)])


def _rows(inputs: np.ndarray, text: Labelled, rng: np.random.Generator) -> Tensor:
    """Cut the text into `[rows, words, (word, ending, mark, case)]`, with some edges of turns."""
    stops = np.flatnonzero(_stops(text))
    edges = 1 + stops[rng.random(len(stops)) < _EDGE_SHARE]
    words = np.column_stack([inputs, text.marks, text.cases])
    words = np.insert(words, edges, (shape.EDGE, 0, UNLABELLED, UNLABELLED), axis=0)
    return torch.from_numpy(words[: len(words) // ROW_WORDS * ROW_WORDS]).reshape(-1, ROW_WORDS, 4)


def _fit(
    network: _Network, rows: Tensor, most_words: int, cores: Cores, rng: np.random.Generator
) -> dict[str, Tensor]:
    """Train, and return the weights of the epoch that did best on held-out rows."""
    order = rng.permutation(len(rows))
    held, order = np.split(order, [np.clip(len(order) // 20, 1, _MOST_HELD_OUT_ROWS)])
    size = int(np.clip(len(order) // _FEWEST_STEPS, 1, _MOST_ROWS))
    steps = len(order) // size
    total = max(1, min(_MOST_EPOCHS * steps, most_words // (size * ROW_WORDS)))
    dropout = _WORD_DROPOUT + 0.1 * (total > 2 * steps)

    weights = list(network.parameters())
    matrices = [weight for weight in network.lstm.parameters() if weight.dim() > 1]
    muon = Muon(matrices, 0.01, torch.float32)
    others = [weight for weight in weights[2:] if all(weight is not m for m in matrices)]
    groups = [{"params": weights[:2], "peak": _EMBEDDING_LR}, {"params": others, "peak": _LR}]
    adam = torch.optim.Adam(groups, betas=(0.9, 0.99), fused=True)
    one = torch.ones((), device=network.output.bias.device)

    def differentiate(part: Tensor) -> Sequence[Tensor]:
        return torch.autograd.grad(network.loss(part) / (size * ROW_WORDS), weights)

    best, least = network.state_dict(), np.inf
    for step in progress(range(total), "training the punctuation tagger"):
        if step % steps == 0:
            order = rng.permutation(order)
        batch = rows[order[step % steps * size :][:size]]
        words = batch[..., 0]
        is_dropped = torch.from_numpy(rng.random(words.shape) < dropout)
        words[is_dropped & (words != shape.EDGE)] = shape.RARE
        parts = batch.chunk(cores.replicas)
        for weight, first, *more in zip(weights, *cores.map(differentiate, parts), strict=True):
            weight.grad = sum(more, first).contiguous()
        share = min(1.0, (step + 1) / (0.02 * total), (total - step) / (0.6 * total))
        for group in adam.param_groups:
            group["lr"] = share * group["peak"]
        adam.step()
        muon.step(share * _LR * one, one, 0 * one)
        if (step + 1) % steps == 0 or step + 1 == total:
            with torch.no_grad():
                loss = network.loss(rows[held]).item()
            if loss < least:
                best, least = copy.deepcopy(network.state_dict()), loss
    return best
