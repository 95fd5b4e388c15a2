"""`asr decode --live`: words printed as the audio comes."""

import argparse
import json
import os
import shutil
import sys
import threading
import wave
from collections.abc import Iterable, Iterator
from contextlib import nullcontext
from io import BufferedReader
from pathlib import Path
from typing import cast

import numpy as np
from threadpoolctl import threadpool_limits

from asr.base.console import on_interrupt
from asr.base.errors import AsrError
from asr.corpus.audio.recording import Recording
from asr.corpus.audio.samples import stream_audio
from asr.corpus.sources import utterances_from_paths
from asr.output.formats import JSON_VERSION, render
from asr.output.subtitles import display_width
from asr.output.transcript import Transcript
from asr.recognition.decoding.decoder import Decoder
from asr.recognition.live import Stream

LIVE_FORMATS = ("text", "json", "ctm")
_BLOCK_SECONDS = 0.1
_SAMPLE_TYPES = {1: "u1", 2: "<i2", 4: "<i4"}
_OTHER_CONTAINERS = (b"fLaC", b"OggS", b"ID3", b"FORM", b".snd", b"NIST", b"RF64", b"\x1aE\xdf\xa3")
_CONVERT = "convert it on the way, as in `ffmpeg -i INPUT -ac 1 -ar 16000 -f wav - | …`"


def print_live(decoder: Decoder, args: argparse.Namespace) -> int:
    """Print the words, and return an exit status: 1 if the audio was a truncated file."""
    audio, rate, truncated = args.audio[0], decoder.model.sample_rate, threading.Event()
    if audio == "-":
        key, (rate, blocks) = "stdin", _standard_input(args.rate or rate)
    else:
        key = utterances_from_paths([Path(audio)])[0].id
        file = Recording(audio, channel=args.channel, track=args.track)
        blocks = stream_audio(file, rate, block_seconds=_BLOCK_SECONDS, on_truncated=truncated.set)
    stream = Stream(decoder, rate, args.channel if audio == "-" else None, args.nbest)
    screen = _Screen(key, args.format, bool(args.original_spelling))
    interrupts = on_interrupt(_end_input) if audio == "-" else nullcontext()
    with interrupts, threadpool_limits(1, user_api="blas"):
        for block in blocks:
            screen.show(stream.accept(block), stream.partial)
        screen.show(stream.finish(), "")
    return int(truncated.is_set())


def _standard_input(rate: int) -> tuple[int, Iterator[np.ndarray]]:
    """Open standard input. Return its sample rate, and blocks of `[samples, channels]`.

    A recorder that writes to a pipe cannot know the length that it puts in the WAV header.
    libsndfile would stop there, so only the header is parsed, by `wave`.
    """
    if sys.stdin is None or sys.stdin.isatty():
        raise AsrError("no audio on standard input; pipe some in, as from `arecord -f cd`")
    source, width, channels = cast(BufferedReader, sys.stdin.buffer), 2, 1
    head = source.peek(12)
    if head.startswith(_OTHER_CONTAINERS) or head[4:8] == b"ftyp":
        raise AsrError(f"standard input: --live takes WAV or raw 16-bit samples; {_CONVERT}")
    if head and head[:4] == b"RIFF"[: len(head)]:
        try:
            channels, width, rate, *_ = wave.open(source).getparams()  # noqa: SIM115
        except (wave.Error, EOFError, RuntimeError):
            width = 0
        if width not in _SAMPLE_TYPES:
            raise AsrError(f"standard input: --live takes plain WAV of 8 or 16 bits; {_CONVERT}")

    def blocks() -> Iterator[np.ndarray]:
        frame = width * channels
        while data := source.read(max(1, round(rate * _BLOCK_SECONDS)) * frame):
            whole = data[: len(data) // frame * frame]
            yield np.frombuffer(whole, _SAMPLE_TYPES[width]).reshape(-1, channels)

    return rate, blocks()


def _end_input(signal_number: int) -> None:
    """Make Ctrl-C end the input and lose no words, since that is how a microphone is stopped."""
    with Path(os.devnull).open() as nothing:
        os.dup2(nothing.fileno(), sys.stdin.fileno())


class _Screen:
    """Final words go to stdout. Partial ones do in JSON, and otherwise only to a terminal."""

    def __init__(self, key: str, format: str, original_spelling: bool) -> None:
        self._key, self._format, self._written, self._partial = key, format, original_spelling, ""

    def show(self, finals: Iterable[Transcript], partial: str) -> None:
        for final in finals:
            self._show_partial("")
            text = render(self._format, self._key, final, original_spelling=self._written)
            if self._format == "text":
                text = text.removeprefix(f"{self._key} ")
            elif self._format == "json":
                text = text.removesuffix("}\n") + ', "final": true}\n'
            print(text, end="", flush=True)
        self._show_partial(partial)

    def _show_partial(self, text: str) -> None:
        if text == self._partial:
            return
        self._partial = text
        if self._format == "json" and text:
            record = {"version": JSON_VERSION, "id": self._key, "text": text, "final": False}
            print(json.dumps(record, ensure_ascii=False), flush=True)
        elif self._format != "json" and sys.stderr.isatty():
            while display_width(text) >= max(2, shutil.get_terminal_size().columns):
                text = text[1:]
            print(f"\r\x1b[K{text}", end="", file=sys.stderr, flush=True)
