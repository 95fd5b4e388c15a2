"""The `[augment]` section of a recipe's configuration."""

from dataclasses import dataclass
from typing import Annotated

import msgspec

from asr.base.storage.settings import Count, NonNegative, Share

Decibels = Annotated[float, msgspec.Meta(ge=-20, le=100)]
WAVEFORM_SETTINGS = ("reverb", "background", "min_snr", "max_snr", "speed", "narrow_band")


@dataclass(frozen=True)
class AugmentSettings:
    # Drawn for each row of a batch, and applied to its filterbanks
    warp: Share = 0.12  # frequencies are scaled by up to 1 ± this (vocal tract length perturbation)
    channel: NonNegative = 0.4  # size of a random smooth filter and gain, in nats
    band_masks: Count = 2
    band_mask_share: Share = 0.15  # the widest mask, as a share of the bands
    noise: Share = 0.2  # of rows get noise
    noise_only: Share = 0.01  # of rows are noise alone, labelled as silence
    unadapted: Share = 0.3  # of rows have no fMLLR features, as in the first pass of decoding
    adapted_jitter: NonNegative = 0.2  # size of a random linear error in the fMLLR features
    perturbed: Share = 0.75  # of rows come from a perturbed copy of the audio, if there are copies

    # Drawn for a few utterances of a speaker at a time, and applied to the waveform
    copies: Annotated[int, msgspec.Meta(ge=0, le=100)] = 0  # of the audio, stored as features
    reverb: Share = 0.55  # of a copy is put in a room
    background: Share = 0.55  # of a copy gets noise or babble
    min_snr: Decibels = 3.0
    max_snr: Decibels = 22.0
    speed: Annotated[float, msgspec.Meta(ge=0, le=0.3)] = 0.1  # the speed is drawn from 1 ± this
    narrow_band: Share = 0.1  # of a copy loses its high and low frequencies
