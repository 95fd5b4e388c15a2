"""Decoding and aligning on a GPU give what the CPU gives. Two decoders may share one card."""

import json
import shutil
from pathlib import Path

import pytest
import torch

from asr import align, decode

pytestmark = [
    pytest.mark.cuda,
    pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU"),
    pytest.mark.filterwarnings("error:RNN module weights are not part of single contiguous"),
]

RELEASED = Path(__file__).parents[1] / "released"
SAID = "HOW MANY SHOES ARE NEAR THE HOUSE"


@pytest.mark.parametrize("model", ["v3/convolutions", "v2/others/encoder-subwords"])
@pytest.mark.parametrize("command", [decode, align], ids=["decode", "align"])
def test_gpus_give_the_words_and_times_of_the_cpu(command, model, tmp_path, capsys):
    for name in "abc":
        shutil.copy(RELEASED / "speech.flac", tmp_path / f"{name}.flac")
        (tmp_path / f"{name}.txt").write_text(SAID)

    def words_on(gpus):
        flags = ["--model", RELEASED / model, "--data", tmp_path, "--format", "json"]
        assert command.main([*map(str, flags), "--jobs", "2", "--gpus", gpus]) == 0
        lines = capsys.readouterr().out.splitlines()
        return [word for line in lines for word in json.loads(line)["words"]]

    def allocations():
        return torch.cuda.memory_stats(0).get("allocation.all.allocated", 0)

    expected, before = words_on("cpu"), allocations()
    found = words_on(f"0,{1 % torch.cuda.device_count()}")
    assert allocations() > before
    assert [word["text"] for word in found] == SAID.split() * 3
    for field in ("start", "end", "confidence"):
        assert [w[field] for w in found] == pytest.approx([w[field] for w in expected], abs=0.05)
