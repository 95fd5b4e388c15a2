"""Lattice-free MMI (Povey et al. 2016), on the scores that decoding uses.

As in Xiong et al. (2016), it goes on from a network that cross-entropy has trained, and keeps its
one output layer. Its scores are scaled as in decoding, so they stay log posteriors, and priors,
alignment and confidences work as before.
"""

import numpy as np
import torch
from torch import Tensor, nn

from asr.training.sequence.graphs import Graph, numerator
from asr.training.sequence.occupancy import occupancies

ACOUSTIC_SCALE = 0.3
TOLERANCE = 5  # frames by which a state may move from where it was aligned
BOOST = 0.15  # a rival must lose by this for each frame that it has wrong (Povey et al. 2008)
_FLOOR = -20.0  # of a scaled score under its frame's best, so that no path's probability is 0


class SequenceLoss(nn.Module):
    """`log p(any sequence) - log p(the labels' sequence)`, summed over the rows.

    It is divided by the scale, so that its gradient is as large as the cross-entropy's. The labels'
    own LM probability is a constant, and is left out. The boost is taken as a constant too.
    """

    def __init__(self, denominator: Graph, log_priors: np.ndarray) -> None:
        super().__init__()
        self.denominator = denominator
        self.log_priors = log_priors

    def forward(self, logits: Tensor, labels: Tensor) -> Tensor:
        """`logits` is `[rows, frames, pdfs]`. `labels` is negative on padding and in blank rows."""
        runs = [row[row >= 0] for row in labels.cpu().numpy()]
        used = [index for index, row in enumerate(runs) if len(row)]
        if not used:
            return logits.sum() * 0
        priors = torch.from_numpy(self.log_priors).to(logits.device, non_blocking=True)
        scores = ACOUSTIC_SCALE * (logits[used].float() - priors)
        with torch.no_grad():
            likelihoods = (scores - scores.amax(2, keepdim=True)).clamp_(min=_FLOOR).exp_()
            lengths = [len(runs[index]) for index in used]
            graphs = [numerator(runs[index], TOLERANCE) for index in used]
            right, wanted = occupancies(graphs, likelihoods, lengths)
            likelihoods *= (-BOOST * wanted).exp_()
            every, expected = occupancies([self.denominator], likelihoods, lengths)
        # The first term has the loss's gradient, and the value 0.
        slope = ((scores - scores.detach()) * (expected - wanted)).sum()
        return (slope + (every - right).sum()) / ACOUSTIC_SCALE
