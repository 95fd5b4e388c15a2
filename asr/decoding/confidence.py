"""How likely a recognised word is to be right."""

import math

# A logistic regression, fitted on 20 minutes of dev-clean-2 with the Mini LibriSpeech model.
_BIAS, _POSTERIOR_WEIGHT, _SURPRISE_WEIGHT = -0.6, 0.42, -0.85
_LEAST = 1e-3


def confidence(posterior: float, surprise: float) -> float:
    """From the word's posterior in the lattice, and the mean of `-log p(pdf)` over its frames.

    The posterior alone is too sure: a word with no rival in the lattice has all of it, however
    poorly it fits the sound, as happens where the word that was said is not in the lexicon.
    """
    odds = (posterior + _LEAST) / (1 - posterior + _LEAST)
    odds = math.exp(_BIAS) * odds**_POSTERIOR_WEIGHT * max(surprise, _LEAST) ** _SURPRISE_WEIGHT
    return odds / (1 + odds)
