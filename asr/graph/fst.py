"""Weighted transducers as arrays, and the kaldifst operations on them.

Adding millions of arcs one call at a time is slow, so they cross as OpenFst's const file format.
"""

import errno
import struct
import tempfile
from pathlib import Path
from typing import NamedTuple

import kaldifst
import numpy as np

EPSILON = 0
_STATE = np.dtype([("final", "f4"), ("first", "u4"), ("arcs", "u4"), ("epsilons", "u4", 2)])
_ARC = np.dtype([("input", "i4"), ("output", "i4"), ("cost", "f4"), ("target", "i4")])
_HEADER = struct.Struct("=ii5si8siiQqqq")
_MAGIC, _FILE_VERSION, _EXPANDED = 2125659606, 2, 1


class Fst(NamedTuple):
    """Costs are -log probabilities."""

    start: int
    final: np.ndarray  # [states]; infinite where a state is not final
    source: np.ndarray  # [arcs], like the rest
    target: np.ndarray
    label: np.ndarray
    cost: np.ndarray


def compose(left: Fst, outputs: np.ndarray, right: Fst) -> Fst:
    """Match the `outputs` of `left`'s arcs with `right`'s labels, and keep `left`'s labels."""
    first, second = _to_kaldi(left, outputs), _to_kaldi(right, right.label)
    kaldifst.arcsort(first, "olabel")
    kaldifst.arcsort(second, "ilabel")
    return _from_kaldi(kaldifst.compose(first, second))


def optimize(fst: Fst, *, use_log: bool) -> Fst:
    """Determinise and minimise. Costs move to the earliest arcs, where they help pruning most."""
    result = _to_kaldi(fst)
    kaldifst.determinize_star(result, use_log=use_log)
    kaldifst.minimize_encoded(result)
    return _from_kaldi(result)


def add_context(fst: Fst, passed: list[int]) -> tuple[Fst, list[list[int]]]:
    """Relabel phones as triphones, each one phone late. Labels in `passed` are not phones.

    Also gives the meaning of each new label: `[left, centre, right]` with 0 beyond the ends,
    `[-label]` for one that was passed, and `[0]` or `[]` for nothing.
    """
    result, meanings = kaldifst.compose_context(passed, 3, 1, _to_kaldi(fst))
    return _from_kaldi(result), meanings


def _to_kaldi(fst: Fst, outputs: np.ndarray | None = None) -> kaldifst.StdVectorFst:
    order = np.argsort(fst.source, kind="stable")
    arcs = np.zeros(len(order), _ARC)
    arcs["input"], arcs["cost"], arcs["target"] = (
        fst.label[order],
        fst.cost[order],
        fst.target[order],
    )
    if outputs is not None:
        arcs["output"] = outputs[order]
    states = np.zeros(len(fst.final), _STATE)
    states["final"] = fst.final
    states["arcs"] = np.bincount(fst.source, minlength=len(states))
    states["first"] = np.cumsum(states["arcs"]) - states["arcs"]
    kind = (_MAGIC, 5, b"const", 8, b"standard", _FILE_VERSION, 0, _EXPANDED)
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "fst")
        with path.open("wb") as stream:
            stream.write(_HEADER.pack(*kind, fst.start, len(states), len(arcs)))
            stream.write(states.data)
            stream.write(arcs.data)
        return kaldifst.StdVectorFst(kaldifst.StdConstFst.read(str(path)))


def _from_kaldi(fst: kaldifst.StdFst) -> Fst:
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "fst")
        if not kaldifst.StdConstFst(fst).write(str(path)):
            raise OSError(errno.ENOSPC, "cannot write a temporary file", directory)
        with path.open("rb") as stream:
            *_, start, num_states, num_arcs = _HEADER.unpack(stream.read(_HEADER.size))
            states = np.fromfile(stream, _STATE, num_states)
            arcs = np.fromfile(stream, _ARC, num_arcs)
    source = np.repeat(np.arange(num_states, dtype=np.int32), states["arcs"])
    return Fst(start, states["final"].copy(), source, arcs["target"], arcs["input"], arcs["cost"])
