"""What can be checked of a model without checksums, which version 1 did not store.

The kernels check no bounds, so each array must be sound in itself, and then agree with the other
parts wherever two of them hold the same fact.
"""

import random
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from asr.errors import AsrError
from asr.gmm.adaptation import CONTEXT, NUM_CEPSTRA, Adapter
from asr.graph.decoding import ARC, NODE, DecodingGraph
from asr.hmm.phones import SILENCE
from asr.hmm.tree import Tree
from asr.lang.subwords import WORD_START
from asr.lm.ngram import NgramModel
from asr.model.checksums import REMEDY
from asr.model.vocabulary import NOT_WORDS

if TYPE_CHECKING:
    from asr.model.directory import Model

_BLOCK = 1 << 20  # rows compared at a time, which bounds the memory
_WALKS = 100
_EDITED_SHARE = 0.1  # of a lexicon's words; the release let people edit it, to no effect
_LEAST_CORRELATION = 0.4  # of log frequencies of pdfs: 0.6 on minutes of speech, 0.9 on hours


def check_consistency(model: "Model", directory: Path) -> list[str]:
    """Refuses parts that cannot belong together, and returns warnings of those that may not."""
    tree, adapter = model.tree, model.front_end.adapter
    with _blaming(directory, "front_end/"):
        _check_adapter(adapter, tree.num_pdfs)
        _expect(model.front_end.bandwidth <= model.front_end.features.sample_rate / 2)
    with _blaming(directory, "front_end/ or network/"):
        _expect(model.front_end.dim == model.network.input_dim)
    for name, lm in (("lm/", model.lm), ("rescore_lm/", model.rescore_lm)):
        if lm is not None:
            with _blaming(directory, name):
                _check_lm(lm)
    with _blaming(directory, "graph/"):
        spoken = _check_graph(model.graph, tree.num_pdfs)
    with _blaming(directory, "graph/ or lm/"):
        _expect(spoken.max() < len(model.lm.words))
        words = {model.lm.words[number] for number in spoken.tolist()}
        _expect(not words & NOT_WORDS)
    with _blaming(directory, "lexicon.txt, lm/ or graph/"):
        doubts = list(_check_words(model, words))
    if model.vocabulary.subwords is not None:
        with _blaming(directory, "subwords.model or lm/"):
            first = [piece for piece in words if piece.startswith(WORD_START)]
            recut = sum(model.vocabulary.tokens([piece[1:]]) != [piece] for piece in first)
            _expect(recut <= max(2, _EDITED_SHARE * len(first)))
    frames = np.bincount(adapter.mixtures.pdf_of, adapter.mixtures.counts)
    if np.corrcoef(np.log(frames), model.network.log_priors)[0, 1] < _LEAST_CORRELATION:
        doubts.append(
            "network/ and front_end/ disagree on which sounds are common; unless this model was "
            f"fine-tuned, one of them is from another model, so {REMEDY}"
        )
    return [f"{directory}: {doubt}" for doubt in doubts]


@contextmanager
def _blaming(directory: Path, part: str) -> Iterator[None]:
    try:
        yield
    except (ValueError, IndexError, TypeError):  # NumPy's own, for wrong shapes and indices
        raise AsrError(f"{directory}: {part} is damaged or from another model; {REMEDY}") from None


def _expect(*conditions: object) -> None:
    if not all(np.asarray(condition).all() for condition in conditions):
        raise ValueError


def _blocks(start: int, stop: int) -> Iterator[slice]:
    return (slice(first, min(first + _BLOCK, stop)) for first in range(start, stop, _BLOCK))


def _check_adapter(adapter: Adapter, num_pdfs: int) -> None:
    gmm = adapter.mixtures
    _expect(len(gmm.first) == num_pdfs + 1, gmm.first[0] == 0, np.diff(gmm.first) > 0)
    _expect(gmm.means.shape == gmm.variances.shape == (gmm.first[-1], adapter.dim))
    _expect(gmm.counts.shape == (gmm.first[-1],), gmm.counts > 0, gmm.variances > 0)
    _expect(adapter.projection.shape[1] == NUM_CEPSTRA * (2 * CONTEXT + 1))
    for rows in (gmm.means, adapter.projection):
        _expect(np.isfinite(rows), rows.any(axis=1))


def _check_lm(lm: NgramModel) -> None:
    trie = lm.trie
    _expect(trie.word[trie.level(1)] == np.arange(len(lm.words)))
    _expect(trie.log_prob[1 + lm.bos] == -np.inf, trie.log_prob.max() < np.inf)
    _expect(trie.first_child[trie.order_start[:-1]] == trie.order_start[1:])
    _expect(trie.first_child[1:] >= trie.first_child[:-1], trie.backoff.max() < np.inf)
    _expect(trie.word[1:].min() >= 0, trie.word.max() < len(lm.words))
    is_first = np.zeros(len(trie.word) + 1, bool)
    is_first[trie.first_child] = True
    for rows in _blocks(2, len(trie.word)):  # the children of a state are sorted
        _expect(is_first[rows] | (trie.word[rows] > trie.word[rows.start - 1 : rows.stop - 1]))
    for order in range(1, lm.order):
        level = trie.level(order)
        for rows in _blocks(level.start, level.stop):
            suffixes = trie.suffix[rows]
            _expect(suffixes.min() >= (order > 1), suffixes.max() < level.start)
            _expect(order == 1 or trie.word[suffixes] == trie.word[rows])


def _check_graph(graph: DecodingGraph, num_pdfs: int) -> np.ndarray:
    """Returns the ids of its words."""
    nodes, arcs = graph.nodes, graph.arcs
    _expect(nodes.dtype == NODE, arcs.dtype == ARC, graph.final.shape == nodes.shape)
    _expect(graph.final.max() == np.inf, np.isfinite(graph.final.min()))
    entered_by = np.ascontiguousarray(nodes["pdf"])
    _expect(graph.start >= 0, entered_by[graph.start] < 0, entered_by.max() < num_pdfs)
    _expect(nodes["first_arc"].min() == 0, nodes["end_arc"].max() == len(arcs))
    _expect(
        nodes["first_arc"] <= nodes["first_epsilon"], nodes["first_epsilon"] <= nodes["end_arc"]
    )
    _expect((nodes["first_arc"] < nodes["end_arc"]) | np.isfinite(graph.final))
    edges = np.zeros(len(arcs) + 1, np.int8)  # +1 where a state's epsilon arcs begin, -1 after
    leaving = nodes[nodes["first_epsilon"] < nodes["end_arc"]]
    edges[leaving["first_epsilon"]] += 1
    edges[leaving["end_arc"]] -= 1
    is_epsilon = np.cumsum(edges[:-1], dtype=np.int8) > 0
    words = []
    for rows in _blocks(0, len(arcs)):
        target, label, epsilon = arcs["target"][rows], arcs["label"][rows], is_epsilon[rows]
        _expect(target.min() >= 0, label.min() >= -1, np.isfinite(arcs["cost"][rows]))
        pdf = entered_by[target]
        _expect((pdf < 0) == epsilon, (pdf == label) | epsilon)
        words.append(np.flatnonzero(np.bincount(label[epsilon] + 1)[1:]))
    return np.concatenate(words)


def _check_words(model: "Model", in_graph: set[str]) -> Iterator[str]:
    """The graph's words must be the LM's, and sound as the lexicon says."""
    tree, lm = model.tree, model.lm
    lexicon = model.vocabulary.token_lexicon(lm.words)
    root_of = dict(zip(tree.phone_set.units, tree.roots[:, 0].tolist(), strict=True))
    walked = _first_words(model.graph, tree)
    mispronounced = {
        word
        for number, roots in walked
        if (word := lm.words[number]) in lexicon
        and roots not in [tuple(map(root_of.get, variant.phones[:-1])) for variant in lexicon[word]]
    }
    missing = {word for word in in_graph if word not in lexicon}
    _expect(len(mispronounced) <= max(1, _EDITED_SHARE * len({number for number, _ in walked})))
    _expect(len(missing) <= _EDITED_SHARE * len(in_graph))
    differing = mispronounced | missing
    if np.isfinite(lm.trie.backoff[lm.start_state]):  # a phrase can be unspeakable as a whole
        possible = np.isfinite(lm.trie.log_prob[lm.trie.level(1)]).tolist()
        differing |= {
            word
            for word, is_possible in zip(lm.words, possible, strict=True)
            if is_possible
            and word not in in_graph
            and word not in NOT_WORDS
            and any(tree.phone_set.covers(variant.phones) for variant in lexicon.get(word, ()))
        }
    if differing:
        yield (
            f"lexicon.txt and lm/ differ from graph/ in {len(differing)} words, such as "
            f"{min(differing)}; {REMEDY}, or change words with `asr customize`"
        )


def _first_words(graph: DecodingGraph, tree: Tree) -> set[tuple[int, tuple[int, ...]]]:
    """Random ways from the start to a word's label, which stands before the word's last phone.

    Each is the word, and for each phone passed, the root of its first state in the tree.
    """
    root_of: dict[int, int] = {}
    for root in set(tree.roots[:, 0].tolist()) - {int(tree.roots[SILENCE, 0])}:
        links = [root]
        while links:
            if (link := links.pop()) < 0:
                root_of[~link] = root
            else:
                links += tree.splits[link, 1:].tolist()
    rng, found = random.Random(0), set()
    for _ in range(_WALKS):
        node, roots = graph.start, []
        for _ in range(1000):
            _, first, first_epsilon, end = graph.nodes[node].item()
            if first == end:
                break
            node, label, _ = graph.arcs[arc := rng.randrange(first, end)].item()
            if arc < first_epsilon and label in root_of:
                roots.append(root_of[label])
            elif arc >= first_epsilon and label >= 0:
                found.add((label, tuple(roots)))
                break
    return found
