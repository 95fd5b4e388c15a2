"""The model directory: all that decoding needs, with no path to anything outside it."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from asr.errors import AsrError
from asr.graph.decoding import DecodingGraph
from asr.hmm.tree import Tree
from asr.lm.ngram import NgramModel
from asr.model.front_end import FrontEnd
from asr.model.location import MODEL, find_model
from asr.model.vocabulary import Vocabulary
from asr.search.settings import SearchSettings
from asr.storage.atomic import atomic_directory
from asr.storage.settings import from_mapping, to_mapping

if TYPE_CHECKING:
    from asr.nnet.acoustic import AcousticModel


@dataclass(frozen=True)
class Model:
    front_end: FrontEnd
    network: "AcousticModel"
    tree: Tree
    vocabulary: Vocabulary
    lm: NgramModel  # the one in `graph`
    graph: DecodingGraph
    search: SearchSettings
    silence_probability: float  # after a word, in `graph`
    synthetic: bool  # trained on synthetic speech
    rescore_lm: NgramModel | None = None

    def save(self, directory: Path) -> None:
        with atomic_directory(directory) as partial:
            self.front_end.save(partial / "front_end")
            self.network.save(partial / "network")
            self.tree.save(partial / "tree")
            self.vocabulary.save(partial)
            self.lm.save(partial / "lm")
            self.graph.save(partial / "graph", self.tree.hash)
            if self.rescore_lm is not None:
                self.rescore_lm.save(partial / "rescore_lm")
            fields = {
                "front_end": "front_end",
                "tree": self.tree.hash,
                "search": to_mapping(self.search),
                "silence_probability": self.silence_probability,
                "synthetic": self.synthetic,
                "rescore": self.rescore_lm is not None,
            }
            MODEL.write(partial / "model.json", fields)

    @classmethod
    def load(cls, directory: Path, device: str = "cpu") -> "Model":
        directory = find_model(directory)
        fields = MODEL.read(directory / "model.json")
        from asr.nnet.acoustic import AcousticModel  # torch takes a second to import

        tree, network = (
            Tree.load(directory / "tree"),
            AcousticModel.load(directory / "network", device),
        )
        if fields["tree"] != tree.hash or network.num_pdfs != tree.num_pdfs:
            raise AsrError(
                f"{directory}: its network and its phonetic tree are from different models; "
                "copy the whole directory again"
            )
        return cls(
            front_end=FrontEnd.load(directory / fields["front_end"]),
            network=network,
            tree=tree,
            vocabulary=Vocabulary.load(directory),
            lm=NgramModel.load(directory / "lm"),
            graph=DecodingGraph.load(directory / "graph", tree.hash),
            search=from_mapping(SearchSettings, fields["search"], directory / "model.json"),
            silence_probability=fields["silence_probability"],
            synthetic=fields["synthetic"],
            rescore_lm=NgramModel.load(directory / "rescore_lm") if fields["rescore"] else None,
        )
