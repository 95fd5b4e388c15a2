"""A pretrained causal language model, which scores many sentences that begin alike."""

import inspect
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from asr.base.console import log
from asr.base.errors import AsrError
from asr.corpus.text.normalize import is_unspaced
from asr.nnet.devices import choose_precision, one_thread
from asr.nnet.pretrained import from_pretrained

FLAG = "--neural-lm"
_ROW_LENGTH = 512  # tokens; attention grows with its square, and repeated context with its inverse
_GPU_BATCH_LOGITS = 1 << 27  # 0.5 GB for each thread: five rows of GPT-2
_LIMITS = ("max_position_embeddings", "sliding_window", "window_size")  # on a row, in configs
_WORDS_PER_SECOND, _UNSHARED_WORDS_PER_SECOND = 40, 10
_FULL_STOP = "."


class Row(NamedTuple):
    """Nodes, each after its parent. Those that are not `new` are there as context only."""

    nodes: list[int]
    parents: list[int]  # places in the row; -1 where the context is cut
    new: list[int]  # places in the row

    def visible(self, length: int) -> np.ndarray:
        """Build the `[length, length]` attention mask: a node sees itself and its ancestors."""
        mask = np.eye(length, dtype=bool)
        for place, parent in enumerate(self.parents):
            if parent >= 0:
                mask[place] |= mask[parent]
        return mask


class TokenTree:
    """Token sequences with their beginnings shared. Node 0 holds the token that begins a text."""

    def __init__(self, first_token: int) -> None:
        self.tokens, self.parents, self.depths = [first_token], [-1], [0]
        self.children: list[dict[int, int]] = [{}]

    def extend(self, node: int, tokens: Iterable[int]) -> int:
        for token in tokens:
            parent, node = node, self.children[node].setdefault(token, len(self.tokens))
            if node == len(self.tokens):
                self.tokens.append(token)
                self.parents.append(parent)
                self.depths.append(self.depths[parent] + 1)
                self.children.append({})
        return node

    def rows(self, length: int, branching: bool) -> Iterator[Row]:
        """Pack the tree into rows of at most `length`. Each node with children is new in one row.

        Without `branching`, each row is a plain sequence. A node's context is at most half a row,
        and moves on by quarters: with rows of 16, depths 0 to 7 see back to 0, 8 to 11 back to 4,
        12 to 15 back to 8, and so on.
        """
        quarter, by_context = max(1, length // 4), defaultdict(list)
        for node in self._depth_first():
            by_context[max(0, self.depths[node] // quarter - 1) * quarter].append(node)
        for top, nodes in by_context.items():
            places: dict[int, int] = {}
            new: list[int] = []
            for node in nodes:
                missing = self._missing(node, top, places)
                goes_on = places.get(self.parents[missing[0]]) == len(places) - 1
                if new and (len(places) + len(missing) > length or not (branching or goes_on)):
                    yield self._row(places, new)
                    places, new, missing = {}, [], self._missing(node, top, {})
                places.update(zip(missing, range(len(places), length), strict=False))
                new.append(places[node])
            yield self._row(places, new)

    def _row(self, places: dict[int, int], new: list[int]) -> Row:
        return Row(list(places), [places.get(self.parents[node], -1) for node in places], new)

    def _missing(self, node: int, top: int, places: dict[int, int]) -> list[int]:
        """Return the path down to `node` from depth `top`, without what the row already has."""
        way = []
        while node >= 0 and self.depths[node] >= top and node not in places:
            way.append(node)
            node = self.parents[node]
        return way[::-1]

    def _depth_first(self) -> Iterator[int]:
        waiting = [0]
        while waiting:
            if self.children[node := waiting.pop()]:
                yield node
                waiting += self.children[node].values()


def open_pretrained(source: str | Path) -> tuple[Any, Any]:
    """Load and check a causal LM, in the dtype that it is stored in, and its tokenizer."""
    model, report = from_pretrained("AutoModelForCausalLM", source, FLAG, output_loading_info=True)
    tokenizer = from_pretrained("AutoTokenizer", source, FLAG)
    if report["missing_keys"]:
        raise AsrError(
            f"{FLAG} {source}: lacks weights such as {min(report['missing_keys'])}; name a "
            "complete causal language model, such as distilbert/distilgpt2"
        )
    size = model.get_input_embeddings().num_embeddings
    # An added token may have no embedding, as Gemma 3's for images has none.
    unembedded = set(range(size, len(tokenizer))) - tokenizer.added_tokens_decoder.keys()
    if unembedded or len(tokenizer) <= len(tokenizer.all_special_ids):
        raise AsrError(
            f"{FLAG} {source}: its tokenizer is missing, or is another model's; save the model's "
            "own in the same folder, with the tokenizer's save_pretrained"
        )
    return model.eval(), tokenizer


class CausalLm:
    """An `asr.hmm.search.neural.TextModel`. Threads may share it, and each uses one core."""

    def __init__(self, source: str | Path, device: str = "cpu", precision: str = "auto") -> None:
        model, self._tokenizer = open_pretrained(source)
        self._device = torch.device(device)
        bf16 = choose_precision(precision, self._device) == torch.bfloat16
        if not (bf16 and model.dtype == torch.bfloat16):
            model = model.float()
        self._model, self._autocast = model.to(self._device), False
        self._keeps_logits = "logits_to_keep" in inspect.signature(model.forward).parameters
        config = model.config.get_text_config()
        limits = [getattr(config, name, None) for name in _LIMITS]
        self._length = min([_ROW_LENGTH, *(n for n in limits if isinstance(n, int) and n > 0)])
        self._num_tokens = min(len(self._tokenizer), model.get_input_embeddings().num_embeddings)
        most_rows = max(1, _GPU_BATCH_LOGITS // (self._length * self._num_tokens))
        self.batch_rows = 1 if self._device.type == "cpu" else most_rows
        starts = self._tokenizer.bos_token_id, self._tokenizer.eos_token_id
        self._start = next((t for t in starts if t is not None and t < self._num_tokens), None)
        self._tokens = lru_cache(1 << 16)(self._tokens_of)
        self.branches = self._reads_trees(source)
        self.words_per_second = _WORDS_PER_SECOND if self.branches else _UNSHARED_WORDS_PER_SECOND
        if not self.branches:
            log.warning("%s %s cannot share prefixes, so it scores fewer paths", FLAG, source)
        if bf16 and model.dtype == torch.float32:
            _multiply_in_bf16(model, getattr(config, "final_logit_softcapping", None) is None)
            self._autocast = True

    def costs(self, parents: Sequence[int], words: Sequence[str | None]) -> np.ndarray:
        """Return `-log p` of each node's text, read with a capital and a final full stop."""
        tree = TokenTree(self._encode(_FULL_STOP)[-1] if self._start is None else self._start)
        ends = [0]
        for parent, word in zip(parents[1:], words[1:], strict=True):
            before = words[parent]
            joined = bool(before and word and is_unspaced(before) and is_unspaced(word))
            ends.append(tree.extend(ends[parent], self._tokens(word, parent == 0, joined)))
        return self.token_costs(tree)[ends]

    def token_costs(self, tree: TokenTree) -> np.ndarray:
        """Return `-log p` of the tokens from the root to each node."""
        costs, rows = np.zeros(len(tree.tokens)), tree.rows(self._length, self.branches)
        while batch := list(islice(rows, self.batch_rows)):
            read = [([tree.tokens[node] for node in row.nodes], row) for row in batch]
            new = (row.nodes[place] for row in batch for place in row.new)
            edges = [
                (line, token, child)
                for line, node in enumerate(new)
                for token, child in tree.children[node].items()
            ]
            lines, tokens, children = map(list, zip(*edges, strict=True))
            logits = self._logits(read, self.branches)
            with one_thread():
                costs[children] = -logits.log_softmax(1)[lines, tokens].cpu().numpy()
        for node in range(1, len(costs)):
            costs[node] += costs[tree.parents[node]]
        return costs

    def _logits(self, batch: Sequence[tuple[list[int], Row]], masked: bool) -> Tensor:
        """Run the model on rows of tokens, and return float32 `[new nodes, vocabulary]`.

        Unless `masked`, a row is read as a plain sequence. Either way no token sees the padding.
        """
        ids = pad_sequence([torch.tensor(tokens) for tokens, _ in batch], batch_first=True)
        lines, new = torch.tensor([(n, p) for n, (_, row) in enumerate(batch) for p in row.new]).T
        options: dict[str, Any] = {}
        if self._keeps_logits:
            kept, new = new.unique(return_inverse=True)
            options["logits_to_keep"] = kept.to(self._device)
        if masked:
            masks = np.stack([row.visible(ids.shape[1]) for _, row in batch])
            visible = torch.from_numpy(masks).to(self._device)
            mask = torch.where(visible, 0.0, -torch.inf).to(self._model.dtype)
            options |= {"attention_mask": mask[:, None], "position_ids": visible.sum(2) - 1}
        bf16 = torch.autocast(self._device.type, torch.bfloat16, enabled=self._autocast)
        with torch.inference_mode(), one_thread(), bf16:
            output = self._model(input_ids=ids.to(self._device), use_cache=False, **options)
            is_all = len(batch) == 1 and self._keeps_logits  # which spares a large copy
            return (output.logits[0] if is_all else output.logits[lines, new]).float()

    def _reads_trees(self, source: str | Path) -> bool:
        """Test whether a branch scores the same beside another as it does alone.

        Models that are recurrent, or that take distances from places in the row, fail this.
        """
        count = min(self._length, 12)
        tokens = np.random.default_rng(0).integers(self._num_tokens, size=count).tolist()
        both = Row(list(range(count)), [*range(-1, count - 3), 0, count - 2], [0, count - 1])
        branch = [tokens[0], *tokens[-2:]], Row([], [], [0, 2])
        alone = self._logits([branch], False).log_softmax(1)

        def errors(masked: bool) -> list[float]:
            found = self._logits([(tokens, both)], masked).log_softmax(1)
            return (found - alone).abs().mean(1).tolist()

        foresight, unmasked = errors(False)
        tolerance = unmasked * (0.001 if self._model.dtype == torch.float32 else 0.1)
        if foresight > max(tolerance, 1e-4):
            raise AsrError(
                f"{FLAG} {source}: it looks at the words ahead, as BERT does; name a causal "
                "language model, such as distilbert/distilgpt2"
            )
        try:
            return errors(True)[1] <= max(tolerance, 1e-6)
        except (RuntimeError, ValueError, TypeError, IndexError):  # it takes no such mask
            return False

    def _tokens_of(self, word: str | None, first: bool, joined: bool) -> list[int]:
        if word is None:
            return self._after_text(_FULL_STOP, "a")
        if word.isupper():
            # Tokenizers give common spellings few and early tokens: " the", but " I" and " John".
            word = min(word.lower(), word.capitalize(), word, key=self._rarity)
        if first:
            return self._encode(word[:1].upper() + word[1:])
        return self._after_text(word if joined else f" {word}")

    def _rarity(self, word: str) -> tuple[int, int]:
        tokens = self._after_text(f" {word}")
        return len(tokens), tokens[0] if len(tokens) == 1 else 0

    def _after_text(self, text: str, before: str = _FULL_STOP) -> list[int]:
        """Tokenize `text` as if inside a sentence: some tokenizers mark the start of an input."""
        lead, whole = self._encode(before), self._encode(before + text)
        return whole[len(lead) :] if whole[: len(lead)] == lead else self._encode(text)

    def _encode(self, text: str) -> list[int]:
        tokens = self._tokenizer.encode(text, add_special_tokens=False)
        return [token for token in tokens if token < self._num_tokens]


@torch.no_grad()
def _multiply_in_bf16(model: Any, centre: bool) -> None:
    """Round the matrices once, which autocast would do in every call. Sums stay in fp32.

    GPT-2's logits lie near -100, where bf16 has steps of 0.5. Taking the mean row from the output
    matrix brings them near zero, and changes no probability.
    """
    head = model.get_output_embeddings()
    if isinstance(head, nn.Linear):
        head.weight = nn.Parameter(head.weight - centre * head.weight.mean(0))  # no longer tied
    for module in model.modules():
        if isinstance(module, nn.Linear) or type(module).__name__ == "Conv1D":
            module.to(torch.bfloat16)
