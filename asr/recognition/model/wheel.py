"""The small install: a wheel of this package, with only the libraries that an exported model needs.

The project is on no index, so each export carries this wheel. It is written from the running
package, which has no sources to hand to setuptools. `pip install ./runtime` builds the same one,
before any library is installed, so only the standard library is imported here.
"""

import base64
import configparser
import hashlib
import re
import zipfile
from importlib import metadata
from pathlib import Path

import asr

DISTRIBUTION = "asr-hybrid"
WHEELS = "asr_hybrid-*-py3-none-any.whl"
WHEEL = WHEELS.replace("*", asr.__version__)
NEEDED = """
babel filelock huggingface-hub llvmlite markdown-it-py msgspec numba numpy onnxruntime platformdirs
pysubs2 pyyaml regex sentencepiece soundfile soxr threadpoolctl tqdm unicode-rbnf uniseg xxhash
""".split()  # noqa: SIM905
EXTRAS = {"media": ["av"], "serve": ["python-multipart", "starlette", "uvicorn", "websockets"]}

_PACKAGE = Path(asr.__file__).parent
_CODE = ("py.typed", "**/[!.]*.py", "**/templates/[!.]*", "**/static/[!.]*")


def write_wheel(folder: Path) -> str:
    """Write the wheel into `folder`, and return its name. The same code gives the same bytes."""
    files = {
        path.relative_to(_PACKAGE.parent).as_posix(): path.read_bytes()
        for pattern in _CODE
        for path in sorted(_PACKAGE.glob(pattern))
    }
    info = f"{WHEEL.removesuffix('-py3-none-any.whl')}.dist-info"
    files |= {f"{info}/{name}": text.encode() for name, text in _dist_info().items()}
    record = [f"{name},sha256={_digest(data)},{len(data)}\n" for name, data in files.items()]
    files[f"{info}/RECORD"] = "".join([*record, f"{info}/RECORD,,\n"]).encode()
    with zipfile.ZipFile(folder / WHEEL, "w") as wheel:
        for name, data in files.items():
            wheel.writestr(zipfile.ZipInfo(name), data, zipfile.ZIP_DEFLATED)
    return WHEEL


def _dist_info() -> dict[str, str]:
    requirements, python, licence = _full_install()
    by_name = {re.split(r"[^\w-]", line)[0]: line.partition(";")[0] for line in requirements}
    fields = ["Metadata-Version: 2.1", f"Name: {DISTRIBUTION}", f"Version: {asr.__version__}"]
    fields += ["License: Apache-2.0", f"Requires-Python: {python}"]
    fields += [f"Requires-Dist: {by_name[name]}" for name in NEEDED]
    for extra, names in EXTRAS.items():
        fields.append(f"Provides-Extra: {extra}")
        fields += [f'Requires-Dist: {by_name[name]}; extra == "{extra}"' for name in names]
    return {
        "METADATA": "\n".join(fields) + "\n",
        "WHEEL": "Wheel-Version: 1.0\nGenerator: asr\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        "entry_points.txt": "[console_scripts]\nasr = asr.__main__:main\n",
        "LICENSE": licence,
    }


def _full_install() -> tuple[list[str], str, str]:
    """Read the requirements, Python versions and licence text, of the checkout or the install."""
    config = configparser.ConfigParser()
    config.read(_PACKAGE.with_name("setup.cfg"), "utf-8")
    if config.get("metadata", "name", fallback="") == DISTRIBUTION:
        options, serve = config["options"], config["options.extras_require"]["serve"]
        requirements = f"{options['install_requires']}\n{serve}".splitlines()
        licence = _PACKAGE.with_name("LICENSE").read_text("utf-8")
        return requirements, options["python_requires"], licence
    installed = metadata.distribution(DISTRIBUTION)
    licence = installed.read_text("licenses/LICENSE") or installed.read_text("LICENSE") or ""
    return installed.requires or [], installed.metadata["Requires-Python"], licence


def _digest(data: bytes) -> str:
    return base64.urlsafe_b64encode(hashlib.sha256(data).digest()).rstrip(b"=").decode()
