"""The tutorial's commands, as they are printed."""

import re
import sys
from pathlib import Path

import numpy as np
import pytest
import soundfile

TUTORIAL = Path(__file__).parents[2] / "docs" / "tutorial.md"


@pytest.mark.slow
def test_the_tutorial_leads_from_recordings_to_subtitles(shell, sample, write_folder):
    write_folder(shell.folder / "recordings", sample["train"][::2], str.capitalize)
    talk = sample["test-sample"][:4]
    audio = [soundfile.read(utterance.recording.source) for utterance in talk]
    soundfile.write(shell.folder / "talk.mp3", np.concatenate([a for a, _ in audio]), audio[0][1])
    blocks = re.findall(r"^```sh\n(.*?)^```", TUTORIAL.read_text(), re.DOTALL | re.MULTILINE)
    shell.env["PYTHON"] = sys.executable
    installed = 'asr() { "$PYTHON" -m asr "$@"; }\n'

    done = shell.run("bash", "-euc", installed + "".join(blocks))

    assert done.stdout.count("Next steps:") == 2
    assert done.stderr.count("alignments: already done") == 1
    assert re.search(r"exp/second +train.lr 0.01\n", done.stdout)
    assert "<audio" in (shell.folder / "exp/first/report.html").read_text()
    assert (shell.folder / "exp/compare.html").exists()
    said = {word for utterance in talk for word in utterance.text.lower().split()}
    written = set(re.findall("[a-z]+", (shell.folder / "talk.srt").read_text().lower()))
    assert len(said & written) > len(said) / 2
