"""`pip install ./runtime`: the same package, with only the libraries that an exported model needs.

pip can add to a package's requirements but not take from them, hence this second way in. The
versions and all else come from the setup.cfg above.
"""

import re
from pathlib import Path

from setuptools import setup
from setuptools.config.setupcfg import read_configuration

NEEDED = """
babel filelock llvmlite msgspec numba numpy onnxruntime praatio regex sentencepiece soundfile soxr
markdown-it-py platformdirs threadpoolctl tqdm unicode-rbnf uniseg xxhash
""".split()  # noqa: SIM905

if __name__ == "__main__":
    whole = read_configuration(Path(__file__).resolve().parents[1] / "setup.cfg")
    metadata, options = whole["metadata"], whole["options"]
    requirements = {re.split(r"[^\w-]", line)[0]: line for line in options["install_requires"]}
    left_out = ("asr.data", "asr.recipes")
    setup(
        **{name: metadata[name] for name in ("name", "version", "description", "license")},
        python_requires=str(options["python_requires"]),
        packages=[name for name in options["packages"] if name not in left_out],
        package_dir={"asr": "../asr"},
        package_data=options["package_data"],
        entry_points=options["entry_points"],
        install_requires=[requirements[name] for name in NEEDED],
        extras_require={"serve": options["extras_require"]["serve"], "media": [requirements["av"]]},
    )
