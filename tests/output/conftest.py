import pytest

from asr.output.transcript import Transcript, Word


@pytest.fixture(scope="session")
def speak():
    """A transcript of `text` at an even pace, where `|` is a pause of `pause` seconds."""

    def speak(text, *, start=0.5, pace=0.3, pause=1.0):
        words = []
        for token in text.split():
            if token != "|":
                words.append(Word(token, start, start + pace, 0.9))
            start += pause if token == "|" else pace
        return Transcript(tuple(words), start + 0.5)

    return speak
