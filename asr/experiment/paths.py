"""Where everything is in an experiment's folder."""

from pathlib import Path


class Paths:
    def __init__(self, root: Path) -> None:
        self.root = root
        self.config = root / "config.json"
        self.stamps = root / "stamps"
        self.outdated = root / "outdated.json"
        self.dropped = root / "dropped.txt"
        self.data = root / "data"  # by set, as `feats` is
        self.catalog = root / "data" / "corpus.json"
        self.audio_hashes = root / "data" / "hashes.json"
        self.audio_lengths = root / "data" / "lengths.json"
        self.text_without_audio = root / "data" / "text_without_audio.txt"
        self.seed = root / "seed"
        self.segments = root / "segments"
        self.feats = root / "feats"
        self.lang = root / "lang"
        self.lm = root / "lm"
        self.ali = root / "ali"  # `train` and `heldout` have the stores `alignments` and `fmllr`
        self.tree = root / "ali" / "tree"
        self.gmm_front_end = root / "ali" / "front_end"
        self.copies = root / "copies"
        self.encoder = root / "encoder"
        self.encoder_cache = root / "encoder-cache"
        self.training_cache = root / "encoder-cache" / "train"  # until `encoded` has it
        self.encoded = root / "encoded"
        self.samples = root / "samples"
        self.ctc = root / "ctc"  # it holds an `ali` of its own
        self.ctc_head = root / "ctc" / "head"
        self.nnet = root / "nnet"
        self.final_network = root / "nnet" / "final"
        self.init_model = root / "nnet" / "init"
        self.parts = root / "parts"
        self.first_model = root / "round2" / "first_model"
        self.guesses = root / "round2" / "guesses"
        self.second_round = root / "round2" / "exp"
        self.graph = root / "graph"
        self.punctuation = root / "punctuation"
        self.lattices = root / "lattices"
        self.model = root / "model"
        self.results = root / "results.json"
        self.report = root / "report.html"

    def stamp(self, step: str) -> Path:
        return self.stamps / f"{step}.json"

    def transcripts(self, name: str) -> Path:
        return self.root / "decode" / f"{name}.txt"
