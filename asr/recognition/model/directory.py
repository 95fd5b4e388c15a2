"""The model directory: all that decoding needs, with no path to anything outside it."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from importlib.util import find_spec
from pathlib import Path
from typing import Protocol

import numpy as np

from asr.base.errors import AsrError
from asr.base.storage.atomic import atomic_directory
from asr.base.storage.formats import Format
from asr.base.storage.migrations import with_old_values
from asr.base.storage.settings import from_mapping, to_mapping
from asr.hmm.graph.decoding import DecodingGraph
from asr.hmm.search.neural import NeuralWeights
from asr.hmm.search.settings import SearchSettings
from asr.hmm.tree import Tree
from asr.language.lm.ngram import NgramModel
from asr.language.lm.repeated import Repeated
from asr.output.casing import SentenceCase, with_separators
from asr.output.punctuation.tagger import Punctuation, Tagger
from asr.output.scoring.confidence import ConfidenceWeights
from asr.output.transcript import Transcript
from asr.recognition.model.bounds import check_bounds
from asr.recognition.model.checksums import REMEDY, check_once, checksums_of, verify
from asr.recognition.model.ctc_head import CtcHead
from asr.recognition.model.front_end import FrontEnd
from asr.recognition.model.location import MODEL, find_model, is_exported
from asr.recognition.model.neural_lm import NeuralLm
from asr.recognition.model.vocabulary import Vocabulary

ORIGIN = Format("model-origin", 1)
_ORIGIN_FILE = "origin.json"
SPEECH, ARPA, RESCORING_ARPA = "Transcribed speech", "Language model", "Rescoring language model"

_VERSION_1_FILES = ["*.json", "lexicon.txt", "subwords.model", "*/*.*", "front_end/*/*.*"]


class Network(Protocol):
    log_priors: np.ndarray  # float32 [pdfs]
    num_pdfs: int
    input_dim: int

    @property
    def batch_frames(self) -> int:
        """Give the number of frames that it is best given at once; on a CPU 0, for one piece."""

    def log_posteriors(self, pieces: Sequence[np.ndarray]) -> list[np.ndarray]:
        """Compute `log p(pdf | features)`, a new float32 `[frames, pdfs]`, of each piece."""

    def save(self, directory: Path) -> None: ...


def load_network(directory: Path, device: str = "cpu", allow_code: bool = False) -> Network:
    """Load a network, importing only its own library: torch is slow, and may be missing."""
    if is_exported(directory.parent):
        from asr.nnet.exported import ExportedNetwork

        return ExportedNetwork.load(directory)
    require_torch(directory.parent)
    from asr.nnet.acoustic import AcousticModel

    return AcousticModel.load(directory, device, allow_code)


def require_torch(model: Path) -> None:
    if find_spec("torch") is None:
        raise AsrError(
            f"{model}: needs PyTorch, which this small install lacks; run `asr export` on it "
            "where it was trained, or install everything with `pip install .`"
        )


@dataclass(frozen=True)
class Material:
    role: str  # such as `SPEECH` or "Lexicon"
    name: str  # never a whole path, which would name the user and the machine
    licence: str | None = None
    is_lm: bool = False  # whether it went into the LM alone


@dataclass(frozen=True)
class ErrorRates:
    words: int
    wer: float
    cer: float | None
    tuned_on: bool


@dataclass(frozen=True)
class Origin:
    materials: tuple[Material, ...] = ()
    utterances: int | None = None  # of training speech
    hours: float | None = None
    error_rates: dict[str, ErrorRates] = field(default_factory=dict)  # by set
    customized: bool = False  # since those were measured

    @property
    def has_counts(self) -> bool:
        """Tell whether the LM's text was counted: not an ARPA file's, nor an early release's."""
        roles = {material.role for material in self.materials}
        return SPEECH in roles and roles.isdisjoint([ARPA, RESCORING_ARPA])

    def after_customizing(self, added: list[Material], replaces_lm: bool) -> "Origin":
        kept = [material for material in self.materials if not (replaces_lm and material.is_lm)]
        return replace(self, materials=(*kept, *added), customized=True)

    @classmethod
    def load(cls, model: Path) -> "Origin":
        return from_mapping(cls, ORIGIN.read(model / _ORIGIN_FILE), model / _ORIGIN_FILE)


@dataclass(frozen=True)
class Model:
    front_end: FrontEnd
    network: Network
    tree: Tree
    vocabulary: Vocabulary
    lm: NgramModel  # the one in `graph`
    graph: DecodingGraph
    search: SearchSettings
    silence_probability: float  # after a word, in `graph`
    synthetic: bool  # trained on synthetic speech
    rescore_lm: NgramModel | None = None
    neural_lm: NeuralLm | None = None
    confidence: ConfidenceWeights = field(default_factory=ConfidenceWeights)
    misfit: float | None = None  # of the right text on dev; see asr.recognition.alignment.aligner
    repeated: Repeated = field(default_factory=Repeated)  # in the LMs' texts; an export keeps these
    origin: Origin = field(default_factory=Origin)
    tagger: Tagger | None = None  # of punctuation
    ctc_head: CtcHead | None = None  # on a frozen encoder's output, for a model of letters

    @property
    def sample_rate(self) -> int:
        return self.front_end.features.sample_rate

    @cached_property
    def _sentences(self) -> Punctuation | SentenceCase:
        words = self.vocabulary
        casing = SentenceCase(words.rule, words.written, words.lexicon)
        return Punctuation(self.tagger, casing) if self.tagger else casing

    def finish(self, transcript: Transcript) -> Transcript:
        """Spell and punctuate a transcript, once its speakers are known."""
        punctuated = self._sentences(self.vocabulary.respell(transcript))
        return with_separators(self.vocabulary.written, punctuated)

    def save(self, directory: Path) -> None:
        with atomic_directory(directory) as folder:
            self.front_end.save(folder / "front_end")
            self.network.save(folder / "network")
            self.tree.save(folder / "tree")
            self.vocabulary.save(folder)
            self.lm.save(folder / "lm")
            self.repeated.save(folder)
            ORIGIN.write(folder / _ORIGIN_FILE, to_mapping(self.origin))
            self.graph.save(folder / "graph", self.tree.hash)
            if self.rescore_lm is not None:
                self.rescore_lm.save(folder / "rescore_lm")
            if self.neural_lm is not None:
                self.neural_lm.save(folder / "neural_lm")
            if self.tagger is not None:
                self.tagger.save(folder / "punctuation")
            if self.ctc_head is not None:
                self.ctc_head.save(folder / "ctc_head")
            description = _Description(
                tree=self.tree.hash,
                search=self.search,
                silence_probability=self.silence_probability,
                synthetic=self.synthetic,
                rescore=self.rescore_lm is not None,
                neural_lm=self.neural_lm.weights if self.neural_lm else None,
                confidence=self.confidence,
                misfit=self.misfit,
                files=checksums_of(folder),
            )
            MODEL.write(folder / "model.json", to_mapping(description))

    @classmethod
    def load(cls, directory: Path, device: str = "cpu", allow_code: bool = False) -> "Model":
        """Load a model, refusing one whose parts are damaged or do not belong together."""
        directory = find_model(directory)
        path = directory / "model.json"
        fields = MODEL.read(path)
        fields["search"] = with_old_values("search", fields.get("search"))
        stored = from_mapping(_Description, fields, path)
        if stored.files is not None:
            verify(directory, stored.files)
            return cls._read(directory, stored, device, allow_code)
        files = [file for pattern in _VERSION_1_FILES for file in sorted(directory.glob(pattern))]
        try:
            model = cls._read(directory, stored, device, allow_code)
        except (KeyError, TypeError, ValueError, IndexError) as error:
            raise AsrError(f"{directory}: a part is damaged ({error!r}); {REMEDY}") from None
        parts = model.front_end, model.vocabulary, model.graph, model.lm, model.rescore_lm
        pdfs, inputs = model.network.num_pdfs, model.network.input_dim
        check_once("bounds", files, lambda: check_bounds(directory, pdfs, inputs, *parts))
        return model

    @classmethod
    def _read(
        cls, directory: Path, stored: "_Description", device: str, allow_code: bool
    ) -> "Model":
        tree = Tree.load(directory / "tree")
        if stored.tree != tree.hash:
            raise AsrError(f"{directory}: tree/ and model.json are from different models; {REMEDY}")
        network = load_network(directory / "network", device, allow_code)
        if network.num_pdfs != tree.num_pdfs:
            raise AsrError(f"{directory}: network/ and tree/ are from different models; {REMEDY}")
        weights = stored.neural_lm
        parts = {name.partition("/")[0] for name in stored.files or ()}
        return cls(
            front_end=FrontEnd.load(directory / stored.front_end).on(device),
            network=network,
            tree=tree,
            vocabulary=Vocabulary.load(directory),
            lm=NgramModel.load(directory / "lm"),
            graph=DecodingGraph.load(directory / "graph", tree.hash),
            search=stored.search,
            silence_probability=stored.silence_probability,
            synthetic=stored.synthetic,
            rescore_lm=NgramModel.load(directory / "rescore_lm") if stored.rescore else None,
            neural_lm=NeuralLm(directory / "neural_lm", weights) if weights else None,
            confidence=stored.confidence,
            misfit=stored.misfit,
            repeated=Repeated.load(directory) if "repeated" in parts else Repeated(),
            origin=Origin.load(directory) if _ORIGIN_FILE in parts else Origin(),
            tagger=Tagger.load(directory / "punctuation") if "punctuation" in parts else None,
            ctc_head=CtcHead.load(directory / "ctc_head") if "ctc_head" in parts else None,
        )


@dataclass(frozen=True, kw_only=True)
class _Description:
    """The fields of `model.json`. Give a new one a default, which older models then have."""

    front_end: str = "front_end"
    tree: str
    search: SearchSettings
    silence_probability: float
    synthetic: bool
    rescore: bool
    neural_lm: NeuralWeights | None = None
    confidence: ConfidenceWeights = field(default_factory=ConfidenceWeights)
    misfit: float | None = None
    files: dict[str, str] | None  # the checksum of each other file; version 1 has none
