"""HCLG in the layout that the beam search reads.

Self-loops are not stored. A *node* is a graph state together with the pdf by which it was entered,
and a token may stay on it for as long as it keeps emitting that pdf. Nodes of one state share arcs.
"""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from asr.errors import AsrError
from asr.storage.formats import Format

GRAPH = Format("graph", 1)
NODE = np.dtype(
    [
        # Negative for a node entered without a frame: minus the longest chain of such arcs to it.
        ("pdf", "<i4"),
        ("first_arc", "<i4"),  # emitting arcs, cheapest first
        ("first_epsilon", "<i4"),  # then the arcs that take no frame, cheapest first
        ("end_arc", "<i4"),
    ]
)
# `label` is an emitting arc's pdf; on the others it is a word of the LM, or -1.
ARC = np.dtype([("target", "<i4"), ("label", "<i4"), ("cost", "<f4")])


class DecodingGraph(NamedTuple):
    nodes: np.ndarray
    arcs: np.ndarray
    final: np.ndarray  # float32 [nodes]: the cost of ending there
    start: int

    @classmethod
    def from_arcs(
        cls,
        start: int,
        final: np.ndarray,
        source: np.ndarray,
        target: np.ndarray,
        pdf: np.ndarray,
        word: np.ndarray,
        cost: np.ndarray,
    ) -> "DecodingGraph":
        """From a graph of states, in which arcs with a `pdf` of -1 form no cycle."""
        stride = int(pdf.max()) + 2
        entries = np.append(target.astype(np.int64) * stride + pdf + 1, start * stride)
        keys, node_of = np.unique(entries, return_inverse=True)
        state, entered_by = np.divmod(keys, stride)

        epsilon = pdf < 0
        order = np.lexsort((cost, epsilon, source))
        arcs = np.empty(len(order), ARC)
        arcs["target"], arcs["cost"] = node_of[order], cost[order]
        arcs["label"] = np.where(epsilon, word, pdf)[order]

        degree = np.bincount(source, minlength=len(final))
        end = np.cumsum(degree)
        depth = _chain_lengths(source[epsilon], target[epsilon], len(final))
        nodes = np.empty(len(keys), NODE)
        nodes["pdf"] = np.where(entered_by > 0, entered_by - 1, -depth[state])
        nodes["first_arc"], nodes["end_arc"] = (end - degree)[state], end[state]
        nodes["first_epsilon"] = (end - np.bincount(source[epsilon], minlength=len(final)))[state]
        arrays = nodes, arcs, final[state].astype(np.float32)
        for array in arrays:  # like mapped files, so that the search is compiled only once
            array.flags.writeable = False
        return cls(*arrays, int(node_of[-1]))

    def save(self, directory: Path, tree_hash: str) -> None:
        arrays = {"nodes": self.nodes, "arcs": self.arcs, "final": self.final}
        GRAPH.write_arrays(directory, arrays, start=self.start, tree=tree_hash)

    @classmethod
    def load(cls, directory: Path, tree_hash: str) -> "DecodingGraph":
        arrays, fields = GRAPH.read_arrays(directory)
        if fields["tree"] != tree_hash:
            raise AsrError(
                f"{directory}: this graph was built for another phonetic tree; restore the model's "
                "own graph, or rerun the recipe"
            )
        return cls(**arrays, start=fields["start"])


def _chain_lengths(source: np.ndarray, target: np.ndarray, num_states: int) -> np.ndarray:
    """One more than the number of arcs on the longest path to each state."""
    depth = np.ones(num_states, np.int32)
    while (short := depth[target] <= depth[source]).any():
        np.maximum.at(depth, target[short], depth[source[short]] + 1)
    return depth
