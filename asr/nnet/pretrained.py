"""Opens pretrained models through transformers, which is an extra of the package."""

import os
from operator import attrgetter
from pathlib import Path
from types import ModuleType
from typing import Any

from asr.base.errors import AsrError


def import_transformers(purpose: str) -> ModuleType:
    # Otherwise a model with only `.bin` weights starts a second download, of converted ones.
    os.environ.setdefault("DISABLE_SAFETENSORS_CONVERSION", "true")
    try:
        import transformers
    except ImportError:
        raise AsrError(
            f"{purpose} needs the transformers package; in the folder that asr was installed "
            'from, run `pip install ".[pretrained]"`'
        ) from None
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    return transformers


def from_pretrained(kind: str, name: str | Path, flag: str, **options: Any) -> Any:
    """Call `transformers.<kind>.from_pretrained` with no remote code. `flag` is named in errors."""
    loader = attrgetter(kind)(import_transformers(f"{flag} {name}"))
    try:
        return loader.from_pretrained(str(name), trust_remote_code=False, **options)
    except Exception as error:  # the hub, its HTTP client and each weight format have their own
        reason = (str(error).strip().splitlines() or [type(error).__name__])[0]
        remedy = (
            "name a folder that save_pretrained wrote"
            if Path(name).exists()
            else "check the name and the network, or download it elsewhere and name its folder"
        )
        raise AsrError(f"{flag} {name}: cannot be loaded ({reason}); {remedy}") from None
