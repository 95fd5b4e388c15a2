"""Prints `id words…` for 16 kHz files, by pocketsphinx or whisper-tiny as they come."""

import sys
from collections.abc import Callable
from pathlib import Path

import numpy as np
import soundfile


def pocketsphinx() -> Callable[[np.ndarray], str]:
    from pocketsphinx import Decoder

    decoder = Decoder(samprate=16000, loglevel="FATAL")

    def transcribe(samples: np.ndarray) -> str:
        decoder.start_utt()
        decoder.process_raw(samples.tobytes(), full_utt=True)
        decoder.end_utt()
        return decoder.hyp().hypstr if decoder.hyp() else ""

    return transcribe


def whisper_tiny() -> Callable[[np.ndarray], str]:
    import transformers

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    processor = transformers.WhisperProcessor.from_pretrained("openai/whisper-tiny")
    model = transformers.WhisperForConditionalGeneration.from_pretrained("openai/whisper-tiny")

    def transcribe(samples: np.ndarray) -> str:
        texts = []
        for piece in np.array_split(samples / 32768, 1 + len(samples) // (30 * 16000)):
            mels = processor(piece, sampling_rate=16000, return_tensors="pt").input_features
            tokens = model.generate(mels, language="en", num_beams=1)
            texts += processor.batch_decode(tokens, skip_special_tokens=True)
        return " ".join(texts)

    return transcribe


if __name__ == "__main__":
    transcribe = {"pocketsphinx": pocketsphinx, "whisper-tiny": whisper_tiny}[sys.argv[1]]()
    for file in map(Path, sys.argv[2:]):
        print(file.stem, transcribe(soundfile.read(file, dtype="int16")[0]))
