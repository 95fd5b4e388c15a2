"""Prints `id words…` for 16 kHz files, by pocketsphinx or Whisper as they come."""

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


def faster_whisper() -> Callable[[np.ndarray], str]:
    """whisper-base in int8, greedy. The first run converts it, and keeps that in the cache."""
    import platformdirs
    from faster_whisper import WhisperModel

    folder = platformdirs.user_cache_path("asr-bench") / "whisper-base-int8"
    if not folder.exists():
        from ctranslate2.converters import TransformersConverter

        converter = TransformersConverter("openai/whisper-base", copy_files=["tokenizer.json"])
        converter.convert(str(folder), quantization="int8")
    model = WhisperModel(str(folder), "cpu", compute_type="int8", cpu_threads=1)

    def transcribe(samples: np.ndarray) -> str:
        segments, _ = model.transcribe(samples.astype("f4") / 32768, "en", beam_size=1)
        return " ".join(segment.text for segment in segments)

    return transcribe


if __name__ == "__main__":
    peers = {"pocketsphinx": pocketsphinx, "whisper-tiny": whisper_tiny}
    transcribe = (peers | {"faster-whisper": faster_whisper})[sys.argv[1]]()
    for file in map(Path, sys.argv[2:]):
        print(file.stem, transcribe(soundfile.read(file, dtype="int16")[0]))
