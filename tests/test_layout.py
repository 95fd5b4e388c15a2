"""The rules that keep the package readable and its docs true."""

import ast
import configparser
import dataclasses
import re
from pathlib import Path

import pytest

from asr.__main__ import COMMANDS
from asr.pipeline.config import Settings

ROOT = Path(__file__).parent.parent
LAYERS = [
    "errors",
    "console",
    "parallel",
    "storage",
    "corpus",
    "features",
    "lang",
    "lm",
    "g2p",
    "hmm",
    "graph",
    "search",
    "gmm",
    "nnet",
    "scoring",
    "output",
    "report",
    "model",
    "pipeline",
    "recognizer",
]


def imports(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.ImportFrom):
            yield node.module
        elif isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)


@pytest.mark.parametrize("layer", LAYERS)
def test_imports_point_one_way(layer):
    paths = [*(ROOT / "asr").glob(f"{layer}/*.py"), *(ROOT / "asr").glob(f"{layer}.py")]
    used = {name.split(".")[1] for p in paths for name in imports(p) if name.startswith("asr.")}
    assert paths
    assert used <= set(LAYERS[: LAYERS.index(layer) + 1])


def test_every_package_is_shipped_and_every_command_listed():
    config = configparser.ConfigParser()
    config.read(ROOT / "setup.cfg")
    packages = {f"asr.{path.parent.name}" for path in ROOT.glob("asr/*/__init__.py")}
    assert packages <= set(config["options"]["packages"].split())
    commands = {path.stem for path in ROOT.glob("asr/[a-z]*.py") if "def main(" in path.read_text()}
    assert commands - {"console"} == set(COMMANDS)


def test_every_setting_is_documented():
    pages = (ROOT / "docs/settings.md").read_text() + (ROOT / "docs/training.md").read_text()
    sections = dataclasses.asdict(Settings()).values()
    assert [name for section in sections for name in section if f"`{name}`" not in pages] == []


def test_links_in_the_docs_lead_somewhere():
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]:
        for target in re.findall(r"\]\((?!http|#)([^)#]+)", page.read_text()):
            assert (page.parent / target).exists(), f"{page.name}: {target}"
