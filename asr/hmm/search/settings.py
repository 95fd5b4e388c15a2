"""The `[search]` settings: the weights of a path's costs, and the beams."""

from dataclasses import dataclass, replace
from typing import Annotated

import msgspec

from asr.base.storage.settings import NonNegative, Positive, Share


@dataclass(frozen=True)
class SearchSettings:
    """A path costs `-log likelihood / lm_weight + graph cost + word_penalty * words`.

    Beams are on that scale, which is Kaldi's when `lm_weight` is 1 / its acoustic scale.
    """

    lm_weight: Positive = 8.0
    word_penalty: Annotated[float, msgspec.Meta(ge=-100, le=100)] = 0.0
    prior_scale: NonNegative = 0.8
    """The log-likelihood is the log-posterior less this times the log-prior."""
    beam: Positive = 12.0
    lattice_beam: NonNegative = 6.0
    max_active: Annotated[int, msgspec.Meta(ge=10, le=1_000_000)] = 7000
    min_active: Annotated[int, msgspec.Meta(ge=0, le=1_000_000)] = 0
    """Where fewer tokens than this are in the beam, it widens, to at most twice."""
    first_pass_beam: Positive = 7.0
    """For the quick pass whose words supervise speaker adaptation."""
    first_pass_search: bool = True
    """Without it, each frame's best pdf supervises adaptation: faster, and a little worse."""
    letter_bonus: Annotated[float, msgspec.Meta(ge=0, le=100)] = 0.0
    """Above 0, a lattice of subwords is read by its letters, and each takes this off the cost."""
    ctc_weight: Share = 0.6
    """The CTC head's share of the acoustic cost, if there is a head."""
    lattice_lm_weight: NonNegative = 0.0
    """Lattices are made with at least this LM weight, and `lm_weight` then chooses their paths."""

    def for_lattices(self) -> "SearchSettings":
        return replace(self, lm_weight=max(self.lm_weight, self.lattice_lm_weight))
